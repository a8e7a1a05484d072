"""Single examples into padded batches, and a batch's outputs back into single examples."""

import collections
import functools
import itertools
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ortkit._base import checks
from ortkit._base.wording import listing
from ortkit.errors import InputError, OptionError
from ortkit.rows.layout import STOPS, BatchLayout, Columns, Run, Shape, attempt, batch_axes
from ortkit.rows.tables import Table
from ortkit.rows.trimming import Sizes, Trimmer
from ortkit.session import buffers
from ortkit.session.loaded import Loaded
from ortkit.session.names import MOST_PLANS, chosen_names, feedable, required_inputs
from ortkit.session.records import Arrays, RecordReader
from ortkit.types import Array, OptionalType, TensorType, ValueType
from ortkit.values import policy

Results = dict[str, Any]
Row = tuple[Hashable, Arrays]
"""A row's kind, which those in a batch must share, and its inputs as columns of one."""

_any_values = checks.mapping_of(lambda _, value: value)
_column_names = checks.tuple_of(lambda _, name: str(name))  # a column may be named by a number


class Batches:
    """A row has every axis of an input or output but the batch's.

    It serves one list of outputs. Any thread may `prepare`; with `pad`, one at a time may `run`.
    `added` names inputs that the caller adds to each feed itself.
    """

    def __init__(
        self,
        loaded: Loaded,
        pad: Mapping[str, Any] | None = None,
        shared: Mapping[str, Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        *,
        added: Sequence[str] = (),
    ) -> None:
        pad, shared = _any_values("pad", pad), dict(_any_values("shared", shared))
        types = feedable(loaded)
        apart = chosen_names([*shared, *added], types, "input")
        for name, value in shared.items():  # converted once, where that gives an array
            if isinstance(fed := buffers.to_feed(loaded, name, types[name], value), np.ndarray):
                shared[name] = fed
        required = [name for name in required_inputs(loaded) if name not in apart]
        batched = {
            name: tensor
            for name, each in types.items()
            if name not in apart and (tensor := _with_axes(each))
        }
        for name in required:
            if name not in batched:
                raise InputError(
                    f"The input {name!r} ({types[name]}) has no batch axis: give it in shared=."
                )
        optional = batched.keys() - required
        self._layout = BatchLayout(
            batched, loaded.description.outputs, optional=optional, shared=shared
        )
        self.fixed = self._layout.fixed
        """The batch size, if the model takes only one."""
        row_types = self._layout.row_types
        self._pad, self._partly_fixed = {}, {}
        for name in chosen_names(list(pad), batched, "input"):
            with policy.naming(f"pad[{name!r}]"):
                self._pad[name] = policy.conform(pad[name], TensorType(batched[name].dtype, ()))
            dims = row_types[name].shape or ()
            if any(isinstance(dim, int) for dim in dims):
                self._partly_fixed[name] = dims
        self._trimmers: dict[Any, Trimmer] = collections.defaultdict(Trimmer)
        self._one_kind = not optional and all(
            each.shape is not None and (name in pad or all(type(d) is int for d in each.shape))
            for name, each in row_types.items()
        )
        sources = checks.mapping_of(_column_names)("columns", columns)
        self._reader = RecordReader(loaded, row_types, required, set(pad), sources)

    def prepare(self, given: Any) -> Row:
        """Check and copy one example: a record, or the bare value if the model needs just one."""
        return self._row(self._reader.read(given))

    def rows_of(self, table: Any) -> Iterator[Row]:
        """As `prepare`, for each row of a table."""
        return map(self._row, self._reader.rows_of(Table(table)))

    def feed_of(self, table: Any) -> dict[str, Any]:
        """A whole table as the feed of one run."""
        if self.fixed and len(table) != self.fixed:
            raise InputError(
                f"The table has {len(table)} rows, but the model fixes its batch size at "
                f"{self.fixed}. Use map, which takes any number."
            )
        return self._layout.feed(self._reader.columns_of(Table(table)))

    def _row(self, arrays: Arrays) -> Row:
        if self._one_kind:
            return (), arrays
        kind = [(name, a.ndim if name in self._pad else a.shape) for name, a in arrays.items()]
        return tuple(kind), arrays

    def groups(self, rows: Sequence[Row], size: int) -> Iterator[list[int]]:
        """The places of rows that can be stacked; with padding, of those of a similar size."""
        kinds = collections.defaultdict(list)
        for place, (kind, _) in enumerate(rows):
            kinds[kind].append(place)
        for places in kinds.values():
            if self._pad:
                places.sort(key=lambda at: self.padded_size(rows[at]))
            for start in range(0, len(places), size):
                yield places[start : start + size]

    def padded_size(self, row: Row) -> int:
        """How many elements the row has in the inputs that are padded."""
        return sum(array.size for name, array in row[1].items() if name in self._pad)

    def run_one(self, given: Any, run: Run) -> Results:
        """As `prepare` and `run`, in the fewest steps."""
        arrays = self._reader.read(given)
        if self._partly_fixed or (self.fixed or 1) > 1:
            return self.run([((), arrays)], run)[0]
        results, own = run(self._layout.feed(arrays)), {}
        for name, result in results.items():
            shape = (len(result),) if type(result) is list else getattr(result, "shape", ())
            if not _is_one_row(shape):
                return _apart(self._layout.split(results, arrays, 1, run))[0]
            own[name] = result[0]
        return own

    def run(self, rows: Sequence[Row], run: Run, columns: Columns | None = None) -> list[Results]:
        """Each row's own outputs. `columns` is the rows' `stack`, if that has been made."""
        columns = self.stack(rows) if columns is None else columns
        sizes = [self._sizes(row) for row in rows] if self._pad else []
        if len(set(sizes)) < 2:
            return _apart(self._run(columns, len(rows), run))
        if trimmed := self._trimmed(rows, sizes, columns, run):
            return trimmed
        # Rows whose outputs cannot be trimmed run without padding.
        groups = collections.defaultdict(list)
        singles: dict[int, Results] = {}
        for place, each in enumerate(sizes):
            groups[each].append(place)
        for alike in groups.values():
            singles.update(zip(alike, self.run([rows[at] for at in alike], run), strict=True))
        return [singles[place] for place in range(len(rows))]

    def outcomes(
        self,
        rows: Sequence[Row],
        run: Run,
        columns: Columns | None = None,
        stops: tuple[type[Exception], ...] = (*STOPS, OptionError),
    ) -> list[Results | Exception]:
        """As `run`, but a batch that fails is halved until the rows to blame stand alone. An error
        among `stops` is that of every row."""
        try:
            return [*self.run(rows, run, columns)]
        except stops as error:
            return [error] * len(rows)
        except Exception as error:  # an operator in Python may raise anything
            if len(rows) == 1:
                return [error]
        half = len(rows) // 2
        parts = rows[:half], rows[half:]
        return [each for part in parts for each in self.outcomes(part, run, None, stops)]

    def stack(self, rows: Sequence[Row]) -> Columns:
        """The rows' inputs, padded to the longest."""
        if len(rows) == 1 and not self._partly_fixed:
            return rows[0][1]
        return {name: self._padded(name, [row[1][name] for row in rows]) for name in rows[0][1]}

    def _padded(self, name: str, arrays: Sequence[Array], least: Shape = ()) -> Array:
        if name not in self._pad:
            return np.concatenate(arrays)
        shapes = [array.shape[1:] for array in arrays]
        longest = tuple(map(max, zip(least or shapes[0], *shapes, strict=True)))
        column = np.full(
            (len(arrays), *self._filled(name, longest)), self._pad[name], self._pad[name].dtype
        )
        for index, (array, shape) in enumerate(zip(arrays, shapes, strict=True)):
            column[index : index + 1, *map(slice, shape)] = array
        return column

    def _filled(self, name: str, shape: Shape) -> Shape:
        """With the sizes that the model fixes, which a row is padded to even when alone."""
        if not (dims := self._partly_fixed.get(name)):
            return shape
        return tuple(d if isinstance(d, int) else n for d, n in zip(dims, shape, strict=True))

    def _sizes(self, row: Row) -> Sizes:
        return tuple([n for name, a in row[1].items() for n in self._filled(name, a.shape[1:])])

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
                    name, [array] * count, tuple(itertools.islice(lengths, array.ndim - 1))
                )
                for name, array in rows[place][1].items()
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


def kept_batches(
    kept: dict[Any, Batches], loaded: Loaded, pad: Any, shared: Any, columns: Any
) -> Batches:
    """The one in `kept` for these options, or a new one. The caller adds the shared values."""
    fills = tuple([(name, repr(value)) for name, value in _items("pad", pad)])
    added = tuple([name for name, _ in _items("shared", shared)])
    sources = tuple([(name, _as_tuple(each)) for name, each in _items("columns", columns)])
    key = (fills, added, sources) if fills or added or sources else None
    if (batches := kept.get(key)) is None:
        if len(kept) >= MOST_PLANS:
            kept.clear()
        batches = kept[key] = Batches(loaded, pad, None, dict(sources), added=added)
    return batches


def holds_whole_inputs(loaded: Loaded, frame: Any) -> bool:
    """Whether a pandas frame has no rows of a batch, and is to be read as a dictionary.

    Each column must be an input. Then either a title repeats, to make a matrix, or the frame runs
    along a first axis that is not the batch, as a time series does for `[time, batch]`.
    """
    types, titles = feedable(loaded), frame.columns
    tensors = {name: each for name in titles if (each := _with_axes(types.get(name)))}
    if len(tensors) < len(set(titles)) or not tensors.keys() >= set(required_inputs(loaded)):
        return False
    if not titles.is_unique:
        return True
    axes = batch_axes(tensors)
    firsts = {each.shape and each.shape[0] for each in tensors.values()}
    if not any(axes.values()) or not (all(axes.values()) or len(firsts) == 1):
        return False
    warnings.warn(
        f"This frame's rows go along the first axis of {listing(tensors)}, which is not the batch. "
        "Pass dict(frame) to say so, or use map, for which each row is an example.",
        stacklevel=4,
    )
    return True


def _items(option: str, given: Any) -> Any:
    if given is None:
        return ()
    return (given if type(given) is dict else _any_values(option, given)).items()


def _as_tuple(names: Any) -> tuple[str, ...]:
    return tuple(map(str, names)) if type(names) is list else _column_names("columns", names)


@functools.lru_cache(256)
def _is_one_row(shape: Shape) -> bool:
    """Whether the output of a batch of one gives the same row whichever axis is the batch."""
    ones = shape.count(1)
    return ones > 0 and shape[:ones] == (1,) * ones


def _apart(columns: Columns) -> list[Results]:
    """Each row's outputs. A view would keep the whole batch alive."""
    rows: list[Results] = [{} for _ in range(max(map(len, columns.values()), default=0))]
    for name, column in columns.items():
        items = map(np.ndarray.copy, column) if getattr(column, "ndim", 1) > 1 else column
        for row, item in zip(rows, items, strict=True):
            row[name] = item
    return rows


def _own(item: Any) -> Any:
    """A view would keep the whole batch alive."""
    return item.copy() if isinstance(item, np.ndarray) else item


def _with_axes(declared: ValueType | None) -> TensorType | None:
    declared = declared.element if isinstance(declared, OptionalType) else declared
    return declared if isinstance(declared, TensorType) and declared.shape != () else None
