"""A model, and how to load it."""

import functools
import importlib
import importlib.util
import mmap
import os
import posixpath
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import ortkit
import ortkit.contrib
from ortkit._base.wording import import_extra
from ortkit.contrib._kernels import DOMAIN, TOKENIZER_DOMAIN

_CONTRIB_DOMAINS = {DOMAIN, TOKENIZER_DOMAIN}
_HUB = "hf://"


@dataclass(frozen=True)
class ModelSpec:
    """Plain values, so it pickles; `dataclasses.replace` makes a variant."""

    model: str
    """A path, or ``hf://owner/repo/file``."""
    runtime: str | None = None
    providers: tuple[ortkit.Provider | str, ...] = ()
    threads: int | None = None
    optimize: str | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    ops: tuple[str, ...] = ()
    """Each is a module's name or a ``.py`` file, optionally followed by ``:name``."""
    op_libraries: tuple[str, ...] = ()
    tuning: str | None = None
    """A tuning file. The other fields win over it."""
    cache: bool | str | None = None
    """True for the user's load cache, or a folder."""

    def path(self) -> Path:
        """The model's file. One on the hub is downloaded, with its external data."""
        return _fetch(self.model) if self.model.startswith(_HUB) else Path(self.model)

    def open(self, **overrides: Any) -> ortkit.Session:
        """A new session. The keywords are those of `Session`, and win over the fields."""
        chosen = {
            "runtime": self.runtime,
            "providers": self.providers,
            "threads": self.threads,
            "optimize": self.optimize,
            "dims": self.dims,
            "ops": self._operators(),
            "op_libraries": self.op_libraries,
            "tuning": self.tuning,
            "cache": self.cache,
        }
        keywords: dict[str, Any] = {name: value for name, value in chosen.items() if value}
        return ortkit.Session(self.path(), **keywords | overrides)

    def _operators(self) -> list[Any]:
        """Every custom operator that the session gets."""
        own = [each for reference in self.ops for each in load_ops(reference)]
        if any(map(_supplies_contrib, self.op_libraries)) or not _uses_contrib(self.path()):
            return own
        return [*own, *ortkit.contrib.OPS]


def _supplies_contrib(library: str) -> bool:
    """The engine cannot list a library's operators, but their domain is a string in its file."""
    return _examined(Path(library).expanduser(), _mentions_contrib)


def _uses_contrib(model: Path) -> bool:
    if not os.path.isfile(model):  # a pipe can be read only once
        return False
    header = ortkit.read_header(model)
    if header.format == "ort":
        return _examined(model, _mentions_contrib)
    return not _CONTRIB_DOMAINS.isdisjoint(header.opsets)


def _mentions_contrib(data: mmap.mmap) -> bool:
    return any(data.find(domain.encode()) >= 0 for domain in _CONTRIB_DOMAINS)


def _examined(path: Path, test: Callable[[mmap.mmap], bool]) -> bool:
    """False for a file that cannot be read: loading it will say why."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return test(data)
    except (OSError, ValueError):
        return False


def load_ops(reference: str) -> list[Any]:
    """The operators that a module holds, or the one, or the list of them, named after a colon."""
    source, colon, name = reference.rpartition(":")
    if not (colon and name.isidentifier()):  # a Windows path has a colon too
        source, name = reference, ""
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    except Exception as error:
        message = f"cannot import {source!r}: {type(error).__name__}: {error}"
        raise ortkit.OptionError(message) from error
    if name:
        if not hasattr(module, name):
            raise ortkit.OptionError(f"{source!r} has no {name!r}")
        return [getattr(module, name)]
    found = {id(v): v for v in vars(module).values() if isinstance(v, ortkit.Op | ortkit.NativeOp)}
    if not found:
        raise ortkit.OptionError(f"{source!r} declares no operator with ortkit.op")
    return list(found.values())


def _import_module(name: str) -> ModuleType:
    """The current folder is searched too, but last, so that it cannot shadow a package."""
    sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(str(Path.cwd()))


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve(strict=True)
    name = f"_ortkit_ops_{bytes(path).hex()}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@functools.cache
def _fetch(address: str) -> Path:
    """Download ``hf://owner/repo[@revision]/file`` and its external data to the hub's cache."""
    parts = address.removeprefix(_HUB).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ortkit.OptionError(f"expected hf://owner/repo/file, got {address!r}")
    owner, (name, _, revision), file = parts[0], parts[1].partition("@"), parts[2]
    model = _download(f"{owner}/{name}", revision or None, file)
    commit = model.parents[file.count("/")].name  # the weights must be of the same revision
    for location in ortkit.read_header(model).external_files:
        if posixpath.isabs(location) or ".." in location.replace("\\", "/").split("/"):
            raise ortkit.InvalidGraphError(f"external data {location!r} leaves the model's folder")
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(file), location))
        _download(f"{owner}/{name}", commit, beside)
    return model


def _download(repository: str, revision: str | None, file: str) -> Path:
    client = import_extra("huggingface_hub", extra="hub", purpose="An hf:// model")
    try:
        return Path(client.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the client raises those of whichever HTTP library it uses
        raise ortkit.NoSuchFileError(f"cannot fetch {file!r} of {repository}: {error}") from error


def model_files(model: ModelSpec) -> list[Path]:
    """The model, its weights and its operators. A module counts once it is imported."""
    path = model.path()
    weights = ortkit.read_header(path).external_files if path.is_file() else ()
    sources = [source for each in model.ops for source in (each, each.rpartition(":")[0])]
    operators = [getattr(sys.modules.get(each), "__file__", None) or each for each in sources]
    others = [*(path.parent / name for name in weights), *operators, *model.op_libraries]
    others += [model.tuning] if model.tuning else []
    return [path, *(Path(each) for each in others if os.path.isfile(each))]
