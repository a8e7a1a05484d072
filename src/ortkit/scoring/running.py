"""Scoring one chunk: every row ends in the result, or among the bad rows."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import ortkit
from ortkit.errors import InputError, OptionError
from ortkit.scoring.columns import refuse_clashes, row_type
from ortkit.scoring.reading import BadRow, Chunk
from ortkit.scoring.results import Column, Results
from ortkit.scoring.tensors import Cells, Misfit, Rows, gather

Feed = dict[str, NDArray[Any]]

# A batch holds this many input values. A row of tokens or pixels costs a network far more memory
# than a row of features costs a tree, so lists get few rows.
_BATCH_VALUES = 2**16
_MOST_ROWS = 8192
_MOST_LIST_ROWS = 64


@dataclass(frozen=True)
class Scored:
    table: pa.Table
    """The kept columns, then the model's."""
    bad: tuple[BadRow, ...]


class Runner:
    def __init__(
        self,
        session: ortkit.Session,
        columns: Mapping[str, Sequence[str]],
        batch_size: int | None = None,
        outputs: Sequence[str] | None = None,
        set_aside: bool = False,
        prefix: str = "",
    ) -> None:
        self._session, self._columns = session, columns
        self._set_aside, self._prefix = set_aside, prefix
        self._types = {name: row_type(session, name) for name in columns}
        self._results = Results(session, outputs)
        self._fixed = _fixed_batch(self._types, batch_size)
        self._batch_size = self._fixed or batch_size

    def __call__(self, chunk: Chunk) -> Scored:
        done: list[tuple[Rows, pa.Table]] = []
        failed: dict[int, Misfit] = {}
        for outcome in self._outcomes(chunk.values):
            if not isinstance(outcome, Misfit):
                done.append(outcome)
            elif not self._set_aside:
                raise _refusal(_bad_row(chunk, int(outcome.rows[0]), outcome))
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
            step = self._batch_size or max(1, min(most, _BATCH_VALUES // width))
            for start in range(0, len(rows), step):
                yield from self._attempt(*_part(feed, rows, slice(start, start + step)))

    def _feed(self, cells: Mapping[str, list[Cells]], rows: Rows) -> Feed | Misfit:
        feed = {}
        for name, group in cells.items():
            tensor = gather(group, rows, self._types[name])
            if not isinstance(tensor, str):
                feed[name] = tensor
            elif any(each.sizes for each in group):
                return Misfit(rows, ",".join(self._columns[name]), tensor)
            else:  # no row is to blame, as all have this shape
                raise OptionError(
                    f"The columns for the input {name!r} do not fit: {tensor}. "
                    "Name them all with --column INPUT=a,b,c."
                )
        return feed

    def _attempt(self, feed: Feed, rows: Rows) -> Iterator[tuple[Rows, pa.Table] | Misfit]:
        """A batch that fails is halved until the rows at fault stand alone."""
        size = self._fixed or len(rows)
        full = feed
        if size > len(rows):  # fill with a real row, as the model might refuse zeros
            filled = np.minimum(np.arange(size), len(rows) - 1)
            full = {name: tensor[filled] for name, tensor in feed.items()}
        try:
            outputs = self._session.run(full, self._results.names)
        except (ortkit.RunCancelled, ortkit.ClosedError, MemoryError):
            raise
        except Exception as error:  # an operator in Python may raise anything
            reason = f"the model failed: {str(error).rstrip('.')}"
        else:
            yield rows, self._table(self._results.columns(outputs, size)).slice(0, len(rows))
            return
        if len(rows) == 1:
            columns = dict.fromkeys(c for group in self._columns.values() for c in group)
            yield Misfit(rows, next(iter(columns)) if len(columns) == 1 else None, reason)
            return
        for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
            yield from self._attempt(*_part(feed, rows, half))

    def _table(self, columns: Iterator[Column]) -> pa.Table:
        named = list(columns)
        return pa.table([array for _, array in named], [self._prefix + name for name, _ in named])

    def _joined(self, kept: pa.Table, done: list[tuple[Rows, pa.Table]]) -> pa.Table:
        if not done:
            results, kept = self._table(self._results.empty()), kept.slice(0, 0)
        else:
            rows = np.concatenate([rows for rows, _ in done])
            results = pa.concat_tables([table for _, table in done])
            if (np.diff(rows) < 0).any():
                results = results.take(np.argsort(rows))
            if kept.num_columns and len(rows) < kept.num_rows:
                kept = kept.take(np.sort(rows))
        names = [*kept.column_names, *results.column_names]
        refuse_clashes(names)
        return pa.table([*kept.columns, *results.columns], names)


def _fixed_batch(types: Mapping[str, ortkit.TensorType], asked: int | None) -> int | None:
    if asked is not None and (type(asked) is not int or asked < 1):
        raise OptionError(f"The batch size must be an integer of 1 or more, got {asked!r}.")
    firsts = [each.shape[0] for each in types.values() if each.shape]
    fixed = {size for size in firsts if isinstance(size, int)}
    if len(fixed) > 1 or 0 in fixed:
        raise InputError(f"The inputs' first axes, of sizes {sorted(fixed)}, are not one batch.")
    if fixed and asked and {asked} != fixed:
        raise OptionError(f"The model fixes its batch size at {fixed.pop()}, not {asked}.")
    return fixed.pop() if fixed else None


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
    file, line = chunk.where(row)
    cells: dict[str, Any] = {}
    for table in (chunk.values, chunk.kept):
        cells |= {name: table[name][row].as_py() for name in table.column_names}
    text = json.dumps(cells, ensure_ascii=False, default=str)
    return BadRow(file, line, misfit.column, misfit.reason, text)


def _refusal(row: BadRow) -> InputError:
    has_lines = row.file != "the table" and not row.file.lower().endswith((".parquet", ".pq"))
    return row.error("line" if has_lines else "row")
