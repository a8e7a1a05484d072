"""Just enough of FlatBuffers to read a table by the numbers of its slots."""

from __future__ import annotations

import struct

import numpy as np

from ortkit.formats.protobuf import Data
from ortkit.types import Array


class Table:
    """The table that the offset at `referrer` points to; the root's is at 0.

    Whatever lies outside the data is a ValueError.
    """

    def __init__(self, data: Data, referrer: int = 0) -> None:
        self._data = data
        self._start = self._follow(referrer)

    def integer(self, slot: int, code: str = "i") -> int:
        """A scalar of the type that `struct` calls `code`; 0 if it is absent."""
        return self._read(code, at) if (at := self._find(slot)) else 0

    def child(self, slot: int) -> Table | None:
        return Table(self._data, at) if (at := self._find(slot)) else None

    def children(self, slot: int) -> list[Table]:
        return [Table(self._data, at) for at in self._places(slot, 4)]

    def items(self, slot: int, dtype: str) -> Array:
        """A copy of a vector of scalars."""
        places = self._places(slot, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data[places.start : places.stop], dtype)

    def text(self, slot: int) -> str:
        return self._text(at) if (at := self._find(slot)) else ""

    def texts(self, slot: int) -> list[str]:
        return [self._text(at) for at in self._places(slot, 4)]

    def _text(self, referrer: int) -> str:
        places = self._vector(referrer, 1)
        return self._data[places.start : places.stop].decode("utf-8", "surrogateescape")

    def _places(self, slot: int, width: int) -> range:
        return self._vector(at, width) if (at := self._find(slot)) else range(0)

    def _vector(self, referrer: int, width: int) -> range:
        start = self._follow(referrer) + 4
        end = start + width * self._read("I", start - 4)
        if end > len(self._data):
            raise ValueError("a vector runs past its end")
        return range(start, end, width)

    def _follow(self, referrer: int) -> int:
        return referrer + self._read("I", referrer)

    def _find(self, slot: int) -> int:
        offsets, entry = self._start - self._read("i", self._start), 4 + 2 * slot
        offset = self._read("H", offsets + entry) if entry < self._read("H", offsets) else 0
        return offset and self._start + offset

    def _read(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self._data) - struct.calcsize(code):
            raise ValueError("an offset points outside it")
        return int(struct.unpack_from("<" + code, self._data, at)[0])
