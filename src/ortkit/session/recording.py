"""The tensors of a session whose provider records its first run, as for a CUDA graph.

From then on the engine replays that run, at the same addresses, and ignores what it is given.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ortkit._base.wording import listing
from ortkit.errors import FailError, InputError, UnsupportedError
from ortkit.options.run_options import RunOptions
from ortkit.session.loaded import Loaded
from ortkit.session.names import feedable
from ortkit.types import TensorType, elements
from ortkit.types.descriptions import format_shape
from ortkit.values.tensor import Tensor

Run = Callable[[Mapping[str, Tensor], Mapping[str, Tensor | None]], dict[str, Tensor]]
"""Runs the engine. An output without a buffer gets a new one on the device."""

_WITH_SEVERAL_GRAPHS = ("CUDAExecutionProvider", "ROCMExecutionProvider", "DmlExecutionProvider")
_WHY = "The session replays the run that it recorded"


class _Slot(NamedTuple):
    tensor: Tensor
    own: bool
    """False for the caller's tensor, which must not be used for other data."""


class Recording:
    """It holds every tensor that the engine will read or write, and copies other data there."""

    def __init__(self, device: str) -> None:
        self.lock = threading.RLock()
        """Hold it from before `run` until its results have been read."""
        self._device = device
        self._inputs: dict[str, _Slot] = {}
        self._outputs: dict[str, _Slot] = {}
        self._thread = threading.local()  # CUDA records once for each thread
        self._cut_short = False

    def run(
        self, run: Run, inputs: Mapping[str, Tensor], buffers: Mapping[str, Tensor | None]
    ) -> dict[str, Tensor]:
        """Returns the recorded outputs, which the next run overwrites."""
        if self._cut_short:
            raise FailError(
                "A run failed or was stopped while the provider was recording it, so it may "
                "replay only a part. Load the session again."
            )
        if self._outputs:
            self._refuse_changes(inputs, buffers)
            for name, slot in self._inputs.items():
                if slot.own:
                    slot.tensor.copy_from(inputs[name])
        else:
            self._inputs = {
                name: _Slot(tensor.to(self._device)._share(), tensor.device != self._device)
                for name, tensor in inputs.items()
            }
        fed = {name: slot.tensor for name, slot in self._inputs.items()}
        self._cut_short = not hasattr(self._thread, "recorded")
        results = run(fed, {name: slot.tensor for name, slot in self._outputs.items()} or buffers)
        self._outputs = self._outputs or {
            name: _Slot(result._share(), buffers[name] is None) for name, result in results.items()
        }
        self._thread.recorded, self._cut_short = True, False
        return results

    def _refuse_changes(
        self, inputs: Mapping[str, Tensor], buffers: Mapping[str, Tensor | None]
    ) -> None:
        if inputs.keys() != self._inputs.keys():
            raise InputError(f"{_WHY}, which was fed {listing(self._inputs)}.")
        if not buffers.keys() <= self._outputs.keys():
            raise InputError(f"{_WHY}, which gave only {listing(self._outputs)}.")
        for name, (tensor, own) in self._inputs.items():
            if inputs[name].shape != tensor.shape:
                raise InputError(
                    f"{_WHY}, so the input {name!r} must keep the shape "
                    f"{format_shape(tensor.shape)}; got {format_shape(inputs[name].shape)}."
                )
            if not (own or same_memory(tensor, inputs[name])):
                raise InputError(
                    f"{_WHY}, which reads {name!r} from the tensor that you gave first. "
                    "Give that one again, and change its values with copy_from."
                )
        for name, (tensor, own) in self._outputs.items():
            if not (own or same_memory(tensor, buffers.get(name))):
                raise InputError(
                    f"{_WHY}, which writes {name!r} into the tensor that you gave first. "
                    "Give that one again."
                )


def graph_id(loaded: Loaded, options: RunOptions | None) -> int | None:
    """Which of the session's recordings a run is for. None if it asks not to be recorded."""
    if loaded.session.providers[0] not in _WITH_SEVERAL_GRAPHS:
        return 0
    try:
        number = int(options.config.get("gpu_graph_id") or 0) if options else 0
    except ValueError:  # the engine refuses it
        return None
    return None if number == -1 else number


def refuse_unrecordable(loaded: Loaded, inputs: Iterable[str], outputs: Iterable[str]) -> None:
    types, results = feedable(loaded), loaded.description.outputs
    ports = {name: types[name] for name in inputs} | {name: results[name] for name in outputs}
    for name, declared in ports.items():
        if not isinstance(declared, TensorType) or elements.matching(declared.dtype).bits < 8:
            raise UnsupportedError(f"{name!r} is {declared}, which a recorded run cannot carry.")
        if name in types and name in results:
            raise UnsupportedError(f"A recorded run cannot carry {name!r}: it is input and output.")


def same_memory(tensor: Tensor, other: object) -> bool:
    return (
        isinstance(other, Tensor)
        and (tensor._device, tensor.shape) == (other._device, other.shape)
        and (not tensor.size or tensor.data_ptr == other.data_ptr)
    )
