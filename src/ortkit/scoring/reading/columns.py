"""A column of any Arrow type as the kind that the model takes."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ortkit.errors import InputError
from ortkit.scoring.reading.arrow import Array, DataType, pa, pc
from ortkit.scoring.reading.cells import TYPES, AmbiguousCell, Notation, read_cells, rows_where
from ortkit.scoring.reading.chunk import BadRow, Faults, Kind, Lines, shown

SAMPLE_ROWS = 1000
_EMPTY = {"float": float("nan"), "integer": 0, "bool": False, "string": ""}


class Numeral(str):
    """A number of JSON, as it was written."""


_DECODER = json.JSONDecoder(parse_float=Numeral, parse_int=Numeral, parse_constant=Numeral)


def is_list(type_: DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def depth_of(value: object) -> int:
    """How many lists deep the first element lies."""
    depth = 0
    while isinstance(value, list):
        depth, value = depth + 1, value[0] if value else None
    return depth


def usual(depths: list[int]) -> int:
    return max(sorted(set(depths)), key=depths.count, default=0)


def nested(type_: DataType, depth: int) -> DataType:
    for _ in range(depth):
        type_ = pa.list_(type_)
    return type_


def _parsed(cell: str | None) -> Any:
    try:
        return _DECODER.decode(cell) if cell and cell.lstrip().startswith("[") else cell or None
    except (ValueError, RecursionError):
        return cell


def depth_in_text(cells: Array, kind: Kind) -> int:
    """How deep the JSON lists in a column's cells are; 0 if it holds plain values."""
    values = [_parsed(cell) for cell in cells[:32].to_pylist() if cell]
    if kind == "string":  # `[1]` in a column of sentences is a sentence
        depths = [depth_of(value) for value in values]
        quoted = any('"' in cell for cell in cells[:32].to_pylist() if cell)
        return usual(depths) if all(depths) and quoted else 0
    return usual([depth_of(value) for value in values])


def _as_text(value: Any, depth: int) -> Any:
    if value is None:
        return None
    if isinstance(value, dict) or isinstance(value, list) != (depth > 0):
        raise ValueError
    if depth:
        return [_as_text(item, depth - 1) for item in value]
    if isinstance(value, bool):
        return "true" if value else "false"
    value.encode()  # JSON can spell half a surrogate pair
    return value


def text_column(values: list[Any], depth: int) -> tuple[Array, Faults]:
    """Values of JSON as text, in lists `depth` deep."""
    texts: list[Any] = []
    faults = {}
    shape = "a list" + " of lists" * (depth - 1) if depth else "a single value"
    for row, value in enumerate(values):
        try:
            texts.append(_as_text(value, depth))
        except ValueError:
            texts.append(None)
            faults[row] = f"{shown(value)} cannot be read as {shape}"
    return pa.array(texts, nested(pa.string(), depth)), faults


def convert(column: Array, kind: Kind, notation: Notation, depth: int = 0) -> tuple[Array, Faults]:
    """`depth` is that of the JSON lists in a column of text. The result has no nulls."""
    if depth:
        lists, faults = text_column([_parsed(cell) for cell in column.to_pylist()], depth)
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


def _convert_lists(column: Array, kind: Kind, notation: Notation) -> tuple[Array, Faults]:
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


def _convert_scalars(column: Array, kind: Kind, notation: Notation) -> tuple[Array, Faults]:
    type_ = column.type
    if type_ == TYPES[kind] and kind != "string":
        return column, {}
    if pa.types.is_floating(type_):
        column = column.cast(pa.float64())
        if kind == "integer":
            whole = pc.and_(
                pc.equal(pc.floor(column), column), pc.less_equal(pc.abs(column), 2.0**53)
            )
            wrong = rows_where(pc.invert(whole))
            faults = {row: f"{column[row].as_py()} is not exactly a whole number" for row in wrong}
            return pc.if_else(whole, column, 0.0).cast(pa.int64()), faults
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_boolean(type_):
        if kind == "float" or (kind == "integer" and type_ != pa.uint64()):
            return column.cast(TYPES[kind], safe=False), {}
        notation = Notation(".")
    elif pa.types.is_decimal(type_):
        notation = Notation(".")
    elif pa.types.is_temporal(type_) and kind != "string":
        raise pa.ArrowNotImplementedError
    return read_cells(column.cast(pa.string()), kind, notation)


def plain(column: Array) -> Array:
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
    column: Array,
    kind: Kind,
    notation: Notation,
    depth: int = 0,
) -> tuple[Array, Faults]:
    """`convert`, with errors that say where."""
    try:
        return convert(column, kind, notation, depth)
    except AmbiguousCell as cell:
        raise BadRow(file, int(lines[cell.row]), name, cell.reason, "").error() from None
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise InputError(
            f"{file}: the column {name!r} holds {column.type}, which cannot be read as {kind}."
        ) from None
