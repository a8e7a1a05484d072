"""Which axes of a batch's output grew with its padding, and how long each is for each row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ortkit.types import Dimension

Shape = tuple[int, ...]
Lengths = tuple[int, ...]
"""Of one axis, in each row of a batch."""


class PaddedAxis(NamedTuple):
    """A free axis of a padded input."""

    dim: Dimension
    lengths: Lengths


class Untrimmable(Exception):
    """An output changes with the padding, but follows no padded axis."""


def lengths_by_axis(
    shape: Shape,
    dims: Sequence[Dimension] | None,
    padded: Sequence[PaddedAxis],
    shape_alone: Callable[[int], Shape],
) -> list[Lengths | None]:
    """None for an axis to keep whole. `shape` and `dims` leave out the batch.

    Equal sizes may be chance, so an axis that its name does not settle is measured:
    `shape_alone(index)` is the output's shape for that row without padding.
    """
    uneven = {axis.lengths for axis in padded if len(set(axis.lengths)) > 1}
    if not uneven:
        return []
    shortest = {lengths.index(min(lengths)) for lengths in uneven}

    def follow(axis: int, dim: Dimension) -> Lengths | None:
        if isinstance(dim, int):
            return None
        named = {each.lengths for each in padded if dim and each.dim == dim}
        if len(named) == 1 and max(next(iter(named))) == shape[axis]:
            return named.pop()
        if any(len(shape_alone(index)) != len(shape) for index in shortest):
            raise Untrimmable
        seen = {index: shape_alone(index)[axis] for index in shortest}
        if set(seen.values()) == {shape[axis]}:
            return None
        fitting = [
            lengths
            for lengths in uneven
            if max(lengths) == shape[axis] and all(lengths[i] == size for i, size in seen.items())
        ]
        if len(fitting) != 1:
            raise Untrimmable
        return fitting[0]

    if dims is None or len(dims) != len(shape):
        dims = [None] * len(shape)
    return [follow(axis, dim) for axis, dim in enumerate(dims)]
