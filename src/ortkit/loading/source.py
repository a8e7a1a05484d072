"""Where a model comes from, and what can be read of it without the engine."""

import errno
import io
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from ortkit._base.files import HUB, absolute, mapped, sha256, stamp, strict_stamp
from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit._base.wording import listing, quoted
from ortkit.capi.cdata import CData, c_path, ffi
from ortkit.errors import FailError, InputError, InvalidProtobufError, NoSuchFileError
from ortkit.formats import outline
from ortkit.formats.protobuf import LARGEST, Data, MalformedError
from ortkit.runtime import Environment
from ortkit.types import TensorType, ValueType

Additions: TypeAlias = Callable[[str, str, Sequence[str], Collection[str]], Mapping[str, float]]
"""From a node's domain, operator, inputs and names of attributes: the attributes to add."""

_TOO_LARGE = (
    "Protobuf holds no model over 2 GB. Save it with its weights as external data, and load it "
    "from its path."
)
# By the package of an object's class, or of one of its bases.
_EXPORTERS = {
    "keras": "model.export(path, format='onnx')",
    "lightgbm": "onnxmltools.convert_lightgbm",
    "onnx_ir": "onnx_ir.to_proto",
    "sklearn": "skl2onnx.to_onnx",
    "torch": "torch.onnx.export",
    "xgboost": "onnxmltools.convert_xgboost",
}


class Request(NamedTuple):
    """What the engine needs, besides the model, to make a session."""

    env: Environment
    options: CData
    prepacked: CData | None
    has_custom_ops: bool
    out: CData
    """Where the new `OrtSession` goes. The caller releases it, whatever is raised afterwards."""


class Source(ABC):
    """A model as frozen data: a session keeps it, pickles it, and loads it again after a fork."""

    path: Path | None = None
    """The model's file, if the engine is to read it from there."""

    @property
    def folder(self) -> Path | None:
        """Where the files that the model names lie."""
        return self.path.parent if self.path else None

    @property
    @abstractmethod
    def label(self) -> str:
        """What messages call it."""

    @abstractmethod
    def view(self) -> AbstractContextManager[Data]:
        """The model's bytes, for the length of a `with` block."""

    @abstractmethod
    def create(self, request: Request) -> None:
        """Put a new `OrtSession` in `request.out`."""

    @abstractmethod
    def compiling(self, env: Environment, settings: CData) -> AbstractContextManager[object]:
        """Be the input of an `OrtModelCompilationOptions`, for the length of a `with` block."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Its part of a session's pickle."""

    def with_data(self, data: bytes) -> "Source":
        """The same, with an edited copy of the bytes that `view` shows."""
        return BytesSource(data, self.folder)

    def with_attributes(self, additions: Additions) -> "Source":
        """The same, with more attributes on the nodes that `view` does not show."""
        return self

    def flattened(self) -> "Source":
        """The same model, in a form whose `view` shows every node."""
        return self

    def with_axes_intact(self, env: Environment) -> "Source":
        """The same model, in a form from which the engine reads each axis's own name."""
        return self

    def declared_types(self) -> dict[str, ValueType] | None:
        """The types of the inputs and outputs; None if they cannot be read."""
        with self.view() as data:
            return outline.declared_types(data)

    def weight_types(self) -> dict[str, TensorType] | None:
        """The types of the weights that options may replace; None if they cannot be read."""
        with self.view() as data:
            return outline.weight_types(data)

    def uses(self) -> tuple[list[outline.Use], dict[str, int]] | None:
        """Each node's operator, and each domain's opset; None if they cannot be read."""
        with self.view() as data, suppress(MalformedError):
            if not outline.is_ort_format(data):
                return list(outline.uses(data)), outline.opsets(data)
        return None

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if loading it again would give another model. Only a file can change."""


class Stored(Source):
    """A model that is nothing but its bytes."""

    @abstractmethod
    def identity(self) -> object:
        """What tells it from every other. Its `repr` is part of the cache's key."""


@public
@dataclass(frozen=True)
class FileSource(Stored):
    """A file that the engine reads itself."""

    path: Path = field()
    stamp: tuple[int, int]

    @property
    def label(self) -> str:
        return quoted(self.path)

    def view(self) -> AbstractContextManager[Data]:
        return mapped(self.path)

    def create(self, request: Request) -> None:
        env, options, prepacked, _, out = request
        checked, arguments = env.api.checked, (env.pointer, c_path(self.path), options)
        if prepacked is None:
            checked.CreateSession(*arguments, out)
        else:
            checked.CreateSessionWithPrepackedWeightsContainer(*arguments, prepacked, out)

    def compiling(self, env: Environment, settings: CData) -> AbstractContextManager[object]:
        env.api.checked.ModelCompilationOptions_SetInputModelPath(settings, c_path(self.path))
        return nullcontext()

    def state(self) -> dict[str, Any]:
        with self.view() as data:
            if outline.refers_to_files(data):
                return {"path": str(self.path), "sha256": sha256(data)}
            return BytesSource(data[:]).state()

    def identity(self) -> object:
        # The samples are for file systems that keep no `ctime`, such as FAT.
        with self.view() as data:
            samples = [data[at : at + 256] for at in range(0, len(data), len(data) // 16 + 1)]
        return self.path, strict_stamp(self.path), sha256(b"".join(samples))

    def check_unchanged(self) -> None:
        if stamp(_status_of(self.path)) != self.stamp:
            raise FailError(
                f"{self.label} has changed since this session loaded it, so the session cannot "
                "be made again from it. Load the model from bytes to be independent of its file."
            )


@public
@dataclass(frozen=True)
class BytesSource(Stored):
    """Bytes, and the folder of the file that they were read from, if any."""

    data: bytes = field(repr=False)
    folder: Path | None = None

    @property
    def label(self) -> str:
        return f"<model of {len(self.data):,} bytes>"

    def view(self) -> AbstractContextManager[Data]:
        return nullcontext(self.data)

    def create(self, request: Request) -> None:
        env, options, prepacked, _, out = request
        checked = env.api.checked
        arguments = (env.pointer, ffi.from_buffer(self.data), len(self.data), options)
        if prepacked is None:
            checked.CreateSessionFromArray(*arguments, out)
        else:
            checked.CreateSessionFromArrayWithPrepackedWeightsContainer(*arguments, prepacked, out)

    def compiling(self, env: Environment, settings: CData) -> AbstractContextManager[object]:
        data = (ffi.from_buffer(self.data), len(self.data))
        env.api.checked.ModelCompilationOptions_SetInputModelFromBuffer(settings, *data)
        return nullcontext()

    def state(self) -> dict[str, Any]:
        return {"model": self.data, "folder": self.folder and str(self.folder)}

    def identity(self) -> object:
        return sha256(self.data), self.folder


class Assembled(ABC):
    """A model that is put together in Python, rather than read."""

    @abstractmethod
    def _source(self) -> Source: ...


def open_source(model: Any) -> Source:
    """From a path, an hf:// address, any buffer, a binary file, a ModelProto or a Graph."""
    if isinstance(model, Source):
        return model
    if isinstance(model, Assembled):
        return model._source()
    if isinstance(model, str | os.PathLike):
        return _from_path(_fetched(model) if isinstance(model, str) else absolute(model))
    if hasattr(model, "SerializeToString"):
        return _from_bytes(_serialized(model))
    if hasattr(type(model), "model_proto"):  # what torch.onnx.export returns
        return open_source(model.model_proto)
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
                f"got {type(model).__name__}.{_how_to_export(model)}"
            ) from None
    name = getattr(model, "name", None)
    on_disk = isinstance(name, str) and os.path.isfile(name)
    return _from_bytes(_read_all(model), absolute(str(name)).parent if on_disk else None)


def _fetched(name: str) -> Path:
    if name.startswith(HUB):
        from ortkit.formats import hub

        return absolute(hub.fetch(name))
    if name.startswith(("http://", "https://")) and not os.path.exists(name):
        raise NoSuchFileError(
            f"{name[:200]!r} is a web address, and no such file exists. Download it first, or name "
            "a model on the Hugging Face Hub as hf://owner/repo/file."
        )
    return absolute(name)


def _serialized(proto: Any) -> bytes:
    try:
        data: bytes = proto.SerializeToString()
    except Exception as error:  # each of protobuf's implementations has its own
        if type(error).__name__ != "EncodeError" and "2GB" not in str(error):
            raise
        raise InputError(f"The ModelProto cannot be serialized ({error}). {_TOO_LARGE}") from None
    _refuse_size(len(data))
    return data


def _how_to_export(model: object) -> str:
    packages = (kind.__module__.partition(".")[0] for kind in type(model).__mro__)
    way = next((_EXPORTERS[name] for name in packages if name in _EXPORTERS), None)
    return f" Convert it with {way}." if way else ""


def _from_path(path: Path) -> Source:
    status = _status_of(path)
    if stat.S_ISDIR(status.st_mode):
        inside = sorted(p.name for p in path.iterdir() if p.suffix in (".onnx", ".ort"))
        advice = f" Name a model in it: {listing(inside)}." if inside else ""
        raise InputError(f"{quoted(path)} is a folder, not a model file.{advice}")
    if not stat.S_ISREG(status.st_mode):  # a pipe can be read only once
        with path.open("rb") as pipe:
            return _from_bytes(_read_all(pipe))
    if not os.access(path, os.R_OK):
        raise FailError(f"There is no permission to read the model file {quoted(path)}.")
    if not status.st_size:
        raise InvalidProtobufError(f"The model file {quoted(path)} is empty.")
    return FileSource(path, stamp(status))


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
    if size > LARGEST:
        raise InputError(f"The model is too large. {_TOO_LARGE}")


def _status_of(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except ValueError as error:
        raise InputError(f"{quoted(str(path)[:200])} is not a path: {error}.") from None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            link = " It is a link whose target is gone." if path.is_symlink() else ""
            raise NoSuchFileError(f"The model file {quoted(path)} does not exist.{link}") from None
        raise FailError(f"Cannot open {quoted(str(path)[:200])}: {error.strerror}.") from None


@public
class ModelHeader(NamedTuple):
    """What `read_header` tells of a model. Only for the "onnx" format are the last two filled
    in."""

    format: Literal["onnx", "ort", "unknown"]
    """What kind of file it is: "onnx", "ort" or "unknown"."""
    opsets: Mapping[str, int]
    """The version of each operator domain that the model uses."""
    external_files: tuple[str, ...]
    """The files of external data, as the model names them: relative to its folder. They are not
    checked, or known to exist."""


@public
def read_header(model: Any) -> ModelHeader:
    """Tell a model's format, opsets and other files, without loading a runtime or its weights.

    `model` is anything that `Session` takes.
    """
    with open_source(model).view() as data:
        if outline.is_ort_format(data):
            return ModelHeader("ort", FrozenMap(), ())
        try:
            outline.refuse_junk(data)
            opsets = outline.opsets(data)
        except MalformedError:
            return ModelHeader("unknown", FrozenMap(), ())
        try:
            files = sorted({each.location for each in outline.references(data)})
        except MalformedError:  # it cannot load, so it reads none
            files = []
    return ModelHeader("onnx" if opsets else "unknown", FrozenMap(opsets), tuple(files))
