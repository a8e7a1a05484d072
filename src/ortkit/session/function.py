"""`Function`: a model as a positional call."""

import copyreg
import re
from contextlib import nullcontext
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Any

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit._base.signatures import LazySignature
from ortkit._base.wording import listing
from ortkit.errors import InputError
from ortkit.handle import Handle
from ortkit.options.run_options import RunOptions
from ortkit.session import buffers, pickles, queued
from ortkit.session.cancellation import CancelToken, controlled
from ortkit.session.loaded import Loaded
from ortkit.session.names import chosen_names, chosen_outputs, feedable, refuse_missing
from ortkit.session.plan import Plan
from ortkit.values.tensor import Tensor, on_device

_KEYWORDS = ("out", "timeout", "cancel", "options")


def _signature(function: "Function") -> Signature:
    """Inputs go by position, so a name that Python would refuse is only respelt."""
    taken = dict.fromkeys(_KEYWORDS)
    for given in function.inputs:
        name = re.sub(r"\W|^(?=\d)|^$", "_", given, flags=re.ASCII)
        while name in taken or iskeyword(name):
            name += "_"
        taken[name] = None
    inputs = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in taken if name not in _KEYWORDS]
    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in _KEYWORDS]
    return Signature(inputs + keywords)


@public
class Function(Plan):
    """A model as a plain call, `f(*inputs, out=None)`. Get one from `Session.function`.

    It returns one output bare, and several as a tuple. `out` is an array to write the output into,
    or a tuple with an array or None for each. `timeout`, `cancel` and `options` are those of
    `Session.run`. It keeps the model loaded until the session is closed.

    An `out` array must have the output's exact type and shape, and be contiguous and writable. It
    may be one of the inputs. After a failed call its content is undefined, and nothing tells
    whether a node left it unwritten.
    """

    __signature__ = LazySignature(of_instance=_signature)

    def __init__(self, loaded: Loaded, inputs: Any, outputs: Any) -> None:
        if inputs is None:
            inputs = list(loaded.description.inputs)
        self._inputs = chosen_names(inputs, feedable(loaded), "input")
        self._outputs = chosen_outputs(loaded, outputs)
        refuse_missing(loaded, self._inputs)
        super().__init__(loaded, self._inputs, len(self._inputs), self._outputs)
        if loaded.session.replays:
            self.__class__ = _ReplayingFunction
        elif loaded.takes_turns:
            self.__class__ = _FunctionInTurn

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs, in the order of the arguments."""
        return self._inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs, in the order of the results."""
        return self._outputs

    async def run_async(
        self,
        *arguments: Any,
        out: Any = None,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: RunOptions | None = None,
    ) -> Any:
        """Await a call, made on one of ortkit's threads. Cancelling the task stops the run."""
        from ortkit.session.aio import run_off_the_loop

        def run(loaded: Loaded, token: CancelToken) -> Any:
            own = self if loaded is self._loaded else Function(loaded, self._inputs, self._outputs)
            return own(*arguments, out=out, cancel=token, options=options)

        return await run_off_the_loop(self._loaded, run, timeout, cancel)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**pickles.stored(self._loaded), "inputs": self._inputs, "outputs": self._outputs}
        return copyreg.__newobj__, (Function,), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        Function.__init__(self, pickles.restored(state), state["inputs"], state["outputs"])

    def __repr__(self) -> str:
        return f"<ortkit.Function ({listing(self._inputs)}) -> {listing(self._outputs)}>"

    def _call_in_general(
        self,
        *arguments: Any,
        out: Any = None,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: RunOptions | None = None,
        **others: Any,
    ) -> Any:
        checks.known_keywords("A function, whose inputs go by position,", others, _KEYWORDS)
        if len(arguments) != len(self._inputs):
            raise InputError(
                f"Expected {len(self._inputs)} inputs ({listing(self._inputs)}), "
                f"got {len(arguments)}."
            )
        free = timeout is None and cancel is None and options is None
        with (
            nullcontext(0)
            if free
            else controlled(self._loaded, options, timeout, cancel) as run_options
        ):
            if out is None:
                results = self._call(arguments, (None,) * len(self._outputs), run_options)
            else:
                results = self._call_into(arguments, out, run_options)
        return results[0] if len(results) == 1 else results

    def _call_into(self, arguments: tuple[Any, ...], out: Any, options: int) -> tuple[Any, ...]:
        """The engine writes straight into the buffers that it safely can; the rest get a copy."""
        loaded, given = self._loaded, self._one_for_each_output(out)
        filled: dict[str, buffers.Buffer] = {}
        for name, each in zip(self._outputs, given, strict=True):
            if each is not None:
                filled[name] = buffers.checked_buffer(loaded, name, each, filled.values())
        prepared = [self._prepared(index, value) for index, value in enumerate(arguments)]
        memories = [memory for _, memory in prepared]
        direct = {
            name: buffer._handle if isinstance(buffer, Tensor) else buffer
            for name, buffer in filled.items()
            if buffers.engine_writes(loaded, name, buffer, memories)
        }
        targets = tuple(map(direct.get, self._outputs))
        results = self._call(tuple(value for value, _ in prepared), targets, options)
        for name, result in zip(self._outputs, results, strict=True):
            if name in filled and name not in direct:
                buffers.copy_into(name, filled[name], result)
        return tuple(r if each is None else each for each, r in zip(given, results, strict=True))

    def _one_for_each_output(self, out: Any) -> tuple[Any, ...]:
        given = tuple(out) if isinstance(out, tuple | list) else (out,)
        if len(given) != len(self._outputs):
            raise InputError(
                f"out needs an array or None for each output ({listing(self._outputs)}), "
                f"got {len(given)}."
            )
        return given

    def _prepared(self, index: int, value: Any) -> tuple[Any, Any]:
        """An argument, converted now if that gives an array, and the memory that it will use."""
        if (resident := on_device(self._loaded.env, value)) is not None:
            return resident, resident
        fed = self._convert(index, value)
        return value if isinstance(fed, Handle) else fed, fed


class _ReplayingFunction(Function):
    """For a session that replays a recorded run."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call_in_general(*arguments, **keywords)

    def _call(
        self, arguments: tuple[Any, ...], targets: tuple[Any, ...], options: int, /
    ) -> tuple[Any, ...]:
        from ortkit.session.replay import replay

        feed = dict(zip(self._inputs, arguments, strict=True))
        out = dict(zip(self._outputs, targets, strict=True))
        return tuple(replay(self._loaded, feed, out, options).values())

    def _call_into(self, arguments: tuple[Any, ...], out: Any, options: int) -> tuple[Any, ...]:
        return self._call(arguments, self._one_for_each_output(out), options)


class _FunctionInTurn(Function):
    """For a device that serves one thread at a time. A subclass, so that others pay nothing."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with self._loaded.turn():
            return super().__call__(*arguments, **keywords)

    def _call_into(self, arguments: tuple[Any, ...], out: Any, options: int) -> tuple[Any, ...]:
        session = self._loaded.current().share()  # another thread may close it meanwhile
        try:
            return super()._call_into(arguments, out, options)
        finally:
            queued.wait(self._loaded, session)
            session.close()
