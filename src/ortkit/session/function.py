"""`Function`: a model as a positional call."""

from __future__ import annotations

import copyreg
from typing import Any

import numpy as np

from ortkit.errors import InputError, listing
from ortkit.handle import Handle
from ortkit.options.run_options import RunOptions
from ortkit.session import storing
from ortkit.session.control import CancelToken, controlled
from ortkit.session.loaded import Loaded
from ortkit.session.plan import Plan, chosen_names, chosen_outputs, feedable, refuse_missing
from ortkit.types import Array, TensorType
from ortkit.types.descriptions import format_shape
from ortkit.values import policy


class Function(Plan):
    """`f(*inputs, out=None)` returns one output bare, and several as a tuple.

    `out` is an array for the output, or a tuple with an array or None for each. `timeout`,
    `cancel` and `options` are those of `Session.run`. Get a Function from `Session.function`; it
    keeps the model loaded until the session is closed.
    """

    def __init__(self, loaded: Loaded, inputs: Any, outputs: Any) -> None:
        if inputs is None:
            inputs = list(loaded.description.inputs)
        self._inputs = chosen_names(inputs, feedable(loaded), "input")
        self._outputs = chosen_outputs(loaded, outputs)
        refuse_missing(loaded, self._inputs)
        super().__init__(loaded, self._inputs, len(self._inputs), self._outputs)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._outputs

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**storing.stored(self._loaded), "inputs": self._inputs, "outputs": self._outputs}
        return copyreg.__newobj__, (Function,), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        Function.__init__(self, storing.restored(state), state["inputs"], state["outputs"])

    def __repr__(self) -> str:
        return f"<ortkit.Function ({listing(self._inputs)}) -> {listing(self._outputs)}>"

    def _call_in_general(
        self,
        *arguments: Any,
        out: Any = None,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: RunOptions | None = None,
    ) -> Any:
        if len(arguments) != len(self._inputs):
            raise InputError(
                f"Expected {len(self._inputs)} inputs ({listing(self._inputs)}), "
                f"got {len(arguments)}."
            )
        with controlled(self._loaded.env, options, timeout, cancel) as run_options:
            if out is None:
                results = self._call(arguments, (None,) * len(self._outputs), run_options)
            else:
                results = self._call_into(arguments, self._buffers(out), run_options)
        return results[0] if len(results) == 1 else results

    def _buffers(self, out: Any) -> tuple[Any, ...]:
        buffers = tuple(out) if isinstance(out, tuple | list) else (out,)
        if len(buffers) != len(self._outputs):
            raise InputError(
                f"out needs an array or None for each output ({listing(self._outputs)}), "
                f"got {len(buffers)}."
            )
        for index, (name, buffer) in enumerate(zip(self._outputs, buffers, strict=True)):
            if buffer is not None:
                with policy.naming(f"The buffer for output {name!r}"):
                    check_buffer(buffer, self._loaded.description.outputs[name])
                    if _shares_memory(buffer, buffers[:index]):
                        raise InputError("it shares memory with another output's.")
        return buffers

    def _call_into(
        self, arguments: tuple[Any, ...], buffers: tuple[Any, ...], options: int
    ) -> tuple[Any, ...]:
        """The engine writes straight into the buffers that it safely can; the rest get a copy."""
        fed = tuple(self._convert(index, value) for index, value in enumerate(arguments))
        hidden = any(isinstance(value, Handle) for value in fed)
        direct = tuple(
            None
            if buffer is None or hidden or not port[-1] or _shares_memory(buffer, fed)
            else buffer
            for buffer, port in zip(buffers, self._output_ports, strict=True)
        )
        given = tuple(
            a if isinstance(f, Handle) else f for a, f in zip(arguments, fed, strict=True)
        )
        results = self._call(given, direct, options)
        for name, buffer, result in zip(self._outputs, buffers, results, strict=True):
            if buffer is not None and buffer is not result:
                if buffer.shape != result.shape:
                    raise InputError(
                        f"The buffer for output {name!r} has shape {format_shape(buffer.shape)}, "
                        f"but the result has {format_shape(result.shape)}."
                    )
                buffer[...] = result
        return tuple(r if b is None else b for b, r in zip(buffers, results, strict=True))


def check_buffer(buffer: Any, declared: object) -> None:
    """A buffer is never converted: the caller would not see what was written to the copy."""
    if not isinstance(declared, TensorType):
        raise InputError(f"only a tensor can be written into a buffer, and this is {declared}.")
    if not isinstance(buffer, np.ndarray) or hasattr(buffer, "mask"):
        raise InputError(f"expected a numpy array, got {type(buffer).__name__}.")
    if buffer.dtype != declared.dtype:
        raise InputError(f"expected {declared}, got dtype {buffer.dtype}.")
    policy.check_shape(buffer.shape, declared)
    if not buffer.flags.writeable:
        raise InputError("it is read-only.")
    if not (buffer.flags.c_contiguous and buffer.flags.aligned):
        raise InputError("it must be C-contiguous and aligned.")


def _shares_memory(buffer: Array, others: tuple[Any, ...]) -> bool:
    return any(isinstance(o, np.ndarray) and np.may_share_memory(buffer, o) for o in others)
