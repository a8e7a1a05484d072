"""DLPack, with the element types and the devices that numpy refuses.

numpy makes and consumes every capsule, so each deleter is its C code: safe on any thread, with an
exception set, and at exit. A type that it does not know passes through it as unsigned integers of
the same width, and only the label in the capsule is changed. So does device memory, labelled
as the host's: numpy holds its address, and is never asked to read it.
"""

import ctypes
from typing import Any

import numpy as np

from ortkit.types import Array, elements

CPU = (1, 0)
"""A DLPack device: its type and number."""
HOST_DEVICE_TYPES = frozenset((1, 3, 11))
"""The CPU, and the pinned host memory of CUDA and ROCm."""

WEBGPU = 15
"""The device type whose address is a buffer's handle, to which nothing can be added."""

_UNSIGNED = 1
_CODES = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_NAMES = {(_CODES[e.name], e.bits): e.name for e in elements.ELEMENTS if e.name in _CODES}
_IS_COPIED = 2
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class _TensorHead(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedHead(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHead),
    )


def _capsule_function(name: str, result: Any) -> Any:
    """With a prototype of its own: those on `ctypes.pythonapi` are shared by the whole process."""
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_valid = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_pointer = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)


def heads(capsule: Any) -> tuple[_TensorHead, _VersionedHead | None]:
    """The structs inside a capsule that nobody has consumed. They live as long as it does."""
    if _is_valid(capsule, _LEGACY):
        return _TensorHead.from_address(_pointer(capsule, _LEGACY)), None
    if not _is_valid(capsule, _VERSIONED):
        raise BufferError("__dlpack__ did not return an unused DLPack capsule.")
    versioned = _VersionedHead.from_address(_pointer(capsule, _VERSIONED))
    if versioned.major != 1:
        raise BufferError(f"ortkit reads DLPack 1, and this is DLPack {versioned.major}.")
    return versioned.tensor, versioned


def to_capsule(
    array: Array, max_version: tuple[int, int] | None, copy: bool, device: tuple[int, int] = CPU
) -> Any:
    """A capsule that keeps the array, or its copy, alive."""
    versions = _NUMPY_HAS_VERSIONS and max_version is not None and max_version[0] >= 1
    array = array.copy() if copy else array
    if not (versions or array.flags.writeable):
        raise BufferError("A read-only tensor needs DLPack 1.0, which can say so, or copy=True.")
    code = _CODES.get(elements.matching(array.dtype).name)
    plain = array if code is None else array.view(f"u{array.itemsize}")
    capsule = plain.__dlpack__(max_version=max_version) if versions else plain.__dlpack__()
    tensor, versioned = heads(capsule)
    tensor.device[:] = device
    if code is not None:
        tensor.code = code
    if versioned is not None:
        versioned.flags |= _IS_COPIED * copy
        if code is not None and tensor.bits == 8:  # the float8 codes came with DLPack 1.1
            versioned.minor = max(versioned.minor, 1)
    return capsule


class _Relabelled:
    """A producer as numpy sees it."""

    def __init__(self, producer: Any, on_device: bool) -> None:
        self._producer, self._on_device = producer, on_device
        self.type_name: str | None = None

    def __dlpack__(self, **keywords: Any) -> Any:
        self._capsule = self._producer.__dlpack__(**keywords)
        tensor = self._tensor = heads(self._capsule)[0]
        if tensor.device[0] == WEBGPU and tensor.byte_offset:
            raise BufferError("a WebGPU buffer can be shared only from its start.")
        self._labels = tensor.code, tensor.device[:]
        self.type_name = _NAMES.get((tensor.code, tensor.bits))
        if self.type_name:
            tensor.code = _UNSIGNED
        if self._on_device:
            tensor.device[:] = CPU
        return self._capsule

    def restore(self) -> None:
        """The struct is the producer's, whose deleter may read it."""
        self._tensor.code, self._tensor.device[:] = self._labels


class DeviceLayout(np.ndarray[Any, np.dtype[Any]]):
    """An array over device memory. A traceback that shows its locals must not read it."""

    def __repr__(self) -> str:
        return f"<device memory, {self.dtype} {self.shape}>"

    __str__ = __repr__


def to_array(producer: Any, *, on_device: bool = False) -> Array:
    """As `numpy.from_dlpack`, with bfloat16 and the float8 types."""
    relabelled = _Relabelled(producer, on_device)
    # After a failure the struct may be freed already, so it is restored only on success.
    array = np.from_dlpack(relabelled).view(DeviceLayout if on_device else np.ndarray)
    relabelled.restore()
    name = relabelled.type_name
    return array.view(elements.element_of(name).dtype) if name else array
