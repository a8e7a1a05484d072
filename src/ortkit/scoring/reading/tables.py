"""Data that has types of its own: Parquet files, and tables in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ortkit.errors import InputError
from ortkit.scoring.reading.cells import Notation, convert_at, depth_in_text, plain
from ortkit.scoring.reading.chunk import BadRow, Chunk, assemble
from ortkit.scoring.reading.request import Kind, Request, position_in

_MAX_ROWS = 1 << 16
_CHUNK_BYTES = 8 << 20
# Arrow cannot filter the views that Polars makes.
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def _rows_per_chunk(rows: int, size: int) -> int:
    return max(1, min(_MAX_ROWS, rows * _CHUNK_BYTES // max(size, 1)))


def _read(file: str, table: pa.Table, start: int, request: Request, position: int) -> Chunk:
    lines = np.arange(start + 1, start + 1 + len(table), dtype=np.int64)
    columns = {
        name: table.column(position_in(file, name, table.schema.names)) for name in request.columns
    }
    notation = Notation(request.options.decimal, missing=request.options.missing)
    values, bad = {}, []
    for name, kind in request.wanted.items():
        column = plain(columns[name])
        numbers_as_text = kind != "string" and column.type in (pa.string(), pa.large_string())
        depth = depth_in_text(column, kind) if numbers_as_text else 0
        values[name], faults = convert_at(file, lines, name, column, kind, notation, depth)
        for row, reason in faults.items():
            cell = column[row].as_py()
            bad.append(
                BadRow(file, start + 1 + row, name, reason, "" if cell is None else str(cell))
            )
    kept = {name: _filterable(columns[name]) for name in request.keep}
    return replace(assemble(file, lines, values, kept, bad), bytes_read=position, unit="row")


def _filterable(column: pa.Array) -> pa.Array:
    return column.cast(_kept_type(column.type)) if column.type in tuple(_VIEWS) else column


def _kept_type(type_: pa.DataType) -> pa.DataType:
    return _VIEWS.get(type_, type_)


def table_chunks(
    table: pa.Table, wanted: Mapping[str, Kind], keep: Sequence[str], *, set_aside: bool
) -> Iterator[Chunk]:
    """As `Dataset.chunks`. A table with no rows gives one chunk with none."""
    step = _rows_per_chunk(len(table), table.nbytes)
    for start in range(0, max(len(table), 1), step):
        position = table.nbytes * min(start + step, len(table)) // max(len(table), 1)
        chunk = _read("the table", table.slice(start, step), start, Request(wanted, keep), position)
        if chunk.bad and not set_aside:
            raise chunk.bad[0].error(chunk.unit)
        yield chunk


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
    names: tuple[str, ...]
    types: tuple[pa.DataType, ...]

    @classmethod
    def open(cls, path: Path) -> Self:
        with _opened(path) as file:
            return cls(path, tuple(file.schema_arrow.names), tuple(file.schema_arrow.types))

    def type_of(self, name: str) -> pa.DataType:
        return _kept_type(self.types[position_in(str(self.path), name, self.names)])

    def tasks(self, request: Request) -> Iterator[Callable[[], Chunk]]:
        name, size, start = str(self.path), self.path.stat().st_size, 0
        used = {
            self.names[position_in(name, column, self.names)]: None for column in request.columns
        }
        with _opened(self.path) as file:
            rows = file.metadata.num_rows
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                # Encoding shrinks what is stored, so the count of values bounds the size too.
                values = sum(group.column(at).num_values for at in range(group.num_columns))
                step = _rows_per_chunk(group.num_rows, max(group.total_byte_size, 8 * values))
                for batch in file.iter_batches(step, [index], list(used), use_threads=False):
                    position = size * (start + len(batch)) // rows
                    yield partial(_read, name, batch, start, request, position)
                    start += len(batch)
