"""Excel workbooks.

openpyxl streams a sheet, and tells `#DIV/0!` from an empty cell. The faster readers do neither.
"""

import datetime
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple, Self
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ortkit._base.wording import import_extra, listing, no_such, option
from ortkit.errors import Error, InputError
from ortkit.rows.names import Names, folded
from ortkit.scoring.reading.cells import Notation, convert_at, depth_in_text, settled
from ortkit.scoring.reading.chunk import BadRow, Chunk, Faults, Lines, assemble
from ortkit.scoring.reading.csv import HEADER_ROWS, Row, check_header, header_index
from ortkit.scoring.reading.pieces import Piece
from ortkit.scoring.reading.records import Mask
from ortkit.scoring.reading.request import Kind, ReadOptions, Request
from ortkit.scoring.reading.stdin import File

_CELLS_IN_A_CHUNK = 1 << 16
_MOST_ROWS = 1 << 20
_NOT_COMPUTED = "the cell is a formula with no saved result; open and save the workbook first"
_MERGED = "the cell is merged into another; unmerge them, and fill in each"
_MERGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+[0-9]+:[A-Z]+[0-9]+)"')


class _Failed(NamedTuple):
    """A cell that has no value, though it is not empty."""

    text: str
    reason: str


@contextmanager
def _opened(path: File, *, formulas: bool = False) -> Iterator[Any]:
    openpyxl = import_extra("openpyxl", extra="xlsx", purpose="A workbook")
    # It warns of styles and extensions that it would drop if it saved the workbook.
    warnings.filterwarnings("ignore", module=r"openpyxl\.", append=True)
    try:
        with path.open("rb") as file:
            if "[Content_Types].xml" not in ZipFile(file).namelist():
                raise InputError(
                    f"{path} is a zip archive, and no xlsx workbook. Unpack it, or save the data "
                    "as xlsx or CSV."
                )
            yield openpyxl.load_workbook(
                file, read_only=True, data_only=not formulas, keep_links=False
            )
    except (Error, MemoryError):
        raise
    except Exception as error:  # from zip, from XML, or from any step of openpyxl
        raise InputError(
            f"{path} cannot be read as an xlsx workbook ({error}). Save the data as xlsx or CSV."
        ) from None


def _rows(sheet: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    sheet.reset_dimensions()  # some programs declare too few rows
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _MOST_ROWS:
            raise ValueError(f"it has more than {_MOST_ROWS:,} rows")
        yield number, cells


def _merged(sheet: Any, places: Collection[int]) -> dict[int, Mask]:
    """For these columns, the rows that show another cell's value, and so read as empty.

    The list follows the last row, and openpyxl does not read it from a sheet that it streams.
    """
    utils = import_extra("openpyxl", extra="xlsx", purpose="A workbook").utils
    masks: dict[int, Mask] = defaultdict(lambda: np.zeros(_MOST_ROWS + 1, np.bool_))
    with sheet._get_source() as xml:
        text = b""
        while more := xml.read(1 << 20):
            text = text[-100:] + more
            for cells in _MERGE.findall(text):
                left, top, right, bottom = utils.range_boundaries(cells.decode())
                for at in (at for at in places if left <= at + 1 <= right):
                    masks[at][top + (at + 1 == left) : bottom + 1] = True
    return dict(masks)


def _text(value: Any) -> str:
    """As a CSV file would have it."""
    if isinstance(value, _Failed):
        return value.text
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value).removesuffix(".0" * isinstance(value, float))


def _sample(sheet: Any, first: int) -> list[Row]:
    rows = (Row(n, [_text(c.value) for c in cells]) for n, cells in _rows(sheet) if n >= first)
    sample = list(islice((row for row in rows if row.filled), HEADER_ROWS))
    width = max((len(row.cells) for row in sample), default=0)
    return [Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in sample]


def _chosen_sheet(path: File, options: ReadOptions, hoped: set[str]) -> tuple[str, list[Row]]:
    """The one that is named, or else the visible one that has most of the columns."""
    with _opened(path) as book:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if not sheets:  # openpyxl finds none in the strict dialect
            raise InputError(
                f"{path} has no sheet of cells that can be read. If it is a Strict Open XML "
                "Spreadsheet, save it as an ordinary Excel Workbook."
            )
        if options.sheet is not None and options.sheet not in sheets:
            raise InputError(no_such("sheet", options.sheet, sheets, str(path)))
        samples = {
            title: rows
            for title, sheet in sheets.items()
            if (title == options.sheet if options.sheet else sheet.sheet_state == "visible")
            and (rows := _sample(sheet, options.header_row or 0))
        }
    if not samples:
        if options.sheet:
            raise InputError(f"{path}: the sheet {options.sheet!r} is empty.")
        if hidden := [title for title, sheet in sheets.items() if sheet.sheet_state != "visible"]:
            raise InputError(
                f"{path} has nothing in its visible sheets. Name one of the hidden ones "
                f"({listing(hidden)}) with {option('sheet')}."
            )
        raise InputError(f"{path} is empty.")
    ranks = {title: max(row.matches(hoped) for row in rows) for title, rows in samples.items()}
    best = [title for title, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise InputError(
            f"{path}: the data may be in any of the sheets {listing(best)}. "
            f"Name one with {option('sheet')}."
        )
    return best[0], samples[best[0]]


@dataclass(frozen=True)
class Workbook:
    path: File
    sheet: str
    header_row: int
    names: Names

    @classmethod
    def open(cls, path: File, options: ReadOptions, expected: Collection[str]) -> Self:
        hoped = {folded(name) for name in expected} - {""}
        sheet, rows = _chosen_sheet(path, options, hoped)
        if options.header_row == 0:
            return cls(path, sheet, 0, Names(str(n + 1) for n in range(len(rows[0].cells))))
        index = 0
        if options.header_row is None:
            index = header_index(rows, hoped)
            check_header(path, rows, index, hoped)
        elif rows[0].line != options.header_row:
            raise InputError(f"{path} has no header at {option('header_row', options.header_row)}.")
        return cls(path, sheet, rows[index].line, Names(rows[index].cells))

    def type_of(self, name: str) -> pa.DataType:
        return pa.string()

    def pieces(self, request: Request) -> Iterator[Piece]:
        places = [self.names.position(name, str(self.path)) for name in request.columns]
        rows, step = self._values(places), max(1, _CELLS_IN_A_CHUNK // len(places))
        notation = Notation(request.options.decimal, ",", request.options.missing)
        numeric = [name for name, kind in request.wanted.items() if kind in ("float", "integer")]
        keep_blank = request.options.blank_rows == "keep"
        while taken := list(islice(rows, step)):
            filled = [(n, cells) for n, cells, blank in taken if keep_blank or not blank]
            lines = np.array([number for number, _ in filled], np.int64)
            columns = {
                name: [cells[at] for _, cells in filled] for at, name in enumerate(request.columns)
            }
            notation = settled(notation, (_only_text(columns[name]) for name in numeric))
            blank = len(taken) - len(filled)
            # How far a sheet goes on is not known, so the whole file counts at its last rows.
            position = self.path.stat().st_size * (len(taken) < step)
            read = partial(self._read, lines, columns, request, notation, blank, position)
            yield Piece(len(lines), read, blank)

    def _values(self, places: list[int]) -> Iterator[tuple[int, list[Any], bool]]:
        """Each row's number, its cells at these places, and whether all of the row is blank."""
        with ExitStack() as stack:
            book, formulas = stack.enter_context(_opened(self.path)), None
            merged = cache(partial(_merged, book[self.sheet], places))
            for number, cells in _rows(book[self.sheet]):
                if number <= self.header_row:
                    continue
                own = [cells[at] if at < len(cells) else None for at in places]
                values = list(map(_value, own))
                if any(map(_may_be_a_formula, own)):  # only a second reading can tell
                    if formulas is None:
                        written = stack.enter_context(_opened(self.path, formulas=True))
                        formulas = _rows(written[self.sheet])
                    row = next(cells for at, cells in formulas if at == number)
                    for index, at in enumerate(places):
                        if _may_be_a_formula(own[index]) and row[at].data_type == "f":
                            values[index] = _Failed("", _NOT_COMPUTED)
                failed = any(isinstance(value, _Failed) for value in values)
                blank = not (failed or any(_text(c.value).strip() for c in cells))
                for index, at in enumerate(places) if None in values and not blank else ():
                    if values[index] is None and at in merged() and merged()[at][number]:
                        values[index] = _Failed("", _MERGED)
                yield number, values, blank

    def _read(
        self,
        lines: Lines,
        columns: dict[str, list[Any]],
        request: Request,
        notation: Notation,
        blank: int,
        position: int,
    ) -> Chunk:
        file, values, bad = str(self.path), {}, []
        for name, cells in columns.items():
            wanted = name in request.wanted
            faults = {
                row: cell.reason
                for row, cell in enumerate(cells)
                if isinstance(cell, _Failed)
                and (not cell.text or (wanted and cell.text not in notation.missing))
            }
            if wanted:
                kind = request.wanted[name]
                values[name], more = _converted(file, lines, name, cells, kind, notation)
                faults = more | faults
            for row, reason in faults.items():
                whole = {key: _text(column[row]) for key, column in columns.items()}
                text = json.dumps(whole, ensure_ascii=False)
                bad.append(BadRow(file, int(lines[row]), name, reason, text))
        kept = {name: _as_text(columns[name]) for name in request.keep}
        chunk = assemble(file, lines, values, kept, bad)
        return replace(chunk, bytes_read=position, blank=blank, unit="row")


def _value(cell: Any) -> Any:
    if cell is not None and cell.data_type == "e":
        return _Failed(str(cell.value), f"the cell holds the error {cell.value!r}")
    value = None if cell is None else cell.value
    # Excel escapes a carriage return, and openpyxl leaves it so.
    return value.replace("_x000D_", "\r") if isinstance(value, str) else value


def _may_be_a_formula(cell: Any) -> bool:
    """A cell that is in the file, with no value. One whose result is "" has the type of text."""
    return hasattr(cell, "row") and cell.value is None and cell.data_type == "n"


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float)


def _as_text(cells: list[Any]) -> pa.Array:
    return pa.array(map(_text, cells), pa.string())


def _only_text(cells: list[Any]) -> pa.Array:
    return _as_text([0 if _is_number(cell) else cell for cell in cells])


def _converted(
    file: str, lines: Lines, name: str, cells: list[Any], kind: Kind, notation: Notation
) -> tuple[pa.Array, Faults]:
    """Numbers are read apart from text: only that has a decimal mark of its own."""
    texts = _as_text(cells)
    depth = depth_in_text(texts, kind)
    if depth or kind == "string":
        return convert_at(file, lines, name, texts, kind, notation, depth)
    numbers = _as_text([+cell if _is_number(cell) else 0 for cell in cells])
    first, faults = convert_at(file, lines, name, numbers, kind, Notation("."))
    second, more = convert_at(file, lines, name, _only_text(cells), kind, notation)
    return pc.if_else(pa.array(map(_is_number, cells), pa.bool_()), first, second), faults | more
