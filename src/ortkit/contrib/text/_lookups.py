"""The ops that look a string up: in a table that the node carries, or among hash buckets.

A table is lines of `key TAB value`.
"""

import re
import struct
from collections.abc import Callable, Iterator

import numpy as np

import ortkit
from ortkit._base.wording import import_extra
from ortkit.contrib._kernels import (
    DOMAIN,
    Array,
    contrib_op,
    each,
    malformed,
    single,
    strings,
    to_bytes,
)
from ortkit.errors import InputError

Vector = tuple[int, ...]

_INTEGER = re.compile(r"-?[0-9]{1,19}")

_MURMUR, _SHIFT, _MASK = 0xC6A4A7935BD1E995, 47, 2**64 - 1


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


@contrib_op(inputs=["string", "int64"], outputs=["int64"])
def StringToHashBucket(texts: Array, buckets: Array) -> Array:
    return _bucketed(lambda data: _murmur(data, 0xDECAFCAFFE, mix_empty_tail=True), texts, buckets)


@contrib_op(inputs=["string", "int64"], outputs=["int64"])
class StringToHashBucketFast:
    def __init__(self) -> None:
        farmhash = import_extra("farmhash", extra="farmhash", purpose="StringToHashBucketFast")
        self._fingerprint = farmhash.fingerprint64

    def __call__(self, texts: Array, buckets: Array) -> Array:
        return _bucketed(self._fingerprint, texts, buckets)


@ortkit.op(DOMAIN, name="StringToHashBucketFast", inputs=["string", "int64"], outputs=["int64"])
def StdHashBucketFast(texts: Array, buckets: Array) -> Array:
    """`StringToHashBucketFast` as onnxruntime-extensions 0.15 computes it on Linux.

    Pass it beside `OPS`, and it replaces the FarmHash one.
    """
    return _bucketed(lambda data: _murmur(data, 0xC70F6907, mix_empty_tail=False), texts, buckets)


def _bucketed(hash_of: Callable[[bytes], int], texts: Array, buckets: Array) -> Array:
    count = single(buckets, "The number of buckets")
    if count < 1:
        raise InputError(f"The number of buckets must be 1 or more, not {count}.")
    return each(lambda text: hash_of(to_bytes(text)) % count, texts, np.int64)


def _murmur(data: bytes, seed: int, *, mix_empty_tail: bool) -> int:
    """MurmurHash64A. Upstream has a variant that mixes an empty tail too, which no library has."""
    blocks, rest = divmod(len(data), 8)
    state = (seed ^ len(data) * _MURMUR) & _MASK
    for block in struct.unpack_from(f"<{blocks}Q", data):
        block = block * _MURMUR & _MASK
        state = (state ^ (block ^ block >> _SHIFT) * _MURMUR) * _MURMUR & _MASK
    if rest or mix_empty_tail:
        state = (state ^ int.from_bytes(data[blocks * 8 :], "little")) * _MURMUR & _MASK
    state = (state ^ state >> _SHIFT) * _MURMUR & _MASK
    return state ^ state >> _SHIFT
