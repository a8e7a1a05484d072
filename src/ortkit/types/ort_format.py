"""The declared types in a `.ort` file. The numbers are field slots in its FlatBuffers schema."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ortkit._protobuf import Data
from ortkit.types import elements
from ortkit.types.descriptions import Dimension, MapType, SequenceType, TensorType, ValueType

_TENSOR, _SEQUENCE, _MAP = 1, 2, 3


class _Table(NamedTuple):
    """A place in the file, read as a table or as a string."""

    data: Data
    start: int

    def integer(self, slot: int, code: str) -> int:
        return self._read(code, at) if (at := self._find(slot)) else 0

    def child(self, slot: int) -> _Table | None:
        return self.follow(at) if (at := self._find(slot)) else None

    def children(self, slot: int) -> list[_Table]:
        if (vector := self.child(slot)) is None:
            return []
        count = self._read("I", vector.start)
        return [self.follow(vector.start + 4 + 4 * index) for index in range(count)]

    def sizes(self, slot: int) -> list[int]:
        if (vector := self.child(slot)) is None:
            return []
        count = self._read("I", vector.start)
        return [self._read("q", vector.start + 4 + 8 * index) for index in range(count)]

    def text(self, slot: int) -> str:
        return "" if (string := self.child(slot)) is None else string.decode()

    def decode(self) -> str:
        end = self.start + 4 + self._read("I", self.start)
        return self.data[self.start + 4 : end].decode("utf-8", "surrogateescape")

    def follow(self, at: int) -> _Table:
        return _Table(self.data, at + self._read("I", at))

    def _find(self, slot: int) -> int:
        offsets, entry = self.start - self._read("i", self.start), 4 + 2 * slot
        offset = self._read("H", offsets + entry) if entry < self._read("H", offsets) else 0
        return offset and self.start + offset

    def _read(self, code: str, at: int) -> int:
        return int(struct.unpack_from("<" + code, self.data, at)[0])


def declared_types(data: Data) -> dict[str, ValueType] | None:
    """The types of the graph's inputs and outputs; None for a malformed file."""
    try:
        if (graph := _graph(data)) is None:
            return None
        ports = {name.decode() for name in graph.children(5) + graph.children(6)}
        return {
            name: declared
            for value in graph.children(1)
            if (name := value.text(0)) in ports and (declared := _parse_type(value.child(2)))
        }
    except (struct.error, RecursionError):
        return None


def weight_types(data: Data) -> dict[str, TensorType]:
    """Those of the main graph; none for a malformed file."""
    try:
        graph = _graph(data)
        return {
            each.text(0): TensorType(
                elements.onnx_numbered(each.integer(3, "i")).name, each.sizes(2)
            )
            for each in (graph.children(0) if graph else [])
        }
    except struct.error:
        return {}


def _graph(data: Data) -> _Table | None:
    model = _Table(data, 0).follow(0).child(1)
    return None if model is None else model.child(7)


def _parse_type(info: _Table | None) -> ValueType | None:
    if info is None or (body := info.child(2)) is None:
        return None
    kind, denotation = info.integer(1, "B"), info.text(0)
    if kind == _TENSOR:
        shape = body.child(1)
        dims = shape.children(0) if shape else []
        return TensorType(
            elements.onnx_numbered(body.integer(0, "i")).name,
            None if shape is None else [_parse_dimension(dim.child(0)) for dim in dims],
            denotation=denotation,
            dim_denotations=[dim.text(1) for dim in dims],
        )
    if kind == _SEQUENCE and (item := _parse_type(body.child(0))):
        return SequenceType(item, denotation=denotation)
    if kind == _MAP and (item := _parse_type(body.child(1))):
        key = elements.onnx_numbered(body.integer(0, "i")).dtype
        return MapType(key, item, denotation=denotation)
    return None


def _parse_dimension(value: _Table | None) -> Dimension:
    if value is None:
        return None
    fixed = value.integer(0, "b") == 1 and (size := value.integer(1, "q")) >= 0
    return size if fixed else value.text(2) or None
