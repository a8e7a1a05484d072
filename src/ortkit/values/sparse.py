"""Sparse tensors: a plain Python value, and its copies into the engine and out of it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ortkit._base.pickles import check_format, public
from ortkit._base.wording import import_extra
from ortkit.capi.cdata import CData, c_strings, data_pointer, ffi
from ortkit.capi.enums import OrtSparseFormat, OrtSparseIndicesFormat
from ortkit.errors import InputError, UnsupportedError
from ortkit.handle import Handle
from ortkit.runtime import Environment
from ortkit.types import Array, Element, SparseTensorType, elements
from ortkit.types.descriptions import format_shape
from ortkit.types.from_engine import read_layout
from ortkit.values import dense, policy

Format: TypeAlias = Literal["coo", "csr", "block"]

_PICKLE_VERSION = 1


@public
class SparseTensor:
    """An immutable, picklable sparse tensor.

    Make one with `coo`, `csr`, `blocks`, `from_scipy` or `from_dense`. They copy their arguments,
    check every index and sort the entries. A duplicate in plain arrays raises `InputError`. A
    tensor with no stored value goes into a model, and comes back, as COO.
    """

    __slots__ = ("_flat", "_format", "_indices", "_shape", "_values")
    _flat: bool  # made from flat positions, which is how compat then shows it
    _format: Format
    _shape: tuple[int, ...]
    _values: Array
    _indices: Array  # a row of coordinates for each entry, in every format

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("Use SparseTensor.coo, .csr, .blocks, .from_scipy or .from_dense.")

    @staticmethod
    def coo(values: Any, indices: Any, shape: Iterable[int]) -> SparseTensor:
        """Make one from `values` and their `indices`: a row of coordinates, or a flat position,
        each."""
        sizes, stored, places = _sizes(shape), _stored(values, 1), _integers(indices, "indices")
        if flat := places.ndim == 1:
            _check_range(places[:, None], (math.prod(sizes),))
            places = np.stack(np.unravel_index(places, sizes), 1) if places.size else places
        tensor = _assemble("coo", sizes, stored, places, sizes)
        tensor._flat = flat
        return tensor

    @staticmethod
    def csr(values: Any, indices: Any, indptr: Any, shape: Iterable[int]) -> SparseTensor:
        """Make a matrix in which row `i` has `values[indptr[i]:indptr[i + 1]]`, in the columns that
        the same slice of `indices` gives."""
        sizes, stored = _sizes(shape, rank=2), _stored(values, 1)
        columns, starts = _integers(indices, "indices"), _integers(indptr, "indptr")
        if columns.shape != stored.shape:
            _refuse_shape("indices", columns, stored.shape)
        if starts.shape != (sizes[0] + 1,):
            _refuse_shape("indptr", starts, (sizes[0] + 1,))
        if starts[0] or starts[-1] != len(stored) or (starts[1:] < starts[:-1]).any():
            raise InputError(f"indptr must go from 0 to {len(stored)} and never fall.")
        rows = np.repeat(np.arange(sizes[0]), np.diff(starts))
        return _assemble("csr", sizes, stored, np.stack([rows, columns], 1), sizes)

    @staticmethod
    def blocks(values: Any, indices: Any, shape: Iterable[int]) -> SparseTensor:
        """Make a matrix of blocks. `values` is (count, height, width); `indices` is (count, 2), and
        counts in blocks.

        `SparseToDenseMatMul` does not take this format: use `to_coo`.
        """
        sizes, stored = _sizes(shape, rank=2), _stored(values, 3)
        height, width = stored.shape[1:]
        if not height or not width or sizes[0] % height or sizes[1] % width:
            raise InputError(f"blocks of {height} by {width} do not tile {format_shape(sizes)}.")
        grid = (sizes[0] // height, sizes[1] // width)
        return _assemble("block", sizes, stored, _integers(indices, "indices"), grid)

    @staticmethod
    def from_dense(array: Any) -> SparseTensor:
        """Make a COO tensor of the items that are not zero or the empty string."""
        dense = policy.to_array(array)
        present = dense != _zero(dense.dtype)
        return SparseTensor.coo(dense[present], np.argwhere(present), dense.shape)

    @staticmethod
    def from_scipy(matrix: Any) -> SparseTensor:
        """Convert a SciPy array. COO and BSR keep their format, and the others become CSR.
        Duplicates are summed."""
        if not is_scipy_sparse(matrix):
            raise InputError(f"expected a SciPy sparse array, got {type(matrix).__name__}.")
        try:
            own = matrix.copy()
            if hasattr(own, "check_format"):  # SciPy's compiled loops trust the indices
                own.check_format(full_check=True)
            if own.ndim != 2 or own.format not in ("coo", "bsr"):
                own = own.tocsr() if own.ndim == 2 else own.tocoo()
            own.sum_duplicates()
        except ValueError as error:
            raise InputError(f"the SciPy matrix is malformed: {error}") from error
        if own.format == "coo":
            return SparseTensor.coo(own.data, np.stack(own.coords, 1), own.shape)
        if own.format == "csr":
            return SparseTensor.csr(own.data, own.indices, own.indptr, own.shape)
        rows = np.repeat(np.arange(len(own.indptr) - 1), np.diff(own.indptr))
        return SparseTensor.blocks(own.data, np.stack([rows, own.indices], 1), own.shape)

    @property
    def format(self) -> Format:
        """How the entries are stored: "coo", "csr" or "block"."""
        return self._format

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense form."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self._values.dtype

    @property
    def values(self) -> Array:
        """The stored items, or blocks. Read-only."""
        return self._values.view()

    @property
    def indices(self) -> Array:
        """A row of coordinates for each entry; for CSR, its column alone. Read-only."""
        return self._indices[:, 1] if self._format == "csr" else self._indices.view()

    @property
    def indptr(self) -> Array | None:
        """Where each row of a CSR tensor starts; None in the other formats."""
        return self._row_starts(self._shape[0]) if self._format == "csr" else None

    def to_coo(self) -> SparseTensor:
        """Return the same tensor in COO format."""
        if self._format != "block":
            return _assemble("coo", self._shape, self._values, self._indices, self._shape)
        block = self._values.shape[1:]
        places = self._indices[:, None] * block + np.indices(block).reshape(2, -1).T
        return SparseTensor.coo(self._values.reshape(-1), places.reshape(-1, 2), self._shape)

    def to_dense(self) -> Array:
        """Return it as an ordinary array."""
        entries = self.to_coo() if self._format == "block" else self
        dense = np.full(self._shape, _zero(self.dtype), self.dtype)
        dense[tuple(entries._indices.T)] = entries._values
        return dense

    def to_scipy(self) -> Any:
        """Return a new `coo_array`, `csr_array` or `bsr_array`. It needs the `scipy` extra."""
        scipy = import_extra("scipy.sparse", extra="scipy", purpose="SparseTensor.to_scipy")
        if self.dtype.kind not in "biuf" or self.dtype.isbuiltin == 2 or self.dtype == np.float16:
            name = elements.matching(self.dtype).name
            raise UnsupportedError(f"SciPy has no sparse arrays of {name}. Use to_dense().")
        values, coordinates = self._values.copy(), self._indices.T.copy()
        if self._format == "coo":
            return scipy.coo_array((values, tuple(coordinates)), shape=self._shape)
        height = values.shape[1] if self._format == "block" else 1
        parts = (values, coordinates[1], self._row_starts(self._shape[0] // height))
        return (scipy.csr_array if self._format == "csr" else scipy.bsr_array)(parts, self._shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A sparse tensor cannot become an array without a copy.")
        return np.asarray(self.to_dense(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = (_PICKLE_VERSION, self._format, self._shape, self._values, self._indices)
        return _restore, parts, (None, {"_flat": self._flat})

    def __repr__(self) -> str:
        kind = elements.matching(self.dtype).name + format_shape(self._shape)
        return f"<ortkit.SparseTensor {self._format} {kind}, {self._values.size} stored>"

    def _row_starts(self, rows: int) -> Array:
        return np.searchsorted(self._indices[:, 0], np.arange(rows + 1)).astype(np.int64)


def is_scipy_sparse(value: object) -> bool:
    return hasattr(value, "tocoo") and any(
        base.__module__.startswith("scipy.sparse") for base in type(value).__mro__
    )


@public
def _restore(version: int, *state: Any) -> SparseTensor:
    check_format(version, _PICKLE_VERSION, "This SparseTensor")
    layout, shape, values, indices = state
    if layout == "block":
        return SparseTensor.blocks(values, indices, shape)
    return _assemble(layout, shape, values, indices, shape)


def _assemble(
    layout: Format, shape: tuple[int, ...], values: Array, places: Array, bounds: tuple[int, ...]
) -> SparseTensor:
    """Before 1.26 the engine checks no index, and its kernels go wherever one points."""
    wanted = (len(values), len(bounds))
    if places.shape != wanted and (places.size or len(values)):
        _refuse_shape("indices", places, wanted)
    places = places.reshape(wanted)
    _check_range(places, bounds)
    flat = places @ np.array([math.prod(bounds[axis + 1 :]) for axis in range(len(bounds))])
    order = np.argsort(flat, kind="stable")
    if (repeated := np.diff(flat[order]) == 0).any():
        twice = places[order[repeated.argmax()]].tolist()
        raise InputError(f"the index {twice} is given twice. Sum or drop the duplicates first.")
    tensor = object.__new__(SparseTensor)
    tensor._format, tensor._shape, tensor._flat = layout, shape, False
    tensor._values, tensor._indices = values[order], places[order]
    tensor._values.flags.writeable = tensor._indices.flags.writeable = False
    return tensor


def _check_range(places: Array, bounds: tuple[int, ...]) -> None:
    if (outside := ((places < 0) | (places >= bounds)).any(axis=1)).any():
        entry = int(outside.argmax())
        raise InputError(
            f"the index {places[entry].tolist()} of entry {entry} is outside {list(bounds)}."
        )


def _sizes(shape: Iterable[int], rank: int | None = None) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise InputError(f"the shape must be a list of integers, got {shape!r}.") from None
    if not sizes or min(sizes) < 0 or len(sizes) != (rank or len(sizes)):
        raise InputError(f"expected {rank or 'one or more'} sizes from 0 up, got {list(sizes)}.")
    if math.prod(filter(None, sizes)) >= 2**63:
        raise InputError(f"the shape {list(sizes)} has more items than an int64 can count.")
    return sizes


def _stored(values: Any, rank: int) -> Array:
    with policy.naming("values"):
        array = policy.to_array(values)
        if array.ndim != rank:
            raise InputError(f"expected rank {rank}, got shape {format_shape(array.shape)}.")
    return array


def _integers(indices: Any, name: str) -> Array:
    with policy.naming(name):
        return policy.to_array(indices, elements.element_of("int64"))


def _zero(dtype: np.dtype[Any]) -> Any:
    return "" if dtype.kind == "O" else np.zeros((), dtype)


def _refuse_shape(name: str, array: Array, wanted: tuple[int, ...]) -> NoReturn:
    raise InputError(f"{name} must have shape {list(wanted)}, got {list(array.shape)}.")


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
