"""Running the model on one chunk: every row ends in the result, or among the bad rows."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import ortkit
from ortkit._base import checks
from ortkit._base.wording import option
from ortkit.analysis.model_spec import ModelSpec
from ortkit.errors import OptionError
from ortkit.rows.layout import STOPS, BatchLayout
from ortkit.rows.names import unknown
from ortkit.scoring.inputs import (
    Cells,
    Matched,
    Misfit,
    Rows,
    gather,
    match_columns,
    naming_columns,
    row_type,
)
from ortkit.scoring.reading.chunk import BadRow, Chunk
from ortkit.types import elements

Feed = dict[str, NDArray[Any]]
Column = tuple[str, pa.Array]

# A batch holds this many input values. A row of tokens or pixels costs a network far more memory
# than a row of features costs a tree, so lists get few rows.
_BATCH_VALUES = 2**16
_VALUES_PER_INPUT = 256  # a run costs some time for each input, however few its rows
_MOST_ROWS = 8192
_MOST_LIST_ROWS = 64

WIDTH = b"width"
"""In the metadata of a list's item, when there is no row to show the length."""


@dataclass(frozen=True)
class Scored:
    table: pa.Table
    """The kept columns, then the model's."""
    bad: tuple[BadRow, ...]


@dataclass(frozen=True)
class Task:
    """What to score, and how. Plain values, so it pickles."""

    columns: Matched
    """For each input, the columns that feed it."""
    keep: tuple[str, ...]
    outputs: tuple[str, ...]
    prefix: str
    batch_size: int | None
    set_aside: bool
    """Whether a row that does not fit, or fails, is reported in `Scored.bad` or raises."""

    @classmethod
    def of(
        cls, columns: Any, keep: Any, outputs: Any, prefix: Any, batch_size: Any, set_aside: bool
    ) -> Self:
        """From a caller's arguments, which are checked."""
        names = checks.tuple_of(lambda _, name: str(name))  # a column may be named by a number
        return cls(
            checks.mapping_of(names)("columns", columns or None),
            names("keep", keep),
            names("outputs", outputs),
            checks.text("prefix", prefix),
            checks.optional(checks.integer(1))("batch_size", batch_size),
            set_aside,
        )

    def matched(self, session: ortkit.Session, resolve: Callable[[str], str]) -> Self:
        """With columns for every input, and each name as the data spells it."""
        columns = match_columns(session, self.columns, resolve)
        return replace(self, columns=columns, keep=tuple(map(resolve, self.keep)))


def open_for_scoring(model: ModelSpec, **overrides: Any) -> ortkit.Session:
    # A failed run is reported with its row; the engine's log would repeat it for every try.
    keywords = {"log_level": "fatal", **overrides}
    try:
        return model.open(zipmap=False, **keywords)
    except OptionError:  # not every model can give its class scores as a tensor
        return model.open(**keywords)


class Scorer:
    """Call it with a chunk. `task` must have been matched to the data."""

    def __init__(self, session: ortkit.Session, task: Task) -> None:
        self._session, self._columns = session, task.columns
        self._set_aside, self._prefix = task.set_aside, task.prefix
        self._types = {name: row_type(session, name) for name in task.columns}
        self._layout = BatchLayout(self._types, session.outputs)
        self._results = _Results(session, task.outputs, self._layout)
        fixed, asked = self._layout.fixed, task.batch_size
        if fixed and asked and asked != fixed:
            raise OptionError(f"The model fixes its batch size at {fixed}, not {asked}.")
        self._batch_size = fixed or asked

    def __call__(self, chunk: Chunk) -> Scored:
        done: list[tuple[Rows, pa.Table]] = []
        failed: dict[int, Misfit] = {}
        for outcome in self._outcomes(chunk.values):
            if not isinstance(outcome, Misfit):
                done.append(outcome)
            elif not self._set_aside:
                raise _bad_row(chunk, int(outcome.rows[0]), outcome).error(chunk.unit)
            else:
                for row in outcome.rows.tolist():
                    failed.setdefault(row, outcome)
        bad = [*chunk.bad, *(_bad_row(chunk, row, why) for row, why in failed.items())]
        bad.sort(key=lambda row: row.line)
        return Scored(self._joined(chunk.kept, done), tuple(bad))

    def empty(self, kept: pa.Table) -> pa.Table:
        """The result of no rows."""
        return self._joined(kept, [])

    def _outcomes(self, values: pa.Table) -> Iterator[tuple[Rows, pa.Table] | Misfit]:
        if not values.num_rows:
            return
        cells = {
            name: [Cells(column, values[column], self._types[name].dtype) for column in columns]
            for name, columns in self._columns.items()
        }
        every = [each for group in cells.values() for each in group]
        fit = np.ones(values.num_rows, bool)
        for misfit in sorted((m for c in every for m in c.misfits), key=lambda m: m.rows[0]):
            fit[misfit.rows] = False
            yield misfit
        sizes = [size for each in every for size in each.sizes]
        for rows in _of_one_shape(np.flatnonzero(fit), sizes):
            feed = self._feed(cells, rows)
            if isinstance(feed, Misfit):
                yield feed
                continue
            width = sum(tensor[:1].size for tensor in feed.values()) or 1
            most = _MOST_LIST_ROWS if sizes else _MOST_ROWS
            budget = max(_BATCH_VALUES, _VALUES_PER_INPUT * len(feed))
            step = self._batch_size or max(1, min(most, budget // width))
            for start in range(0, len(rows), step):
                yield from self._attempt(*_part(feed, rows, slice(start, start + step)))

    def _feed(self, cells: Mapping[str, list[Cells]], rows: Rows) -> Feed | Misfit:
        feed = {}
        for name, group in cells.items():
            tensor = gather(group, rows, self._types[name], self._layout.row_types[name])
            if not isinstance(tensor, str):
                feed[name] = tensor
            elif any(each.sizes for each in group):
                return Misfit(rows, ",".join(self._columns[name]), tensor)
            else:  # no row is to blame, as all have this shape
                raise OptionError(
                    f"The columns for the input {name!r} do not fit: {tensor}. "
                    + naming_columns(name)
                )
        return feed

    def _attempt(self, feed: Feed, rows: Rows) -> Iterator[tuple[Rows, pa.Table] | Misfit]:
        """A batch that fails is halved until the rows at fault stand alone."""
        try:
            results = self._run(self._layout.feed(feed))
        except STOPS:
            raise
        except Exception as error:  # an operator in Python may raise anything
            reason = f"the model failed: {str(error).rstrip('.')}"
        else:
            outputs = self._layout.split(results, feed, len(rows), self._run)
            yield rows, self._table(self._results.columns(outputs))
            return
        if len(rows) == 1:
            columns = dict.fromkeys(c for group in self._columns.values() for c in group)
            yield Misfit(rows, next(iter(columns)) if len(columns) == 1 else None, reason)
            return
        for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
            yield from self._attempt(*_part(feed, rows, half))

    def _run(self, feed: Feed) -> dict[str, Any]:
        return self._session.run(feed, self._results.names)

    def _table(self, columns: Iterator[Column]) -> pa.Table:
        named = list(columns)
        return pa.table([array for _, array in named], [self._prefix + name for name, _ in named])

    def _joined(self, kept: pa.Table, done: list[tuple[Rows, pa.Table]]) -> pa.Table:
        if not done:
            results, kept = self._table(self._results.empty()), kept.slice(0, 0)
        else:
            rows = np.concatenate([rows for rows, _ in done])
            results = stacked([table for _, table in done])
            if (np.diff(rows) < 0).any():
                results = results.take(np.argsort(rows))
            if kept.num_columns and len(rows) < kept.num_rows:
                kept = kept.take(np.sort(rows))
        names = [*kept.column_names, *results.column_names]
        refuse_clashes(names)
        return pa.table([*kept.columns, *results.columns], names)


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables)
    except pa.ArrowInvalid:
        raise OptionError(
            "An output has another number of axes for some rows than for others, so it makes no "
            f"column. Choose others with {option('outputs')}."
        ) from None


def _of_one_shape(rows: Rows, sizes: list[Rows]) -> list[Rows]:
    """Lists of different lengths run apart: padding them would change the results."""
    if not sizes or not len(rows):
        return [rows] if len(rows) else []
    shapes = np.stack(sizes)[:, rows]
    order = np.lexsort(shapes)
    edges = np.flatnonzero(np.diff(shapes[:, order]).any(axis=0)) + 1
    return sorted(np.split(rows[order], edges), key=lambda group: group[0])


def _part(feed: Feed, rows: Rows, part: slice) -> tuple[Feed, Rows]:
    return {name: tensor[part] for name, tensor in feed.items()}, rows[part]


def _bad_row(chunk: Chunk, row: int, misfit: Misfit) -> BadRow:
    cells: dict[str, Any] = {}
    for table in (chunk.values, chunk.kept):
        cells |= {name: table[name][row].as_py() for name in table.column_names}
    text = json.dumps(cells, ensure_ascii=False, default=str)
    return BadRow(chunk.file, int(chunk.lines[row]), misfit.column, misfit.reason, text)


class _Results:
    """A model's outputs as Arrow columns."""

    def __init__(
        self, session: ortkit.Session, outputs: Sequence[str], layout: BatchLayout
    ) -> None:
        self._types, self._layout = session.outputs, layout
        self._labels = dict(session.labels)
        self.names = tuple(outputs or session.outputs)
        for name in self.names:
            if name not in self._types:
                raise unknown("output", name, self._types)
            declared = self._types[name]
            of_maps = isinstance(getattr(declared, "element", None), ortkit.MapType)
            if not (of_maps or isinstance(declared, ortkit.TensorType)):
                raise OptionError(
                    f"The output {name!r} is {declared}, which makes no column. "
                    f"Choose others with {option('outputs')}."
                )

    def columns(self, outputs: dict[str, Any]) -> Iterator[Column]:
        for name in self.names:
            value = outputs[name]
            if isinstance(value, list):
                value = self._scores(name, value)
            yield from self._split(name, value)

    def empty(self) -> Iterator[Column]:
        """The columns of no rows, as far as the model declares them."""
        for name in self.names:
            declared = self._types[name]
            if name in self._labels:
                yield from self._split(name, np.empty((0, len(self._labels[name])), np.float32))
            elif isinstance(declared, ortkit.TensorType):
                sizes = [
                    s if isinstance(s, int) else 0 for s in self._layout.output_dims(name) or ()
                ]
                yield from self._split(name, np.empty((0, *sizes), declared.dtype))

    def _scores(self, name: str, maps: list[dict[Any, float]]) -> NDArray[Any]:
        labels = self._labels.setdefault(name, tuple(maps[0])) if maps else ()
        return np.array([[each[label] for label in labels] for each in maps], np.float32)

    def _split(self, name: str, value: NDArray[Any]) -> Iterator[Column]:
        if name in self._labels:
            for label, scores in zip(self._labels[name], value.T, strict=True):
                yield f"{name}_{label}", _array(scores)
            return
        # The declared shape decides, so that a free size of 1 does not change the column's type.
        single = value.shape[1:] == (1,) == self._layout.output_dims(name)
        yield name, _array(value[:, 0] if single else value)


def _array(value: NDArray[Any]) -> pa.Array:
    flat = value.ravel()
    if flat.dtype.kind == "O":
        array = pa.array(flat, pa.string())
    elif flat.dtype == np.float16 or flat.dtype.isbuiltin != 1:  # not every reader has these
        whole = elements.matching(flat.dtype).kind == "integer"
        array = pa.array(flat.astype(np.int8 if whole else np.float32))
    else:
        array = pa.array(flat)
    for axis in range(value.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(value.shape[:axis]) + 1) * value.shape[axis]
        # Without rows, only the type can say how many columns a vector makes.
        width = None if len(value) else {WIDTH: str(value.shape[axis])}
        lists = pa.list_(pa.field("item", array.type, metadata=width))
        array = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), array, lists)
    return array


def refuse_clashes(columns: Iterable[str]) -> None:
    seen = set()
    for name in columns:
        if name in seen:
            raise OptionError(
                f"The result would have two columns named {name!r}. Leave one out of "
                f"{option('keep')} or {option('outputs')}, or name the model's apart with "
                f"{option('prefix')}."
            )
        seen.add(name)
