"""A model, and how to load it."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import ortkit
from ortkit.analysis import hub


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

    def path(self) -> Path:
        """The model's file. One on the hub is downloaded, with its external data."""
        return hub.fetch(self.model) if self.model.startswith(hub.SCHEME) else Path(self.model)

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
        }
        keywords: dict[str, Any] = {name: value for name, value in chosen.items() if value}
        return ortkit.Session(self.path(), **keywords | overrides)

    def _operators(self) -> list[Any]:
        """Every custom operator that the session gets."""
        return [each for reference in self.ops for each in load_ops(reference)]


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
