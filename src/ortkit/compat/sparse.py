"""`SparseTensor` and its views."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit.compat.elements import onnx_name
from ortkit.compat.enums import OrtSparseFormat
from ortkit.compat.exceptions import as_runtime_error, left_out
from ortkit.compat.memory import OrtDevice

_FORMATS = {
    "coo": OrtSparseFormat.ORT_SPARSE_COO,
    "csr": OrtSparseFormat.ORT_SPARSE_CSRC,
    "block": OrtSparseFormat.ORT_SPARSE_BLOCK_SPARSE,
}


class SparseIndexView:
    def __init__(self, indices: NDArray[Any]) -> None:
        self._indices = indices

    def indices(self) -> NDArray[Any]:
        return self._indices


class SparseCsrView:
    def __init__(self, tensor: ortkit.SparseTensor) -> None:
        self._tensor = tensor

    def inner(self) -> NDArray[Any]:
        return self._tensor.indices

    def outer(self) -> NDArray[Any]:
        return np.asarray(self._tensor.indptr)


class SparseTensor:
    """Its constructors copy their arguments, check every index, and sort the entries."""

    def __init__(self, sparse_tensor: ortkit.SparseTensor) -> None:
        if not isinstance(sparse_tensor, ortkit.SparseTensor):
            raise ValueError("Use SparseTensor.sparse_coo_from_numpy or .sparse_csr_from_numpy.")
        self._value = sparse_tensor
        self._flat_indices = False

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
            made = cls(ortkit.SparseTensor.coo(values, coo_indices, dense_shape))
        made._flat_indices = np.ndim(coo_indices) == 1
        return made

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

    def values(self) -> NDArray[Any]:
        values = self._value.values
        return np.moveaxis(values, 0, -1) if self._value.format == "block" else values

    def as_coo_view(self) -> SparseIndexView:
        indices = self._in_format("coo").indices
        if self._flat_indices:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), self._value.shape))
        return SparseIndexView(indices)

    def as_csrc_view(self) -> SparseCsrView:
        return SparseCsrView(self._in_format("csr"))

    def as_blocksparse_view(self) -> SparseIndexView:
        return SparseIndexView(self._in_format("block").indices.T.astype(np.int32))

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
