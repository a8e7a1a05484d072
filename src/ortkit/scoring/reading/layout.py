"""Finding a delimited file's delimiter and header."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ortkit.errors import InputError
from ortkit.scoring.reading.names import folded
from ortkit.scoring.reading.options import ReadOptions
from ortkit.scoring.reading.records import blocks

_SAMPLE_BYTES = 1 << 15
_SAMPLE_ROWS = 50
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int
    names: tuple[str, ...]
    width: int
    """More than the number of names if the rows end in a delimiter and the header does not."""


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def matches(self, expected: set[str]) -> int:
        return len(expected.intersection(folded(cell) for cell in self.cells if len(cell) < 256))


def _split(record: str, delimiter: str) -> list[str]:
    """The csv module would do, but for its process-wide limit on a cell's size."""
    if '"' not in record:
        return record.split(delimiter)
    mark = re.escape(delimiter)
    cell = rf'{mark}(?: *"((?:[^"]++|"")*+)" *(?={mark}|\Z)|([^{mark}]*))'
    return [
        quoted.replace('""', '"') or bare for quoted, bare in re.findall(cell, delimiter + record)
    ]


def _sample(path: Path, options: ReadOptions, delimiter: str) -> list[_Row]:
    rows = (
        _Row(int(line), _split(block.text_of(index), delimiter))
        for block in blocks(path, options.encoding, delimiter, _SAMPLE_BYTES)
        for index, line in enumerate(block.lines)
        if line >= (options.header_row or 0)
    )
    return list(islice((row for row in rows if row.filled), _SAMPLE_ROWS))


def _header_index(rows: list[_Row], expected: set[str]) -> int:
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    ranks = [(row.matches(expected), len(row.cells) == width) for row in rows]
    if max(ranks)[0]:
        return ranks.index(max(ranks))
    # With no name to go by, only a lone cell above a wider table is taken for a title.
    return next((index for index, row in enumerate(rows) if row.filled > 1), 0) if width > 1 else 0


def _fitness(rows: list[_Row], index: int, expected: set[str]) -> tuple[int, bool, float, int]:
    header, body = rows[index], rows[index:]
    alike = sum(len(row.cells) == len(header.cells) for row in body) / len(body)
    named = len(header.cells) > 1 and not _all_numbers(header) and (len(body) > 1 or index == 0)
    return header.matches(expected), named, round(alike, 1), len(header.cells)


def _all_numbers(row: _Row) -> bool:
    counted = [str(index) for index in range(len(row.cells))]  # how pandas names columns
    numbers = all(_NUMBER.fullmatch(cell) for cell in row.cells if cell.strip())
    return numbers and row.cells not in (counted, ["", *counted[:-1]])


def _check_header(path: Path, rows: list[_Row], index: int, expected: set[str]) -> None:
    header = rows[index]
    matches = header.matches(expected)
    if not matches and _all_numbers(header):
        raise InputError(
            f"{path}, line {header.line} holds numbers where the column names should be. "
            "Give the header's line with --header-row, or --header-row 0 if there is none."
        )
    alike = [row for row in rows[:index] if row.filled >= header.filled]
    if matches < 2 and len(alike) > (2 if header.filled == 1 else 0):
        raise InputError(
            f"{path}: the header may be line {alike[0].line} or line {header.line}. "
            "Give its line with --header-row."
        )


def find_layout(path: Path, options: ReadOptions, expected: Collection[str], tabs: bool) -> Layout:
    hoped = {folded(name) for name in expected} - {""}
    readings = []
    for delimiter in options.delimiter or ("\t,;|" if tabs else ",;\t|"):
        if rows := _sample(path, options, delimiter):
            index = _header_index(rows, hoped) if options.header_row is None else 0
            readings.append((_fitness(rows, index, hoped), delimiter, rows, index))
    if not readings and not options.header_row:
        raise InputError(f"{path} is empty.")
    if options.header_row and not any(
        rows[0].line == options.header_row for _, _, rows, _ in readings
    ):
        raise InputError(f"{path} has no header on line {options.header_row} (--header-row).")
    _, delimiter, rows, index = max(readings, key=lambda reading: reading[0])
    names = rows[index].cells
    if any("\0" in name for name in names):
        raise InputError(f"{path} is not text. Name its --format or its --encoding.")
    if options.header_row == 0:
        return Layout(delimiter, 0, tuple(str(n + 1) for n in range(len(names))), len(names))
    if options.header_row is None:
        _check_header(path, rows, index, hoped)
    width = _width(names, rows[index + 1 :])
    return Layout(delimiter, rows[index].line, tuple(names[:width]), width)


def _width(names: list[str], body: list[_Row]) -> int:
    """Some programs end the header with a delimiter and not the rows, or the other way round."""
    widths = {len(row.cells) for row in body}
    if len(widths) == 1:
        width = widths.pop()
        spare = names[width:] + [cell for row in body for cell in row.cells[len(names) :]]
        if not "".join(spare).strip():
            return width
    return len(names)
