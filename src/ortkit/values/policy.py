"""The input policy: whatever a user gives, as the array that a declared type needs, or a refusal.

Messages here say what is wrong with the value; `naming` adds whose value it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from ortkit.capi import Api
from ortkit.errors import InputError
from ortkit.types import Array, Element, TensorType, elements
from ortkit.types.descriptions import format_shape
from ortkit.values import array_like, casting

# The plain numbers that a dtype takes with no further check. Streaming loops pass one per call.
_SCALAR_RANGES: dict[tuple[type, np.dtype[Any]], tuple[float, float]] = {
    (bool, np.dtype(bool)): (0, 1),
    **{(int, np.dtype(code)): (np.iinfo(code).min, np.iinfo(code).max) for code in "bBhHiIqQ"},
    **{(np.dtype(code).type, np.dtype(code)): (-np.inf, np.inf) for code in "ilqfd"},
    **{(kind, np.dtype(code)): (-1e38, 1e38) for kind in (int, float) for code in "fd"},
}


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put a subject, such as "Input 'x'", in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise named(subject, error) from error.__cause__


def named(subject: str, error: InputError) -> InputError:
    return InputError(f"{subject}: {error}").caused_by(error)


def conform(value: Any, declared: TensorType, *, strict: bool = False) -> Array:
    """A contiguous, aligned array of the declared type and shape. Copies only if it must."""
    if not declared.shape and not strict:
        limits = _SCALAR_RANGES.get((type(value), declared.dtype))
        if limits and limits[0] <= value <= limits[1]:
            return np.array(value, declared.dtype)
    array = to_array(value, elements.matching(declared.dtype), strict=strict)
    check_shape(array.shape, declared)
    return array


def check_shape(shape: tuple[int, ...], declared: Any) -> None:
    if not declared.accepts_shape(shape):
        rank = len(declared.shape)
        ranks = "" if rank == len(shape) else f" (rank {len(shape)}, not {rank})"
        raise InputError(f"expected {declared}, got shape {format_shape(shape)}{ranks}.")


def to_array(value: Any, element: Element | None = None, *, strict: bool = False) -> Array:
    """As `conform`, with no shape to meet. With no `element`, the value keeps its own type.

    The items of a string array are checked as they are packed: see `refuse_string`.
    """
    if element is not None:
        elements.refuse_unusable(element)
    if strict and element is not elements.STRING and array_like.is_python_data(value):
        _refuse_conversion(f"a Python {type(value).__name__}", element)
    array = array_like.as_array(value, element)
    element = element or _own_element(array, value)
    if element is elements.STRING:
        return _as_objects(array if array.dtype.kind in "OT" else array_like.as_text(value, array))
    if array.dtype != element.dtype:
        if strict:
            _refuse_conversion(f"dtype {array.dtype}", element)
        return casting.cast(array, element)
    # numpy reads any non-zero byte as True, but the engine computes with the byte itself.
    odd_bools = element.kind == "bool" and array.view(np.uint8).max(initial=0) > 1
    if array.flags.c_contiguous and array.flags.aligned and not odd_bools:
        return array
    if strict:
        _refuse_conversion("an array that is not contiguous, aligned and plain", element)
    return array.view(np.uint8).astype(bool, order="C") if odd_bools else array.copy(order="C")


def refuse_string(api: Api, array: Array, position: int) -> NoReturn:
    """Say why the item at a flat position could not be packed."""
    item, where = array.reshape(-1)[position], array_like.at(position, array.shape)
    if not isinstance(item, str | bytes):
        raise InputError(f"expected str or bytes, got {array_like.brief(item)}{where}.")
    try:
        item.encode("utf-8", "surrogateescape") if isinstance(item, str) else None
    except UnicodeEncodeError:
        raise InputError(f"the string{where} has a lone surrogate, which has no bytes.") from None
    api.require(15, f"A NUL character in a string (there is one{where})")
    raise InputError(f"the string{where} changed during the call.")


def _own_element(array: Array, value: Any) -> Element:
    element = elements.matching(array.dtype)
    if element is elements.UNKNOWN:
        raise InputError(f"ONNX has no element type for {array_like.brief(value)} ({array.dtype}).")
    elements.refuse_unusable(element)
    return element


def _as_objects(array: Array) -> Array:
    objects = array.astype(object, order="C", copy=False)
    return objects if objects.flags.aligned else objects.copy()


def _refuse_conversion(given: str, element: Element | None) -> NoReturn:
    wanted = f"a contiguous {element.name} array" if element else "an array"
    raise InputError(f"expected {wanted}, got {given}, and strict=True forbids converting it.")
