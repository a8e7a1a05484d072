"""Tiny protobuf fields, many at a time. A tree ensemble's lists run to millions, each item a field.

The functions that step over fields stop at anything unusual, which `protobuf.py` then judges.
"""

import functools
import mmap
import re
from collections.abc import Iterable

import numpy as np

from ortkit.types import Array

# By wire type. Longer strings are few for their size, so a loop over them is quick enough.
_WIDTHS = {1: 8, 5: 4}
_SHORT_STRING = b"|".join(b"\\x%02x.{%d}" % (size, size) for size in range(32))
_VALUES = {0: rb"[\x80-\xff]{0,9}[\x00-\x7f]", 1: b".{8}", 2: _SHORT_STRING, 5: b".{4}"}
_LONGEST_VARINT = 10
_FIRST_BITE, _LARGEST_BITE = 1 << 10, 1 << 18


def past_list(data: bytes | mmap.mmap, position: int, end: int, key: int) -> int:
    """Step over the numbers that follow with this one-byte key."""
    bite, width = _FIRST_BITE, _WIDTHS.get(key & 7)
    while key < 0x80 and (width or key & 7 == 0):
        # A copy: a view that a traceback kept would stop a mapped file from closing.
        chunk = np.frombuffer(data[position : min(position + bite, end)], np.uint8)
        size = _fixed_items(chunk, key, width) if width else _varint_items(chunk, key)
        position += size
        if size < bite - 1 - _LONGEST_VARINT:
            break
        bite = min(4 * bite, _LARGEST_BITE)
    return position


def _fixed_items(chunk: Array, key: int, width: int) -> int:
    keys = chunk[: max(chunk.size - width, 0) : width + 1]
    return _leading(keys == key) * (width + 1)


def _varint_items(chunk: Array, key: int) -> int:
    ends = np.flatnonzero(chunk < 0x80)  # of a key and a value, in turn
    stops = np.concatenate([[0], ends[1::2] + 1])
    starts = stops[:-1]
    return int(stops[_leading((chunk[starts] == key) & (np.diff(stops) <= 1 + _LONGEST_VARINT))])


def _leading(good: Array) -> int:
    return good.size if good.all() else int(good.argmin())


def past_others(data: bytes | mmap.mmap, position: int, end: int, keys: frozenset[int]) -> int:
    """Step over the tiny fields that follow, of any kind, up to one with a key among these."""
    while end - position > _FIRST_BITE and (found := _others(keys).match(data, position, end)):
        position = found.end()
    return position


@functools.cache
def _others(keys: frozenset[int]) -> re.Pattern[bytes]:
    def key(kind: int) -> bytes:
        short, first = bytes(range(8 + kind, 0x80, 8)), bytes(range(0x80 + kind, 0x100, 8))
        return rb"(?:[%s]|[%s][\x01-\x7f])" % (re.escape(short), re.escape(first))

    # A key of two bytes that ends in 0 is a short one, padded. It is left to the caller.
    wanted = (bytes([k] if k < 0x80 else [k & 0x7F | 0x80, k >> 7]) for k in keys)
    others = b"(?!%s)" % b"|".join(map(re.escape, wanted)) if keys else b""
    fields = (b"%s(?:%s)" % (key(kind), value) for kind, value in _VALUES.items())
    # The bound keeps the matcher's stack small.
    return re.compile(b"(?:%s(?:%s)){1,512}" % (others, b"|".join(fields)), re.DOTALL)


def decoded(pieces: Iterable[tuple[bytes, bool]], holds: str) -> Array | None:
    """The numbers in the pieces of a list; None if one is malformed.

    A piece is packed, or else it has a one-byte key between any two numbers.
    """
    dtype = np.dtype({"float": "<f4", "double": "<f8"}.get(holds, holds))
    arrays: list[Array] = []
    lone = bytearray()  # items that came one by one, which together are a packed list
    for piece, packed in pieces:
        if not packed and _is_one_number(piece, dtype):
            lone += piece
            continue
        for each, is_packed in ((bytes(lone), True), (piece, packed)):
            if (numbers := _numbers(each, is_packed, dtype)) is None:
                return None
            arrays.append(numbers)
        lone.clear()
    last = _numbers(bytes(lone), True, dtype)
    return None if last is None else np.concatenate([*arrays, last])


def _is_one_number(piece: bytes, dtype: np.dtype[np.generic]) -> bool:
    if dtype.kind == "f":
        return len(piece) == dtype.itemsize
    return len(piece) <= _LONGEST_VARINT and min(piece[:-1], default=0x80) >= 0x80


def _numbers(piece: bytes, packed: bool, dtype: np.dtype[np.generic]) -> Array | None:
    if not piece:
        return np.empty(0, dtype)
    if dtype.kind == "f":
        step = dtype.itemsize + (not packed)
        count, rest = divmod(len(piece) + (not packed), step)
        return None if rest else np.ndarray(count, dtype, piece, strides=step)
    octets = np.frombuffer(piece, np.uint8)
    if octets[-1] >= 0x80:
        return None
    stops = np.flatnonzero(octets < 0x80) + 1
    sizes = np.diff(stops, prepend=0)
    if not packed:
        stops, sizes = stops[::2], sizes[::2]
    if (longest := int(sizes.max())) > _LONGEST_VARINT:
        return None
    values = octets[stops - 1].astype(np.uint64)
    for back in range(2, longest + 1):
        longer = np.flatnonzero(sizes >= back)
        values[longer] = values[longer] << np.uint64(7) | octets[stops[longer] - back] & 0x7F
    return values.astype(dtype)
