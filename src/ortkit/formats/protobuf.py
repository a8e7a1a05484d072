"""Just enough of the protobuf wire format to look into a model without the `onnx` package.

The reader steps over what it is not asked for, so weights are never touched.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

Data: TypeAlias = bytes | mmap.mmap

LARGEST = 2**31 - 1
"""The most bytes that a message may have."""

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


class MalformedError(ValueError):
    """The bytes are not protobuf."""


class TruncatedError(MalformedError):
    """A field runs past the end of its message."""

    def __init__(self, needed: int) -> None:
        super().__init__(f"a field ends at byte {needed}")
        self.needed = needed


class Message(NamedTuple):
    """A span of bytes, read as a message or as a string."""

    data: Data
    start: int
    end: int

    @classmethod
    def of(cls, data: Data) -> Message:
        return cls(data, 0, len(data))

    def fields(self, *wanted: int) -> Iterator[tuple[int, int | Message]]:
        """Yield (number, value) for the wanted field numbers, or for all of them."""
        data, position, end = self
        while position < end:
            key = data[position]
            # Nearly every field is a short string or message with a small number.
            if key & 0x87 == _DELIMITED and position + 1 < end and data[position + 1] < 0x80:
                start = position + 2
                position = start + data[position + 1]
                if position > end:
                    raise TruncatedError(position)
                if not wanted or key >> 3 in wanted:
                    yield key >> 3, Message(data, start, position)
                continue
            key, position = (key, position + 1) if key < 0x80 else _varint(data, position, end)
            kind, number = key & 7, key >> 3
            if kind in (_VARINT, _DELIMITED):
                value, start = _varint(data, position, end)
                position = start + value if kind == _DELIMITED else start
            elif kind in (_FIXED32, _FIXED64):
                start, position = position, position + (4 if kind == _FIXED32 else 8)
            else:
                raise MalformedError(f"wire type {kind}")
            if position > end:
                raise TruncatedError(position)
            if not wanted or number in wanted:
                yield number, value if kind == _VARINT else Message(data, start, position)

    def children(self, *numbers: int) -> Iterator[Message]:
        return (value for _, value in self.fields(*numbers) if isinstance(value, Message))

    def child(self, number: int) -> Message | None:
        return next(self.children(number), None)

    def integer(self, number: int) -> int | None:
        value = next((value for _, value in self.fields(number) if isinstance(value, int)), None)
        return None if value is None else signed(value)

    def integers(self, number: int) -> list[int]:
        """A repeated field, packed or not."""
        values = []
        for _, item in self.fields(number):
            if isinstance(item, int):
                values.append(signed(item))
                continue
            position = item.start
            while position < item.end:
                value, position = _varint(self.data, position, item.end)
                values.append(signed(value))
        return values

    def rewritten(self, number: int, rewrite: Callable[[Message], bytes | None]) -> bytes:
        """This message's bytes with each child of one number replaced, or dropped for None."""
        parts, copied = [], self.start
        for child in self.children(number):
            header, body = _header(number, child.end - child.start), rewrite(child)
            parts.append(self.data[copied : child.start - len(header)])
            parts += [] if body is None else [_header(number, len(body)), body]
            copied = child.end
        return b"".join([*parts, self.data[copied : self.end]])

    def text(self, number: int) -> str:
        child = self.child(number)
        return "" if child is None else child.decode()

    def read(self) -> bytes:
        return self.data[self.start : self.end]

    def decode(self) -> str:
        return self.read().decode("utf-8", "surrogateescape")


def signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


def _varint(data: Data, position: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while position < end:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
        if shift > 63:
            raise MalformedError("an integer is over 64 bits long")
    raise TruncatedError(position + 1)


def _encode_varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def field(number: int, *parts: int | str | bytes) -> bytes:
    """Encode one field: an integer, or strings and encoded fields laid end to end."""
    if len(parts) == 1 and isinstance(parts[0], int):
        return _encode_varint(number << 3 | _VARINT) + _encode_varint(parts[0])
    body = b"".join(
        part if isinstance(part, bytes) else str(part).encode("utf-8", "surrogateescape")
        for part in parts
    )
    return _header(number, len(body)) + body


def _header(number: int, length: int) -> bytes:
    return _encode_varint(number << 3 | _DELIMITED) + _encode_varint(length)
