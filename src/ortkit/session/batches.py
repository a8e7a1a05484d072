"""Single examples into padded batches, and a batch's outputs back into single examples."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ortkit._base.wording import listing
from ortkit.errors import InputError
from ortkit.rows.layout import BatchLayout, Columns, Run, Shape, attempt
from ortkit.rows.trimming import Sizes, Trimmer
from ortkit.session import buffers
from ortkit.session.loaded import Loaded
from ortkit.session.plan import chosen_names, feedable, refuse_missing, required_inputs
from ortkit.types import Array, OptionalType, TensorType, ValueType, elements
from ortkit.values import policy

Results = dict[str, Any]


class Row(NamedTuple):
    number: int
    arrays: dict[str, Array]


class Batcher:
    """A row has every axis of an input or output but the batch's."""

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
        batched = {
            name: tensor
            for name, each in types.items()
            if name not in shared and (tensor := _with_axes(each))
        }
        for name in self._required:
            if name not in batched:
                raise InputError(
                    f"The input {name!r} ({types[name]}) has no batch axis: give it in shared=."
                )
        optional = batched.keys() - self._required
        self._layout = BatchLayout(
            batched, loaded.description.outputs, optional=optional, shared=self._shared
        )
        self._row_types = self._layout.row_types
        self._pad, self._partly_fixed = {}, {}
        for name in chosen_names(list(pad), batched, "input"):
            with policy.naming(f"pad[{name!r}]"):
                self._pad[name] = policy.conform(pad[name], TensorType(batched[name].dtype, ()))
            dims = self._row_types[name].shape or ()
            if any(isinstance(dim, int) for dim in dims):
                self._partly_fixed[name] = dims
        self._trimmers: dict[Any, Trimmer] = collections.defaultdict(Trimmer)
        self.size = self._layout.fixed or size or 32

    def row(self, number: int, given: Any) -> Row:
        """A dictionary by name, or the bare value if the model needs just one."""
        with policy.naming(f"Row {number}"):
            if not isinstance(given, Mapping):
                if len(self._required) != 1:
                    raise InputError(f"expected a dictionary with {listing(self._required)}.")
                given = {self._required[0]: given}
            if not self._row_types.keys() >= given.keys() >= set(self._required):
                chosen_names(list(given), self._row_types, "input")
                refuse_missing(self._loaded, [*given, *self._shared])
            return Row(number, {name: self._array(name, given[name]) for name in sorted(given)})

    def _array(self, name: str, value: Any) -> Array:
        declared = self._row_types[name]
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
        for _, group in itertools.groupby(sorted(rows, key=self._size_order), self._kind):
            while batch := list(itertools.islice(group, self.size)):
                yield batch

    def _kind(self, row: Row) -> list[tuple[str, tuple[int, ...]]]:
        return [
            (name, (a.ndim,) if name in self._pad else a.shape) for name, a in row.arrays.items()
        ]

    def _size_order(self, row: Row) -> tuple[Any, ...]:
        return self._kind(row), sum(a.size for name, a in row.arrays.items() if name in self._pad)

    def stack(self, rows: Sequence[Row]) -> Columns:
        """The rows' inputs, padded to the longest."""
        return {
            name: self._padded(name, [row.arrays[name] for row in rows]) for name in rows[0].arrays
        }

    def _padded(self, name: str, arrays: Sequence[Array], least: Shape = ()) -> Array:
        if name not in self._pad:
            return np.stack(arrays)
        shapes = [array.shape for array in arrays]
        longest = tuple(map(max, zip(least or shapes[0], *shapes, strict=True)))
        column = np.full(
            (len(arrays), *self._filled(name, longest)), self._pad[name], self._pad[name].dtype
        )
        for index, array in enumerate(arrays):
            column[index, ...][tuple(slice(size) for size in array.shape)] = array[()]
        return column

    def _filled(self, name: str, shape: Shape) -> Shape:
        """With the sizes that the model fixes, which a row is padded to even when alone."""
        if not (dims := self._partly_fixed.get(name)):
            return shape
        return tuple(d if isinstance(d, int) else n for d, n in zip(dims, shape, strict=True))

    def _sizes(self, row: Row) -> Sizes:
        return tuple([n for name, a in row.arrays.items() for n in self._filled(name, a.shape)])

    def outputs(self, rows: Sequence[Row], columns: Columns, run: Run) -> list[Results]:
        """Each row's own. Rows whose outputs cannot be trimmed run without padding."""
        sizes = [self._sizes(row) for row in rows] if self._pad else []
        if len(set(sizes)) < 2:
            outputs = self._run(columns, len(rows), run)
            return [
                {name: _own(column[place]) for name, column in outputs.items()}
                for place in range(len(rows))
            ]
        if trimmed := self._trimmed(rows, sizes, columns, run):
            return trimmed
        groups = collections.defaultdict(list)
        singles: dict[int, Results] = {}
        for row, each in zip(rows, sizes, strict=True):
            groups[each].append(row)
        for alike in groups.values():
            results = self.outputs(alike, self.stack(alike), run)
            singles |= {row.number: each for row, each in zip(alike, results, strict=True)}
        return [singles[row.number] for row in rows]

    def _run(self, columns: Columns, count: int, run: Run) -> Columns:
        return self._layout.split(run(self._layout.feed(columns)), columns, count, run)

    def _trimmed(
        self, rows: Sequence[Row], sizes: Sequence[Sizes], columns: Columns, run: Run
    ) -> list[Results] | None:
        trimmer = self._trimmers[tuple((name, each.ndim) for name, each in columns.items())]
        if not trimmer.possible:
            return None

        def measure(place: int, padded: Sizes) -> Columns:
            count, lengths = self._layout.fewest_rows(len(rows)), iter(padded)
            alone = {
                name: self._padded(
                    name, [array] * count, tuple(itertools.islice(lengths, array.ndim))
                )
                for name, array in rows[place].arrays.items()
            }
            return attempt(lambda each: self._run(each, count, run), alone)

        outputs = self._run(columns, len(rows), run)
        cuts = trimmer.cuts(outputs, sizes, measure)
        return cuts and [
            {
                name: _own(column[place][cut[name]] if name in cut else column[place])
                for name, column in outputs.items()
            }
            for place, cut in enumerate(cuts)
        ]


def _own(item: Any) -> Any:
    """A view would keep the whole batch alive."""
    return item.copy() if isinstance(item, np.ndarray) else item


def _with_axes(declared: ValueType) -> TensorType | None:
    declared = declared.element if isinstance(declared, OptionalType) else declared
    return declared if isinstance(declared, TensorType) and declared.shape != () else None
