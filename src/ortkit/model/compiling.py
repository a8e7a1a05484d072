"""`compile_model`."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Unpack, overload

from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.wording import listing
from ortkit._native import native
from ortkit.capi.cdata import CData, c_path, ffi
from ortkit.errors import Error, FailError, InputError, OptionError, UnsupportedError
from ortkit.model import diagnosis, outline
from ortkit.model.attaching import attach_all
from ortkit.model.editor import GraphSource
from ortkit.model.source import BytesSource, FileSource, Source, open_source
from ortkit.options import SessionKeywords, SessionOptions
from ortkit.options.applying import EngineOptions, optimization_level, refuse_unknown_dims
from ortkit.providers import forking
from ortkit.providers.turns import turn_on
from ortkit.runtime import Environment, RuntimeLike, environment_of

# Shape inference cannot read external data, so small tensors must stay in the model.
_SMALLEST_EXTERNAL = 1024
_ERROR_IF_NO_NODES_COMPILED = 1


@overload
def compile_model(
    model: Any,
    path: None = None,
    *,
    options: SessionOptions | None = None,
    runtime: RuntimeLike = None,
    must_compile: bool = False,
    **keywords: Unpack[SessionKeywords],
) -> bytes: ...
@overload
def compile_model(
    model: Any,
    path: PathLike,
    *,
    options: SessionOptions | None = None,
    runtime: RuntimeLike = None,
    embed: bool = True,
    weights_file: str | None = None,
    must_compile: bool = False,
    **keywords: Unpack[SessionKeywords],
) -> Path: ...
def compile_model(
    model: Any,
    path: PathLike | None = None,
    *,
    options: SessionOptions | None = None,
    runtime: RuntimeLike = None,
    embed: bool = True,
    weights_file: str | None = None,
    must_compile: bool = False,
    **keywords: Unpack[SessionKeywords],
) -> bytes | Path:
    """Do ahead of time what a session does as it loads. Returns the model's bytes, or `path`.

    With `embed=False`, what a provider compiles goes into files beside `path`. `weights_file`
    names a file there for the weights. With `must_compile`, it fails unless a provider compiles
    some node. The other keywords are those of `SessionOptions`; without `options`, `optimize` is
    "basic", whose result suits any machine.
    """
    own = ["options", "runtime", "embed", "weights_file", "must_compile"]
    checks.known_keywords("compile_model()", keywords, [*SessionOptions.__dataclass_fields__, *own])
    base = SessionOptions(optimize="basic") if options is None else options
    merged = checks.instance_of(SessionOptions)("options", base).replace(**keywords)
    embed = checks.flag("embed", embed)
    target = checks.optional(checks.path)("path", path)
    _check_destination(target, embed, weights_file)
    env, source = environment_of(runtime), open_source(model)
    env.api.require(22, "compile_model()")
    with source.view() as data:
        if outline.is_ort_format(data):  # the engine reports success, and writes nothing
            raise InputError(
                f"{source.label} is in ORT format, which cannot be compiled. Give the original."
            )
    refuse_unknown_dims(merged, source.declared_types())
    with _compilation(env, source, merged) as job:
        env.api.checked.ModelCompilationOptions_SetEpContextEmbedMode(job, embed)
        if checks.flag("must_compile", must_compile):
            env.api.require(23, "must_compile")
            env.api.checked.ModelCompilationOptions_SetFlags(job, _ERROR_IF_NO_NODES_COMPILED)
        if target is None:
            return _to_bytes(env, source, job)
        return _to_file(env, source, job, target, weights_file)


def _check_destination(target: Path | None, embed: bool, weights_file: str | None) -> None:
    if target is None:
        if not embed or weights_file is not None:
            raise OptionError("embed=False and weights_file write beside the model: give a path.")
        return
    c_path(target)  # refuses a NUL
    if target.is_dir() or not target.parent.is_dir():
        checks.refuse("path", "a file in a folder that exists", str(target))
    if target.suffix == ".ort":
        raise OptionError("A compiled model is in the ONNX format, so its name cannot end in .ort.")
    if weights_file is not None:
        name = checks.text("weights_file", weights_file)
        if Path(name).name != name or name in ("", "..", target.name):
            checks.refuse("weights_file", "a bare file name, other than the model's", name)


@contextmanager
def _compilation(env: Environment, source: Source, options: SessionOptions) -> Iterator[CData]:
    """An `OrtModelCompilationOptions` with all but its output set."""
    api, checked, engine = env.api, env.api.checked, EngineOptions(env, options)
    with ExitStack() as held:
        held.callback(engine.handle.close)
        held.enter_context(turn_on(engine.touched))
        forking.note_started(each.name for each in engine.added)
        source = attach_all(engine, source)
        pointer = engine.finish()
        for parent in engine.parents:
            held.enter_context(parent)
        job = checked.CreateModelCompilationOptionsFromSessionOptions(env.pointer, pointer)
        held.enter_context(api.owning(job))
        if api.version >= 23:  # from then on, the session options' level is ignored
            level = optimization_level(env, options.optimize)
            checked.ModelCompilationOptions_SetGraphOptimizationLevel(job, level)
        if isinstance(source, FileSource):
            checked.ModelCompilationOptions_SetInputModelPath(job, c_path(source.path))
        elif isinstance(source, BytesSource):
            data = (ffi.from_buffer(source.data), len(source.data))
            checked.ModelCompilationOptions_SetInputModelFromBuffer(job, *data)
        elif isinstance(source, GraphSource):
            api.require(25, "Compiling a Graph")
            built = held.enter_context(source.built(env))
            checked.ModelCompilationOptions_SetInputModel(job, built)
        else:
            raise UnsupportedError(
                "The engine cannot compile a graph joined to a model. Store the two as one with "
                "Session(..., save_optimized=path), and compile that."
            )
        yield job


def _compile(env: Environment, source: Source, job: CData) -> None:
    try:
        with native.Flight():
            env.api.checked.CompileModel(env.pointer, job)
    except Error as error:
        if error.detail is None:
            raise
        raise diagnosis.explain(error, source, env.api) from None


def _to_bytes(env: Environment, source: Source, job: CData) -> bytes:
    buffer, size = ffi.new("void**"), ffi.new("size_t*")
    env.api.checked.ModelCompilationOptions_SetOutputModelBuffer(job, env.allocator, buffer, size)
    try:
        _compile(env, source, job)
        compiled = bytes(ffi.buffer(buffer[0], size[0]))
    finally:
        if buffer[0]:
            env.free(buffer[0])
    _refuse_loose_ends(BytesSource(compiled))
    return compiled


def _to_file(
    env: Environment, source: Source, job: CData, target: Path, weights_file: str | None
) -> Path:
    """The model records its side files' names, so all are written in a scratch folder under
    their final names, and then moved."""
    checked = env.api.checked
    with tempfile.TemporaryDirectory(prefix=".compiling-", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        checked.ModelCompilationOptions_SetOutputModelPath(job, c_path(draft))
        if weights_file is not None:
            checked.ModelCompilationOptions_SetOutputModelExternalInitializersFile(
                job, c_path(weights_file), _SMALLEST_EXTERNAL
            )
        _compile(env, source, job)
        _refuse_loose_ends(open_source(draft))
        drafts = sorted(draft.parent.iterdir(), key=lambda file: file == draft)  # the model last
        _refuse_overwriting(source, [target.with_name(file.name) for file in drafts])
        for file in drafts:
            file.replace(target.with_name(file.name))
    return target


def _external_files(source: Source) -> set[str]:
    with source.view() as data:
        return set(outline.external_files(data).values())


def _refuse_loose_ends(compiled: Source) -> None:
    folder = compiled.folder
    if absent := [n for n in _external_files(compiled) if not (folder and (folder / n).is_file())]:
        raise FailError(
            f"The engine left the compiled model's weights in {listing(sorted(absent))}. "
            "Compile it to a path, with weights_file."
        )


def _refuse_overwriting(source: Source, targets: list[Path]) -> None:
    own = [source.folder / name for name in _external_files(source)] if source.folder else []
    own += [source.path] if isinstance(source, FileSource) else []
    for target in filter(Path.exists, targets):
        if target.is_dir():
            raise OptionError(f"{str(target)!r} is a folder. Choose another name.")
        if any(file.exists() and target.samefile(file) for file in own):
            raise OptionError(
                f"{str(target)!r} is part of the original model. Choose another name."
            )
