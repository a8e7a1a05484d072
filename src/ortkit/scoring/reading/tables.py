"""Data that has types of its own: Parquet files, and tables in memory."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ortkit.errors import InputError
from ortkit.rows.names import Names
from ortkit.scoring.reading.cells import Notation, convert_at, depth_in_text, plain
from ortkit.scoring.reading.chunk import BadRow, Chunk, Lines, assemble
from ortkit.scoring.reading.request import Kind, Request

IN_MEMORY = "the table"
"""What stands for the file of a table's bad row."""
_MAX_ROWS = 1 << 16
_CHUNK_BYTES = 8 << 20
# Arrow cannot filter the views that Polars makes.
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def _rows_per_chunk(rows: int, size: int, scale: int) -> int:
    return max(1, min(_MAX_ROWS, rows * _CHUNK_BYTES * scale // max(size, 1)))


def _read(
    file: str,
    table: pa.Table,
    start: int,
    request: Request,
    position: int,
    known: Sequence[BadRow] = (),
) -> Chunk:
    lines = np.arange(start + 1, start + 1 + len(table), dtype=np.int64)
    return replace(chunk_of(file, table, lines, request, known), bytes_read=position, unit="row")


def chunk_of(
    file: str, table: pa.Table, lines: Lines, request: Request, known: Sequence[BadRow] = ()
) -> Chunk:
    """`lines` numbers the table's rows. `known` has those that are bad for another reason."""
    names = Names(table.schema.names)
    columns = {name: table.column(names.position(name, file)) for name in request.columns}
    notation = Notation(request.options.decimal, missing=request.options.missing)
    values, bad = {}, list(known)
    for name, kind in request.wanted.items():
        column = plain(columns[name])
        numbers_as_text = kind != "string" and column.type in (pa.string(), pa.large_string())
        depth = depth_in_text(column, kind) if numbers_as_text else 0
        values[name], faults = convert_at(file, lines, name, column, kind, notation, depth)
        for row, reason in faults.items():
            cell = column[row].as_py()
            bad.append(
                BadRow(file, int(lines[row]), name, reason, "" if cell is None else str(cell))
            )
    kept = {name: _filterable(columns[name]) for name in request.keep}
    return assemble(file, lines, values, kept, bad)


def _filterable(column: pa.Array) -> pa.Array:
    return column.cast(_kept_type(column.type)) if column.type in tuple(_VIEWS) else column


def _kept_type(type_: pa.DataType) -> pa.DataType:
    return _VIEWS.get(type_, type_)


def table_chunks(
    table: pa.Table,
    wanted: Mapping[str, Kind],
    keep: Sequence[str],
    *,
    set_aside: bool,
    bad: Sequence[BadRow] = (),
) -> Iterator[Chunk]:
    """As `Dataset.chunks`. A table with no rows gives one chunk with none.

    `bad` has the rows that are already known to be so.
    """
    request, size = Request(wanted, keep), _size(table)
    step = _rows_per_chunk(len(table), size, request.chunk_scale)
    known = collections.defaultdict(list)
    for row in bad:
        known[(row.line - 1) // step].append(row)
    for start in range(0, max(len(table), 1), step):
        position = size * min(start + step, len(table)) // max(len(table), 1)
        chunk = _read(
            IN_MEMORY, table.slice(start, step), start, request, position, known[start // step]
        )
        if chunk.bad and not set_aside:
            raise chunk.bad[0].error(chunk.unit)
        yield chunk


def _size(table: pa.Table) -> int:
    try:
        return int(table.nbytes)
    except pa.ArrowTypeError:  # older pyarrow cannot measure views, which Polars makes
        return int(table.get_total_buffer_size())


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from pyarrow import parquet

    try:
        # Unbuffered, a whole row group is read at once, however large.
        with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


@dataclass(frozen=True)
class ParquetFile:
    path: Path
    names: Names
    types: tuple[pa.DataType, ...]

    @classmethod
    def open(cls, path: Path) -> Self:
        with _opened(path) as file:
            return cls(path, Names(file.schema_arrow.names), tuple(file.schema_arrow.types))

    def type_of(self, name: str) -> pa.DataType:
        return _kept_type(self.types[self.names.position(name, str(self.path))])

    def tasks(self, request: Request) -> Iterator[Callable[[], Chunk]]:
        name, size, start = str(self.path), self.path.stat().st_size, 0
        used = list(dict.fromkeys(self.names.resolve(column, name) for column in request.columns))
        with _opened(self.path) as file:
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            rows = sum(group.num_rows for group in groups)  # some writers leave the total at 0
            for index, group in enumerate(groups):
                # Encoding shrinks what is stored, so the count of values bounds the size too.
                values = sum(group.column(at).num_values for at in range(group.num_columns))
                stored = max(group.total_byte_size, 8 * values)
                step = _rows_per_chunk(group.num_rows, stored, request.chunk_scale)
                for batch in file.iter_batches(step, [index], used, use_threads=False):
                    end = start + len(batch)
                    yield partial(
                        _read, name, batch, start, request, size * end // max(rows, end, 1)
                    )
                    start = end
