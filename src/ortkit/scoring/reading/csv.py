"""CSV and TSV: finding a file's delimiter and header, and reading its rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ortkit._base.wording import option, option_name
from ortkit.errors import InputError
from ortkit.rows.names import Names, folded
from ortkit.scoring.reading.cells import (
    SAMPLE_ROWS,
    Notation,
    convert_at,
    depth_in_text,
    plain,
    rows_where,
    settled,
)
from ortkit.scoring.reading.chunk import BadRow, Chunk, assemble
from ortkit.scoring.reading.pieces import Piece
from ortkit.scoring.reading.records import Block, blocks, joined
from ortkit.scoring.reading.request import ReadOptions, Request
from ortkit.scoring.reading.stdin import File

_SAMPLE_BYTES = 1 << 15
HEADER_ROWS = 50
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int
    names: Names
    width: int
    """More than the number of names if the rows end in a delimiter and the header does not."""


@dataclass(frozen=True)
class Row:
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


def _sample(path: File, options: ReadOptions, delimiter: str) -> list[Row]:
    rows = (
        Row(int(line), _split(block.text_of(index), delimiter))
        for block in blocks(path, options.encoding, delimiter, _SAMPLE_BYTES)
        for index, line in enumerate(block.lines)
        if line >= (options.header_row or 0)
    )
    return list(islice((row for row in rows if row.filled), HEADER_ROWS))


def header_index(rows: list[Row], expected: set[str]) -> int:
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    ranks = [(row.matches(expected), len(row.cells) == width) for row in rows]
    if max(ranks)[0]:
        return ranks.index(max(ranks))
    # With no name to go by, only a lone cell above a wider table is taken for a title.
    return next((index for index, row in enumerate(rows) if row.filled > 1), 0) if width > 1 else 0


def _fitness(rows: list[Row], index: int, expected: set[str]) -> tuple[int, bool, float, int]:
    header, body = rows[index], rows[index:]
    alike = sum(len(row.cells) == len(header.cells) for row in body) / len(body)
    named = len(header.cells) > 1 and not _all_numbers(header) and (len(body) > 1 or index == 0)
    return header.matches(expected), named, round(alike, 1), len(header.cells)


def _all_numbers(row: Row) -> bool:
    counted = [str(index) for index in range(len(row.cells))]  # how pandas names columns
    numbers = all(_NUMBER.fullmatch(cell) for cell in row.cells if cell.strip())
    return numbers and row.cells not in (counted, ["", *counted[:-1]])


def check_header(path: File, rows: list[Row], index: int, expected: set[str]) -> None:
    header = rows[index]
    matches = header.matches(expected)
    if not matches and _all_numbers(header):
        raise InputError(
            f"{path}, line {header.line} holds numbers where the column names should be. "
            f"Give the header's line with {option('header_row')}, or {option('header_row', 0)} "
            "if there is none."
        )
    alike = [row for row in rows[:index] if row.filled >= header.filled]
    if matches < 2 and len(alike) > (2 if header.filled == 1 else 0):
        raise InputError(
            f"{path}: the header may be line {alike[0].line} or line {header.line}. "
            f"Give its line with {option('header_row')}."
        )


def find_layout(path: File, options: ReadOptions, expected: Collection[str], tabs: bool) -> Layout:
    hoped = {folded(name) for name in expected} - {""}
    readings = []
    for delimiter in options.delimiter or ("\t,;|" if tabs else ",;\t|"):
        if rows := _sample(path, options, delimiter):
            index = header_index(rows, hoped) if options.header_row is None else 0
            readings.append((_fitness(rows, index, hoped), delimiter, rows, index))
    if not readings and not options.header_row:
        raise InputError(f"{path} is empty.")
    if options.header_row and not any(
        rows[0].line == options.header_row for _, _, rows, _ in readings
    ):
        raise InputError(f"{path} has no header at {option('header_row', options.header_row)}.")
    _, delimiter, rows, index = max(readings, key=lambda reading: reading[0])
    names = rows[index].cells
    if any("\0" in name for name in names):
        raise InputError(f"{path} is not text. Give {option('format')} or {option('encoding')}.")
    if options.header_row == 0:
        return Layout(delimiter, 0, Names(str(n + 1) for n in range(len(names))), len(names))
    if options.header_row is None:
        check_header(path, rows, index, hoped)
    width = _width(names, rows[index + 1 :])
    return Layout(delimiter, rows[index].line, Names(names[:width]), width)


def _width(names: list[str], body: list[Row]) -> int:
    """Some programs end the header with a delimiter and not the rows, or the other way round."""
    widths = {len(row.cells) for row in body}
    if len(widths) == 1:
        width = widths.pop()
        spare = names[width:] + [cell for row in body for cell in row.cells[len(names) :]]
        if not "".join(spare).strip():
            return width
    return len(names)


@dataclass(frozen=True)
class DelimitedFile:
    path: File
    layout: Layout

    @property
    def names(self) -> Names:
        return self.layout.names

    def type_of(self, name: str) -> pa.DataType:
        return pa.string()

    def pieces(self, request: Request) -> Iterator[Piece]:
        reader = _Reader(str(self.path), self.layout, request)
        encoding, delimiter = request.options.encoding, self.layout.delimiter
        for whole in blocks(self.path, encoding, delimiter, scale=request.chunk_scale):
            block, blank = reader.data_rows(whole)
            reader.learn(block)
            again = whole, partial(reader.piece, reader.notation)
            read = partial(reader.read, block, blank, reader.notation)
            yield Piece(len(block.lines), read, blank, again)


class _Reader:
    """`data_rows` and `learn` see the blocks in order; `read` runs on any thread."""

    def __init__(self, file: str, layout: Layout, request: Request) -> None:
        self.file, self.layout, self.request = file, layout, request
        self.positions = {name: layout.names.position(name, file) for name in request.columns}
        options = request.options
        doubtful = ".," if layout.delimiter == ";" else ","
        self.notation = Notation(options.decimal, doubtful, options.missing)
        self.depths: dict[str, int] | None = None
        self.first_empty_line: int | None = None
        self.spaced = len(layout.names) > 1 and all(name[:1] == " " for name in layout.names[1:])

    def piece(self, notation: Notation, whole: Block) -> Piece:
        """Of a block that it has learnt from before."""
        block, blank = self.data_rows(whole)
        return Piece(len(block.lines), partial(self.read, block, blank, notation), blank)

    def data_rows(self, block: Block) -> tuple[Block, int]:
        """The rows under the header that are not blank, and the number that are."""
        block = block.select(block.lines > self.layout.header_line)
        choice, delimiter = self.request.options.blank_rows, self.layout.delimiter
        if self.layout.width > 1 and choice != "keep":
            pattern = rf'(?:"")?(?:\s|\x{ord(delimiter):02x}(?:"")?)*'
            blank = block.made_of(pattern, b' \t\r\n"' + delimiter.encode())
        elif choice == "keep":
            return block, 0
        else:  # a lone "" is how an empty cell is written
            blank = block.made_of(r"\s*", b" \t\r\n")
            if choice is None:
                self._refuse_gaps(block.lines[blank], block.lines[~blank])
        return block.select(~blank), int(blank.sum())

    def _refuse_gaps(self, empty: pa.Array, filled: pa.Array) -> None:
        if self.first_empty_line is None and len(empty):
            self.first_empty_line = int(empty[0])
        if self.first_empty_line and len(filled) and filled[-1] > self.first_empty_line:
            raise InputError(
                f"{self.file}, line {self.first_empty_line}: in a file of one column, an empty "
                f"line may be an empty cell or no row. Pass {option('blank_rows', 'keep')} or "
                f"{option('blank_rows', 'skip')}."
            )

    def learn(self, block: Block) -> None:
        """Find the decimal mark and the columns of lists from the first rows that show them."""
        if not len(block.lines) or (self.depths is not None and self.notation.decimal):
            return
        start = slice(SAMPLE_ROWS)
        _, cells, _ = self._parse(
            Block(block.records[start], block.lines[start], block.misquoted[start], 0)
        )
        wanted = self.request.wanted
        if self.depths is None:
            self.depths = {name: depth_in_text(cells[name], kind) for name, kind in wanted.items()}
        numeric = [cells[name] for name, kind in wanted.items() if kind in ("float", "integer")]
        self.notation = settled(self.notation, numeric)

    def read(self, block: Block, blank: int, notation: Notation) -> Chunk:
        try:
            block, cells, bad = self._parse(block, self._plain_floats(notation), notation.decimal)
        except pa.ArrowInvalid:
            block, cells, bad = self._parse(block)
        values, faults = {}, {}
        for name, kind in self.request.wanted.items():
            depth = self.depths[name] if self.depths and len(block.lines) else 0
            values[name], faults[name] = convert_at(
                self.file, block.lines, name, cells[name], kind, notation, depth
            )
        bad += block.bad_rows(self.file, faults.items())
        kept = {name: cells[name] for name in self.request.keep}
        chunk = assemble(self.file, block.lines, values, kept, bad)
        return replace(chunk, bytes_read=block.position, blank=blank)

    def _plain_floats(self, notation: Notation) -> set[int]:
        """The columns that pyarrow may convert as it parses, if all their cells are clean."""
        if not self.depths or notation.missing or not notation.decimal:
            return set()
        wanted = self.request.wanted
        floats = {name for name in wanted if wanted[name] == "float" and not self.depths[name]}
        others = {*self.request.keep, *(wanted.keys() - floats)}
        return {self.positions[name] for name in floats} - {self.positions[name] for name in others}

    def _parse(
        self, block: Block, floats: Collection[int] = (), decimal: str | None = None
    ) -> tuple[Block, dict[str, pa.Array], list[BadRow]]:
        """The rows that have the right number of cells, their cells, and the other rows."""
        reason = "a quote is not closed, or text follows the closing quote"
        misquoted = np.flatnonzero(block.misquoted).tolist()
        bad = block.bad_rows(self.file, [(None, dict.fromkeys(misquoted, reason))])
        block = block.select(~block.misquoted)
        if not len(block.lines):
            return block, dict.fromkeys(self.positions, pa.array([], pa.string())), bad
        table, widths = self._read_csv(block, floats, decimal or ".")
        if len(table) + len(widths) != len(block.lines):
            raise InputError(f"{self.file}: the quotes from line {block.lines[0]} on are unclear.")
        fitting = np.ones(len(block.lines), np.bool_)
        fitting[list(widths)] = False
        bad += block.bad_rows(self.file, [(None, {r: self._misfit(n) for r, n in widths.items()})])
        block = block.select(fitting)
        overfull = []
        for spare in range(len(self.layout.names), self.layout.width):
            filled = rows_where(pc.not_equal(pc.utf8_trim_whitespace(table[str(spare)]), ""))
            overfull.append((None, dict.fromkeys(filled, self._misfit(spare + 1))))
        bad += block.bad_rows(self.file, overfull)
        return block, {name: plain(table[str(at)]) for name, at in self.positions.items()}, bad

    def _misfit(self, width: int) -> str:
        return (
            f"expected {self.layout.width} cells and found {width}, with "
            f"{self.layout.delimiter!r} as the {option_name('delimiter')}"
            if width != self.layout.width
            else "the row has a cell past the header's last column"
        )

    def _read_csv(
        self, block: Block, floats: Collection[int], decimal: str
    ) -> tuple[pa.Array, dict[int, int]]:
        layout, data = self.layout, joined(block.records)
        if self.spaced:  # `a, b, c`: the space is part of the delimiter
            mark = re.escape(layout.delimiter).encode()
            cell = rb'(?<![^%s\r\n]) *("(?:[^"]++|"")*+")|(?<=%s) +' % (mark, mark)
            data = pa.py_buffer(re.sub(cell, rb"\1", data.to_pybytes()))
        used = sorted({*self.positions.values(), *range(len(layout.names), layout.width)} or {0})
        types = {str(at): pa.float64() if at in floats else pa.string() for at in used}
        widths: dict[int, int] = {}

        def note(row: Any) -> str:
            widths[row.number - 1] = row.actual_columns
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                use_threads=False,
                block_size=data.size + 1,
                column_names=[str(position) for position in range(layout.width)],
            ),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                include_columns=list(types),
                column_types=types,
                null_values=[""],
                decimal_point=decimal,
            ),
        )
        return table, widths
