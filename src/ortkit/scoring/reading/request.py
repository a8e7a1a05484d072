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
    """How to read a data file. None leaves a field to be found from the file.

    Files:

    - They are read in natural order, `part-2` before `part-10`. A folder is searched to any depth,
      except under names that start with `.` or `_`. It gives the files of the first of these kinds
      that it has: `.csv`, `.tsv`, `.tab`, `.jsonl`, `.ndjson`, `.parquet` and `.pq`; `.arrow`,
      `.arrows`, `.feather` and `.ipc`; `.xlsx` and `.xlsm`; `.json`, an array of objects.
    - A row of text may be up to 32 MiB. Standard input is first copied to a temporary file, and
      cannot feed a folder of parts.
    - The header is sought in the first 50 rows. Two columns that match a name equally, or two
      sheets that fit equally, are an error. JSON's columns are the keys of its first 1,000 rows at
      most, and an absent key is an empty cell.
    - The encoding is told from the first character past ASCII, or from the start of UTF-16 or
      UTF-32. Almost any bytes are valid Windows-1252, so another code page gives wrong letters, and
      only a `UnicodeWarning`. Later text that does not fit stops the job, as does a truncated gzip
      file.
    - Blank rows are skipped. In a file of one column, one between rows stops the job until
      `blank_rows` is given.
    - A row is bad if a cell cannot be read, if it has too few or too many, if a quote is not
      closed, or if it is not one JSON object.

    Cells:

    - Floats may be `1.5`, `-2e3`, `nan` or `inf`, with thousands in groups of three, but no unit or
      `%`. If nothing settles `1,234`, or `1.234` between semicolons, the job stops.
    - Integers are exact over the signed 64-bit range, also as `3.0`. `1.2E+15` in text is refused,
      since a spreadsheet has rounded it.
    - Booleans are `true`, `t`, `yes`, `y`, `1` and their opposites, in any case.
    - A list column, or a JSON list in a cell, is a tensor. For a string input, a CSV column is one
      of lists only if its first cells are all JSON lists of quoted strings.
    - If a space follows every delimiter in the header, such spaces are not part of the cells.
    - A workbook's cell gives its stored value, not its display, and a date is `2024-02-01`. Hidden
      rows are read, and only the first of merged cells has the value. An error such as `#N/A`,
      unless it is in `missing`, or a formula with no saved result, makes a bad row.
    - Kept columns are text from CSV and workbooks, and keep their type from Parquet. From JSON they
      take the type of their first rows, and a later value that does not fit is a bad row; objects
      and mixed values stay JSON text. Where files disagree, the wider type wins, or text.
    """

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
