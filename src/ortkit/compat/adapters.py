"""LoRA adapters: using one, and reading and writing its `.onnx_adapter` file.

The file is a FlatBuffer of two tables.
Adapter: format version, adapter version, model version, parameters.
Parameter: name, dimensions, ONNX element type, little-endian data.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit._base.wording import quoted
from ortkit.compat.exceptions import as_runtime_error
from ortkit.compat.values import OrtValue, numeric_dtype
from ortkit.formats.flatbuffer import Table
from ortkit.types import elements

_FORMAT_VERSION = 1
_IDENTIFIER = b"TORT"
# Both tables have four fields of four bytes, so one vtable, just after the header, serves all.
_VTABLE_AT, _VTABLE = 8, struct.pack("<6H", 12, 20, 4, 8, 12, 16)
_LARGEST = 2**31 - 1


class LoraAdapter:
    """`Load` it, then pass it to `RunOptions.add_active_adapter`."""

    def __init__(self) -> None:
        self._loaded: ortkit.LoraAdapter | None = None

    def Load(self, file_path: str | os.PathLike[str], /) -> None:
        with as_runtime_error():
            self._loaded = ortkit.LoraAdapter(os.fspath(file_path))

    @property
    def _adapter(self) -> ortkit.LoraAdapter:
        if self._loaded is None:
            raise RuntimeError("This LoraAdapter is empty: call its Load(path) first.")
        return self._loaded


class AdapterFormat:
    """The contents of an `.onnx_adapter` file."""

    def __init__(self, adapter: AdapterFormat | None = None) -> None:
        self._adapter_version: int = adapter.get_adapter_version() if adapter else 0
        self._model_version: int = adapter.get_model_version() if adapter else 0
        self._parameters: dict[str, OrtValue] = adapter.get_parameters() if adapter else {}

    @staticmethod
    def read_adapter(file_path: str | os.PathLike[str]) -> AdapterFormat:
        try:
            data = Path(file_path).read_bytes()
        except OSError as error:
            raise RuntimeError(f"Cannot read the adapter: {error}") from error
        read = AdapterFormat()
        read._adapter_version, read._model_version, arrays = _decode(data)
        read._parameters = {name: OrtValue._of(array) for name, array in arrays.items()}
        return read

    def export_adapter(self, file_path: str | os.PathLike[str]) -> None:
        from ortkit._base.destinations import replacing  # slow to import, and seldom needed

        arrays = {name: value.numpy() for name, value in self._parameters.items()}
        data = _encode(self._adapter_version, self._model_version, arrays)
        try:
            with replacing(file_path) as draft:
                draft.write_bytes(data)
        except OSError as error:
            raise RuntimeError(f"Cannot write {quoted(file_path)}: {error}") from error

    def get_format_version(self) -> int:
        return _FORMAT_VERSION

    def set_adapter_version(self, adapter_version: int) -> None:
        self._adapter_version = _version(adapter_version)

    def get_adapter_version(self) -> int:
        return self._adapter_version

    def set_model_version(self, model_version: int) -> None:
        self._model_version = _version(model_version)

    def get_model_version(self) -> int:
        return self._model_version

    def set_parameters(self, params: Mapping[str, OrtValue]) -> None:
        self._parameters = {name: OrtValue._of(value._tensor) for name, value in params.items()}

    def get_parameters(self) -> dict[str, OrtValue]:
        return dict(self._parameters)


def _version(number: int) -> int:
    if not hasattr(number, "__index__") or not -(2**31) <= number < 2**31:
        raise TypeError(f"A version is a 32-bit integer; got {number!r}.")
    return int(number)


def _encode(
    adapter_version: int, model_version: int, arrays: Mapping[str, NDArray[Any]]
) -> bytearray:
    out = bytearray(bytes(4) + _IDENTIFIER + _VTABLE)

    def append(referrer: int, content: bytes) -> int:
        """Returns where the fields or items start, after the leading word. That is 8-aligned."""
        out.extend(bytes((4 - len(out)) % 8))
        if len(out) + len(content) > _LARGEST:
            raise RuntimeError("An adapter file cannot hold more than 2 GiB.")
        struct.pack_into("<I", out, referrer, len(out) - referrer)
        out.extend(content)
        return len(out) - len(content) + 4

    def table(referrer: int, *fields: int) -> int:
        start = append(referrer, struct.pack("<5i", 0, *fields))
        struct.pack_into("<i", out, start - 4, start - 4 - _VTABLE_AT)
        return start

    def vector(referrer: int, count: int, items: bytes) -> int:
        return append(referrer, struct.pack("<I", min(count, _LARGEST)) + items)

    root = table(0, _FORMAT_VERSION, adapter_version, model_version, 0)
    slots = vector(root + 12, len(arrays), bytes(4 * len(arrays)))
    for index, (name, array) in enumerate(arrays.items()):
        element = elements.matching(_storable(array.dtype))
        fields = table(slots + 4 * index, 0, 0, element.onnx_number, 0)
        vector(fields, len(name.encode()), name.encode() + b"\0")
        vector(fields + 4, array.ndim, struct.pack(f"<{array.ndim}q", *array.shape))
        width = array.itemsize
        vector(fields + 12, array.nbytes, array.view(f"u{width}").astype(f"<u{width}").tobytes())
    return out


def _decode(data: bytes) -> tuple[int, int, dict[str, NDArray[Any]]]:
    """The arguments of `_encode`."""
    try:
        if data[4:8] != _IDENTIFIER:
            raise ValueError("it lacks the identifier")
        root = Table(data)
        if root.integer(0) != _FORMAT_VERSION:
            raise ValueError(f"its format version is {root.integer(0)}")
        return root.integer(1), root.integer(2), dict(map(_parameter, root.children(3)))
    except ValueError as error:
        raise RuntimeError(f"This is not a whole adapter file: {error}.") from None


def _storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if elements.matching(dtype).packed or dtype.kind in "Oc":
        raise RuntimeError(f"An adapter's parameters cannot be {dtype}.")
    return dtype


def _parameter(table: Table) -> tuple[str, NDArray[Any]]:
    dtype, shape = _storable(numeric_dtype(table.integer(2))), table.items(1, "<i8").tolist()
    if min(shape, default=0) < 0:
        raise ValueError("a dimension is negative")
    bits = table.items(3, "u1").view(f"<u{dtype.itemsize}").astype(f"u{dtype.itemsize}")
    return table.items(0, "u1").tobytes().decode(), bits.view(dtype).reshape(shape)
