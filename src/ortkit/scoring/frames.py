"""Scoring a table in memory."""

from collections.abc import Iterable, Mapping, MutableSequence, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

import ortkit
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit.analysis.inputs.images import ImageSpec
from ortkit.analysis.inputs.sounds import SoundSpec
from ortkit.analysis.inputs.texts import TextSpec
from ortkit.analysis.model_spec import Model, checked_model, opened
from ortkit.errors import InputError
from ortkit.rows.names import Names
from ortkit.rows.tables import library_of
from ortkit.scoring.findings import Findings, warn_of
from ortkit.scoring.heads import Head
from ortkit.scoring.inputs import Columns, whole_table
from ortkit.scoring.misleading import Watch
from ortkit.scoring.raw import Raw, warn_of_truncation
from ortkit.scoring.reading.cells import from_objects
from ortkit.scoring.reading.chunk import BadRow
from ortkit.scoring.reading.request import Kind
from ortkit.scoring.reading.tables import IN_MEMORY, table_chunks, taken
from ortkit.scoring.scorer import (
    Scorer,
    Task,
    open_for_scoring,
    refuse_clashes,
    stacked,
    tuned_batch_size,
)

Table = TypeVar("Table")

_POSITION = "\0position"


def score_table(
    model: Model,
    table: Table,
    *,
    columns: Columns | None = None,
    keep: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    prefix: str = "",
    text: TextSpec | str | Sequence[str] | None = None,
    image: ImageSpec | str | None = None,
    sound: SoundSpec | str | None = None,
    pool: Literal["mean", "first", "cls", "last"] | None = None,
    normalize: bool | None = None,
    labels: PathLike | Sequence[str] | None = None,
    top: int | None = None,
    scores: Literal["auto", "softmax", "sigmoid", "raw"] = "auto",
    batch_size: int | None = None,
    bad_rows: list[BadRow] | None = None,
    strict: bool = False,
) -> Table:
    """Score a pandas, Polars or Arrow table, and return one of the same kind.

    The options are those of `score_files`. Given a list as `bad_rows`, the rows that cannot be
    scored are appended to it, and left out of the result.
    """
    frame = frame_of(table)
    checks.optional(checks.instance_of(MutableSequence))("bad_rows", bad_rows)  # type: ignore[type-abstract]
    task = Task.of(columns, keep, outputs, prefix, batch_size, bad_rows is not None, strict)
    head = Head.of(pool, normalize, labels, top, scores)
    model = checked_model(model)
    task = replace(task, batch_size=task.batch_size or tuned_batch_size(model))
    raw = Raw.of(model, text, image, sound, labels)
    with opened(model, open_for_scoring) as session:
        matched, decoders = raw.steps(session, task.columns)
        task = replace(task, columns=matched, decoders=decoders, head=head)
        outcome = FrameScorer(session, task)(frame)
    warn_of_truncation(decoders, outcome.truncated)
    warn_of(outcome.watch.report(outcome.findings), outcome.findings.nan_outputs())
    if bad_rows is not None:
        bad_rows += outcome.bad
    return cast(Table, frame.joined(outcome.kept, outcome.positions, outcome.results))


class Outcome(NamedTuple):
    kept: list[str]
    positions: Any
    """Of the rows that have results."""
    results: pa.Table
    bad: list[BadRow]
    truncated: int
    findings: Findings
    watch: Watch


class FrameScorer:
    """Matches its task to a frame's columns, and again only when those change."""

    def __init__(self, session: ortkit.Session, task: Task) -> None:
        self._session, self._task = session, task
        self._matched: tuple[Names, Task, Scorer] | None = None

    def __call__(self, frame: "_Arrow") -> Outcome:
        task, score = self._match(frame)
        wanted = task.wanted(self._session)
        # Kept columns never pass through Arrow, so they keep their types. Positions stand in.
        source, unread = frame.to_arrow(wanted)
        source = source.append_column(_POSITION, pa.array(np.arange(source.num_rows, dtype="i8")))
        chunks = table_chunks(source, wanted, [_POSITION], set_aside=task.set_aside, bad=unread)
        scored = [score(chunk) for chunk in task.cut(chunks)]
        tables = [each.table for each in scored if each.table.num_rows]
        result = stacked(tables or [score.empty(source.select([_POSITION]))])
        refuse_clashes([*task.keep, *result.column_names])
        findings = Findings()
        for each in scored:
            findings.add(each.findings)
        return Outcome(
            list(task.keep),
            result[_POSITION].to_numpy(),
            result.drop_columns(_POSITION),
            [row for each in scored for row in each.bad],
            sum(each.truncated for each in scored),
            findings,
            score.watch,
        )

    def _match(self, frame: "_Arrow") -> tuple[Task, Scorer]:
        if self._matched is None or self._matched[0] != frame.names:
            task = self._task
            if not task.columns and not task.decoders and not task.keep:
                task = replace(task, columns=whole_table(self._session, frame.names))
            task = task.matched(self._session, frame.names, frame.resolve)
            self._matched = frame.names, task, Scorer(self._session, task)
        return self._matched[1:]


class _Arrow:
    def __init__(self, table: Any, titles: Iterable[Any]) -> None:
        self.table, self.names = table, Names(map(str, titles))

    def resolve(self, name: str) -> str:
        return self.names.resolve(name, "The table")

    def to_arrow(self, columns: Mapping[str, Kind]) -> tuple[pa.Table, list[BadRow]]:
        """Also the rows with a cell that could not be brought over."""
        return pa.table(self.table.select(list(columns))), []

    def joined(self, kept: list[str], positions: Any, results: pa.Table) -> Any:
        columns = [*(taken(self.table[name], positions) for name in kept), *results.columns]
        if isinstance(self.table, pa.RecordBatch):
            columns[len(kept) :] = (column.combine_chunks() for column in results.columns)
        return type(self.table).from_arrays(columns, [*kept, *results.column_names])


class _Polars(_Arrow):
    def to_arrow(self, columns: Mapping[str, Kind]) -> tuple[pa.Table, list[BadRow]]:
        return pa.table({name: self.table[name].to_arrow() for name in columns}), []

    def joined(self, kept: list[str], positions: Any, results: pa.Table) -> Any:
        make = type(self.table)
        return make([*(self.table[name].gather(positions) for name in kept), *make(results)])


class _Pandas(_Arrow):
    def to_arrow(self, columns: Mapping[str, Kind]) -> tuple[pa.Table, list[BadRow]]:
        arrays: dict[str, pa.Array] = {}
        bad: list[BadRow] = []
        for name, kind in columns.items():
            series = self.table.iloc[:, self.names.position(name)]
            if _is_of_one_type(series):
                with suppress(pa.ArrowException, OverflowError, UnicodeError):
                    arrays[name] = pa.array(series)
                    continue
            arrays[name], faults = from_objects(cells := series.to_list(), kind)
            bad += (
                BadRow(
                    IN_MEMORY, row + 1, name, reason, "" if cells[row] is None else str(cells[row])
                )
                for row, reason in faults.items()
            )
        return pa.table(arrays), bad

    def joined(self, kept: list[str], positions: Any, results: pa.Table) -> Any:
        import pandas

        left = self.table.iloc[positions, [self.names.position(name) for name in kept]]
        joined = pandas.concat([left.reset_index(drop=True), results.to_pandas()], axis=1)
        return joined.set_axis(left.index)


def _is_of_one_type(series: Any) -> bool:
    """Otherwise Arrow would choose a type, or a scale, for all, and a cell depend on the others."""
    types = set(map(type, series.dropna().to_numpy())) if series.dtype == object else set()
    return len(types) < 2 and Decimal not in types


def frame_of(table: Any) -> _Arrow:
    library = library_of(table)
    if library is None:
        raise InputError(f"Expected a pandas, Polars or Arrow table, got {type(table).__name__}.")
    if library == "pyarrow":
        return _Arrow(table, table.schema.names)
    return (_Pandas if library == "pandas" else _Polars)(table, table.columns)
