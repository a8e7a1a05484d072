"""Strings into buckets. No library has upstream's variant of Murmur, so it is written out."""

import struct
from collections.abc import Callable

import numpy as np

import ortkit
from ortkit._base.wording import import_extra
from ortkit.contrib._declare import DOMAIN, contrib_op
from ortkit.contrib._values import Array, each, single, to_bytes
from ortkit.errors import InputError

_MURMUR, _SHIFT, _MASK = 0xC6A4A7935BD1E995, 47, 2**64 - 1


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
    """MurmurHash64A, which itself does not mix an empty tail."""
    blocks, rest = divmod(len(data), 8)
    state = (seed ^ len(data) * _MURMUR) & _MASK
    for block in struct.unpack_from(f"<{blocks}Q", data):
        block = block * _MURMUR & _MASK
        state = (state ^ (block ^ block >> _SHIFT) * _MURMUR) * _MURMUR & _MASK
    if rest or mix_empty_tail:
        state = (state ^ int.from_bytes(data[blocks * 8 :], "little")) * _MURMUR & _MASK
    state = (state ^ state >> _SHIFT) * _MURMUR & _MASK
    return state ^ state >> _SHIFT


OPS = (StringToHashBucket, StringToHashBucketFast)
