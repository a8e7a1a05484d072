"""Just enough of the protobuf wire format to look into a model without the `onnx` package.

The reader steps over what it is not asked for, so weights are never touched. What it does read, it
reads as the engine's parser does, however it was encoded:

- of a field that is not repeated, the last value wins, and the parts of a message merge;
- a member of a oneof clears the others;
- a field of another wire type than its own is an unknown one, as is an enum's unknown value.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from ortkit.types import Array

Data: TypeAlias = bytes | mmap.mmap
_Span: TypeAlias = tuple[int, int, int, int]  # a key; where it starts; its value's start and end

LARGEST = 2**31 - 1
"""The most bytes that a message may have."""
DEEPEST = 100
"""How far messages and groups may nest."""

_VARINT, _FIXED64, _DELIMITED, _START_GROUP, _END_GROUP, _FIXED32 = range(6)
_WIDTHS = {_FIXED32: 4, _FIXED64: 8}
_WIRE_TYPES = {"int32": _VARINT, "int64": _VARINT, "float": _FIXED32, "double": _FIXED64}

# After this many fields in so few bytes, it pays to take the rest many at a time.
_MANY, _FEW_BYTES = 128, 2048


class MalformedError(ValueError):
    """The bytes are not protobuf."""


class TruncatedError(MalformedError):
    """A field runs past the end of its message."""

    def __init__(self, needed: int) -> None:
        super().__init__(f"a field ends at byte {needed}")
        self.needed = needed


class Field(int):
    """A field's number, with what decides how it is read.

    It `holds` "int32", "int64", "float", "double", "bytes" or "message". An enum is an "int32"
    with its known `values`.
    """

    holds: str
    repeated: bool
    values: range | None
    keys: frozenset[int]
    """The number joined with each wire type that it may have."""
    rivals: frozenset[int] = frozenset()
    """The keys of the other members of its oneof."""

    def __new__(
        cls, number: int, holds: str, *, repeated: bool = False, values: range | None = None
    ) -> Field:
        self = super().__new__(cls, number)
        self.holds, self.repeated, self.values = holds, repeated, values
        key = number << 3 | _WIRE_TYPES.get(holds, _DELIMITED)
        self.keys = frozenset([key, number << 3 | _DELIMITED] if repeated else [key])
        return self


def oneof(*members: Field) -> tuple[Field, ...]:
    """Declare that a message has at most one of these."""
    for member in members:
        member.rivals = _keys(members) - member.keys
    return members


class Message(NamedTuple):
    """A span of bytes, read as a message or as a string."""

    data: Data
    start: int
    end: int

    @classmethod
    def of(cls, data: Data) -> Message:
        return cls(data, 0, len(data))

    def fields(self, *wanted: Field) -> Iterator[tuple[int, int | Message]]:
        """Yield (number, value) for the wanted fields, or for all, as they were written."""
        data = self.data
        for key, _, start, end in self._spans(_keys(wanted) if wanted else None):
            plain = key & 7 == _VARINT
            yield key >> 3, _varint(data, start, end)[0] if plain else Message(data, start, end)

    def has(self, *numbers: Field) -> bool:
        """Whether any of these fields was written."""
        return next(self._spans(_keys(numbers)), None) is not None

    def check(self) -> None:
        """Raise unless its own fields are whole. What is inside them is not looked at."""
        self.has()

    def parts(self, *numbers: Field) -> Iterator[Message]:
        """Each occurrence of these fields, unmerged. That spares a copy where only the repeated
        fields inside are of interest."""
        data, spans = self.data, self._spans(_keys(numbers))
        return (Message(data, start, end) for key, _, start, end in spans if key & 7 != _VARINT)

    def sorted_parts(self, numbers: Collection[Field]) -> dict[int, list[Message]]:
        """The `parts` of each of these strings and messages that occurs, found in one pass."""
        found: dict[int, list[Message]] = {}
        data, new = self.data, tuple.__new__  # it skips the constructor, which is in Python
        for key, _, start, end in self._spans(_keys(numbers)):
            found.setdefault(key >> 3, []).append(new(Message, (data, start, end)))
        return found

    def children(self, *numbers: Field) -> Iterator[Message]:
        """The items of the repeated fields among these, then the value of each other one."""
        if repeated := [number for number in numbers if number.repeated]:
            yield from self.parts(*repeated)
        yield from filter(None, (self.child(number) for number in numbers if not number.repeated))

    def child(self, number: Field) -> Message | None:
        """A message, string or float; of a repeated field, the first."""
        if number.repeated:
            return next(self.parts(number), None)
        return self._value(number, self._in_force(number))

    def chosen(self, members: tuple[Field, ...]) -> tuple[int, Message] | None:
        """Of a oneof of messages: the number of the member in force, and its value."""
        number, parts = 0, list[Message]()
        for key, _, start, end in self._spans(_keys(members)):
            if key >> 3 != number:
                number, parts = key >> 3, []
            parts.append(Message(self.data, start, end))
        return (number, merged(parts)) if parts else None

    def text(self, number: Field) -> str:
        child = self.child(number)
        return "" if child is None else child.decode()

    def integer(self, number: Field) -> int | None:
        for _, _, start, end in reversed(self._in_force(number)):
            value = signed(_varint(self.data, start, end)[0], 32 if number.holds == "int32" else 64)
            if number.values is None or value in number.values:
                return value
        return None

    def integers(self, number: Field) -> list[int]:
        """A repeated field, packed or not."""
        values: list[int] = []
        bits = 32 if number.holds == "int32" else 64
        for _, _, position, end in self._spans(number.keys):
            if len(values) + end - position > _MANY:
                return list(self.array(number).tolist())
            while position < end:
                value, position = _varint(self.data, position, end)
                values.append(signed(value, bits))
        return values

    def array(self, number: Field) -> Array:
        """A repeated field of numbers, packed or not, at numpy's speed."""
        from ortkit.formats import runs

        spans = self._spans(number.keys, joining=True)
        pieces = ((self.data[start:end], key & 7 == _DELIMITED) for key, _, start, end in spans)
        if (values := runs.decoded(pieces, number.holds)) is None:
            raise MalformedError("a packed list does not hold whole numbers")
        return values

    def rewritten(
        self, number: Field, rewrite: Callable[[Message], bytes | None], *, merging: bool = True
    ) -> bytes:
        """This message's bytes with each child of one number replaced, or dropped for None.

        A field that is not repeated is one child, or without `merging` one for each of its parts.
        """
        each = number.repeated or not merging
        spans = list(self._spans(number.keys)) if each else self._in_force(number)
        parts, copied = [], self.start
        for span in spans:
            parts.append(self.data[copied : span[1]])
            copied = span[3]
            old = self._value(number, [span] if each else spans if span is spans[-1] else [])
            if old is not None and (new := rewrite(old)) is not None:
                parts += [_header(number, len(new)), new]
        return b"".join([*parts, self.data[copied : self.end]])

    def without(self, *numbers: Field) -> bytes:
        """This message's bytes, less these fields. Nothing checks what was inside them."""
        parts, copied = [], self.start
        for _, at, _, end in self._spans(_keys(numbers), joining=True):
            parts.append(self.data[copied:at])
            copied = end
        return b"".join([*parts, self.data[copied : self.end]])

    def holds(self, needle: bytes) -> bool:
        """Whether these bytes occur anywhere inside. Searching is far quicker than parsing."""
        return self.data.find(needle, self.start, self.end) >= 0

    def read(self) -> bytes:
        return self.data[self.start : self.end]

    def decode(self) -> str:
        return self.read().decode("utf-8", "surrogateescape")

    def _in_force(self, number: Field) -> list[_Span]:
        """The occurrences of a field that no other member of its oneof has cleared."""
        if not number.rivals:
            return list(self._spans(number.keys))
        spans: list[_Span] = []
        for span in self._spans(number.keys | number.rivals):
            if span[0] in number.rivals:
                spans.clear()
            else:
                spans.append(span)
        return spans

    def _value(self, number: Field, spans: list[_Span]) -> Message | None:
        if len(spans) < 2 or number.holds != "message":
            return Message(self.data, *spans[-1][2:]) if spans else None
        return merged([Message(self.data, start, end) for _, _, start, end in spans])

    def _spans(self, keys: frozenset[int] | None, *, joining: bool = False) -> Iterator[_Span]:
        """The fields with these keys, or all. Every field on the way is checked.

        With `joining`, the span of an unpacked number may go on over later items of its list.
        """
        data, position, end = self
        groups: list[int] = []
        countdown, mark = _MANY, position
        while position < end:
            at = position
            key = data[at]
            # Nearly every field is a small integer, or a short string or message.
            if key & 0x87 == _DELIMITED and key > 7 and at + 1 < end and data[at + 1] < 0x80:
                start = at + 2
                position = start + data[at + 1]
            elif key & 0x87 == _VARINT and key > 7 and at + 1 < end and data[at + 1] < 0x80:
                start, position = at + 1, at + 2
            else:
                key, start, position = _field(data, at, end)
                if key & 7 in (_START_GROUP, _END_GROUP):
                    _enter_or_leave(groups, key)
                    continue
            if position > end:
                raise TruncatedError(position)
            wanted = (keys is None or key in keys) and not groups
            if not (countdown := countdown - 1):
                if position - mark < _FEW_BYTES and (joining or not wanted) and keys is not None:
                    from ortkit.formats import runs

                    position = runs.past_list(data, position, end, key)
                    if not wanted:
                        position = runs.past_others(data, position, end, keys)
                countdown, mark = _MANY, position
            if wanted:
                yield key, at, start, position
        if groups:
            raise MalformedError("a group has no end")


def merged(parts: list[Message]) -> Message:
    """The message that these parts of it make. If there are several, it is a copy."""
    if len(parts) == 1:
        return parts[0]
    for part in parts:  # one that is cut short must not borrow the start of the next
        part.check()
    return Message.of(b"".join(part.read() for part in parts))


def _keys(numbers: Collection[Field]) -> frozenset[int]:
    keys = [number.keys for number in numbers]
    return keys[0] if len(keys) == 1 else frozenset().union(*keys)


def _field(data: Data, at: int, end: int) -> tuple[int, int, int]:
    """A field's key, and the start and end of its value."""
    key, start = (data[at], at + 1) if data[at] < 0x80 else _varint(data, at, end, 5)
    key &= 0xFFFFFFFF
    kind = key & 7
    if key < 8 or kind > _FIXED32:
        raise MalformedError(f"byte {at} starts no field")
    if kind == _VARINT:
        return key, start, _varint(data, start, end)[1]
    if kind == _DELIMITED:
        if start + 1 < end and data[start] >= 0x80 > data[start + 1]:  # most nodes
            return key, start + 2, start + 2 + (data[start] & 0x7F | data[start + 1] << 7)
        size, start = _varint(data, start, end, 5)
        return key, start, start + size
    return key, start, start + _WIDTHS.get(kind, 0)


def _enter_or_leave(groups: list[int], key: int) -> None:
    if key & 7 == _START_GROUP and len(groups) < DEEPEST:
        groups.append(key >> 3)
    elif key & 7 == _START_GROUP or not groups or groups.pop() != key >> 3:
        raise MalformedError("its groups do not nest")


def signed(value: int, bits: int = 64) -> int:
    """The lowest bits, as two's complement."""
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def _varint(data: Data, position: int, end: int, longest: int = 10) -> tuple[int, int]:
    value = shift = 0
    while position < end:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
        if shift == 7 * longest:
            raise MalformedError(f"an integer is over {longest} bytes long")
    raise TruncatedError(position + 1)


def _encode_varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def field(number: int, *parts: float | str | bytes) -> bytes:
    """Encode one field: an integer, a float, or strings and encoded fields laid end to end."""
    if len(parts) == 1 and isinstance(parts[0], int):
        return _encode_varint(number << 3 | _VARINT) + _encode_varint(parts[0])
    if len(parts) == 1 and isinstance(parts[0], float):
        return _encode_varint(number << 3 | _FIXED32) + struct.pack("<f", parts[0])
    body = b"".join(part if isinstance(part, bytes) else encode_text(str(part)) for part in parts)
    return _header(number, len(body)) + body


def encode_text(text: str) -> bytes:
    """The bytes that `Message.decode` read it from."""
    return text.encode("utf-8", "surrogateescape")


def _header(number: int, length: int) -> bytes:
    return _encode_varint(number << 3 | _DELIMITED) + _encode_varint(length)
