"""JSON Lines and JSON arrays.

pyarrow reads a block of regular rows; any other block is read line by line.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from ortkit._base.text import without_repeats
from ortkit.errors import InputError
from ortkit.rows.cells import Numeral, shown
from ortkit.rows.names import Names, folded
from ortkit.scoring.reading.cells import (
    SAMPLE_ROWS,
    TYPES,
    Notation,
    convert_at,
    depth_of,
    is_list,
    nested,
    plain,
    text_column,
    usual,
)
from ortkit.scoring.reading.chunk import Chunk, Faults, assemble
from ortkit.scoring.reading.json_array import items, starts_an_array
from ortkit.scoring.reading.pieces import Piece
from ortkit.scoring.reading.records import Block, blocks, joined
from ortkit.scoring.reading.request import ReadOptions, Request
from ortkit.scoring.reading.stdin import File

_MAX_DEPTH = 32
_SAVE_AS_RECORDS = "Save an object for each row, as pandas does with orient='records'."
_NO_OBJECT = "the line is not a JSON object"
_NULL = re.compile(rb'("[^"]*"): ?null')
_DECODER = json.JSONDecoder(
    parse_float=Numeral,
    parse_int=Numeral,
    parse_constant=Numeral,
    object_pairs_hook=without_repeats,
)


def _object(line: str) -> dict[str, Any] | str:
    """The line's object, or why there is none."""
    try:
        value = _DECODER.decode(line.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        return f"the line is not valid JSON ({getattr(error, 'msg', error)})"
    return value if isinstance(value, dict) else _NO_OBJECT


def _spelt(value: Any) -> str:
    """JSON again, with the numbers as they were written."""
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{_spelt(key)}: {_spelt(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_spelt, value)) + "]"
    return value if isinstance(value, Numeral) else json.dumps(value, ensure_ascii=False)


def _exactly(value: Any, type_: pa.DataType) -> Any:
    """The value for a column of this type. Raises ValueError rather than change it."""
    if value is None:
        return None
    if type_ == TYPES["string"]:
        return (value if isinstance(value, str) else _spelt(value)).encode()
    if isinstance(value, list) and is_list(type_):
        return [_exactly(item, type_.value_type) for item in value]
    if isinstance(value, bool) and type_ == TYPES["bool"]:
        return value
    if isinstance(value, Numeral):
        if type_ == TYPES["integer"] and -(2**63) <= int(value) < 2**63:
            return int(value)
        if type_ == TYPES["float"] and not (
            value.lstrip("-").isdigit() and abs(int(value)) > 2**53
        ):
            return float(value)
    raise ValueError


def _kept_column(values: list[Any], type_: pa.DataType) -> tuple[pa.Array, Faults]:
    exact: list[Any] = []
    faults = {}
    for row, value in enumerate(values):
        try:
            exact.append(_exactly(value, type_))
        except (ValueError, RecursionError):
            exact.append(None)
            faults[row] = f"{shown(value)} cannot be kept as {type_}, the type of the first rows"
    return pa.array(exact, type_), faults


def _kept_type(values: list[Any], depth: int) -> pa.DataType:
    """The narrowest type that holds all the values. Text holds anything."""
    for kind in ("bool", "integer", "float", "string") if values else ():
        type_ = nested(TYPES[kind], depth)
        try:
            for value in values:
                _exactly(value, type_)
        except (ValueError, RecursionError):
            continue
        return type_
    return pa.string()


def _past_exact_floats(column: pa.Array) -> bool:
    while is_list(column.type):
        column = column.flatten()
    return column.type == pa.float64() and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53


def _are_written(data: pa.Buffer, nulls: dict[bytes, int]) -> bool:
    """Whether the text gives each of these quoted keys a null so many times."""
    text: bytes = data.to_pybytes()
    if len(nulls) < 16:  # a search for each is faster than a look at every string
        counts = {key: text.count(key + b":null") or text.count(key + b": null") for key in nulls}
    else:
        counts = Counter(_NULL.findall(text))
    return all(counts[key] == count for key, count in nulls.items())


def _blocks(path: File, encoding: str | None, is_array: bool, **sizes: int) -> Iterator[Block]:
    return items(path, encoding, **sizes) if is_array else blocks(path, encoding, None, **sizes)


def _is_array(path: File, options: ReadOptions) -> bool:
    if options.format == "jsonl":
        return False
    lines = str(path).lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    return starts_an_array(path, options.encoding, named_lines=lines and not options.format)


def _holds_a_table(rows: list[dict[str, Any] | str], expected: Collection[str]) -> bool:
    """Whether the file is one object with the rows inside, or with an object for each column."""
    filled = [row for row in rows if isinstance(row, dict)]
    if len(filled) != 1:
        return False
    hoped = set(map(folded, expected))
    cells = [cell for key, cell in filled[0].items() if folded(key) in hoped]
    if cells:
        return all(isinstance(cell, dict) for cell in cells)
    return any(isinstance(cell, dict | list) for cell in filled[0].values())


@dataclass(frozen=True)
class JsonFile:
    path: File
    names: Names
    depths: tuple[int, ...]
    types: tuple[pa.DataType, ...]
    is_array: bool

    @classmethod
    def open(cls, path: File, options: ReadOptions, expected: Collection[str]) -> Self:
        is_array = _is_array(path, options)
        lines = (
            line
            for block in islice(_blocks(path, options.encoding, is_array, sample=1 << 18), 2)
            for line in block.records[:SAMPLE_ROWS].to_pylist()
        )
        rows = list(map(_object, islice(lines, SAMPLE_ROWS)))
        columns: dict[str, list[Any]] = {}
        spellings: dict[str, str] = {}
        for row in rows:
            if isinstance(row, str):
                continue
            for name, value in row.items():
                # A key in another spelling is the same column, unless a row has both.
                first = spellings.setdefault(folded(name), name)
                column = name if first in row or name in columns else first
                columns.setdefault(column, []).extend([] if value is None else [value])
        if is_array and not rows:
            raise InputError(f"{path} is an empty array.")
        if is_array and not columns:
            if isinstance(rows[0], str) and rows[0] != _NO_OBJECT:
                raise InputError(f"{path}, row 1: {rows[0]}.")
            raise InputError(f"{path} is an array of no objects. {_SAVE_AS_RECORDS}")
        if not columns or (not is_array and _holds_a_table(rows, expected)):
            raise InputError(
                f"{path} is not JSON Lines, with one row a line, nor a JSON array. "
                + _SAVE_AS_RECORDS
            )
        depths = [
            min(usual(list(map(depth_of, values))), _MAX_DEPTH) for values in columns.values()
        ]
        types = map(_kept_type, columns.values(), depths)
        return cls(path, Names(columns), tuple(depths), tuple(types), is_array)

    def _position(self, name: str) -> int:
        return self.names.position(name, str(self.path))

    def type_of(self, name: str) -> pa.DataType:
        return self.types[self._position(name)]

    def pieces(self, request: Request) -> Iterator[Piece]:
        positions = {name: self._position(name) for name in request.columns}
        piece, encoding = partial(self._piece, request, positions), request.options.encoding
        for block in _blocks(self.path, encoding, self.is_array, scale=request.chunk_scale):
            yield piece(block)._replace(text=None if self.is_array else (block, piece))

    def _piece(self, request: Request, positions: dict[str, int], whole: Block) -> Piece:
        block = whole.select(~whole.made_of(r"\s*", b" \t\r\n"))
        blank = len(whole.lines) - len(block.lines)
        return Piece(len(block.lines), partial(self._read, block, blank, request, positions), blank)

    def _read(self, block: Block, blank: int, request: Request, positions: dict[str, int]) -> Chunk:
        file, unit = str(self.path), "row" if self.is_array else "line"
        faults: list[tuple[str | None, Faults]] = []
        if columns := self._read_regular(block, request, positions):
            values = {name: columns[name] for name in request.wanted}
            kept = {name: columns[name] for name in request.keep}
        else:
            values, kept = self._read_each(block, request, positions, faults)
        notation = Notation(".", missing=request.options.missing)
        for name, kind in request.wanted.items():
            values[name], found = convert_at(file, block.lines, name, values[name], kind, notation)
            faults.append((name, found))
        chunk = assemble(file, block.lines, values, kept, block.bad_rows(file, faults))
        return replace(chunk, bytes_read=block.position, blank=blank, unit=unit)

    def _read_regular(
        self, block: Block, request: Request, positions: dict[str, int]
    ) -> dict[str, pa.Array] | None:
        types = {name: self.types[at] for name, at in positions.items()}
        keep = set(request.keep)
        for name, kind in request.wanted.items():
            own, asked = types[name], nested(TYPES[kind], self.depths[positions[name]])
            if name not in keep:
                types[name] = asked
            elif kind == "string" and own != asked:  # a number would lose its spelling
                return None
        if not len(block.lines) or not np.all(block.first_bytes() == ord("{")):
            return None
        data = joined(block.records)
        schema = pa.schema({self.names[at]: types[name] for name, at in positions.items()})
        try:
            table = arrow_json.read_json(
                pa.BufferReader(data),
                arrow_json.ReadOptions(use_threads=False, block_size=data.size + 1),
                arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
        except pa.ArrowException:
            return None
        columns = {name: plain(table[self.names[at]]) for name, at in positions.items()}
        # A key that is absent may be there in another letter case.
        nulls = {
            _spelt(self.names[at]).encode(): columns[name].null_count
            for name, at in positions.items()
            if columns[name].null_count
        }
        if len(table) != len(block.lines) or (nulls and not _are_written(data, nulls)):
            return None
        return None if any(_past_exact_floats(columns[name]) for name in request.keep) else columns

    def _read_each(
        self,
        block: Block,
        request: Request,
        positions: dict[str, int],
        faults: list[tuple[str | None, Faults]],
    ) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        parsed = [_object(line) for line in block.records.to_pylist()]
        faults.append((None, {at: row for at, row in enumerate(parsed) if isinstance(row, str)}))
        rows = [row if isinstance(row, dict) else {} for row in parsed]
        fold, known = cache(folded), set(self.names)

        @cache
        def respelt(at: int) -> dict[str, Any]:
            return {fold(key): cell for key, cell in reversed(rows[at].items()) if key not in known}

        values, kept, keep = {}, {}, set(request.keep)
        for name, at in positions.items():
            key = self.names[at]
            cells = [
                row[key] if key in row else respelt(n).get(fold(key)) for n, row in enumerate(rows)
            ]
            if name in request.wanted:
                values[name], found = text_column(cells, self.depths[at], request.wanted[name])
                faults.append((name, found))
            if name in keep:
                kept[name], found = _kept_column(cells, self.types[at])
                faults.append((name, found))
        return values, {name: kept[name] for name in request.keep}
