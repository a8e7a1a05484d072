"""Conversions between element types that refuse to change a value beyond rounding it."""

import math
import numbers
import sys
from typing import Any, NoReturn

import numpy as np

from ortkit.errors import InputError
from ortkit.types import Array, Element, elements
from ortkit.values.array_like import at, brief

_NUMPY_KINDS = {"b": "bool", "i": "integer", "u": "integer", "f": "float"}


def cast(array: Array, element: Element) -> Array:
    """A new contiguous array of a numeric or bool element type."""
    if not array.size:
        return np.empty(array.shape, element.dtype)
    if array.dtype.kind == "O":
        array = _from_objects(array, element)
    source = elements.matching(array.dtype)
    kind = _NUMPY_KINDS.get(array.dtype.kind) if source is elements.UNKNOWN else source.kind
    if kind not in ("bool", "integer", "float"):
        raise InputError(f"expected {element.name}, got dtype {array.dtype}.")
    if kind == "float" and element.kind != "float":
        _refuse_floats(element, f"dtype {array.dtype}")
    if not array.dtype.isnative:  # ml_dtypes' casts ignore the byte order
        array = _in_native_order(array)
    if array.dtype.isbuiltin == 2:  # from ml_dtypes, whose types cast reliably only to numpy's
        array = array.astype(np.float32 if kind == "float" else np.int8)
    if kind == "bool":
        array = array.view(np.uint8) != 0
    return (_to_floats if element.kind == "float" else _to_integers)(np.asarray(array), element)


def _in_native_order(array: Array) -> Array:
    native = np.dtype(array.dtype.type)
    if native.isbuiltin != 2:
        return array
    return array.view(f"u{array.itemsize}").byteswap().view(native)


def _to_integers(array: Array, element: Element) -> Array:
    low, high = _integer_range(element)
    if int(array.min()) < low or int(array.max()) > high:
        wide = array.astype(object)
        _refuse_range(array, np.asarray((wide < low) | (wide > high)), element)
    return (array.astype(np.int8) if element.packed else array).astype(element.dtype, order="C")


def _integer_range(element: Element) -> tuple[int, int]:
    if element.kind == "bool":
        return 0, 1
    if element.name.startswith("u"):
        return 0, (1 << element.bits) - 1
    return -(1 << element.bits - 1), (1 << element.bits - 1) - 1


def _to_floats(array: Array, element: Element) -> Array:
    if element.dtype.isbuiltin != 2:
        try:
            with np.errstate(all="ignore", over="raise"):
                result = array.astype(element.dtype, order="C")
            # Not every numpy reports overflow from integers to float16.
            if element.bits > 16 or np.isfinite(result).all():
                return result
        except FloatingPointError:
            pass
    with np.errstate(all="ignore"):
        wide = array if array.dtype == np.longdouble else array.astype(np.float64)
        result = wide.astype(np.float64).astype(element.dtype, order="C")
        back = result.astype(np.float64)
        # Some small types have no infinity or NaN, and clamp what they cannot hold.
        lost = np.where(np.isfinite(wide), ~np.isfinite(back), np.isinf(wide) != np.isinf(back))
        lost |= np.isnan(wide) != np.isnan(back)
        if element.name == "float4_e2m1fn":
            lost |= abs(wide) >= 7  # halfway from its largest value to the next power of two
    if lost.any():
        _refuse_range(array, lost, element)
    return result


def _from_objects(array: Array, element: Element) -> Array:
    items = array.reshape(-1).tolist()
    integral = (numbers.Integral, np.bool_)
    # Not imported: a child forked during that import would start its C library twice.
    decimal = getattr(sys.modules.get("decimal"), "Decimal", float)
    allowed = (*integral, numbers.Real, decimal) if element.kind == "float" else integral
    for position, item in enumerate(items):
        if isinstance(item, np.timedelta64):  # numpy counts it among the integers
            raise InputError(f"expected {element.name}, got {item!r}{at(position, array.shape)}.")
        if type(item) is not int and not isinstance(item, allowed):
            kind = elements.matching(item.dtype).kind if isinstance(item, np.generic) else None
            if kind == "integer" or kind == element.kind:
                continue
            given = brief(item) + at(position, array.shape)
            if kind == "float" or isinstance(item, numbers.Real):
                _refuse_floats(element, given)
            raise InputError(f"expected {element.name}, got {given}.")
    if element.kind == "float":
        wrong = [_overflows_float(item) for item in items]
        wide = "float64"
    else:
        low, high = _integer_range(element)
        items = [int(item) for item in items]
        wrong = [not low <= item <= high for item in items]
        wide = "int64" if low else "uint64"
    if any(wrong):
        _refuse_range(array, np.array(wrong), element)
    return np.array(items, wide).reshape(array.shape)


def _overflows_float(number: Any) -> bool:
    try:
        return math.isinf(number) and number not in (math.inf, -math.inf)
    except OverflowError:
        return True


def _refuse_floats(element: Element, given: str) -> NoReturn:
    raise InputError(
        f"expected {element.name}, got floats ({given}), which are never truncated. "
        "Round and convert them first."
    )


def _refuse_range(array: Array, wrong: Array, element: Element) -> NoReturn:
    position = int(wrong.reshape(-1).argmax())
    item = brief(array.reshape(-1)[position : position + 1].tolist()[0])
    raise InputError(f"{item}{at(position, array.shape)} is out of range for {element.name}.")
