"""Element types under the numbers and names of the ONNX specification."""

from __future__ import annotations

from typing import Any

import numpy as np

# ortkit's name, then ONNX's, in the order of ONNX's numbers, which start at 1.
_TYPES = (
    ("float32", "float"),
    *((name, name) for name in ("uint8", "int8", "uint16", "int16", "int32", "int64")),
    *((name, name) for name in ("string", "bool", "float16")),
    ("float64", "double"),
    *((name, name) for name in ("uint32", "uint64", "complex64", "complex128", "bfloat16")),
    ("float8_e4m3fn", "float8e4m3fn"),
    ("float8_e4m3fnuz", "float8e4m3fnuz"),
    ("float8_e5m2", "float8e5m2"),
    ("float8_e5m2fnuz", "float8e5m2fnuz"),
    *((name, name) for name in ("uint4", "int4")),
    ("float4_e2m1fn", "float4e2m1"),
    ("float8_e8m0fnu", "float8e8m0"),
    *((name, name) for name in ("uint2", "int2")),
)
_NUMBERS = {name: number for number, (name, _) in enumerate(_TYPES, 1)}
_PACKED = ("uint4", "int4", "float4_e2m1fn", "uint2", "int2")


def onnx_number(dtype: np.dtype[Any]) -> int:
    return _NUMBERS["string" if dtype.kind in "OUST" else dtype.name]


def onnx_name(dtype: np.dtype[Any]) -> str:
    return _TYPES[onnx_number(dtype) - 1][1]


def is_packed(dtype: np.dtype[Any]) -> bool:
    """Whether the engine keeps several in a byte, where numpy gives each its own."""
    return dtype.name in _PACKED


def numeric_dtype(element_type: Any) -> np.dtype[Any]:
    """From an ONNX number, or from anything that numpy takes for a type."""
    if isinstance(element_type, int):
        if not 1 <= element_type <= len(_TYPES):
            raise RuntimeError(f"{element_type} is not the number of an ONNX element type.")
        name = _TYPES[element_type - 1][0]
        if element_type >= _NUMBERS["bfloat16"]:
            import ml_dtypes  # slow to import, and most models need none of its types

            element_type = getattr(ml_dtypes, name)
        else:
            element_type = object if name == "string" else name
    dtype: np.dtype[Any] = np.dtype(element_type)
    if dtype.name not in _NUMBERS:
        raise RuntimeError(f"Expected a numeric element type of ONNX; got {dtype}.")
    return dtype
