"""The ops that change, join and split strings, and those for the ragged rows that a split gives.

A ragged tensor is flat values, and the splits at which each row starts.
"""

import re
from typing import Any

import numpy as np

from ortkit.contrib._characters import TO_LOWER
from ortkit.contrib._kernels import (
    Array,
    contrib_op,
    each,
    single,
    strings,
    to_bytes,
    to_text,
    vector,
)
from ortkit.errors import InputError

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


@contrib_op(inputs=["string"], outputs=["string"])
def StringUpper(texts: Array) -> Array:
    return each(lambda text: to_text(to_bytes(text).upper()), texts)


@contrib_op(inputs=["string"], outputs=["string"])
def StringLower(texts: Array) -> Array:
    return each(lambda text: text.translate(TO_LOWER), texts)


@contrib_op(inputs=["string"], outputs=["string"])
def StringStrip(texts: Array) -> Array:
    return each(lambda text: text.strip(" \t\n\r\f\v") or text, texts)


@contrib_op(inputs=["string"], outputs=["int64"])
def StringLength(texts: Array) -> Array:
    return each(len, texts, np.int64)


@contrib_op(inputs=["string", "string"], outputs=["string"])
def StringConcat(left: Array, right: Array) -> Array:
    if left.shape != right.shape:
        raise InputError(f"The shapes {list(left.shape)} and {list(right.shape)} must be equal.")
    return np.asarray(left + right, object)


@contrib_op(inputs=["string", "string"], outputs=["bool"])
def StringEqual(left: Array, right: Array) -> Array:
    large, small = (left, right) if left.size >= right.size else (right, left)
    aligned = small.reshape(small.shape + (1,) * (large.ndim - small.ndim))
    try:
        return np.asarray(large == np.broadcast_to(aligned, large.shape))
    except ValueError:
        raise InputError(
            f"The shape {list(small.shape)} does not broadcast to {list(large.shape)}; "
            "StringEqual aligns the leading axes."
        ) from None


@contrib_op(inputs=["string", "string", "int64"], outputs=["string"])
def StringJoin(texts: Array, separator: Array, axis: Array) -> Array:
    join, along = single(separator, "The separator").join, single(axis, "The axis")
    if texts.ndim and not 0 <= along < texts.ndim:
        raise InputError(f"The axis must be from 0 to {texts.ndim - 1}, not {along}.")
    if texts.ndim < 2 or not texts.size:
        return strings([join(texts.flat)])
    moved = np.moveaxis(texts, along, -1)
    rows = moved.reshape(-1, moved.shape[-1]).tolist()
    return strings(list(map(join, rows))).reshape(moved.shape[:-1])


@contrib_op(inputs=["string", "string", "bool"], outputs=["int64", "string", "int64"])
def StringSplit(texts: Array, separators: Array, skip_empty: Array) -> tuple[Array, Array, Array]:
    cuts, skip = single(separators, "The separators"), single(skip_empty, "skip_empty")
    rows = [_split(text, cuts) if text else [] for text in vector(texts, "The text").tolist()]
    if skip:
        rows = [list(filter(None, pieces)) for pieces in rows]
    indices, shape = _sparse_layout(np.fromiter(map(len, rows), np.int64, len(rows)))
    return indices, strings([piece for pieces in rows for piece in pieces]), shape


def _split(text: str, separators: str) -> list[str]:
    """At each byte of the separators; or at each character, where a byte would break one."""
    if not separators:
        return list(text)
    if not separators.isascii():
        parts = re.split(b"[%b]" % re.escape(to_bytes(separators)), to_bytes(text))
        pieces = list(map(to_text, parts))
        if _ESCAPED_BYTE.search(text) or not any(map(_ESCAPED_BYTE.search, pieces)):
            return pieces
    return re.split(f"[{re.escape(separators)}]", text)


@contrib_op(inputs=["string", "bool"], outputs=["string"])
def MaskedFill(texts: Array, mask: Array) -> Array:
    if texts.ndim > 1 or texts.shape != mask.shape:
        raise InputError(
            "MaskedFill needs two scalars or two vectors of one length, "
            f"not shapes {list(texts.shape)} and {list(mask.shape)}."
        )
    return texts[mask]


def _sparse_layout(lengths: Array) -> tuple[Array, Array]:
    """The row and column of each value in rows of these lengths, and the dense shape."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    columns = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    return np.stack([rows, columns], axis=1), np.array([len(lengths), lengths.max(initial=0)])


@contrib_op(inputs=["int64"], outputs=["int64", "int64"])
def RaggedTensorToSparse(splits: Array) -> tuple[Array, Array]:
    lengths = _lengths(vector(splits, "The splits"))
    if splits[0]:
        raise InputError(f"The splits must start at 0, not {splits[0]}.")
    return _sparse_layout(lengths)


@contrib_op(inputs=["int64", "int64", "int64", "int64"], outputs=["int64"])
def RaggedTensorToDense(_shape: Array, values: Array, fill: Array, splits: Array) -> Array:
    return _dense(values.ravel(), splits.ravel(), single(fill, "The fill value"))


@contrib_op(inputs=["int64", "string", "any", "any"], outputs=["string"])
def StringRaggedTensorToDense(_shape: Array, values: Array, third: Array, fourth: Array) -> Array:
    # Upstream has swapped the last two inputs between releases.
    splits, ignored = (fourth, third) if third.dtype == object else (third, fourth)
    if splits.dtype != np.int64 or ignored.dtype != object:
        raise InputError("Of the last two inputs, one must be int64 splits and one a string.")
    return _dense(values.ravel(), splits.ravel(), "")


def _lengths(splits: Array) -> Array:
    if not splits.size or splits[0] < 0 or (splits[1:] < splits[:-1]).any():
        raise InputError("The splits must not be empty or negative, and must never decrease.")
    return np.diff(splits)


def _dense(values: Array, splits: Array, fill: Any) -> Array:
    lengths = _lengths(splits)
    if splits[-1] > values.size:
        raise InputError(f"The splits reach {splits[-1]}, but there are {values.size} values.")
    filled = np.arange(lengths.max(initial=0)) < lengths[:, np.newaxis]
    dense = np.full(filled.shape, fill, values.dtype)
    dense[filled] = values[splits[0] : splits[-1]]
    return dense
