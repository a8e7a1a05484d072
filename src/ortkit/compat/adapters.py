"""LoRA adapters: using one, and reading and writing its file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import ortkit
from ortkit.compat import adapter_files
from ortkit.compat.exceptions import as_runtime_error
from ortkit.compat.values import OrtValue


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
        read._adapter_version, read._model_version, arrays = adapter_files.decode(data)
        read._parameters = {name: OrtValue._of(array) for name, array in arrays.items()}
        return read

    def export_adapter(self, file_path: str | os.PathLike[str]) -> None:
        arrays = {name: value.numpy() for name, value in self._parameters.items()}
        data = adapter_files.encode(self._adapter_version, self._model_version, arrays)
        try:
            with tempfile.TemporaryDirectory(prefix=".", dir=Path(file_path).parent) as scratch:
                draft = Path(scratch, "adapter")
                draft.write_bytes(data)
                draft.replace(file_path)
        except OSError as error:
            raise RuntimeError(f"Cannot write {os.fspath(file_path)!r}: {error}") from error

    def get_format_version(self) -> int:
        return adapter_files.FORMAT_VERSION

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
