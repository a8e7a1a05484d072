"""Where a model comes from. A source can load it again, after a fork or in another process."""

from __future__ import annotations

import errno
import io
import mmap
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ortkit._base.files import absolute
from ortkit._base.wording import listing
from ortkit._protobuf import Data
from ortkit.capi.cdata import CData, c_path, ffi
from ortkit.errors import FailError, InputError, InvalidProtobufError, NoSuchFileError
from ortkit.model import outline
from ortkit.runtime import Environment
from ortkit.types import ValueType

LARGEST_PROTOBUF = 2**31 - 1


@dataclass(frozen=True)
class FileSource:
    path: Path
    stamp: tuple[int, int]
    """The file's size and time of modification, to tell later whether it is still the same."""

    @property
    def label(self) -> str:
        return repr(str(self.path))

    @property
    def folder(self) -> Path:
        return self.path.parent

    @contextmanager
    def view(self) -> Iterator[Data]:
        with (
            self.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as m,
        ):
            yield m

    def create(self, env: Environment, options: CData, prepacked: CData | None) -> CData:
        checked, arguments = env.api.checked, (env.pointer, c_path(self.path), options)
        if prepacked is None:
            return checked.CreateSession(*arguments)
        return checked.CreateSessionWithPrepackedWeightsContainer(*arguments, prepacked)

    def declared_types(self) -> dict[str, ValueType] | None:
        with self.view() as data:
            return outline.declared_types(data)

    def check_unchanged(self) -> None:
        if _stamp(_status_of(self.path)) != self.stamp:
            raise FailError(
                f"{self.label} has changed since this session loaded it, so the session cannot "
                "be made again from it. Load the model from bytes to be independent of its file."
            )


@dataclass(frozen=True)
class BytesSource:
    data: bytes = field(repr=False)
    folder: Path | None = None
    """Of the open file that the bytes were read from, if any: its external data lies there."""

    @property
    def label(self) -> str:
        return f"<model of {len(self.data):,} bytes>"

    @contextmanager
    def view(self) -> Iterator[Data]:
        yield self.data

    def create(self, env: Environment, options: CData, prepacked: CData | None) -> CData:
        checked = env.api.checked
        arguments = (env.pointer, ffi.from_buffer(self.data), len(self.data), options)
        if prepacked is None:
            return checked.CreateSessionFromArray(*arguments)
        return checked.CreateSessionFromArrayWithPrepackedWeightsContainer(*arguments, prepacked)

    def declared_types(self) -> dict[str, ValueType] | None:
        return outline.declared_types(self.data)

    def check_unchanged(self) -> None:
        """Bytes cannot change."""


class Source(Protocol):
    """Plain frozen data: a session keeps it, pickles it, and creates from it again after a fork."""

    @property
    def label(self) -> str: ...
    @property
    def folder(self) -> Path | None: ...
    def view(self) -> AbstractContextManager[Data]: ...
    def create(self, env: Environment, options: CData, prepacked: CData | None) -> CData: ...
    def declared_types(self) -> dict[str, ValueType] | None: ...
    def check_unchanged(self) -> None: ...


class Assembled(ABC):
    """A model that is put together in Python, rather than read."""

    @abstractmethod
    def _source(self) -> Source: ...


def open_source(model: Any) -> Source:
    """From a path, any buffer, a binary file, a ModelProto or a Graph."""
    if isinstance(model, Assembled):
        return model._source()
    if isinstance(model, str | os.PathLike):
        return _from_path(absolute(model))
    if hasattr(model, "SerializeToString"):
        return _from_bytes(model.SerializeToString())
    if isinstance(model, io.TextIOBase):
        raise InputError("The model's file is open as text. Open it with mode 'rb'.")
    try:
        with memoryview(model) as view:
            _refuse_size(view.nbytes)
            return _from_bytes(model if type(model) is bytes else view.tobytes())
    except TypeError:
        if not hasattr(model, "read"):
            raise InputError(
                "A model is a path, bytes or another buffer, a binary file or a ModelProto; "
                f"got {type(model).__name__}."
            ) from None
    name = getattr(model, "name", None)
    on_disk = isinstance(name, str) and os.path.isfile(name)
    return _from_bytes(_read_all(model), absolute(str(name)).parent if on_disk else None)


def _from_path(path: Path) -> Source:
    status = _status_of(path)
    if stat.S_ISDIR(status.st_mode):
        inside = sorted(p.name for p in path.iterdir() if p.suffix in (".onnx", ".ort"))
        advice = f" Name a model in it: {listing(inside)}." if inside else ""
        raise InputError(f"{str(path)!r} is a folder, not a model file.{advice}")
    if not stat.S_ISREG(status.st_mode):  # a pipe can be read only once
        with path.open("rb") as pipe:
            return _from_bytes(_read_all(pipe))
    if not os.access(path, os.R_OK):
        raise FailError(f"There is no permission to read the model file {str(path)!r}.")
    if not status.st_size:
        raise InvalidProtobufError(f"The model file {str(path)!r} is empty.")
    return FileSource(path, _stamp(status))


def _read_all(file: Any) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(1 << 26):
        chunks.append(chunk)
        _refuse_size(size := size + len(chunk))
    return b"".join(chunks)


def _from_bytes(data: bytes, folder: Path | None = None) -> BytesSource:
    if not data:
        raise InvalidProtobufError("The model is empty: it has 0 bytes.")
    return BytesSource(data, folder)


def _refuse_size(size: int) -> None:
    if size > LARGEST_PROTOBUF:
        raise InputError(
            "The model is over 2 GB, protobuf's limit. Save it with its weights as external "
            "data, and load it from its path."
        )


def _status_of(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except ValueError as error:
        raise InputError(f"{str(path)[:200]!r} is not a path: {error}.") from None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            link = " It is a link whose target is gone." if path.is_symlink() else ""
            raise NoSuchFileError(f"The model file {str(path)!r} does not exist.{link}") from None
        raise FailError(f"Cannot open {str(path)[:200]!r}: {error.strerror}.") from None


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
