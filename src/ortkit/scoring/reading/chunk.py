"""A run of rows as the readers hand it on."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ortkit.errors import InputError

Lines = NDArray[np.int64]
Faults = dict[int, str]
"""Why cells cannot be read, by their index."""


@dataclass(frozen=True)
class BadRow:
    """A row that could not be scored, and why."""

    file: str
    """The file that it is in."""
    line: int
    """Its line in a text file. In Parquet and in memory it is the row's number, from 1."""
    column: str | None
    """The column at fault. None where the fault is the whole row's."""
    reason: str
    """What is wrong with it."""
    text: str
    """A row that cannot be read: as written in a text file, or else the cell. A workbook's row,
    and one that was read but not scored: its cells as JSON."""

    def error(self, unit: str = "line") -> InputError:
        """Return an `InputError` that says all this. `unit` is the word for what `line` counts."""
        column = "" if self.column is None else f", column {self.column!r}"
        return InputError(f"{self.file}, {unit} {self.line}{column}: {self.reason}.")


@dataclass(frozen=True, eq=False)
class Chunk:
    values: pa.Table
    kept: pa.Table
    bad: list[BadRow]
    file: str
    lines: Lines
    bytes_read: int = 0
    """How much of the data set's `total_bytes` has been read, this chunk included."""
    blank: int = 0
    """How many blank rows were skipped."""
    unit: str = "line"
    """What `lines` counts: a line of text, or a row."""

    @property
    def rows(self) -> int:
        """Good and bad."""
        return len(self.lines) + len(self.bad)

    def after(self, count: int) -> "Chunk":
        """Without the first `count` rows, which must not be all."""
        first = sorted([*self.lines.tolist(), *(row.line for row in self.bad)])[count]
        start = int(self.lines.searchsorted(first))
        return replace(
            self,
            values=self.values.slice(start),
            kept=self.kept.slice(start, len(self.lines) - start),
            bad=[row for row in self.bad if row.line >= first],
            lines=self.lines[start:],
        )

    def pieces(self, most: int, bytes_before: int) -> Iterator["Chunk"]:
        """Of at most so many good rows each. A bad row goes with the good one after it."""
        count, bad = len(self.lines), deque(self.bad)
        for start in range(0, count or 1, most):
            stop = min(start + most, count)
            own = []
            while bad and (stop == count or bad[0].line < self.lines[stop - 1]):
                own.append(bad.popleft())
            share = stop / count if count else 1
            yield replace(
                self,
                # Copies, as a slice would be pickled with all of its table.
                values=_copied(self.values, start, stop),
                kept=_copied(self.kept, start, stop),
                bad=own,
                lines=self.lines[start:stop],
                bytes_read=bytes_before + int((self.bytes_read - bytes_before) * share),
                blank=0 if start else self.blank,
            )


def _copied(table: pa.Table, start: int, stop: int) -> pa.Table:
    rows = np.arange(start, stop)
    return table_of({name: table[name].take(rows) for name in table.column_names}, len(rows))


def table_of(columns: Mapping[str, pa.Array], rows: int) -> pa.Table:
    """A table that knows its length even with no columns."""
    return pa.table(dict(columns)) if columns else pa.table({"": pa.nulls(rows)}).select([])


def assemble(
    file: str,
    lines: Lines,
    values: Mapping[str, pa.Array],
    kept: Mapping[str, pa.Array],
    bad: Sequence[BadRow],
) -> Chunk:
    """Take the bad rows out. A row with several faults is reported once, for its first."""
    first = {row.line: row for row in reversed(bad)}
    if first:
        good = ~np.isin(lines, list(first))
        lines = lines[good]
        values = {name: column.filter(good) for name, column in values.items()}
        kept = {name: column.filter(good) for name, column in kept.items()}
    in_order = [first[line] for line in sorted(first)]
    return Chunk(table_of(values, len(lines)), table_of(kept, len(lines)), in_order, file, lines)
