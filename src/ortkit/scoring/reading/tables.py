"""Data that has types of its own: Parquet files, and tables in memory."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ortkit.errors import InputError
from ortkit.rows.names import Names
from ortkit.scoring.reading.cells import Notation, convert_at, depth_in_text, plain
from ortkit.scoring.reading.chunk import BadRow, Chunk, Lines, assemble
from ortkit.scoring.reading.pieces import Piece, Stretch
from ortkit.scoring.reading.request import Kind, Request
from ortkit.scoring.reading.stdin import File

IN_MEMORY = "the table"
"""What stands for the file of a table's bad row."""
_MAX_ROWS = 1 << 16
_CHUNK_BYTES = 8 << 20
# Arrow cannot filter the views that Polars makes.
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def rows_per_chunk(rows: int, size: int, scale: int) -> int:
    return max(1, min(_MAX_ROWS, rows * _CHUNK_BYTES * scale // max(size, 1)))


def numbered_chunk(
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
    type_ = kept_type(column.type)
    return column if type_ == column.type else column.cast(type_)


def taken(column: pa.Array, positions: Any) -> pa.Array:
    """`take`, which also works on views."""
    rows = _filterable(column).take(positions)
    return rows if rows.type == column.type else rows.cast(column.type)


def kept_type(type_: pa.DataType) -> pa.DataType:
    """The same, with no view at any depth."""
    if pa.types.is_dictionary(type_):
        return pa.dictionary(type_.index_type, kept_type(type_.value_type), type_.ordered)
    if pa.types.is_struct(type_):
        return pa.struct(map(_kept_field, type_))
    if pa.types.is_large_list(type_):
        return pa.large_list(_kept_field(type_.value_field))
    if pa.types.is_list(type_) or pa.types.is_fixed_size_list(type_):
        return pa.list_(_kept_field(type_.value_field), getattr(type_, "list_size", -1))
    return _VIEWS.get(type_, type_)


def _kept_field(field: pa.Field) -> pa.Field:
    return field.with_type(kept_type(field.type))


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
    request, size = Request(wanted, keep), size_in_memory(table)
    step = rows_per_chunk(len(table), size, request.chunk_scale)
    known = collections.defaultdict(list)
    for row in bad:
        known[(row.line - 1) // step].append(row)
    for start in range(0, max(len(table), 1), step):
        position = size * min(start + step, len(table)) // max(len(table), 1)
        chunk = numbered_chunk(
            IN_MEMORY, table.slice(start, step), start, request, position, known[start // step]
        )
        if chunk.bad and not set_aside:
            raise chunk.bad[0].error(chunk.unit)
        yield chunk


def size_in_memory(table: pa.Table) -> int:
    try:
        return int(table.nbytes)
    except pa.ArrowTypeError:  # older pyarrow cannot measure views, which Polars makes
        return int(table.get_total_buffer_size())


@contextmanager
def _opened(path: File) -> Iterator[Any]:
    from pyarrow import parquet

    try:
        # Unbuffered, a whole row group is read at once, however large.
        source = path if isinstance(path, Path) else path.open("rb")
        with parquet.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


class _Group(NamedTuple):
    number: int
    start: int
    rows: int
    step: int
    rows_in_file: int


@dataclass(frozen=True)
class ParquetFile:
    path: File
    names: Names
    types: tuple[pa.DataType, ...]

    @classmethod
    def open(cls, path: File) -> Self:
        with _opened(path) as file:
            return cls(path, Names(file.schema_arrow.names), tuple(file.schema_arrow.types))

    def type_of(self, name: str) -> pa.DataType:
        return kept_type(self.types[self.names.position(name, str(self.path))])

    def pieces(self, request: Request) -> Iterator[Piece]:
        with _opened(self.path) as file:
            for group in self._groups(file, request):
                yield from self._pieces(file, group, request)

    def stretches(self, request: Request) -> Iterator[Stretch]:
        with _opened(self.path) as file:
            for group in self._groups(file, request):
                sizes = [min(group.step, left) for left in range(group.rows, 0, -group.step)]
                yield Stretch(sizes, partial(self._alone, group, request))

    def _alone(self, group: _Group, request: Request) -> Iterator[Piece]:
        with _opened(self.path) as file:
            yield from self._pieces(file, group, request)

    def _groups(self, file: Any, request: Request) -> Iterator[_Group]:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        rows = sum(group.num_rows for group in groups)  # some writers leave the total at 0
        start = 0
        for number, group in enumerate(groups):
            # Encoding shrinks what is stored, so the count of values bounds the size too.
            values = sum(group.column(at).num_values for at in range(group.num_columns))
            stored = max(group.total_byte_size, 8 * values)
            step = rows_per_chunk(group.num_rows, stored, request.chunk_scale)
            yield _Group(number, start, group.num_rows, step, rows)
            start += group.num_rows

    def _pieces(self, file: Any, group: _Group, request: Request) -> Iterator[Piece]:
        name, size, start = str(self.path), self.path.stat().st_size, group.start
        used = list(dict.fromkeys(self.names.resolve(column, name) for column in request.columns))
        for batch in file.iter_batches(group.step, [group.number], used, use_threads=False):
            end = start + len(batch)
            position = size * end // max(group.rows_in_file, end, 1)
            yield Piece(len(batch), partial(numbered_chunk, name, batch, start, request, position))
            start = end
