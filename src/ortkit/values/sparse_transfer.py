"""Sparse tensors, copied into the engine and out of it."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ortkit.capi.cdata import CData, c_strings, data_pointer, ffi
from ortkit.capi.enums import OrtSparseFormat, OrtSparseIndicesFormat
from ortkit.errors import InputError, UnsupportedError
from ortkit.handle import Handle
from ortkit.runtime import Environment
from ortkit.types import Array, Element, SparseTensorType, elements
from ortkit.types.from_engine import read_layout
from ortkit.values import dense, policy
from ortkit.values.sparse import SparseTensor, is_scipy_sparse


def to_engine(env: Environment, value: Any, declared: SparseTensorType, strict: bool) -> Handle:
    element = elements.matching(declared.dtype)
    _refuse_packed(element)
    tensor = _as_sparse(value, element, strict)
    policy.check_shape(tensor.shape, declared)
    with policy.naming("stored values"):
        values = policy.to_array(tensor.values, element, strict=strict)
    layout = (tensor.shape, len(tensor.shape), env.creation_number(element))
    pointer = env.api.checked.CreateSparseTensorAsOrtValue(env.allocator, *layout)
    handle = Handle(env.api, pointer, "sparse tensor")
    with handle:
        _fill(env, pointer, tensor, values)
    return handle


def _as_sparse(value: Any, element: Element, strict: bool) -> SparseTensor:
    if isinstance(value, SparseTensor):
        return value
    if is_scipy_sparse(value):
        tensor = SparseTensor.from_scipy(value)
        return tensor.to_coo() if tensor.format == "block" else tensor  # no operator takes blocks
    if strict:
        given = type(value).__name__
        raise InputError(f"expected a sparse tensor, got {given}, which strict=True forbids.")
    return SparseTensor.from_dense(policy.to_array(value, element))


def _fill(env: Environment, pointer: CData, tensor: SparseTensor, values: Array) -> None:
    checked, indices = env.api.checked, tensor.indices
    blocks = tensor.format == "block" and values.size > 0
    if blocks:  # the engine counts blocks along the last axis
        values = np.ascontiguousarray(values.transpose(1, 2, 0))
    shape = values.shape if values.size else (0,)
    strings = _c_texts(values) if values.dtype.kind == "O" else None
    data = data_pointer(values) if strings is None else ffi.new("char*[]", strings)
    common = (pointer, env.cpu_memory, shape, len(shape), data)
    if not values.size:
        # An empty CSR tensor has no row starts in the engine, and kernels read them all the same.
        checked.FillSparseTensorCoo(*common, ffi.NULL, 0)
    elif blocks:
        with policy.naming("indices"):
            corners = policy.to_array(indices.T, elements.element_of("int32"))
        checked.FillSparseTensorBlockSparse(
            *common, corners.shape, 2, ffi.from_buffer("int32_t[]", corners)
        )
    elif (starts := tensor.indptr) is not None:
        checked.FillSparseTensorCsr(*common, *_c_indices(indices), *_c_indices(starts))
    else:
        if len(tensor.shape) != 2:  # coordinates are for matrices only
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), tensor.shape))
        checked.FillSparseTensorCoo(*common, *_c_indices(indices))


def _c_indices(indices: Array) -> tuple[CData, int]:
    return ffi.from_buffer("int64_t[]", np.ascontiguousarray(indices, np.int64)), indices.size


def _c_texts(values: Array) -> list[CData]:
    texts = [
        item.decode("utf-8", "surrogateescape") if isinstance(item, bytes) else item
        for item in values.flat
    ]
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"expected str or bytes, got {text!r} as stored value {position}.")
    try:
        return c_strings(texts)
    except UnicodeEncodeError:
        raise InputError("a stored string has a lone surrogate, which has no bytes.") from None


def from_engine(env: Environment, value: CData) -> SparseTensor:
    shape, values = dense.layout_of(env, value)[1], _read_values(env, value)
    layout, kinds = env.api.checked.GetSparseTensorFormat(value), OrtSparseIndicesFormat
    if not values.size:
        return SparseTensor.coo(values.reshape(-1), [], shape)
    if layout == OrtSparseFormat.ORT_SPARSE_COO:
        indices = _read_indices(env, value, kinds.ORT_SPARSE_COO_INDICES)
        return SparseTensor.coo(values, indices, shape)
    if layout == OrtSparseFormat.ORT_SPARSE_CSRC:
        columns = _read_indices(env, value, kinds.ORT_SPARSE_CSR_INNER_INDICES)
        starts = _read_indices(env, value, kinds.ORT_SPARSE_CSR_OUTER_INDICES)
        return SparseTensor.csr(values, columns, starts, shape)
    corners = _read_indices(env, value, kinds.ORT_SPARSE_BLOCK_SPARSE_INDICES)
    blocks = values.reshape(*values.shape[:2], -1).transpose(2, 0, 1)
    return SparseTensor.blocks(blocks, corners.T, shape)


def _read_values(env: Environment, value: CData) -> Array:
    checked = env.api.checked
    with env.api.owning(checked.GetSparseTensorValuesTypeAndShape(value)) as info:
        element, shape = read_layout(env.api, info)
    _refuse_packed(element)
    if element is not elements.STRING:
        return dense.copy_from_memory(checked.GetSparseTensorValues(value), element, shape)
    texts = np.empty(shape, object)
    if texts.size:
        total = checked.GetStringTensorDataLength(value)
        buffer, starts = ffi.new("char[]", total + 1), ffi.new("size_t[]", texts.size)
        checked.GetStringTensorContent(value, buffer, total, starts, texts.size)
        data, bounds = ffi.buffer(buffer)[:], itertools.pairwise([*starts, total])
        texts.reshape(-1)[:] = [data[a:b].decode("utf-8", "surrogateescape") for a, b in bounds]
    return texts


def _read_indices(env: Environment, value: CData, kind: int) -> Array:
    checked = env.api.checked
    with env.api.owning(checked.GetSparseTensorIndicesTypeShape(value, kind)) as info:
        layout = read_layout(env.api, info)
    return dense.copy_from_memory(checked.GetSparseTensorIndices(value, kind)[1], *layout)


def _refuse_packed(element: Element) -> None:
    if element.packed:
        raise UnsupportedError(f"ONNX Runtime has no sparse tensors of {element.name}.")
