"""Cells of text as numbers and truth values.

A clean column costs one cast. Only if that fails are cells tidied, and then told apart.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ortkit.scoring.reading.arrow import Array, pa, pc
from ortkit.scoring.reading.chunk import Faults, Kind, shown
from ortkit.scoring.reading.records import joined

TYPES = {"float": pa.float64(), "integer": pa.int64(), "bool": pa.bool_(), "string": pa.string()}

_TRUE = ["true", "t", "yes", "y", "1", "1.0", "1,0"]
_FALSE = ["false", "f", "no", "n", "0", "0.0", "0,0"]
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_FLOAT = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_SEPARATORS = "[, '’\u00a0\u202f]"
_GROUPED = rf"^-?[1-9]\d{{0,2}}({_SEPARATORS}\d{{3}})+(\.\d*)?$"
_EITHER = r"^\s*[-+−]?[1-9]\d{0,2}[%s]\d{3}\s*$"
# A number that can only have the first mark as its decimal mark, and the second between thousands.
_EVIDENT = (
    r"^\s*[-+−]?(\d*[{0}]\d+([eE][-+]?\d+)?"
    r"|\d{{1,3}}([{1} ]\d{{3}})+[{0}]\d+"
    r"|\d{{1,3}}([{1}]\d{{3}}){{2,}})\s*$"
)


class AmbiguousCell(Exception):
    """Stops the job even where bad rows are set aside: the cell is sound, and a flag reads it."""

    def __init__(self, row: int, reason: str) -> None:
        self.row, self.reason = row, reason


@dataclass(frozen=True)
class Notation:
    decimal: str | None = None
    doubtful: str = ","
    """The marks that may also stand between thousands, while `decimal` is unknown."""
    missing: tuple[str, ...] = ()


def rows_where(mask: Array) -> list[int]:
    return list(pc.indices_nonzero(mask).to_pylist())


def _holds(cells: Array, characters: str) -> bool:
    data = joined(cells).to_pybytes()
    return any(character.encode() in data for character in characters)


def _decimal_mark(columns: Iterable[Array]) -> str | None:
    """The mark that most numbers show beyond doubt."""
    votes = {".": 0, ",": 0}
    for cells in columns:
        if _holds(cells, ".,"):
            clear = pc.invert(pc.match_substring_regex(cells, _EITHER % ".,"))
            for mark, other in (".,", ",."):
                evident = pc.match_substring_regex(cells, _EVIDENT.format(mark, other))
                votes[mark] += pc.and_(evident, clear).true_count
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def settled(notation: Notation, columns: Iterable[Array]) -> Notation:
    mark = notation.decimal or _decimal_mark(columns)
    return Notation(mark, notation.doubtful, notation.missing)


def read_cells(cells: Array, kind: Kind, notation: Notation) -> tuple[Array, Faults]:
    """Empty cells, and those with a fault, come out as null."""
    if kind == "string":
        return cells, {}
    if notation.missing:
        cells = _nulled(cells, pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(notation.missing)))
    if kind == "bool":
        return _read_truths(cells)
    if notation.decimal is None and _holds(cells, notation.doubtful):
        notation = settled(notation, [cells])
        if notation.decimal is None:
            _refuse_doubtful(cells, notation.doubtful)
    pointed = _without_empty(_swap_marks(cells) if notation.decimal == "," else cells)
    if kind == "float" or not _holds(cells, "xX"):  # the cast would wrap hexadecimal around
        try:
            pointed[:64].cast(TYPES[kind])  # a cast is slow to fail on every cell
            return pointed.cast(TYPES[kind]), {}
        except pa.ArrowInvalid:
            pass
    numbers, wrong = _read_untidy(pointed, kind)
    return numbers, {row: _reason(cells[row].as_py(), kind, notation) for row in wrong}


def _nulled(cells: Array, mask: Array) -> Array:
    return pc.if_else(mask, pa.scalar(None, cells.type), cells) if mask.true_count else cells


def _without_empty(cells: Array) -> Array:
    return _nulled(cells, pc.equal(pc.binary_length(cells), pa.scalar(0, pa.int32())))


def _swap_marks(cells: Array) -> Array:
    validity, offsets, data = pa.concat_arrays([cells]).buffers()
    swapped = pa.py_buffer(data.to_pybytes().translate(_SWAP_MARKS))
    return pa.StringArray.from_buffers(len(cells), offsets, swapped, validity)


def _refuse_doubtful(cells: Array, marks: str) -> None:
    for row in rows_where(pc.match_substring_regex(cells, _EITHER % marks)):
        cell = cells[row].as_py().strip()
        raise AmbiguousCell(
            row,
            f"{cell!r} may be {cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}. "
            "Name the decimal mark with --decimal ',' or --decimal '.'",
        )


def _read_untidy(cells: Array, kind: Kind) -> tuple[Array, list[int]]:
    cells = _without_empty(pc.utf8_trim_whitespace(cells))
    if _holds(cells, "+−"):
        cells = pc.replace_substring_regex(
            pc.replace_substring(cells, "−", "-"), r"^\+([\d.])", r"\1"
        )
    grouped = pc.match_substring_regex(cells, _GROUPED)
    if grouped.true_count:
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, _SEPARATORS, ""), cells)
    if kind == "integer":
        # Never through a float, which would round past 2**53.
        cells = pc.replace_substring_regex(cells, r"^(-?\d+)\.0*$", r"\1")
    wrong = pc.invert(
        pc.match_substring_regex(cells, _FLOAT if kind == "float" else r"^-?\d{1,40}$")
    )
    rows, cells = rows_where(wrong), _nulled(cells, wrong)
    if kind == "integer":
        large = np.zeros(len(cells), np.bool_)
        for row in rows_where(pc.greater(pc.binary_length(cells), 18)):
            large[row] = not -(2**63) <= int(cells[row].as_py()) < 2**63
        rows, cells = rows + rows_where(pa.array(large)), _nulled(cells, pa.array(large))
    return cells.cast(TYPES[kind]), rows


def _reason(cell: str, kind: Kind, notation: Notation) -> str:
    mark, other = ",." if notation.decimal == "," else ".,"
    if re.fullmatch(r"\s*[-+]?\d+\s*", cell, re.ASCII):
        return f"{shown(cell)} does not fit a 64-bit integer"
    reason = f"{shown(cell)} is not {'a' if kind == 'float' else 'a whole'} number"
    if re.match(_EVIDENT.format(other, mark), cell):
        return f"{reason} with the decimal mark {mark!r}, which --decimal sets"
    if cell.strip().casefold() in ("na", "n/a", "#n/a", "null", "none", "-", "?", "\\n"):
        return f"{reason}. If it means an empty cell, pass --missing {cell.strip()!r}"
    return reason


def _read_truths(cells: Array) -> tuple[Array, Faults]:
    words = _without_empty(pc.ascii_lower(pc.utf8_trim_whitespace(cells)))
    index = pc.index_in(words, pa.array(_TRUE + _FALSE))
    wrong = rows_where(pc.and_(index.is_null(), words.is_valid()))
    faults = {row: f"{shown(cells[row].as_py())} is neither true nor false" for row in wrong}
    return pc.less(index, len(_TRUE)), faults
