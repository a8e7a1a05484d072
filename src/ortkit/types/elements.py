"""The element types, and their numpy counterparts."""

import functools
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ortkit.errors import InputError, UnsupportedError

Array: TypeAlias = NDArray[Any]
Kind: TypeAlias = Literal["bool", "integer", "float", "complex", "string", "unknown"]


class Element(NamedTuple):
    name: str
    kind: Kind
    bits: int
    number: int
    """In the C API. Above 23 these differ from the numbers in a model file."""
    onnx_number: int
    since: int = 1
    """The first API version that has it."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self)

    @property
    def packed(self) -> bool:
        """Whether the engine keeps several in a byte. numpy gives each its own."""
        return 0 < self.bits < 8

    def bytes_for(self, count: int) -> int:
        return (count * self.bits + 7) // 8


FLOAT32 = Element("float32", "float", 32, 1, 1)
STRING = Element("string", "string", 0, 8, 8)
UNKNOWN = Element("unknown", "unknown", 0, 0, 0)
ELEMENTS = (
    FLOAT32,
    Element("uint8", "integer", 8, 2, 2),
    Element("int8", "integer", 8, 3, 3),
    Element("uint16", "integer", 16, 4, 4),
    Element("int16", "integer", 16, 5, 5),
    Element("int32", "integer", 32, 6, 6),
    Element("int64", "integer", 64, 7, 7),
    STRING,
    Element("bool", "bool", 8, 9, 9),
    Element("float16", "float", 16, 10, 10),
    Element("float64", "float", 64, 11, 11),
    Element("uint32", "integer", 32, 12, 12),
    Element("uint64", "integer", 64, 13, 13),
    Element("complex64", "complex", 64, 14, 14),
    Element("complex128", "complex", 128, 15, 15),
    Element("bfloat16", "float", 16, 16, 16),
    Element("float8_e4m3fn", "float", 8, 17, 17, since=16),
    Element("float8_e4m3fnuz", "float", 8, 18, 18, since=16),
    Element("float8_e5m2", "float", 8, 19, 19, since=16),
    Element("float8_e5m2fnuz", "float", 8, 20, 20, since=16),
    Element("uint4", "integer", 4, 21, 21, since=19),
    Element("int4", "integer", 4, 22, 22, since=19),
    Element("float4_e2m1fn", "float", 4, 23, 23, since=24),
    Element("uint2", "integer", 2, 24, 25, since=24),
    Element("int2", "integer", 2, 25, 26, since=24),
    Element("float8_e8m0fnu", "float", 8, 26, 24, since=27),
)

_BY_NAME = {element.name: element for element in (*ELEMENTS, UNKNOWN)}
_BY_NUMBER = {element.number: element for element in ELEMENTS}
_BY_ONNX_NUMBER = {element.onnx_number: element for element in ELEMENTS}
_LAST_NUMPY_NUMBER = 15


@functools.cache
def _dtype(element: Element) -> np.dtype[Any]:
    if element.kind in ("string", "unknown"):
        return np.dtype(object if element is STRING else "V")
    if element.number <= _LAST_NUMPY_NUMBER:
        return np.dtype(element.name)
    import ml_dtypes  # slow to import, and most models need none of its types

    scalar: type[np.generic] = getattr(ml_dtypes, element.name)
    return np.dtype(scalar)


def numbered(number: int) -> Element:
    """From a number that the C API returned."""
    return _BY_NUMBER.get(number, UNKNOWN)


def onnx_numbered(number: int) -> Element:
    """From a number in a model file."""
    return _BY_ONNX_NUMBER.get(number, UNKNOWN)


@functools.lru_cache(maxsize=256)
def matching(dtype: np.dtype[Any]) -> Element:
    """The element type that holds a dtype's values as they are; UNKNOWN if none does."""
    return STRING if dtype.kind in "OUST" else _BY_NAME.get(dtype.name, UNKNOWN)


def element_of(dtype: DTypeLike) -> Element:
    """From whatever a user writes for a type: a dtype, a class or a name."""
    if isinstance(dtype, str) and dtype in _BY_NAME:
        return _BY_NAME[dtype]
    try:
        resolved = np.dtype(dtype) if dtype is not None else None
    except (TypeError, ValueError):
        resolved = None
    if resolved is None or (matching(resolved) is UNKNOWN and resolved != UNKNOWN.dtype):
        names = ", ".join(element.name for element in ELEMENTS)
        raise InputError(f"{dtype!r} is not an element type. They are: {names}.")
    return matching(resolved)


def refuse_unusable(element: Element) -> None:
    if element.kind == "complex":
        raise UnsupportedError(
            f"ONNX Runtime has no {element.name} tensors. Pass the real and imaginary parts as "
            "floats, in a last dimension of size 2."
        )
    if element is UNKNOWN:
        raise UnsupportedError("This element type is newer than ortkit: upgrade ortkit.")
