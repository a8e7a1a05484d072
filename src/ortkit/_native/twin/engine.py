"""The twin of engine.c, tensors.c and strings.c."""

import itertools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ortkit.capi import Api
from ortkit.capi.cdata import CData, ffi

Array: TypeAlias = NDArray[Any]

STRING = 8
_MOST_DIMENSIONS = 64


class Port(NamedTuple):
    name: str
    encoded_name: bytes
    dtype: np.dtype[Any] | None
    element: int
    dims: tuple[int, ...] | None
    traits: int
    columns: dict[Any, int] | None = None

    def fits(self, value: Any) -> bool:
        if self.dtype is None or type(value) is not np.ndarray or value.dtype != self.dtype:
            return False
        if not (value.flags.c_contiguous and value.flags.aligned):
            return False
        if self.dims is not None and (
            len(self.dims) != value.ndim
            or any(0 <= want != got for want, got in zip(self.dims, value.shape, strict=True))
        ):
            return False
        return value.dtype.kind != "b" or bool(value.view(np.uint8).max(initial=0) <= 1)


class Engine:
    def __init__(self, api: Api, cpu_memory: int, allocator: int) -> None:
        self.api = api
        self.cpu_memory = ffi.cast("OrtMemoryInfo*", cpu_memory)
        self.allocator = ffi.cast("OrtAllocator*", allocator)

    def wrap(self, array: Array, element: int) -> CData:
        data = ffi.cast("void*", array.ctypes.data)
        return self.api.checked.CreateTensorWithDataAsOrtValue(
            self.cpu_memory, data, array.nbytes, array.shape, array.ndim, element
        )

    def layout(self, value: CData) -> tuple[int, tuple[int, ...]]:
        """The element type and shape; the type is 0 unless the value is a dense tensor."""
        checked = self.api.checked
        if not (checked.HasValue(value) and checked.IsTensor(value)):
            return 0, ()
        with self.api.owning(checked.GetTensorTypeAndShape(value)) as info:
            dims = ffi.new("int64_t[]", checked.GetDimensionsCount(info))
            checked.GetDimensions(info, dims, len(dims))
            element = checked.GetTensorElementType(info)
        return element if len(dims) <= _MOST_DIMENSIONS else 0, tuple(dims)

    def copy_out(self, value: CData, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        array = np.empty(shape, dtype)
        if array.size and dtype.kind == "O":
            array.reshape(-1)[:] = self._decode_all(value, math.prod(shape))
        elif array.size:
            data = self.api.checked.GetTensorMutableData(value)
            ffi.memmove(ffi.cast("void*", array.ctypes.data), data, array.nbytes)
        return array

    def fill_strings(self, address: int, array: Array) -> int:
        """Return the position of the first item that cannot go in, or -1."""
        value, checked = ffi.cast("OrtValue*", address), self.api.checked
        keeps_nul = hasattr(self.api, "GetResizedStringTensorElementBuffer")
        for index, item in enumerate(array.reshape(-1)):
            try:
                data = (
                    str.encode(item, "utf-8", "surrogateescape") if isinstance(item, str) else item
                )
            except UnicodeEncodeError:
                return index
            if not isinstance(data, bytes) or (not keeps_nul and b"\0" in data):
                return index
            if keeps_nul:
                buffer = checked.GetResizedStringTensorElementBuffer(value, index, len(data))
                ffi.memmove(buffer, data, len(data))
            else:
                checked.FillStringTensorElement(value, data, index)
        return -1

    def read_strings(self, address: int) -> Array:
        value = ffi.cast("OrtValue*", address)
        return self.copy_out(value, np.dtype(object), self.layout(value)[1])

    def _decode_all(self, value: CData, count: int) -> list[str]:
        total = self.api.checked.GetStringTensorDataLength(value)
        buffer, starts = ffi.new("char[]", total + 1), ffi.new("size_t[]", count)
        self.api.checked.GetStringTensorContent(value, buffer, total, starts, count)
        text, bounds = ffi.buffer(buffer)[:], itertools.pairwise([*starts, total])
        return [text[start:end].decode("utf-8", "surrogateescape") for start, end in bounds]


def new_recycler(source: int) -> int:
    """recycler.c has no twin: the engine allocates on threads that must not wait for the GIL."""
    return 0


def empty_recycler() -> None:
    """There is none."""
