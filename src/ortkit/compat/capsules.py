"""A bare DLPack capsule, which the official package accepts, as a DLPack producer."""

from __future__ import annotations

import ctypes
from typing import Any


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class Capsule:
    def __init__(self, capsule: object) -> None:
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        try:
            pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        except ValueError:
            raise RuntimeError(
                "Expected an object with __dlpack__, or an unused capsule."
            ) from None
        tensor = _DLTensor.from_address(pointer)
        self.address: int = tensor.data + tensor.byte_offset
        self._capsule, self._device = capsule, (tensor.device[0], tensor.device[1])

    def __dlpack__(self, **_: Any) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device
