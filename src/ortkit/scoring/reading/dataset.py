"""From paths, folders and globs to one stream of chunks."""

import gzip
import os
import re
import warnings
import zlib
from collections import deque
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from ortkit._base.files import PathLike
from ortkit._base.wording import listing, option
from ortkit._base.worker import Task, Worker
from ortkit.errors import InputError
from ortkit.rows.names import Names, folded
from ortkit.scoring.reading import arrow, stdin
from ortkit.scoring.reading.chunk import Chunk, table_of
from ortkit.scoring.reading.csv import DelimitedFile, find_layout
from ortkit.scoring.reading.jsonl import JsonFile
from ortkit.scoring.reading.lines import LinesFile
from ortkit.scoring.reading.listing import Listing, matches, natural, size_of
from ortkit.scoring.reading.pieces import Piece
from ortkit.scoring.reading.records import utf8_pieces
from ortkit.scoring.reading.request import Kind, ReadOptions, Request
from ortkit.scoring.reading.stdin import File
from ortkit.scoring.reading.tables import ParquetFile
from ortkit.scoring.reading.workbook import Workbook

Source = arrow.ArrowFile | DelimitedFile | JsonFile | LinesFile | Listing | ParquetFile | Workbook
_THREADS = min(4, os.cpu_count() or 1)
_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
# Such files often lie beside the data, so a folder gives a kind only if it has none before it.
_LESSER_FORMATS = (
    dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    {".json": "json"},
)
_ZIP = b"PK\x03\x04"
_MAGIC = {
    b"PAR1": "parquet",
    _ZIP: "xlsx",
    **dict.fromkeys((arrow.FILE, arrow.STREAM, arrow.FEATHER_1), "arrow"),
}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_PACKED = re.compile(
    rb"BZh[1-9]1AY&|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf"
)  # bzip2, xz, zstd, 7-Zip


@dataclass(frozen=True)
class Reading:
    """What the chunks of all the files have in common."""

    request: Request
    types: dict[str, pa.DataType]
    """Of the kept columns."""
    set_aside: bool

    def finished(self, chunk: Chunk) -> Chunk:
        if chunk.bad and not self.set_aside:
            raise chunk.bad[0].error(chunk.unit)
        return _with_types(chunk, self.types)


@dataclass(frozen=True)
class Dataset:
    files: tuple[PathLike, ...]
    options: ReadOptions
    sources: tuple[Source, ...]
    _sizes: tuple[int, ...]

    @property
    def total_bytes(self) -> int:
        return sum(self._sizes)

    @property
    def lists_files(self) -> bool:
        """Whether each file is a row."""
        return isinstance(self.sources[0], Listing)

    @property
    def names(self) -> Names:
        """The first file's columns."""
        return self.sources[0].names

    @property
    def has_ordered_columns(self) -> bool:
        """Whether the files agree on one order. That of the keys in JSON means nothing."""
        orders = {tuple(map(folded, source.names)) for source in self.sources}
        return len(orders) == 1 and not any(isinstance(each, JsonFile) for each in self.sources)

    def resolve(self, name: str) -> str:
        """A column's name as the first file spells it."""
        return self.names.resolve(name)

    def chunks(
        self, wanted: Mapping[str, Kind], keep: Sequence[str], *, set_aside: bool
    ) -> Generator[Chunk, None, None]:
        """The same files always give the same chunks. A chunk may have no rows."""
        reading, done = self.reading(wanted, keep, set_aside=set_aside), 0
        with Worker("ortkit-read", _THREADS) as pool:
            for source, size in zip(self.sources, self._sizes, strict=True):
                for chunk in _in_order(pool, source.pieces(reading.request)):
                    yield replace(reading.finished(chunk), bytes_read=done + chunk.bytes_read)
                done += size

    def reading(
        self, wanted: Mapping[str, Kind], keep: Sequence[str], *, set_aside: bool
    ) -> Reading:
        """Refuses a file that lacks a column, before any work is done."""
        request = Request(dict(wanted), list(keep), self.options)
        for source in self.sources:
            for name in request.columns:
                source.names.position(name, str(source.path))
        types = {
            name: _common_type([source.type_of(name) for source in self.sources]) for name in keep
        }
        return Reading(request, types, set_aside)


def _in_order(pool: Worker, pieces: Iterator[Piece]) -> Iterator[Chunk]:
    """Read a few pieces ahead. An error comes after the chunks before it."""
    running: deque[Task[Chunk]] = deque()
    while True:
        try:
            piece = next(pieces, None)
        except InputError:
            yield from (future.result() for future in running)
            raise
        if piece is None:
            break
        running.append(pool.submit(piece.read))
        if len(running) > _THREADS:
            yield running.popleft().result()
    yield from (future.result() for future in running)


def _common_type(types: list[pa.DataType]) -> pa.DataType:
    try:
        schemas = [pa.schema({"column": type_}) for type_ in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _with_types(chunk: Chunk, types: dict[str, pa.DataType]) -> Chunk:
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


def _open(path: File, options: ReadOptions, expected: Collection[str]) -> Source:
    format_ = _format_of(path, options)
    if format_ == "parquet":
        return ParquetFile.open(path)
    if format_ == "lines":
        return LinesFile(path)
    if format_ == "arrow":
        return arrow.ArrowFile.open(path)
    if format_ == "xlsx":
        return Workbook.open(path, options, expected)
    if format_ in ("json", "jsonl"):
        return JsonFile.open(path, options, expected)
    return DelimitedFile(path, find_layout(path, options, expected, tabs=format_ == "tsv"))


def open_dataset(
    inputs: Sequence[PathLike], options: ReadOptions, expected: Collection[str]
) -> Dataset:
    """Read the head of each file. `expected` names help to find a header under a title."""
    files = find_files(inputs, options)
    sources = [_open(files[0], options, expected)]
    sources += [_open(path, options, {*expected, *sources[0].names}) for path in files[1:]]
    return Dataset(
        tuple(files), options, tuple(sources), tuple(path.stat().st_size for path in files)
    )


def listed(files: Sequence[str], options: ReadOptions) -> Dataset:
    """With a row for each file."""
    rows = Listing(tuple(files))
    return Dataset(rows.files, options, (rows,), (sum(map(size_of, files)),))


def _suffix(path: PathLike) -> str:
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def named_format(path: PathLike) -> str | None:
    return _FORMATS.get(_suffix(path))


def _format_of(path: File, options: ReadOptions) -> str:
    """The lesser formats are told by their first bytes: text is often saved under their names."""
    if options.format:
        return options.format
    with path.open("rb") as file:
        magic = file.read(8)
        if _PACKED.match(magic):
            raise InputError(f"{path} is compressed, and not with gzip. Unpack it first.")
        # A workbook may be renamed to .csv. Other marks, such as PAR1, could start a header.
        if (known := named_format(path)) and not magic.startswith((_ZIP, _OLD_OFFICE)):
            return known
        file.seek(0)
        with suppress(OSError, EOFError, zlib.error):
            if gzip.GzipFile(fileobj=file).read(8).startswith(tuple(_MAGIC)):
                raise InputError(f"{path} is gzipped, which only text may be. Unpack it first.")
    if magic.startswith(_OLD_OFFICE):
        raise InputError(
            f"{path} is an xls workbook, or one with a password. Save the data as xlsx or CSV."
        )
    if known := next((name for mark, name in _MAGIC.items() if magic.startswith(mark)), None):
        return known
    start, _ = next(utf8_pieces(path, options.encoding, 1 << 12))
    # A comment or a Markdown fence is no JSON, but should be refused as that, and not as CSV.
    marks = (b"{", b"[", b"/", b"`") if _suffix(path) == ".json" else (b"{", b"[")
    return "json" if start.lstrip().startswith(marks) else "csv"


def _in_folder(folder: Path, options: ReadOptions, suffixes: Collection[str]) -> list[Path]:
    """Names that start with . or _ are the bookkeeping of other tools, such as _SUCCESS."""
    files = [
        path
        for path in folder.rglob("*")
        if not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
        and not path.is_dir()
    ]
    found = [path for path in files if named_format(path) or path.suffix.lower() in suffixes]
    found = found or (files if options.format else [])
    for formats in _LESSER_FORMATS:
        lesser = [path for path in files if _suffix(path) in formats]
        if found and lesser and not options.format and ".json" not in formats:
            names = listing(map(str, lesser), most=3)
            warnings.warn(f"Passed over, as {folder} has other tables: {names}.", stacklevel=2)
        found = found or lesser
    if not found:
        others = f", nor one that ends in {listing(suffixes)}" if suffixes else ""
        raise InputError(
            f"The folder {folder} has no CSV, TSV, JSON, Parquet, Arrow or xlsx file{others}, and "
            f"no picture or sound. For files with other endings, pass {option('format')}."
        )
    return sorted(found, key=natural)


def find_files(
    inputs: Sequence[PathLike], options: ReadOptions, suffixes: Collection[str] = ()
) -> list[File]:
    """A folder gives its tables, and its files with these suffixes. No file is given twice."""
    files: dict[object, File] = {}
    for name in matches(inputs):
        if name in stdin.NAMES:
            files[None] = stdin.standard_input()
            continue
        match = Path(name)
        for path in _in_folder(match, options, suffixes) if match.is_dir() else [match]:
            if not path.is_file():
                raise InputError(f"{path} is not a regular file. Pipe it in, and name it '-'.")
            if not os.access(path, os.R_OK):
                raise InputError(f"{path} cannot be read: permission denied.")
            files.setdefault(path.resolve(), path)
    if not files:
        raise InputError("No input file was given.")
    return list(files.values())
