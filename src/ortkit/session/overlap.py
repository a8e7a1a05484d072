"""Which of a binding's buffers lie over its inputs, and so which the engine may write into.

A decoder binds a hundred values and changes two at each step, so the answer is kept and checked.
"""

import bisect
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from ortkit.errors import InputError
from ortkit.handle import Handle
from ortkit.providers.device_memory import HOST
from ortkit.session.in_place import safe_to_share, writers
from ortkit.session.loaded import Loaded
from ortkit.values.tensor import Tensor


class Extent(NamedTuple):
    """Where a value lies. It does not keep the memory alive."""

    device: str
    start: int
    end: int
    shape: tuple[int, ...] = ()


class _Placed(Protocol):
    @property
    def extent(self) -> Extent | None:
        """None for what takes no memory of the caller's."""


Bound = Mapping[str, _Placed]

_ANYWHERE_ON_THE_HOST = Extent(HOST, 0, 2**64)


def extent_of(memory: Any) -> Extent | None:
    """Of a contiguous array or a Tensor on a device. A Handle hides what it points to."""
    if isinstance(memory, np.ndarray) and memory.size:
        start = memory.ctypes.data
        return Extent(HOST, start, start + memory.nbytes, memory.shape)
    if isinstance(memory, Tensor) and memory._device and memory.size:
        start, size = memory.data_ptr, memory.nbytes if memory._device.has_addresses else 1
        return Extent(memory.device, start, start + size, memory.shape)
    return _ANYWHERE_ON_THE_HOST if isinstance(memory, Handle) else None


def _in_order(bound: Bound) -> list[tuple[Extent, str]]:
    return sorted((each.extent, name) for name, each in bound.items() if each.extent)


def _extents(bound: Bound) -> dict[str, Extent | None]:
    return {name: each.extent for name, each in bound.items()}


def refuse_overlap(outputs: Bound) -> None:
    """Two outputs cannot have one buffer."""
    ordered = _in_order(outputs)
    for (first, one), (second, other) in itertools.pairwise(ordered):
        if first.device == second.device and second.start < first.end:
            raise InputError(f"The buffer for output {other!r} shares memory with that of {one!r}.")


class Overlaps:
    """For one arrangement of inputs and buffers. No two buffers overlap."""

    def __init__(self, loaded: Loaded, inputs: Bound, outputs: Bound, in_place: bool) -> None:
        self._inputs, self._outputs = _extents(inputs), _extents(outputs)
        self._sorted = _in_order(outputs)
        self._under: dict[str, list[str]] = {}
        for name, extent in self._inputs.items():
            for output in self._buffers_over(extent):
                self._under.setdefault(output, []).append(name)
        self.covered = {name for names in self._under.values() for name in names}
        """The inputs that lie under a buffer."""
        self.shared = tuple(self._shared(loaded)) if in_place else ()
        """The outputs that the engine is to write over their inputs."""
        self.copied = frozenset(self._under).difference(self.shared)
        """The outputs that it must write elsewhere first."""

    def hold_for(self, inputs: Bound, outputs: Bound) -> bool:
        """Whether nothing has changed but for inputs that lie under no buffer."""
        if _extents(outputs) != self._outputs or list(inputs) != list(self._inputs):
            return False
        return not any(
            name in self.covered or self._buffers_over(each.extent)
            for (name, each), before in zip(inputs.items(), self._inputs.values(), strict=True)
            if each.extent is not before and each.extent != before
        )

    def _buffers_over(self, extent: Extent | None) -> list[str]:
        if extent is None:
            return []
        found, index = [], bisect.bisect_left(self._sorted, ((extent.device, extent.end),))
        while index:
            index -= 1
            buffer, name = self._sorted[index]
            if buffer.device != extent.device or buffer.end <= extent.start:
                break
            found.append(name)
        return found

    def _shared(self, loaded: Loaded) -> list[str]:
        exact = {
            names[0]: output
            for output, names in self._under.items()
            if len(names) == 1 and self._inputs[names[0]] == self._outputs[output]
        }
        # The engine moves a buffer that is not on its node's device, and then it is not shared.
        devices = {name: extent.device for extent, name in self._sorted}
        return [
            output
            for output in safe_to_share(loaded, exact).values()
            if len({devices[each] for each in writers(loaded)[output].pairs.values()}) == 1
        ]
