"""What a binding holds for each input and output, and its run on the hot path."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ortkit.handle import Handle
from ortkit.providers.device_memory import DeviceMemory
from ortkit.runtime import Environment, runtime_of
from ortkit.session import buffers
from ortkit.session.loaded import Loaded
from ortkit.session.overlap import Extent, Overlaps
from ortkit.session.plan import Plan
from ortkit.types import Array, TensorType
from ortkit.values import dense
from ortkit.values.tensor import Tensor


@dataclass(slots=True)
class Input:
    """`memory` is an array, a Tensor on a device, a Handle, or None for an absent optional."""

    memory: Any
    shape: tuple[int, ...]
    extent: Extent | None
    value: Handle | None = None
    """For an array of numbers it is made on first use: the hot path needs none."""

    def handle(self, env: Environment) -> Handle | None:
        """As the engine takes it."""
        if self.value is None and self.memory is not None:
            self.value = dense.tensor_from_array(env, self.memory)
        return self.value


class Output(NamedTuple):
    """Without a buffer, each run gives a new value on `device`."""

    device: DeviceMemory | None
    buffer: buffers.Buffer | None = None
    given: Tensor | None = None
    extent: Extent | None = None
    target: Handle | None = None
    """The buffer as the engine takes it; None if the engine can never write into it."""

    def filled(self, env: Environment) -> Tensor:
        """The buffer as a result."""
        if self.given is not None and not self.given.closed:
            return self.given
        if isinstance(self.buffer, Tensor):
            return self.buffer._share()
        return Tensor(self.buffer, runtime=runtime_of(env))


class _Plan(Plan):
    def _convert(self, index: int, value: Any) -> Array | Handle | None:
        if type(value) is Input:
            return value.value or value.handle(self._loaded.env)
        return super()._convert(index, value)


class Layouts:
    """What the last run worked out from where its values lay. It holds none of their memory, so
    the bindings of a session may share one."""

    def __init__(self) -> None:
        self.overlaps: Overlaps | None = None
        self._last: tuple[list[str], list[str], Plan] | None = None

    def plan(self, loaded: Loaded, inputs: list[str], outputs: list[str]) -> Plan:
        if (last := self._last) is None or last[:2] != (inputs, outputs):
            last = self._last = inputs, outputs, _Plan(loaded, inputs, len(inputs), outputs)
        return last[2]


class HostRun:
    """For one arrangement of a binding that shares buffers in host memory. Filling the engine's own
    binding for each run would take a third of a small decoder's step."""

    def __init__(
        self,
        loaded: Loaded,
        inputs: dict[str, Input],
        outputs: dict[str, Output],
        overlaps: Overlaps,
        layouts: Layouts,
    ) -> None:
        self.outputs, self.overlaps = outputs, overlaps
        self._loaded, self._plan = loaded, layouts.plan(loaded, list(inputs), list(outputs))
        self._targets = tuple(
            None if name in overlaps.copied else each.target for name, each in outputs.items()
        )
        self._results: dict[str, Any] = {}

    def run(
        self, inputs: dict[str, Input], control: AbstractContextManager[int], bare: bool
    ) -> dict[str, Any]:
        """As `Binding.run`. With `bare`, a new tensor of floats is left as an array."""
        # A small array is fed as a copy, so one that is to be shared goes as a Handle.
        covered, env = self.overlaps.covered, self._loaded.env
        fed = [each if each.value or n in covered else each.memory for n, each in inputs.items()]
        with control as run_options:
            made = self._plan._call(tuple(fed), self._targets, run_options)
        results, kept = {}, self._results
        for name, target, result in zip(self.outputs, self._targets, made, strict=True):
            if target is None:
                results[name] = self._deliver(name, result, bare)
            elif (tensor := kept.get(name)) is not None and not tensor.closed:
                results[name] = tensor
            else:
                results[name] = kept[name] = self.outputs[name].filled(env)
        return results

    def _deliver(self, name: str, result: Any, bare: bool) -> Any:
        env, output = self._loaded.env, self.outputs[name]
        if output.buffer is not None:
            buffers.copy_into(name, output.buffer, result)
            return output.filled(env)
        if bare and isinstance(result, np.ndarray) and result.dtype.char in "efd":
            return result
        if isinstance(self._loaded.description.outputs[name], TensorType):
            return Tensor._adopt(env, dense.tensor_from_array(env, result), wrapped=result)
        return result
