"""Look-ups in a table that the node carries, as lines of `key TAB value`."""

import re
from collections.abc import Iterator

import numpy as np

from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, each, malformed, strings
from ortkit.errors import InputError

Vector = tuple[int, ...]

_INTEGER = re.compile(r"-?[0-9]{1,19}")


@contrib_op(inputs=["string"], outputs=["string"])
class StringMapping:
    def __init__(self, map: str = "") -> None:
        self._values = dict(_entries("StringMapping", map))

    def __call__(self, texts: Array) -> Array:
        return each(lambda text: self._values.get(text, text), texts)


@contrib_op(inputs=["string"], outputs=["int64"])
class StringToVector:
    def __init__(self, map: str, unk: str) -> None:
        entries, unknown = _vectors("StringToVector", map), _vector("StringToVector", "unk", unk)
        if entries and len(unknown) != (width := len(entries[0][1])):
            reason = f"it has {len(unknown)} numbers, but a line of the map has {width}."
            raise malformed("StringToVector", "unk", reason)
        self._rows = {key: index for index, (key, _) in enumerate(entries)}
        self._table = np.array([*(numbers for _, numbers in entries), unknown], np.int64)

    def __call__(self, texts: Array) -> Array:
        return self._table[each(lambda text: self._rows.get(text, -1), texts, np.intp)]


@contrib_op(inputs=["int64"], outputs=["string"])
class VectorToString:
    def __init__(self, map: str, unk: str = "") -> None:
        self._keys = {numbers: key for key, numbers in _vectors("VectorToString", map)}
        if not self._keys:
            raise malformed("VectorToString", "map", "it has no lines.")
        self._width, self._unknown = len(next(iter(self._keys))), unk

    def __call__(self, vectors: Array) -> Array:
        if self._width == 1 and vectors.ndim < 2:
            vectors = vectors[..., np.newaxis]
        if vectors.shape[-1:] != (self._width,):
            raise InputError(
                f"The last axis must have size {self._width}; the shape is {list(vectors.shape)}."
            )
        rows = vectors.reshape(-1, self._width).tolist()
        keys = [self._keys.get(tuple(numbers), self._unknown) for numbers in rows]
        return strings(keys).reshape(vectors.shape[:-1])


def _entries(op: str, table: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(table.split("\n"), 1):
        fields = list(filter(None, line.split("\t")))
        if len(fields) == 2:
            yield fields[0], fields[1]
        elif line:
            reason = f"line {number} is not a key, a tab and a value: {line[:80]!r}."
            raise malformed(op, "map", reason)


def _vectors(op: str, table: str) -> list[tuple[str, Vector]]:
    entries = [(key, _vector(op, "map", value)) for key, value in _entries(op, table)]
    for key, numbers in entries:
        if len(numbers) != (width := len(entries[0][1])) or not numbers:
            reason = f"{key[:80]!r} has {len(numbers)} numbers, but needs {width or 'some'}."
            raise malformed(op, "map", reason)
    return entries


def _vector(op: str, attribute: str, text: str) -> Vector:
    words = text.split()
    for word in words:
        if not _INTEGER.fullmatch(word) or not -(2**63) <= int(word) < 2**63:
            raise malformed(op, attribute, f"{word[:80]!r} is not a 64-bit integer.")
    return tuple(map(int, words))


OPS = (StringMapping, StringToVector, VectorToString)
