"""`OrtValue`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

import ortkit
from ortkit.compat.capsules import Capsule
from ortkit.compat.elements import is_packed, numeric_dtype, onnx_name, onnx_number
from ortkit.compat.exceptions import as_runtime_error
from ortkit.compat.memory import OrtMemoryInfo, device_named
from ortkit.compat.sparse import SparseTensor


class OrtValue:
    """A value that a session takes or returns. It keeps alive whatever memory it shares."""

    _value: Any
    """What ortkit takes for it: a Tensor, a SparseTensor, a list, a dict, or None if absent."""
    _sparse: SparseTensor | None = None
    _copied = False
    """Made from a host array that it could not share, so a write would never reach that array."""

    def __init__(self, ortvalue: Any, numpy_obj: object = None, session: object = None) -> None:
        if isinstance(ortvalue, OrtValue):
            self.__dict__.update(ortvalue.__dict__)
        elif isinstance(ortvalue, ortkit.Tensor):
            self._value = ortvalue
        else:
            raise ValueError("Expected an OrtValue or an ortkit.Tensor. Use ortvalue_from_numpy.")

    @classmethod
    def _of(cls, value: Any) -> Self:
        made = cls.__new__(cls)
        made._value = ortkit.Tensor(value) if isinstance(value, np.ndarray) else value
        return made

    @property
    def _ortvalue(self) -> Self:
        """Programs reach through this for the official inner object, which has the same methods."""
        return self

    def _get_c_value(self) -> Self:
        return self

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """On the CPU it shares a contiguous array. Any other is copied."""
        device = device_named(device_type, device_id, vendor_id)
        if not isinstance(numpy_obj, np.ndarray) or numpy_obj.dtype.kind in "OUST":
            raise RuntimeError("An OrtValue can only be made from a numpy array of numbers.")
        with as_runtime_error():
            made = cls._of(ortkit.Tensor(numpy_obj, device=device))
        if device == "cpu" and numpy_obj.size:
            made._copied = made._value.data_ptr != numpy_obj.ctypes.data
        return made

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> Self:
        """The array's bits, read as another type of the same size."""
        dtype = numeric_dtype(int(onnx_element_type))
        if not isinstance(data, np.ndarray):
            raise TypeError(f"Expected a numpy array; got {type(data).__name__}.")
        if data.dtype.hasobject or data.itemsize != dtype.itemsize:
            raise RuntimeError(f"An array of {data.dtype} cannot be read as {dtype}.")
        if is_packed(dtype) and data.dtype != dtype:
            raise RuntimeError(
                f"An array of {data.dtype} could hold one {dtype} in each byte, or several. "
                f"Pass the values as an array of ml_dtypes.{dtype}."
            )
        native = data.astype(data.dtype.newbyteorder("="), copy=False)
        made = cls.ortvalue_from_numpy(native.view(dtype))
        made._copied |= native is not data
        return made

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        """Every bit is zero. `element_type` is numpy's, or ONNX's number."""
        if memory_info is None:
            device = device_named(device_type, device_id, vendor_id)
        else:
            device = memory_info._place.device
            if (device_type, device_id, vendor_id) != ("cpu", 0, -1):
                warnings.warn("memory_info overrides the device that is named.", stacklevel=2)
        with as_runtime_error():
            return cls._of(ortkit.Tensor.zeros(shape, numeric_dtype(element_type), device=device))

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: SparseTensor) -> Self:
        made = cls._of(sparse_tensor._value)
        made._sparse = sparse_tensor
        return made

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        """Share the contiguous memory of a DLPack producer or capsule."""
        capsule = Capsule(data.__dlpack__() if hasattr(data, "__dlpack__") else data)
        with as_runtime_error():
            tensor = ortkit.Tensor.from_dlpack(capsule)
        if tensor.size and tensor.data_ptr != capsule.address:
            raise RuntimeError("Only contiguous memory can be shared by DLPack.")
        return cls._of(tensor)

    def as_sparse_tensor(self) -> SparseTensor:
        if not self.is_sparse_tensor():
            raise RuntimeError("This OrtValue does not hold a sparse tensor.")
        return self._sparse or SparseTensor(self._value)

    def data_ptr(self) -> int:
        with as_runtime_error():
            return self._tensor.data_ptr if self._tensor.size else 0

    def device_name(self) -> str:
        name = "cpu" if self.is_sparse_tensor() else self._tensor.device.partition(":")[0]
        return "dml" if name == "directml" else name

    def shape(self) -> list[int]:
        return list((self._value if self.is_sparse_tensor() else self._tensor).shape)

    def data_type(self) -> str:
        return _type_name(self._value)

    def element_type(self) -> int:
        value = self._value[0] if self.is_tensor_sequence() and self._value else self._value
        if not hasattr(value, "dtype"):
            raise RuntimeError("This OrtValue holds no tensor, so it has no element type.")
        return onnx_number(value.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, ortkit.Tensor)

    def is_sparse_tensor(self) -> bool:
        return isinstance(self._value, ortkit.SparseTensor)

    def is_tensor_sequence(self) -> bool:
        items = self._value
        return isinstance(items, list) and not (items and isinstance(items[0], dict))

    def numpy(self) -> NDArray[Any]:
        """A view of host memory, or a download from a device."""
        with as_runtime_error():
            return self._tensor.numpy()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Overwrite the elements with as many others, converted if their type differs."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"Expected a numpy array or an OrtValue; got {type(data).__name__}.")
        target, source = self._tensor, data._tensor if isinstance(data, OrtValue) else data
        if source.size != target.size:
            raise RuntimeError(f"Expected {target.size} elements, got {source.size}.")
        with as_runtime_error():
            fits = source.shape == target.shape
            target.copy_from(source if fits else np.asarray(source).reshape(target.shape))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._tensor.__array__(dtype, copy)

    def __dlpack__(self, *, stream: Any = None, **keywords: Any) -> Any:
        return self._tensor.__dlpack__(stream=stream, **keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    @property
    def _tensor(self) -> ortkit.Tensor:
        if not isinstance(self._value, ortkit.Tensor):
            raise RuntimeError("This OrtValue does not hold a dense tensor.")
        return self._value


def _type_name(value: Any) -> str:
    if isinstance(value, ortkit.SparseTensor):
        return SparseTensor(value).data_type()
    if isinstance(value, ortkit.Tensor | np.ndarray):
        return f"tensor({onnx_name(value.dtype)})"
    if isinstance(value, list) and value:
        return f"seq({_type_name(value[0])})"
    if isinstance(value, dict) and value:
        names = {int: "int64", float: "float", str: "string"}
        key, item = next(iter(value.items()))
        return f"map({names[type(key)]},tensor({names[type(item)]}))"
    raise RuntimeError("This OrtValue is empty, so its type is not known.")
