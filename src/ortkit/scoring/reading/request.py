"""What a reader is asked for: how to read a file, and which columns."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ortkit._base import checks

Kind = Literal["float", "integer", "bool", "string"]

_CHECKS: dict[str, checks.Check[Any]] = {
    "format": checks.one_of(("csv", "tsv", "json", "jsonl", "parquet", "arrow", "xlsx", "lines")),
    "encoding": checks.text,
    "delimiter": checks.text,
    "decimal": checks.one_of((".", ",")),
    "header_row": checks.integer(0),
    "sheet": checks.text,
    "blank_rows": checks.one_of(("skip", "keep")),
}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a data file. None leaves a field to be found from the file."""

    format: str | None = None
    """The kind of file, such as "csv", "jsonl" or "parquet". By default its ending or its first
    bytes tell."""
    encoding: str | None = None
    """The name of the text encoding. UTF-8, UTF-16, UTF-32 and Windows-1252 are detected."""
    delimiter: str | None = None
    """The character between cells. A comma, semicolon, tab or vertical bar is detected."""
    decimal: str | None = None
    """The decimal mark: "." or ","."""
    header_row: int | None = None
    """The line of the column names, from 1. With 0 there is none: the columns are 1, 2, ..."""
    blank_rows: str | None = None
    """Whether to "skip" a row with nothing in it, or "keep" it as a row of empty cells."""
    missing: tuple[str, ...] = ()
    """Words that stand for an empty numeric cell, such as NA."""
    sheet: str | None = field(default=None, repr=False)  # scoring folders hold the repr
    """The name of a workbook's sheet."""

    def __post_init__(self) -> None:
        plain = vars(self)
        if isinstance(self.header_row, bool | float) and self.header_row % 1 == 0:
            plain["header_row"] = int(self.header_row)
        plain |= {
            name: checks.optional(check)(name, plain[name]) for name, check in _CHECKS.items()
        }
        plain["missing"] = checks.tuple_of(checks.text)("missing", self.missing)
        if self.delimiter in ("tab", r"\t"):
            plain["delimiter"] = "\t"
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            checks.refuse("delimiter", "'tab' or one ASCII character", mark)
        try:
            "".encode("utf-8" if self.encoding is None else codecs.lookup(self.encoding).name)
        except LookupError:
            checks.refuse("encoding", "the name of a text encoding", self.encoding)


@dataclass(frozen=True)
class Request:
    wanted: Mapping[str, Kind]
    keep: Sequence[str]
    options: ReadOptions = field(default_factory=ReadOptions)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.wanted, *self.keep]))

    @property
    def chunk_scale(self) -> int:
        """A chunk costs some time for each column, so with many columns it must be larger."""
        return min(1 + len(self.columns) // 1024, 64)
