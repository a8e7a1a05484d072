"""Arrow's own files: IPC files, which Feather 2 is, and IPC streams."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import pyarrow as pa

from ortkit.errors import InputError
from ortkit.rows.names import Names
from ortkit.scoring.reading.pieces import Piece
from ortkit.scoring.reading.request import Request
from ortkit.scoring.reading.stdin import File
from ortkit.scoring.reading.tables import kept_type, numbered_chunk, rows_per_chunk, size_in_memory

FILE, STREAM, FEATHER_1 = b"ARROW1", b"\xff\xff\xff\xff", b"FEA1"
_FEW_ROWS, _FEW_BYTES = 8192, 1 << 20


@contextmanager
def _reading(path: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as Arrow: {error}") from None


@contextmanager
def _opened(path: File) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with _reading(path), path.open("rb") as file:
        start = file.peek(len(FILE))
        if start.startswith(FEATHER_1):
            raise InputError(f"{path} is in Feather's first format. Save it with version=2.")
        if start.startswith(FILE):
            reader = pa.ipc.open_file(file)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(file)
            yield reader.schema, _of_streams(file, reader)


def _of_streams(file: io.BufferedReader, first: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """`cat` puts streams end to end, and a reader stops at the end of one."""
    yield from first
    while file.peek(1):
        if (reader := pa.ipc.open_stream(file)).schema != first.schema:
            raise pa.ArrowInvalid("it joins streams whose columns differ. Give each as a file.")
        yield from reader


@dataclass(frozen=True)
class ArrowFile:
    path: File
    names: Names
    types: tuple[pa.DataType, ...]

    @classmethod
    def open(cls, path: File) -> Self:
        with _opened(path) as (schema, _):
            return cls(path, Names(schema.names), tuple(schema.types))

    def type_of(self, name: str) -> pa.DataType:
        return kept_type(self.types[self.names.position(name, str(self.path))])

    def pieces(self, request: Request) -> Iterator[Piece]:
        used = sorted({self.names.position(name, str(self.path)) for name in request.columns})
        name, size, start, seen = str(self.path), self.path.stat().st_size, 0, 0
        with _opened(self.path) as (_, batches):
            for table, stored in _tables(batches, used):
                step = rows_per_chunk(len(table), size_in_memory(table), request.chunk_scale)
                for at in range(0, len(table), step):
                    rows = table.slice(at, step)
                    position = min(size, seen + stored * (at + len(rows)) // len(table))
                    read = partial(numbered_chunk, name, rows, start + at, request, position)
                    yield Piece(len(rows), read)
                start, seen = start + len(table), seen + stored


def _tables(batches: Iterator[pa.RecordBatch], used: list[int]) -> Iterator[tuple[pa.Table, int]]:
    """Small batches are joined. Each table comes with the size of all its columns."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch.select(used))
        held[-1].validate(full=True)  # Arrow trusts a file's offsets, and would read past them
        rows, size = rows + len(batch), size + size_in_memory(batch)
        if rows >= _FEW_ROWS or size >= _FEW_BYTES:
            yield pa.Table.from_batches(held), size
            held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held), size
