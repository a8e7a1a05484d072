"""A model, and how to load it."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import ModuleType
from typing import Any

import ortkit
import ortkit.contrib
from ortkit._base import checks
from ortkit._base.files import HUB, PathLike, mapped
from ortkit._base.wording import no_such, quoted
from ortkit.analysis import hub
from ortkit.formats import outline
from ortkit.formats.onnx import NodeProto

# Those of `ortkit.contrib.OPS`, which is too slow to import for a model that does not need it.
_CONTRIB_DOMAINS = {"ai.onnx.contrib", "com.microsoft.extensions"}


@dataclass(frozen=True)
class ModelSpec:
    """A model and how to load it: the command's model options, for the functions here.

    It can be pickled, and `dataclasses.replace` makes a variant.
    """

    model: str
    """A path, or ``hf://owner/repo/file``. Any path object, here or below, becomes text."""
    runtime: str | None = None
    """The library to use, by path or version. None is the default one."""
    providers: tuple[ortkit.Provider | str, ...] = ()
    """Where the model runs, in order of preference."""
    threads: int | None = None
    """How many threads share the work of one operator."""
    optimize: str | None = None
    """How far to optimise the graph, from "none" to "all". None leaves the default."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """Fixed sizes for free dimensions, by name."""
    ops: tuple[str, ...] = ()
    """Where to import custom operators from: each a module's name or a `.py` file, optionally
    followed by `:name`."""
    op_libraries: tuple[str, ...] = ()
    """The paths of native libraries of operators."""
    tuning: str | None = None
    """A tuning file. The other fields win over it."""
    cache: bool | str | None = None
    """True for the user's load cache, or a folder."""
    fast_trees: bool | None = field(default=None, repr=False)
    """Whether tree ensembles run on ortkit's kernel. None is True, except where two runtimes are
    compared."""

    def __post_init__(self) -> None:
        """Paths become text. `Session` checks the rest."""
        plain = vars(self)
        if not isinstance(self.model, str | os.PathLike):
            checks.refuse("model", "a path or an hf:// address", self.model)
        plain |= {n: os.fsdecode(v) for n, v in plain.items() if isinstance(v, os.PathLike)}
        plain["dims"] = dict(checks.mapping_of(checks.integer(0))("dims", self.dims))
        for name in ("ops", "op_libraries"):
            plain[name] = checks.tuple_of(checks.path_text)(name, plain[name] or None)

    def path(self) -> Path:
        """The model's file. One on the hub is downloaded, with its external data."""
        return hub.fetch(self.model) if self.model.startswith(HUB) else Path(self.model)

    def open(self, **overrides: Any) -> ortkit.Session:
        """Load a new session. The keywords are those of `Session`, and win over the fields."""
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
        if self.fast_trees is not None:
            keywords["fast_trees"] = self.fast_trees
        return ortkit.Session(self.path(), **keywords | overrides)

    def _operators(self) -> list[Any]:
        """Every custom operator that the session gets."""
        own = [each for reference in self.ops for each in load_ops(reference)]
        if any(map(_supplies_contrib, self.op_libraries)) or not _uses_contrib(self.path()):
            return own
        return [*own, *ortkit.contrib.OPS]


Model = PathLike | ModelSpec | ortkit.Session
"""What the functions of this package take for a model."""


@dataclass(frozen=True)
class _SpecOfSession(ModelSpec):
    others: Mapping[str, Any] = field(default_factory=dict)
    """The session's options that a ModelSpec has no field for, and its operators."""

    def open(self, **overrides: Any) -> ortkit.Session:
        return super().open(**{**self.others, **overrides})

    def _operators(self) -> list[Any]:
        return []


def checked_model(model: Model) -> ModelSpec | ortkit.Session:
    """A spec whose file is on this machine by now, or a session that is open."""
    if isinstance(model, ortkit.Session):
        return model.__enter__()  # which refuses a closed one
    if not isinstance(model, str | os.PathLike | ModelSpec):
        checks.refuse("model", "a path, a ModelSpec or a Session", model)
    spec = model if isinstance(model, ModelSpec) else ModelSpec(os.fsdecode(model))
    spec.path()  # a download must be no part of what is timed later
    return spec


def opened(
    model: Model, load: Callable[[ModelSpec], ortkit.Session] = lambda spec: spec.open()
) -> AbstractContextManager[ortkit.Session]:
    """A session for a `with` block, which leaves the caller's own open."""
    model = checked_model(model)
    return load(model) if isinstance(model, ModelSpec) else nullcontext(model)


def spec_of(model: Model, work: str) -> ModelSpec:
    """For `work` that must load the model again. A session gives its file, runtime and options."""
    model = checked_model(model)
    if isinstance(model, ModelSpec):
        return model
    if (path := file_of(model)) is None:
        raise ortkit.UnsupportedError(
            f"{work} loads the model again from its file, but this session was not loaded from "
            "one, or the file has changed. Pass the model's path, or a ModelSpec."
        )
    others = dict(vars(model.options))  # those that were set by name
    for name in ("save_optimized", "profile"):  # each load would write the caller's files again
        others.pop(name, None)
    names = {each.name for each in fields(ModelSpec)} - {"ops"}
    own = {name: others.pop(name) for name in names & others.keys()}
    return _SpecOfSession(str(path), str(model.runtime.path), **own, others=others)


def other_options(model: ModelSpec) -> Mapping[str, Any]:
    """What `open` passes on besides the fields: nothing, unless the spec is a session's."""
    return model.others if isinstance(model, _SpecOfSession) else {}


def file_of(session: ortkit.Session) -> Path | None:
    """The file that a session was loaded from, if it and its weights are still the same."""
    try:
        session._loaded.check_unchanged()
    except ortkit.Error:
        return None
    source = session._loaded.source
    return None if hasattr(source, "graph") else source.path  # the file lacks a Graph's nodes


def model_files(model: ModelSpec) -> list[Path]:
    """The model, its weights and its operators. A module counts once it is imported."""
    path = model.path()
    weights = ortkit.read_header(path).external_files if path.is_file() else ()
    sources = [source for each in model.ops for source in (each, each.rpartition(":")[0])]
    operators = [getattr(sys.modules.get(each), "__file__", None) or each for each in sources]
    others = [*(path.parent / name for name in weights), *operators, *model.op_libraries]
    others += [model.tuning] if model.tuning else []
    return [path, *(Path(each) for each in others if os.path.isfile(each))]


def _supplies_contrib(library: str) -> bool:
    """The engine cannot list a library's operators, but their domain is a string in its file."""
    return _mentions_contrib(Path(library).expanduser())


def _uses_contrib(model: Path) -> bool:
    """By its nodes: the engine runs a domain that the opset list leaves out."""
    if not os.path.isfile(model):  # a pipe can be read only once
        return False
    with suppress(OSError, ValueError), mapped(model) as data:  # the load will explain those
        if outline.is_ort_format(data):
            return _mentions_contrib(model)
        return any(
            node.text(NodeProto.domain) == domain
            for domain in _CONTRIB_DOMAINS
            for node in outline.every(NodeProto, data, nodes_with=domain.encode())
        )
    return False


def _mentions_contrib(path: Path) -> bool:
    """False for a file that cannot be read: loading it will say why."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    try:
        with mapped(path) as data:
            return any(data.find(domain.encode()) >= 0 for domain in _CONTRIB_DOMAINS)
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
        message = f"Cannot import {quoted(source)} ({type(error).__name__}: {error})."
        raise ortkit.OptionError(message) from error
    ops = {n: v for n, v in vars(module).items() if isinstance(v, ortkit.Op | ortkit.NativeOp)}
    if name:
        if not hasattr(module, name):
            raise ortkit.OptionError(no_such("operator", name, ops, f"The module {quoted(source)}"))
        return [getattr(module, name)]
    if not ops:
        raise ortkit.OptionError(
            f"The module {quoted(source)} declares no operator with ortkit.op."
        )
    return list({id(op): op for op in ops.values()}.values())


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
