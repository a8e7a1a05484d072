"""Single examples into padded batches, and a batch's outputs back into single examples."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ortkit._base.wording import listing
from ortkit.errors import InputError, OptionError
from ortkit.session import buffers
from ortkit.session.loaded import Loaded
from ortkit.session.plan import chosen_names, feedable, refuse_missing, required_inputs
from ortkit.types import Array, Dimension, OptionalType, TensorType, elements
from ortkit.values import policy

Results = dict[str, Any]


Shape = tuple[int, ...]


Lengths = tuple[int, ...]
"""Of one axis, in each row of a batch."""


class PaddedAxis(NamedTuple):
    """A free axis of a padded input."""

    dim: Dimension
    lengths: Lengths


class Untrimmable(Exception):
    """An output changes with the padding, but follows no padded axis."""


class Row(NamedTuple):
    number: int
    arrays: dict[str, Array]


class Batcher:
    """The first axis of every input and output is the batch; a row has the others."""

    def __init__(
        self, loaded: Loaded, size: int | None, pad: Mapping[str, Any], shared: Mapping[str, Any]
    ) -> None:
        self._loaded, types = loaded, feedable(loaded)
        chosen_names(list(shared), types, "input")
        self._shared = dict(shared)
        for name, value in shared.items():  # converted once, where that gives an array
            if isinstance(fed := buffers.to_feed(loaded, name, types[name], value), np.ndarray):
                self._shared[name] = fed
        self._required = [name for name in required_inputs(loaded) if name not in shared]
        self._types = {
            name: _tensor_type(each) for name, each in types.items() if name not in shared
        }
        self._row_types = {name: _without_batch(each) for name, each in self._types.items() if each}
        for name in self._required:
            if self._row_types.get(name) is None:
                raise InputError(
                    f"The input {name!r} ({types[name]}) has no batch axis: give it in shared=."
                )
        self._pad = {}
        for name in chosen_names(
            list(pad), [n for n, each in self._row_types.items() if each], "input"
        ):
            with policy.naming(f"pad[{name!r}]"):
                self._pad[name] = policy.conform(
                    pad[name], TensorType(self._dims_and_dtype(name)[1], ())
                )
        firsts = [self._dims_and_dtype(name)[0][:1] for name in self._required]
        self._fixed = next(
            (first[0] for first in firsts if first and isinstance(first[0], int)), None
        )
        self.size = self._fixed or size or 32

    def _dims_and_dtype(self, name: str) -> tuple[tuple[Dimension, ...], np.dtype[Any]]:
        declared = self._types[name]
        assert declared is not None
        return declared.shape or (), declared.dtype

    def row(self, number: int, given: Any) -> Row:
        """A dictionary by name, or the bare value if the model needs just one."""
        with policy.naming(f"Row {number}"):
            if not isinstance(given, Mapping):
                if len(self._required) != 1:
                    raise InputError(f"expected a dictionary with {listing(self._required)}.")
                given = {self._required[0]: given}
            if not all(map(self._row_types.get, given)) or not given.keys() >= set(self._required):
                chosen_names(
                    list(given), [name for name, t in self._row_types.items() if t], "input"
                )
                refuse_missing(self._loaded, [*given, *self._shared])
            return Row(number, {name: self._array(name, given[name]) for name in sorted(given)})

    def _array(self, name: str, value: Any) -> Array:
        declared = self._row_types[name]
        assert declared is not None
        with policy.naming(f"input {name!r}"):
            element = elements.matching(declared.dtype)
            array = policy.to_array(value, element, strict=self._loaded.options.strict)
            if not array.ndim and set(declared.shape or ()) == {1}:  # a column of a table
                array = array.reshape((1,) * len(declared.shape or ()))
            sizes = list(array.shape)
            if name in self._pad and declared.shape and len(declared.shape) == array.ndim:
                sizes = [
                    max(s, d) if isinstance(d, int) else s
                    for s, d in zip(sizes, declared.shape, strict=True)
                ]
            policy.check_shape(tuple(sizes), declared)
            return array.copy()  # the caller may fill the same buffer for the next row

    def batches(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        """Rows that can be stacked go together; with padding, those of a similar size."""
        for _, group in itertools.groupby(sorted(rows, key=self._size_order), self._layout):
            while batch := list(itertools.islice(group, self.size)):
                yield batch

    def _layout(self, row: Row) -> list[tuple[str, tuple[int, ...]]]:
        return [
            (name, (a.ndim,) if name in self._pad else a.shape) for name, a in row.arrays.items()
        ]

    def _size_order(self, row: Row) -> tuple[Any, ...]:
        return self._layout(row), sum(a.size for name, a in row.arrays.items() if name in self._pad)

    def stack(self, rows: Sequence[Row]) -> dict[str, Any]:
        """A fixed batch size is made up with copies of the last row."""
        rows = [*rows, *[rows[-1]] * ((self._fixed or 0) - len(rows))]
        columns = {name: [row.arrays[name] for row in rows] for name in rows[0].arrays}
        return self._shared | {
            name: self._padded(name, column) if name in self._pad else np.stack(column)
            for name, column in columns.items()
        }

    def _padded(self, name: str, column: list[Array]) -> Array:
        dims, dtype = self._dims_and_dtype(name)
        longest = [max(sizes) for sizes in zip(*(array.shape for array in column), strict=True)]
        sizes = [
            d if isinstance(d, int) else n for n, d in itertools.zip_longest(longest, dims[1:])
        ]
        batch = np.full((len(column), *sizes), self._pad[name], dtype)
        for index, array in enumerate(column):
            batch[index, ...][tuple(slice(size) for size in array.shape)] = array[()]
        return batch

    def outputs(
        self, rows: Sequence[Row], feed: dict[str, Any], run: Callable[[dict[str, Any]], Results]
    ) -> list[Results]:
        """Each row's own. Rows whose outputs cannot be trimmed run again without padding."""
        try:
            return self._split(rows, run(feed), cache(lambda i: run(self.stack([rows[i]]))))
        except Untrimmable:
            singles: dict[int, Results] = {}
            for _, group in itertools.groupby(sorted(rows, key=_shapes), _shapes):
                alike = list(group)
                results = self.outputs(alike, self.stack(alike), run)
                singles.update(zip((row.number for row in alike), results, strict=True))
            return [singles[row.number] for row in rows]

    def _split(
        self, rows: Sequence[Row], results: Results, alone: Callable[[int], Results]
    ) -> list[Results]:
        count, singles = self._fixed or len(rows), [Results() for _ in rows]
        padded = self._padded_axes(rows)
        for name, result in results.items():
            if not (isinstance(result, list) or np.ndim(result)) or len(result) != count:
                raise OptionError(
                    f"The output {name!r} does not have one item for each of the batch's {count} "
                    "rows. Leave it out with outputs=."
                )
            axes = self._lengths(name, result, padded, alone) if padded else []
            for index, (single, item) in enumerate(zip(singles, result, strict=False)):
                if any(axes):
                    item = item[tuple(slice(lengths and lengths[index]) for lengths in axes)]
                single[name] = item.copy() if isinstance(item, np.ndarray) else item
        return singles

    def _padded_axes(self, rows: Sequence[Row]) -> list[PaddedAxis]:
        return [
            PaddedAxis(dim, lengths)
            for name in self._pad.keys() & rows[0].arrays.keys()
            for lengths, dim in itertools.zip_longest(
                zip(*(row.arrays[name].shape for row in rows), strict=True),
                self._dims_and_dtype(name)[0][1:],
            )
            if not isinstance(dim, int)
        ]

    def _lengths(
        self, name: str, result: Any, padded: Sequence[PaddedAxis], alone: Callable[[int], Results]
    ) -> list[Lengths | None]:
        if not isinstance(result, np.ndarray):
            return []
        dims = getattr(self._loaded.description.outputs[name], "shape", None)
        return lengths_by_axis(
            result.shape[1:], dims and dims[1:], padded, lambda i: alone(i)[name].shape[1:]
        )


def _shapes(row: Row) -> list[tuple[int, ...]]:
    return [array.shape for array in row.arrays.values()]


def _tensor_type(declared: Any) -> TensorType | None:
    declared = declared.element if isinstance(declared, OptionalType) else declared
    return declared if isinstance(declared, TensorType) else None


def _without_batch(declared: TensorType) -> TensorType | None:
    if declared.shape == ():
        return None
    return TensorType(declared.dtype, declared.shape and declared.shape[1:])


def lengths_by_axis(
    shape: Shape,
    dims: Sequence[Dimension] | None,
    padded: Sequence[PaddedAxis],
    shape_alone: Callable[[int], Shape],
) -> list[Lengths | None]:
    """How long each axis of an output is for each row; None for an axis to keep whole.

    `shape` and `dims` leave out the batch. Equal sizes may be chance, so an axis that its name
    does not settle is measured: `shape_alone(index)` is the output's shape for that row
    without padding.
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
