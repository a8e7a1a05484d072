"""Ragged tensors: flat values, and the splits at which each row starts."""

from typing import Any

import numpy as np

from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, single, vector
from ortkit.errors import InputError


def sparse_layout(lengths: Array) -> tuple[Array, Array]:
    """The row and column of each value in rows of these lengths, and the dense shape."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    columns = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    return np.stack([rows, columns], axis=1), np.array([len(lengths), lengths.max(initial=0)])


@contrib_op(inputs=["int64"], outputs=["int64", "int64"])
def RaggedTensorToSparse(splits: Array) -> tuple[Array, Array]:
    lengths = _lengths(vector(splits, "The splits"))
    if splits[0]:
        raise InputError(f"The splits must start at 0, not {splits[0]}.")
    return sparse_layout(lengths)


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


OPS = (RaggedTensorToSparse, RaggedTensorToDense, StringRaggedTensorToDense)
