"""Writing results and bad rows to a file, in each format."""

import base64
import gzip
import io
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ortkit._base import checks
from ortkit._base.destinations import replacing
from ortkit._base.files import PathLike
from ortkit._base.wording import listing, option, printable, quoted
from ortkit.errors import InputError, OptionError
from ortkit.scoring.findings import Findings
from ortkit.scoring.reading.cells import is_list
from ortkit.scoring.reading.chunk import BadRow
from ortkit.scoring.scorer import WIDTH, Scored, refuse_clashes

_FORMATS = ("csv", "tsv", "jsonl", "parquet", "csv.gz", "tsv.gz", "jsonl.gz")
STDOUT_NAMES = ("-", "/dev/stdout")
STDOUT = Path("-")
"""No other target's path is relative."""
_OTHER_SUFFIXES = {"ndjson": "jsonl", "ndjson.gz": "jsonl.gz", "pq": "parquet"}
_BAD_ROWS = pa.schema(
    (name, pa.int64() if name == "line" else pa.string())
    for name in ("file", "line", "column", "reason", "text")
)
_FORMULA = r"^(?:[\t\r]|[\s\x00\x{a0}]*[-+=@＋－＝＠])"
_NUMBER = r"^ *[-+](?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)? *$"


@dataclass(frozen=True)
class Target:
    path: Path
    """With links followed, so that the result goes where they point."""
    format: str
    folder: bool = False

    @property
    def unfinished(self) -> Path:
        """Where a folder's parts collect until the last is written."""
        return self.path.with_name(f"{self.path.name}.partial")


def output_target(output: PathLike, format: str | None) -> Target:
    checks.optional(checks.one_of(_FORMATS))("output_format", format)
    if output in STDOUT_NAMES:
        if sys.stdout.isatty() and format and format.endswith((".gz", "parquet")):
            raise OptionError(f"A terminal cannot show {format}. Send it to a pipe or a file.")
        return Target(STDOUT, format or "csv")
    path = Path(os.path.realpath(checks.path("output", output)))
    if os.fspath(output).endswith(("/", os.sep)) or os.path.isdir(path):
        return Target(path, format or _format_of(Path(output)) or "parquet", folder=True)
    if not (format := format or _format_of(Path(output))):
        raise OptionError(
            f"The name {quoted(output)} gives no format. End it in / for a folder of parts, "
            f"or in one of {listing(_FORMATS)}, or give {option('output_format')}."
        )
    return Target(path, format)


def bad_rows_target(file: PathLike) -> Target:
    path = checks.path("bad_rows", file)
    return Target(Path(os.path.realpath(path)), _format_of(path) or "csv")


@dataclass
class Tally:
    chunks: int = 0
    rows: int = 0
    bad_rows: int = 0
    truncated: int = 0
    findings: Findings = field(default_factory=Findings)

    @classmethod
    def of(cls, scored: Scored) -> "Tally":
        return cls(1, scored.table.num_rows, len(scored.bad), scored.truncated, scored.findings)

    def add(self, later: "Tally") -> None:
        self.chunks += later.chunks
        self.rows += later.rows
        self.bad_rows += later.bad_rows
        self.truncated += later.truncated
        self.findings.add(later.findings)


class SingleFile:
    """Both files appear when `stack` closes without an error, the results last."""

    whole = False

    def __init__(self, stack: ExitStack, output: Target, bad: Target | None, kept: int) -> None:
        self.tally = Tally()
        self._results = TableWriter(stack, output.path, output.format, kept)
        self._bad = TableWriter(stack, bad.path, bad.format) if bad else None

    def add(self, scored: Scored) -> None:
        if scored.table.num_rows:
            self._results.write(scored.table)
        if self._bad and scored.bad:
            self._bad.write(bad_row_table(scored.bad))
        self.tally.add(Tally.of(scored))

    def finish(self, empty: pa.Table) -> None:
        """`empty` gives the columns to a result that has no rows."""
        if not self.tally.rows:
            self._results.write(empty)
        if self._bad and not self.tally.bad_rows:
            self._bad.write(bad_row_table(()))


def _format_of(path: Path) -> str | None:
    known = {name: name for name in _FORMATS} | _OTHER_SUFFIXES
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
    with replacing(path, durable=True) as scratch, scratch.open("xb") as file:
        yield file


class _Stdout(io.RawIOBase):
    """Closing it leaves standard output open. A terminal gets control characters spelt out."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._text, self._position = sys.stdout, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        if self._text.isatty() or not hasattr(self._text, "buffer"):
            text = bytes(data).decode()
            self._text.write(printable(text, "\t\n") if self._text.isatty() else text)
        else:
            rest = memoryview(data)
            while rest:  # an unbuffered stream may take only some
                rest = rest[self._text.buffer.write(rest) :]
        self._text.flush()
        self._position += len(data)
        return len(data)


def check_layout(first: list[str], later: list[str]) -> None:
    if later != first:
        raise InputError(
            f"Later rows have other columns than the first: {listing(sorted({*first} ^ {*later}))}."
            " Write JSON Lines, whose rows may differ."
        )


class TableWriter:
    """`layout` is the columns' names and types. The first rows set it, unless it is given."""

    def __init__(self, stack: ExitStack, path: Path, format: str, kept: int = 0) -> None:
        self.layout: list[str] | None = None
        self._stack, self._kept = stack, kept
        self._format = format.removesuffix(".gz")
        self._file: Any = stack.enter_context(_Stdout() if path == STDOUT else durable(path))
        if format.endswith(".gz"):
            self._file = stack.enter_context(gzip.GzipFile("", "wb", 3, self._file, mtime=0))
        self._parquet: Any = None
        self._started = False

    def write(self, table: pa.Table) -> None:
        if self._format in ("csv", "tsv"):
            self._write_delimited(table)
        elif self._format == "jsonl":
            self._file.write(_json_lines(table) if table.num_rows else b"")
        else:
            self._write_parquet(table)
        self._started = True

    def _write_delimited(self, table: pa.Table) -> None:
        named = list(_spreadsheet_columns(table, self._kept))
        names = [name for name, _ in named]
        self._check(names)
        if not self._started:
            names = _inert(pa.array(names, pa.string())).to_pylist()
            refuse_clashes(names)
        cells = [column for _, column in named]
        if len(cells) == 1 and cells[0].null_count:  # readers skip a blank line
            cells = [cells[0].cast(pa.string()).fill_null("")]
        options = csv.WriteOptions(
            include_header=not self._started, delimiter="\t" if self._format == "tsv" else ","
        )
        text = pa.BufferOutputStream()
        csv.write_csv(pa.table(cells, names), text, options)
        self._file.write(text.getvalue())

    def _write_parquet(self, table: pa.Table) -> None:
        from pyarrow import parquet

        self._check([f"{field.name}: {field.type}" for field in table.schema])
        if self._parquet is None:
            # A dictionary of scores is slow to build, and saves nothing.
            repetitive = [f.name for f in table.schema if not pa.types.is_floating(f.type)]
            writer = parquet.ParquetWriter(self._file, table.schema, use_dictionary=repetitive)
            self._parquet = self._stack.enter_context(writer)
        self._parquet.write_table(table)

    def _check(self, layout: list[str]) -> None:
        self.layout = layout if self.layout is None else self.layout
        check_layout(self.layout, layout)


def _inert(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    risky = pc.match_substring_regex(texts, _FORMULA)
    if not pc.any(risky).as_py():
        return texts
    risky = pc.and_not(risky, pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _spreadsheet_columns(table: pa.Table, kept: int) -> Iterator[tuple[str, pa.Array]]:
    """The model's vectors become numbered columns. A kept list stays in one cell, as JSON."""
    for place, name in enumerate(table.column_names):
        column = _decoded(table.column(place).combine_chunks())
        for title, cells in [(name, column)] if place < kept else _numbered(name, column):
            yield title, _spreadsheet_cells(cells)


def _json_lines(table: pa.Table) -> pa.Buffer:
    parts: list[Any] = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        key = json.dumps(name, ensure_ascii=False)
        parts += [f"{',' if parts else '{'}{key}:", _json(column.combine_chunks())]
    lines = pc.binary_join_element_wise(*parts, "}\n", "")
    whole = pa.ListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(whole, "")[0].as_buffer()


def _numbered(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if not is_list(column.type):
        yield name, column
        return
    widths = pc.unique(pc.list_value_length(column)).to_pylist()
    widths = widths or [int((column.type.value_field.metadata or {}).get(WIDTH, 0))]
    if len(widths) > 1:
        raise OptionError(
            f"The output {name!r} varies in length, so it makes no set of columns. "
            "Write Parquet or JSON Lines."
        )
    items = column.flatten()
    for place in range(widths[0]):
        yield from _numbered(f"{name}_{place}", items.take(np.arange(place, len(items), widths[0])))


def _spreadsheet_cells(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        return pc.if_else(column.is_valid(), _json(column), None)
    if _is_binary(column.type):
        column = pa.array([_plain(each) for each in column.to_pylist()], pa.string())
    return _inert(column.cast(pa.string())) if _is_text(column.type) else column


def _json(column: pa.Array) -> pa.Array:
    """JSON has no NaN or infinity: the first becomes null, the second a string."""
    column = _decoded(column)
    kind = column.type
    if pa.types.is_floating(kind):
        texts = column.cast(pa.string())
        # Without a point, a reader would take a column of whole values for integers.
        whole = pc.match_substring_regex(texts, r"^-?\d+$")
        texts = pc.if_else(whole, pc.binary_join_element_wise(texts, ".0", ""), texts)
        if pc.any(pc.invert(pc.is_finite(column))).as_py():
            for text, valid in (("nan", "null"), ("inf", '"Infinity"'), ("-inf", '"-Infinity"')):
                texts = pc.if_else(pc.equal(texts, text), valid, texts)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        texts = column.cast(pa.string())
    elif is_list(kind):
        offsets = np.r_[0, pc.list_value_length(column).fill_null(0).to_numpy().cumsum()]
        items = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), _json(column.flatten()))
        texts = pc.binary_join_element_wise("[", pc.binary_join(items, ","), "]", "")
        texts = pc.if_else(column.is_valid(), texts, None)
    elif pa.types.is_temporal(kind):
        return _json(column.cast(pa.string()))
    elif _is_text(kind) and not _needs_escapes(column := column.cast(pa.string())):
        texts = pc.binary_join_element_wise('"', column, '"', "")
    else:
        dumped = [json.dumps(_plain(each), ensure_ascii=False) for each in column.to_pylist()]
        texts = pa.array(dumped, pa.string())
    return texts.fill_null("null")


def _needs_escapes(texts: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, r'["\\\x00-\x1f]')).as_py())


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _decoded(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column.dictionary_decode()
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(kind: pa.DataType) -> bool:
    plain = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return plain or pa.types.is_fixed_size_binary(kind)
