"""Arrow columns as the text of a CSV or JSON file."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ortkit.errors import OptionError
from ortkit.scoring.tensors import is_list

_FORMULA = r"^(?:[\t\r]|[\s\x00\x{a0}]*[-+=@＋－＝＠])"
_NUMBER = r"^ *[-+](?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)? *$"

WIDTH = b"width"
"""In the metadata of a list's item, when there is no row to show the length."""


def inert(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    risky = pc.match_substring_regex(texts, _FORMULA)
    if not pc.any(risky).as_py():
        return texts
    risky = pc.and_not(risky, pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def spreadsheet_columns(table: pa.Table, kept: int) -> Iterator[tuple[str, pa.Array]]:
    """The model's vectors become numbered columns. A kept list stays in one cell, as JSON."""
    for place, name in enumerate(table.column_names):
        column = _decoded(table.column(place).combine_chunks())
        for title, cells in [(name, column)] if place < kept else _numbered(name, column):
            yield title, _spreadsheet_cells(cells)


def json_lines(table: pa.Table) -> pa.Buffer:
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
    return inert(column.cast(pa.string())) if _is_text(column.type) else column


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
