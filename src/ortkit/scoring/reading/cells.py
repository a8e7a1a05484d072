"""Cells, of text or of any Arrow type, as the kind of value that the model takes.

These are the rules of `rows/cells.py`, for whole columns. A clean column costs one cast.
Only if that fails are cells tidied, and then told apart.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ortkit._base.wording import option
from ortkit.errors import InputError
from ortkit.rows import notation as written
from ortkit.rows.cells import EXACT_IN_A_FLOAT, is_missing, parsed, read, shown
from ortkit.scoring.reading.chunk import BadRow, Faults, Lines
from ortkit.scoring.reading.records import joined
from ortkit.scoring.reading.request import Kind

TYPES = {"float": pa.float64(), "integer": pa.int64(), "bool": pa.bool_(), "string": pa.string()}
SAMPLE_ROWS = 1000
_EMPTY = {"float": float("nan"), "integer": 0, "bool": False, "string": ""}

_SWAP_MARKS = bytes.maketrans(b",.", b".,")


class AmbiguousCell(Exception):
    """Stops a job that sets bad rows aside too: the cell is sound, but needs an option."""

    def __init__(self, row: int, reason: str) -> None:
        self.row, self.reason = row, reason


@dataclass(frozen=True)
class Notation:
    decimal: str | None = None
    doubtful: str = ","
    """The marks that may also stand between thousands, while `decimal` is unknown."""
    missing: tuple[str, ...] = ()


def rows_where(mask: pa.Array) -> list[int]:
    return list(pc.indices_nonzero(mask).to_pylist())


def _holds(cells: pa.Array, characters: str) -> bool:
    data = joined(cells).to_pybytes()
    return any(character.encode() in data for character in characters)


def _decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that most numbers show beyond doubt."""
    votes = {".": 0, ",": 0}
    for cells in columns:
        if _holds(cells, ".,"):
            clear = pc.invert(pc.match_substring_regex(cells, written.either(".,")))
            for mark, other in (".,", ",."):
                evident = pc.match_substring_regex(cells, written.evident(mark, other))
                votes[mark] += pc.and_(evident, clear).true_count
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def settled(notation: Notation, columns: Iterable[pa.Array]) -> Notation:
    mark = notation.decimal or _decimal_mark(columns)
    return Notation(mark, notation.doubtful, notation.missing)


def read_cells(cells: pa.Array, kind: Kind, notation: Notation) -> tuple[pa.Array, Faults]:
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


def _nulled(cells: pa.Array, mask: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.scalar(None, cells.type), cells) if mask.true_count else cells


def _without_empty(cells: pa.Array) -> pa.Array:
    return _nulled(cells, pc.equal(pc.binary_length(cells), pa.scalar(0, pa.int32())))


def _swap_marks(cells: pa.Array) -> pa.Array:
    validity, offsets, data = pa.concat_arrays([cells]).buffers()
    swapped = pa.py_buffer(data.to_pybytes().translate(_SWAP_MARKS))
    return pa.StringArray.from_buffers(len(cells), offsets, swapped, validity)


def _refuse_doubtful(cells: pa.Array, marks: str) -> None:
    for row in rows_where(pc.match_substring_regex(cells, written.either(marks))):
        cell = cells[row].as_py().strip()
        raise AmbiguousCell(
            row,
            f"{cell!r} may be {cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}. "
            f"Name the decimal mark (',' or '.') with {option('decimal')}",
        )


def _read_untidy(cells: pa.Array, kind: Kind) -> tuple[pa.Array, list[int]]:
    cells = _without_empty(pc.utf8_trim_whitespace(cells))
    if _holds(cells, "+−"):
        cells = pc.replace_substring_regex(
            pc.replace_substring(cells, "−", "-"), written.PLUS, r"\1"
        )
    grouped = pc.match_substring_regex(cells, written.GROUPED)
    if grouped.true_count:
        cells = pc.if_else(
            grouped, pc.replace_substring_regex(cells, written.SEPARATORS, ""), cells
        )
    if kind == "integer":
        # Never through a float, which would round past 2**53.
        cells = pc.replace_substring_regex(cells, written.ZERO_FRACTION, r"\1")
    wrong = pc.invert(
        pc.match_substring_regex(cells, written.FLOAT if kind == "float" else written.INTEGER)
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
    if re.match(written.evident(other, mark), cell):
        return f"{reason} with the decimal mark {mark!r}, which {option('decimal')} sets"
    if cell.strip().casefold() in ("na", "n/a", "#n/a", "null", "none", "-", "?", "\\n"):
        return f"{reason}. If it means an empty cell, name it with {option('missing')}"
    return reason


def _read_truths(cells: pa.Array) -> tuple[pa.Array, Faults]:
    words = _without_empty(pc.ascii_lower(pc.utf8_trim_whitespace(cells)))
    index = pc.index_in(words, pa.array(written.TRUE + written.FALSE))
    wrong = rows_where(pc.and_(index.is_null(), words.is_valid()))
    faults = {row: f"{shown(cells[row].as_py())} is neither true nor false" for row in wrong}
    return pc.less(index, len(written.TRUE)), faults


def is_list(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def depth_of(value: object) -> int:
    """How many lists deep the first element lies."""
    depth = 0
    while isinstance(value, list):
        depth, value = depth + 1, value[0] if value else None
    return depth


def usual(depths: list[int]) -> int:
    return max(sorted(set(depths)), key=depths.count, default=0)


def nested(type_: pa.DataType, depth: int) -> pa.DataType:
    for _ in range(depth):
        type_ = pa.list_(type_)
    return type_


def depth_in_text(cells: pa.Array, kind: Kind) -> int:
    """How deep the JSON lists in a column's cells are; 0 if it holds plain values."""
    values = [parsed(cell) for cell in cells[:32].to_pylist() if cell]
    if kind == "string":  # `[1]` in a column of sentences is a sentence
        depths = [depth_of(value) for value in values]
        quoted = any('"' in cell for cell in cells[:32].to_pylist() if cell)
        return usual(depths) if all(depths) and quoted else 0
    return usual([depth_of(value) for value in values])


def _as_text(value: Any, depth: int, kind: Kind) -> Any:
    if value is None:
        return None
    if isinstance(value, dict) or isinstance(value, list) != (depth > 0):
        raise ValueError
    if depth:
        return [_as_text(item, depth - 1, kind) for item in value]
    if isinstance(value, bool):
        return str(value).lower() if kind == "string" else str(int(value))
    value.encode()  # JSON can spell half a surrogate pair
    return value


def text_column(values: list[Any], depth: int, kind: Kind) -> tuple[pa.Array, Faults]:
    """Values of JSON as text, in lists `depth` deep."""
    texts: list[Any] = []
    faults = {}
    shape = "a list" + " of lists" * (depth - 1) if depth else "a single value"
    for row, value in enumerate(values):
        try:
            texts.append(_as_text(value, depth, kind))
        except ValueError:
            texts.append(None)
            faults[row] = f"{shown(value)} cannot be read as {shape}"
    return pa.array(texts, nested(pa.string(), depth)), faults


def _as_printed(cells: list[Any]) -> list[Any]:
    """A column with no common type feeds strings as `astype(str)` has it, apart from its gaps."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        pa.array(cells, from_pandas=True)
        return cells
    return [
        cell if isinstance(cell, Collection) or is_missing(cell) else str(cell) for cell in cells
    ]


def _mark_among(cells: list[Any]) -> str | None:
    numbers = [str(cell) for cell in cells if isinstance(cell, str | float | Decimal)]
    return _decimal_mark([pa.array([each.encode(errors="replace") for each in numbers], "string")])


def from_objects(cells: list[Any], kind: Kind) -> tuple[pa.Array, Faults]:
    """Python's objects of any types. The column settles what a cell alone leaves in doubt."""
    values: list[Any] = []
    faults, mark = {}, None if kind == "string" else _mark_among(cells)
    doubtful = re.compile(written.either(".,"), re.ASCII).match
    for row, cell in enumerate(_as_printed(cells) if kind == "string" else cells):
        try:
            in_doubt = isinstance(cell, str) and doubtful(cell)
            values.append(read(cell, kind, mark if in_doubt else None))
        except InputError as error:
            values.append(None)
            faults[row] = str(error).removesuffix(".")
    depth = usual([each for each in map(depth_of, values) if each])
    type_ = nested(TYPES[kind], depth)
    for row, value in enumerate(values):
        lone = depth == 1 and not isinstance(value, list)
        try:
            values[row] = _as_deep([value] if lone else value, depth)
        except ValueError:
            values[row] = None
            faults.setdefault(row, f"{shown(value)} does not fit a column of {type_}")
    return pa.array(values, type_), faults


def _as_deep(value: Any, depth: int) -> Any:
    """Raises ValueError for what Arrow cannot hold in lists this deep."""
    if isinstance(value, list) != (depth > 0):
        raise ValueError
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError
    if isinstance(value, str | bytes):  # only UTF-8
        return value.encode() if isinstance(value, str) else value.decode()
    return [_as_deep(item, depth - 1) for item in value] if depth else value


def convert(
    column: pa.Array, kind: Kind, notation: Notation, depth: int = 0
) -> tuple[pa.Array, Faults]:
    """`depth` is that of the JSON lists in a column of text. The result has no nulls."""
    if depth:
        lists, faults = text_column([parsed(cell) for cell in column.to_pylist()], depth, kind)
        values, more = convert(lists, kind, replace(notation, decimal="."))
        return values, more | faults
    if is_list(column.type):
        return _convert_lists(column, kind, notation)
    values, faults = _convert_scalars(column, kind, notation)
    if values.null_count:
        if kind in ("integer", "bool"):
            reason = f"the cell is empty, and the model takes {kind} values"
            faults = dict.fromkeys(rows_where(values.is_null()), reason) | faults
        values = values.fill_null(_EMPTY[kind])
    return values, faults


def _convert_lists(column: pa.Array, kind: Kind, notation: Notation) -> tuple[pa.Array, Faults]:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    try:
        items, item_faults = convert(column.flatten(), kind, notation)
    except AmbiguousCell as cell:
        raise AmbiguousCell(int(offsets.searchsorted(cell.row, "right")) - 1, cell.reason) from None
    rows = offsets.searchsorted(list(item_faults), "right") - 1
    faults = dict.fromkeys(rows_where(column.is_null()), "the cell is empty, and not a list")
    faults.update(zip(rows.tolist(), item_faults.values(), strict=True))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items), faults


def _convert_scalars(column: pa.Array, kind: Kind, notation: Notation) -> tuple[pa.Array, Faults]:
    type_ = column.type
    if (type_ == TYPES[kind] and kind != "string") or (kind == "integer" and type_ == pa.uint64()):
        return column, {}
    if pa.types.is_floating(type_):
        column = column.cast(pa.float64())
        if kind == "bool":
            column = pc.add(column, 0.0)  # no sign on a zero
        if kind == "integer":
            whole = pc.and_(
                pc.equal(pc.floor(column), column), pc.less_equal(pc.abs(column), EXACT_IN_A_FLOAT)
            )
            wrong = rows_where(pc.invert(whole))
            faults = {row: f"{column[row].as_py()} is not exactly a whole number" for row in wrong}
            return pc.if_else(whole, column, 0.0).cast(pa.int64()), faults
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_boolean(type_):
        if kind in ("float", "integer"):
            return column.cast(TYPES[kind], safe=False), {}
        notation = Notation(".")
    elif pa.types.is_decimal(type_):
        notation = Notation(".")
    elif pa.types.is_temporal(type_) and kind != "string":
        raise pa.ArrowNotImplementedError
    return read_cells(column.cast(pa.string()), kind, notation)


def plain(column: pa.Array) -> pa.Array:
    """One array, without dictionary encoding or an extension type."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if isinstance(column, pa.DictionaryArray):
        words = column.dictionary
        words = words.cast(pa.string()) if words.type == pa.string_view() else words
        column = words.take(column.indices)
    return column


def convert_at(
    file: str,
    lines: Lines,
    name: str,
    column: pa.Array,
    kind: Kind,
    notation: Notation,
    depth: int = 0,
) -> tuple[pa.Array, Faults]:
    """`convert`, with errors that say where."""
    try:
        return convert(column, kind, notation, depth)
    except AmbiguousCell as cell:
        raise BadRow(file, int(lines[cell.row]), name, cell.reason, "").error() from None
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise InputError(
            f"{file}: the column {name!r} holds {column.type}, which cannot be read as {kind}."
        ) from None
