"""A node's attributes as arrays, where they run to millions of items. It needs the compiled path.

The reading is strict: it takes only the plainest encoding of each, which any parser agrees on.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ortkit._native import native
from ortkit.formats.onnx import AttributeProto, NodeProto, TensorProto
from ortkit.formats.protobuf import Message
from ortkit.types import Array, elements

NOTHING = np.empty(0)


class NotUnderstoodError(ValueError):
    """Its text says why, as a clause."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotUnderstoodError(otherwise)


def checked_ids(values: Array, name: str, below: int = 2**31) -> Array:
    require((values.view(np.uint64) < below).all(), f"{name} has a number out of range")
    return values


def _kinds(by_number: Mapping[int, str]) -> bytes:
    return bytes(ord(by_number.get(number, "\0")) for number in range(max(by_number) + 1))


_LISTS = _kinds({AttributeProto.floats: "4", AttributeProto.ints: "v", AttributeProto.strings: "s"})
_TENSOR_LISTS = _kinds(
    {TensorProto.float_data: "4", TensorProto.double_data: "8", TensorProto.int32_data: "v"}
)
# For each type of attribute, the field that holds it.
_FIELD_OF = {
    AttributeProto.INT: AttributeProto.i,
    AttributeProto.STRING: AttributeProto.s,
    AttributeProto.TENSOR: AttributeProto.t,
    AttributeProto.FLOATS: AttributeProto.floats,
    AttributeProto.INTS: AttributeProto.ints,
    AttributeProto.STRINGS: AttributeProto.strings,
}
# For each type of tensor, the field that holds it unless `raw_data` does, and that field's items.
_TENSOR_FIELD_OF = {
    "float32": (TensorProto.float_data, "<f4"),
    "float64": (TensorProto.double_data, "<f8"),
    "uint8": (TensorProto.int32_data, "=i8"),
}


def _fields(message: bytes, kinds: bytes) -> dict[int, Any]:
    """Each field's one value. That of a list is its items and its strings."""
    parts = native.read_repeated(message, kinds)
    if parts is None:
        raise NotUnderstoodError("an attribute is damaged")
    others, number, items, strings = parts
    pairs = list(Message.of(others).fields())
    require(len(dict(pairs)) == len(pairs), "an attribute has a field twice")
    plain = {key: each if isinstance(each, int) else each.read() for key, each in pairs}
    return plain | ({number: (items, strings)} if number else {})


class Attributes:
    """A node's attributes. Each is taken once, with the type and the length that it must have."""

    def __init__(self, node: Message, has_tensors: bool) -> None:
        self._has_tensors = has_tensors
        self.precision = 0
        """The element type of the tensors of floats that were taken, if any."""
        self._left: dict[str, tuple[int, Any]] = {}
        for attribute in node.children(NodeProto.attribute):
            fields = _fields(attribute.read(), _LISTS)
            name, kind = fields.pop(AttributeProto.name, 0), fields.pop(AttributeProto.type, 0)
            fields.pop(AttributeProto.doc_string, None)
            plain = isinstance(name, bytes) and list(fields) == [_FIELD_OF.get(kind)]
            require(plain, "an attribute is empty, or of an unknown type")
            name = name.decode("utf-8", "replace")
            require(name not in self._left, "it has an attribute twice")
            self._left[name] = (kind, *fields.values())

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def require_all_taken(self) -> None:
        require(not self._left, f"it has the attribute {next(iter(self._left), '')[:80]!r}")

    def _take(self, name: str, kind: int, holds: type = tuple) -> Any:
        found, value = self._left.pop(name, (None, None))
        require(found == kind and isinstance(value, holds), f"{name} is missing, or mistyped")
        return value

    def _sized(self, values: Array, name: str, count: int | None) -> Array:
        require(len(values) and count in (None, len(values)), f"{name} has the wrong length")
        return values

    def integer(self, name: str, allowed: range, default: int | None = None) -> int:
        if default is not None and name not in self:
            return default
        value: int = self._take(name, AttributeProto.INT, int)
        require(value in allowed, f"{name} is out of range")
        return value

    def choice(self, name: str, choices: tuple[str, ...], default: str) -> int:
        if name in self:
            default = self._take(name, AttributeProto.STRING, bytes).decode("latin-1")
        require(default in choices, f"{name} is unknown")
        return choices.index(default)

    def strings(self, name: str) -> tuple[list[bytes], Array]:
        """The strings, and for each item its place among them."""
        places, strings = self._take(name, AttributeProto.STRINGS)
        return strings, np.frombuffer(places, np.int64)

    def ints(self, name: str, count: int | None = None) -> Array:
        items, _ = self._take(name, AttributeProto.INTS)
        return self._sized(np.frombuffer(items, np.int64), name, count)

    def ids(self, name: str, count: int, below: int = 2**31) -> Array:
        return checked_ids(self.ints(name, count), name, below)

    def flags(self, name: str, count: int, optional: bool = False) -> Array:
        if optional and name not in self:
            return np.zeros(count, bool)
        return self.ids(name, count, below=2).astype(bool)

    def numbers(self, name: str, count: int | None = None, optional: bool = False) -> Array:
        """A list of floats or, from opset 3 on, the tensor that stands in for it."""
        if self._has_tensors and name not in self:
            return self.floats_in_tensor(f"{name}_as_tensor", count, optional)
        if optional and name not in self:
            return NOTHING
        items, _ = self._take(name, AttributeProto.FLOATS)
        return self._sized(np.frombuffer(items, "<f4"), name, count)

    def floats_in_tensor(
        self, name: str, count: int | None = None, optional: bool = False
    ) -> Array:
        if optional and name not in self:
            return NOTHING
        values = self._sized(self.tensor(name), name, count)
        precision = elements.element_of(values.dtype).onnx_number
        require(
            values.dtype.kind == "f" and self.precision in (0, precision), f"{name} is mistyped"
        )
        self.precision = precision
        return values

    def tensor(self, name: str) -> Array:
        """Of one axis."""
        fields = _fields(self._take(name, AttributeProto.TENSOR, bytes), _TENSOR_LISTS)
        size, number = fields.pop(TensorProto.dims, None), fields.pop(TensorProto.data_type, None)
        fields.pop(TensorProto.name, None)
        dtype = next(
            (n for n in _TENSOR_FIELD_OF if elements.element_of(n).onnx_number == number), ""
        )
        require(dtype and len(fields) == 1, f"{name} is not a plain list of numbers")
        listed, item = _TENSOR_FIELD_OF[dtype]
        raw = fields.get(TensorProto.raw_data, b"")
        data, item = (fields[listed][0], item) if listed in fields else (raw, dtype)
        whole = isinstance(data, bytes) and isinstance(size, int) and size > 0
        require(whole and len(data) == size * np.dtype(item).itemsize, f"{name} is damaged")
        values = np.frombuffer(data, item)
        return (checked_ids(values, name, below=256) if item == "=i8" else values).astype(
            dtype, copy=False
        )
