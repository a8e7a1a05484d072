"""The arrays of npy, npz and safetensors files, read a few rows at a time."""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from ortkit._base.wording import import_extra
from ortkit.analysis import files
from ortkit.analysis.memory import require_room
from ortkit.types import Array

SUFFIXES = (".npz", ".safetensors", ".npy")


@dataclass(frozen=True)
class Stored:
    """An array in an open file. Rows are best read in order, as the file may be compressed."""

    path: Path
    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        return self._read((stop - start, *self.shape[1:]), start * math.prod(self.shape[1:]))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self._read(self.shape, 0)

    def _read(self, shape: tuple[int, ...], skipped: int) -> Array:
        size = math.prod(shape) * self.dtype.itemsize
        with files.reading(self.path):
            require_room(f"An array of shape {list(shape)}", size)
            self.file.seek(self.offset + skipped * self.dtype.itemsize)
            if len(data := self.file.read(size)) < size:
                raise ValueError("it is cut short")
            return np.ndarray(shape, self.dtype, data)


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Stored | Array]]:
    """By name. That of a npy file's one array is the file's stem."""
    with ExitStack() as stack:
        with files.reading(path):
            file = stack.enter_context(path.open("rb"))
            if path.suffix.lower() == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(file))
                arrays = {
                    name.removesuffix(".npy"): _npy(path, stack.enter_context(archive.open(name)))
                    for name in archive.namelist()
                }
            elif path.suffix.lower() == ".npy":
                arrays = {path.stem: _npy(path, file)}
            else:
                arrays = dict(_safetensors(path, file))
        yield arrays


def _npy(path: Path, file: IO[bytes]) -> Stored | Array:
    shape, by_column, dtype = files.npy_header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled")
    if by_column:  # no row lies in one place
        return np.asarray(Stored(path, file, file.tell(), shape[::-1], dtype)).T
    return Stored(path, file, file.tell(), shape, dtype)


def _safetensors(path: Path, file: IO[bytes]) -> Iterator[tuple[str, Stored]]:
    library = import_extra("safetensors", extra="safetensors", purpose="A .safetensors file")
    # The library checks the header, but its numpy reader lacks bfloat16.
    with library.safe_open(path, "numpy") as checked:
        names = checked.keys()
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    start = file.tell()
    for name in names:
        entry = header[name]
        offset, dtype = entry["data_offsets"][0], files.safetensors_dtype(name, entry["dtype"])
        yield name, Stored(path, file, start + offset, tuple(entry["shape"]), dtype)
