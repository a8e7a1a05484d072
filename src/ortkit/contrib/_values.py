"""Checks and conversions that the families share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ortkit.errors import InputError, OpError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


def to_bytes(text: str) -> bytes:
    """Bytes that are not UTF-8 reach an op as surrogate escapes, and leave it the same way."""
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def strings(items: Sequence[str]) -> Array:
    return np.array(items, object)


def each(function: Callable[[Any], Any], array: Array, dtype: Any = object) -> Array:
    """The function of every element, in the same shape."""
    return np.fromiter(map(function, array.flat), dtype, array.size).reshape(array.shape)


def single(array: Array, name: str) -> Any:
    if array.size != 1:
        raise InputError(f"{name} must be one value, but has shape {list(array.shape)}.")
    return array.item()


def vector(array: Array, name: str) -> Array:
    if array.ndim != 1:
        raise InputError(f"{name} must have shape [n], not {list(array.shape)}.")
    return array


def row(array: Array, name: str) -> Array:
    if array.ndim != 1 and array.shape[:-1] != (1,):
        raise InputError(f"{name} must have shape [n] or [1, n], not {list(array.shape)}.")
    return array.reshape(-1)


def malformed(op: str, attribute: str, reason: object) -> OpError:
    return OpError(f"The attribute {attribute!r} of {op} is malformed: {reason}")
