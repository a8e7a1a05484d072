"""`OrtValue` and `SparseTensor`, and their element types under ONNX's names and numbers."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

import ortkit
from ortkit.compat.enums import OrtSparseFormat
from ortkit.compat.exceptions import EXTENSION_MODULE, NO_STREAMS, as_runtime_error, left_out
from ortkit.compat.memory import OrtDevice, OrtMemoryInfo, device_named
from ortkit.formats import dlpack
from ortkit.types import elements

_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}

_DLPACK_UNSIGNED = 1
_FORMATS = {
    "coo": OrtSparseFormat.ORT_SPARSE_COO,
    "csr": OrtSparseFormat.ORT_SPARSE_CSRC,
    "block": OrtSparseFormat.ORT_SPARSE_BLOCK_SPARSE,
}


def onnx_name(dtype: np.dtype[Any]) -> str:
    """An element type as the ONNX specification spells it."""
    name = elements.matching(dtype).name
    return _ONNX_NAMES.get(name) or name.replace("_", "")


def numeric_dtype(element_type: Any) -> np.dtype[Any]:
    """From an ONNX number, or from anything that numpy takes for a type."""
    if isinstance(element_type, int):
        if (element := elements.onnx_numbered(element_type)) is elements.UNKNOWN:
            raise RuntimeError(f"{element_type} is not the number of an ONNX element type.")
        element_type = element.dtype
    dtype: np.dtype[Any] = np.dtype(element_type)
    if elements.matching(dtype).kind in ("string", "unknown"):
        raise RuntimeError(f"Expected a numeric element type of ONNX; got {dtype}.")
    return dtype


class OrtValue:
    """A value that a session takes or returns. It keeps alive whatever memory it shares."""

    _array: NDArray[Any] | None = None
    """A result, which becomes a Tensor only when it must: that takes longer than a small run."""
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

    @classmethod
    def _of_result(cls, value: Any) -> Self:
        made = cls.__new__(cls)
        setattr(made, "_array" if isinstance(value, np.ndarray) else "_value", value)
        return made

    @functools.cached_property
    def _value(self) -> Any:
        """What ortkit takes for it: a Tensor, a SparseTensor, a list, a dict, or None if absent."""
        return ortkit.Tensor(self._array)

    @functools.cached_property
    def _bound(self) -> dict[object, Any]:
        """What an IOBinding made of it for each input or output. Kept here, it goes with it."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy of `_array` would no longer be the memory of the copy of `_value`."""
        state = vars(self) | {"_value": self._value}
        state.pop("_array", None)
        state.pop("_bound", None)
        return state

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
        if elements.matching(dtype).packed and data.dtype != dtype:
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
    def ortvalue_from_shape_and_type_for_memory_info(
        cls, shape: Sequence[int], element_type: Any, memory_info: OrtMemoryInfo, /
    ) -> Self:
        return cls.ortvalue_from_shape_and_type(shape, element_type, memory_info=memory_info)

    ortvalue_from_shape_and_onnx_type = ortvalue_from_shape_and_type
    ortvalue_from_shape_and_onnx_type_for_memory_info = ortvalue_from_shape_and_type_for_memory_info

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: SparseTensor) -> Self:
        made = cls._of(sparse_tensor._value)
        made._sparse = sparse_tensor
        return made

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False, /) -> Self:
        """Share the contiguous memory of a DLPack producer or capsule.

        `is_bool_tensor` reads its bytes as bools, which older producers have no type for.
        """
        capsule = _Capsule(data.__dlpack__() if hasattr(data, "__dlpack__") else data)
        with as_runtime_error():
            tensor = ortkit.Tensor.from_dlpack(capsule)
        if tensor.size and tensor.data_ptr != capsule.address:
            raise RuntimeError("Only contiguous memory can be shared by DLPack.")
        if is_bool_tensor and tensor.dtype == np.uint8:
            with as_runtime_error():
                tensor = ortkit.Tensor.from_pointer(
                    tensor.data_ptr, tensor.shape, bool, owner=tensor, device=tensor.device
                )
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
        return elements.matching(value.dtype).onnx_number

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
        if self._array is not None:
            return self._array.view()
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


class OrtValueVector(list[OrtValue]):
    """A list, with the methods of the official extension module's class."""

    __module__ = EXTENSION_MODULE

    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        """An OrtValue, or what `OrtValue.from_dlpack` takes."""
        own = isinstance(value, OrtValue)
        self.append(value if own else OrtValue.from_dlpack(value, is_bool_tensor))

    def reserve(self, count: int, /) -> None:
        """A list manages its own room."""

    def shrink_to_fit(self) -> None:
        """A list manages its own room."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int, /) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        capsules = [each.to_dlpack() for each in self]
        return capsules if to_tensor is None else list(map(to_tensor, capsules))


def is_dlpack_uint8_tensor(capsule: object, /) -> bool:
    return _Capsule(capsule).holds_bytes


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


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Overwrite each of `dst` with the value of the same type and shape in `src`."""
    if stream is not None:
        raise left_out("streams", NO_STREAMS)
    if not src or len(src) != len(dst):
        raise RuntimeError(f"Expected a target for each source; got {len(dst)} for {len(src)}.")
    pairs = [(source._tensor, target._tensor) for source, target in zip(src, dst, strict=True)]
    for source, target in pairs:
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise RuntimeError(f"Cannot copy {source!r} into {target!r}.")
    with as_runtime_error():
        for source, target in pairs:
            target.copy_from(source)


class _Capsule:
    """A bare DLPack capsule, which the official package accepts, as a DLPack producer."""

    def __init__(self, capsule: object) -> None:
        try:
            tensor, versioned = dlpack.heads(capsule)
            if versioned is not None:
                raise BufferError  # the official package knows only the older kind
        except BufferError:
            raise RuntimeError(
                "Expected an object with __dlpack__, or an unused capsule."
            ) from None
        self.address: int = (tensor.data or 0) + tensor.byte_offset
        self.holds_bytes = (tensor.code, tensor.bits) == (_DLPACK_UNSIGNED, 8)
        self._capsule, self._device = capsule, (tensor.device[0], tensor.device[1])

    def __dlpack__(self, **_: Any) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


class SparseIndexView:
    def __init__(self, indices: NDArray[Any]) -> None:
        self._indices = _read_only(indices)

    def indices(self) -> NDArray[Any]:
        return self._indices


class SparseCsrView:
    def __init__(self, tensor: ortkit.SparseTensor) -> None:
        self._tensor = tensor

    def inner(self) -> NDArray[Any]:
        return self._tensor.indices

    def outer(self) -> NDArray[Any]:
        return _read_only(np.asarray(self._tensor.indptr))


class SparseTensor:
    """Its constructors copy their arguments, check every index, and sort the entries."""

    def __init__(self, sparse_tensor: ortkit.SparseTensor) -> None:
        if not isinstance(sparse_tensor, ortkit.SparseTensor):
            raise ValueError("Use SparseTensor.sparse_coo_from_numpy or .sparse_csr_from_numpy.")
        self._value = sparse_tensor

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if vars(self).pop("_flat_indices", False):  # where 0.1.0 kept it
            self._value._flat = True

    @classmethod
    def _of(cls, value: ortkit.SparseTensor) -> Self:
        return cls(value)

    @classmethod
    def sparse_coo_from_numpy(
        cls,
        dense_shape: Iterable[int],
        values: NDArray[Any],
        coo_indices: NDArray[Any],
        ort_device: OrtDevice,
    ) -> Self:
        _refuse_device(ort_device)
        with as_runtime_error():
            return cls(ortkit.SparseTensor.coo(values, coo_indices, dense_shape))

    @classmethod
    def sparse_csr_from_numpy(
        cls,
        dense_shape: Iterable[int],
        values: NDArray[Any],
        inner_indices: NDArray[Any],
        outer_indices: NDArray[Any],
        ort_device: OrtDevice,
    ) -> Self:
        _refuse_device(ort_device)
        with as_runtime_error():
            return cls(ortkit.SparseTensor.csr(values, inner_indices, outer_indices, dense_shape))

    @classmethod
    def blocksparse_from_numpy(
        cls, dense_shape: Iterable[int], values: Any, indices: Any, ort_device: OrtDevice, /
    ) -> Self:
        """Blocks count along the last axis of `values`, and of `indices`."""
        _refuse_device(ort_device)
        with as_runtime_error():
            blocks = np.moveaxis(values, -1, 0)
            return cls(ortkit.SparseTensor.blocks(blocks, np.transpose(indices), dense_shape))

    def values(self) -> NDArray[Any]:
        values = self._value.values
        return np.moveaxis(values, 0, -1) if self._value.format == "block" else values

    def as_coo_view(self) -> SparseIndexView:
        indices = self._in_format("coo").indices
        if self._value._flat:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), self._value.shape))
        return SparseIndexView(indices)

    def as_csrc_view(self) -> SparseCsrView:
        return SparseCsrView(self._in_format("csr"))

    def as_blocksparse_view(self) -> SparseIndexView:
        return SparseIndexView(self._in_format("block").indices.T.astype(np.int32))

    get_coo_data, get_csrc_data = as_coo_view, as_csrc_view
    get_blocksparse_data = as_blocksparse_view

    def to_cuda(self, ort_device: OrtDevice) -> NoReturn:
        raise left_out("to_cuda", "sparse tensors stay on the host")

    def format(self) -> OrtSparseFormat:
        return _FORMATS[self._value.format]

    def dense_shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        return f"sparse_tensor({onnx_name(self._value.dtype)})"

    def device_name(self) -> str:
        return "cpu"

    def _in_format(self, wanted: str) -> ortkit.SparseTensor:
        if self._value.format != wanted:
            raise RuntimeError(f"This sparse tensor is {self._value.format}, not {wanted}.")
        return self._value


def _refuse_device(device: OrtDevice) -> None:
    if device._place.device != "cpu":
        raise RuntimeError("A sparse tensor can only be made on the device 'cpu'.")
