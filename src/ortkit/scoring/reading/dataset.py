"""Several files as one stream of chunks."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ortkit.errors import InputError
from ortkit.scoring.reading.arrow import DataType, pa
from ortkit.scoring.reading.chunk import Chunk, Kind, Request, table_of
from ortkit.scoring.reading.delimited import DelimitedFile
from ortkit.scoring.reading.files import find_files, format_of
from ortkit.scoring.reading.json_lines import JsonLinesFile
from ortkit.scoring.reading.layout import find_layout
from ortkit.scoring.reading.names import position_in, resolve_column
from ortkit.scoring.reading.options import ReadOptions
from ortkit.scoring.reading.tables import ParquetFile

_Source = DelimitedFile | JsonLinesFile | ParquetFile
_THREADS = min(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class Dataset:
    files: tuple[Path, ...]
    options: ReadOptions
    _sources: tuple[_Source, ...]
    _sizes: tuple[int, ...]

    @property
    def total_bytes(self) -> int:
        return sum(self._sizes)

    @property
    def columns(self) -> tuple[str, ...]:
        """The first file's names, as written."""
        return self._sources[0].names

    def resolve(self, name: str) -> str:
        return resolve_column(name, self.columns)

    def chunks(
        self, wanted: Mapping[str, Kind], keep: Sequence[str], *, set_aside: bool
    ) -> Iterator[Chunk]:
        """The same files always give the same chunks. A chunk may have no rows."""
        request = Request(dict(wanted), list(keep), self.options)
        for source in self._sources:  # before any work is done
            for name in request.columns:
                position_in(str(source.path), name, source.names)
        types = {
            name: _common_type([source.type_of(name) for source in self._sources]) for name in keep
        }
        done = 0
        with ThreadPoolExecutor(_THREADS, "ortkit-read") as pool:
            for source, size in zip(self._sources, self._sizes, strict=True):
                for chunk in _in_order(pool, source.tasks(request)):
                    if chunk.bad and not set_aside:
                        raise chunk.bad[0].error(source.unit)
                    yield replace(_with_types(chunk, types), bytes_read=done + chunk.bytes_read)
                done += size


def _in_order(pool: ThreadPoolExecutor, tasks: Iterator[Callable[[], Chunk]]) -> Iterator[Chunk]:
    """Run a few tasks ahead. An error comes after the chunks before it."""
    running: deque[Future[Chunk]] = deque()
    while True:
        try:
            task = next(tasks, None)
        except InputError:
            yield from (future.result() for future in running)
            raise
        if task is None:
            break
        running.append(pool.submit(task))
        if len(running) > _THREADS:
            yield running.popleft().result()
    yield from (future.result() for future in running)


def _common_type(types: list[DataType]) -> DataType:
    try:
        schemas = [pa.schema({"column": type_}) for type_ in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _with_types(chunk: Chunk, types: dict[str, DataType]) -> Chunk:
    columns = {}
    for name, type_ in types.items():
        column = chunk.kept[name]
        try:
            columns[name] = column if column.type == type_ else column.cast(type_)
        except pa.ArrowException:
            raise InputError(
                f"{chunk.file}: the column {name!r} holds {column.type}, which cannot be kept "
                f"as {type_} to go with the other files."
            ) from None
    return replace(chunk, kept=table_of(columns, len(chunk.lines)))


def _open(path: Path, options: ReadOptions, expected: Collection[str]) -> _Source:
    format_ = format_of(path, options)
    if format_ == "parquet":
        return ParquetFile.open(path)
    if format_ == "jsonl":
        return JsonLinesFile.open(path, options)
    return DelimitedFile(path, find_layout(path, options, expected, tabs=format_ == "tsv"))


def open_dataset(
    inputs: Sequence[str | os.PathLike[str]],
    options: ReadOptions | None = None,
    expected: Collection[str] = (),
) -> Dataset:
    """Read the head of each file. `expected` names help to find a header under a title."""
    options = options or ReadOptions()
    files = find_files(inputs, options)
    sources = [_open(files[0], options, expected)]
    sources += [_open(path, options, {*expected, *sources[0].names}) for path in files[1:]]
    return Dataset(
        tuple(files), options, tuple(sources), tuple(path.stat().st_size for path in files)
    )
