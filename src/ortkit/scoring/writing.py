"""One file of results, or of bad rows."""

from __future__ import annotations

import gzip
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from ortkit._base.destinations import replacing
from ortkit._base.wording import listing
from ortkit.errors import InputError
from ortkit.scoring.cells import inert, json_lines, spreadsheet_columns
from ortkit.scoring.columns import refuse_clashes
from ortkit.scoring.reading import BadRow

FORMATS = ("csv", "tsv", "jsonl", "parquet", "csv.gz", "tsv.gz", "jsonl.gz")
_OTHER_SUFFIXES = {"ndjson": "jsonl", "ndjson.gz": "jsonl.gz", "pq": "parquet"}
_BAD_ROWS = pa.schema(
    (name, pa.int64() if name == "line" else pa.string())
    for name in ("file", "line", "column", "reason", "text")
)


def format_of(path: Path) -> str | None:
    known = {name: name for name in FORMATS} | _OTHER_SUFFIXES
    return next((known[end] for end in known if path.name.lower().endswith(f".{end}")), None)


def bad_row_table(rows: Sequence[BadRow]) -> pa.Table:
    def cell(value: Any) -> Any:  # a file's name need not be Unicode
        if value is None or isinstance(value, int):
            return value
        return str(value).encode(errors="backslashreplace").decode()

    columns = {name: [cell(getattr(row, name)) for row in rows] for name in _BAD_ROWS.names}
    return pa.table(columns, _BAD_ROWS)


@contextmanager
def durable(path: Path) -> Iterator[io.BufferedWriter]:
    """A file that gets its name once it is whole, and on the disk."""
    with replacing(path) as scratch, scratch.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


class TableWriter:
    """`layout` is the columns' names and types. The first rows set it, unless it is given."""

    def __init__(self, stack: ExitStack, path: Path, format: str, kept: int = 0) -> None:
        self.layout: list[str] | None = None
        self._stack, self._kept = stack, kept
        self._format = format.removesuffix(".gz")
        self._file: Any = stack.enter_context(durable(path))
        if format.endswith(".gz"):
            self._file = stack.enter_context(gzip.GzipFile("", "wb", 3, self._file, mtime=0))
        self._parquet: Any = None
        self._started = False

    def write(self, table: pa.Table) -> None:
        if self._format in ("csv", "tsv"):
            self._write_delimited(table)
        elif self._format == "jsonl":
            self._file.write(json_lines(table) if table.num_rows else b"")
        else:
            self._write_parquet(table)
        self._started = True

    def _write_delimited(self, table: pa.Table) -> None:
        named = list(spreadsheet_columns(table, self._kept))
        names = [name for name, _ in named]
        self._check(names)
        if not self._started:
            names = inert(pa.array(names, pa.string())).to_pylist()
            refuse_clashes(names)
        cells = [column for _, column in named]
        if len(cells) == 1 and cells[0].null_count:  # readers skip a blank line
            cells = [cells[0].cast(pa.string()).fill_null("")]
        options = pyarrow.csv.WriteOptions(
            include_header=not self._started, delimiter="\t" if self._format == "tsv" else ","
        )
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(cells, names), text, options)
        self._file.write(text.getvalue())

    def _write_parquet(self, table: pa.Table) -> None:
        import pyarrow.parquet

        self._check([f"{field.name}: {field.type}" for field in table.schema])
        if self._parquet is None:
            # A dictionary of scores is slow to build, and saves nothing.
            repetitive = [f.name for f in table.schema if not pa.types.is_floating(f.type)]
            writer = pyarrow.parquet.ParquetWriter(
                self._file, table.schema, use_dictionary=repetitive
            )
            self._parquet = self._stack.enter_context(writer)
        self._parquet.write_table(table)

    def _check(self, layout: list[str]) -> None:
        if self.layout is None:
            self.layout = layout
        elif layout != self.layout:
            changed = sorted(set(layout) ^ set(self.layout))
            raise InputError(
                f"Later rows have other columns than the first: {listing(changed)}. "
                "Write JSON Lines, whose rows may differ."
            )
