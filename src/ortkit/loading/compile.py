"""`compile_model`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Unpack, overload

from ortkit._base import checks
from ortkit._base.destinations import check_destinations, replacing_model
from ortkit._base.files import PathLike
from ortkit._base.pickles import public
from ortkit._base.wording import listing
from ortkit._native import native
from ortkit.capi.cdata import CData, c_path, ffi
from ortkit.errors import FailError, InputError, OptionError
from ortkit.formats import outline
from ortkit.loading import errors, weights
from ortkit.loading.engine_options import optimization_level, refuse_to_save
from ortkit.loading.job import Job
from ortkit.loading.load import (
    configured,
    diagnosing,
    located,
    refusing_damage,
    seeded,
    survey,
    with_extra_outputs,
)
from ortkit.loading.source import BytesSource, Source, open_source, read_header
from ortkit.options.session_options import SessionKeywords, SessionOptions
from ortkit.providers import drivers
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
@public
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
    """Do ahead of time what a session does as it loads. Return the new model's bytes, or `path`.

    With `embed=False`, what a provider compiles goes into files beside `path`. `weights_file` names
    a file there for the weights. With `must_compile`, it fails unless a provider compiles some
    node. The other keywords are those of `SessionOptions`; without `options`, `optimize` is
    "basic", whose result suits any machine.

    It needs ONNX Runtime 1.22; `must_compile` needs 1.23, and compiling a `Graph` 1.25.

    A model over 2 GB needs `weights_file`, which takes the weights from 1 KiB up. Files get their
    names only when all are complete, and never replace the original's. A model in ORT format is
    refused; so is `graph.before(model)`, which `rewrite.join` can store first. Runtimes 1.23 to
    1.26, at least, turn overridable initializers into constants.
    """
    own = ["options", "runtime", "embed", "weights_file", "must_compile"]
    checks.known_keywords("compile_model()", keywords, [*SessionOptions.__dataclass_fields__, *own])
    base = SessionOptions(optimize="basic") if options is None else options
    merged = checks.instance_of(SessionOptions)("options", base).replace(**keywords)
    if any(merged._in_python):
        refuse_to_save()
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
    job = Job(env, source, source, merged)
    with refusing_damage(job):
        job = survey(job)
        errors.refuse_unknown_dims(job)
        edited = with_extra_outputs(seeded(weights.replace(job)))
        job = located(edited)
    with diagnosing(edited), _compilation(job) as settings:
        env.api.checked.ModelCompilationOptions_SetEpContextEmbedMode(settings, embed)
        if checks.flag("must_compile", must_compile):
            env.api.require(23, "must_compile")
            env.api.checked.ModelCompilationOptions_SetFlags(settings, _ERROR_IF_NO_NODES_COMPILED)
        if target is None:
            return _to_bytes(env, settings)
        return _to_file(job, settings, target, weights_file)


def _check_destination(target: Path | None, embed: bool, weights_file: str | None) -> None:
    if target is None:
        if not embed or weights_file is not None:
            raise OptionError("embed=False and weights_file write beside the model: give a path.")
        return
    c_path(target)  # refuses a NUL
    check_destinations(target)
    if target.suffix == ".ort":
        raise OptionError("A compiled model is in the ONNX format, so its name cannot end in .ort.")
    if weights_file is not None:
        name = checks.text("weights_file", weights_file)
        if Path(name).name != name or name in ("", "..", target.name):
            checks.refuse("weights_file", "a bare file name, other than the model's", name)


@contextmanager
def _compilation(job: Job) -> Iterator[CData]:
    """An `OrtModelCompilationOptions` with all but its output set."""
    env, checked = job.env, job.env.api.checked
    with configured(job) as engine, drivers.turn_on(engine.touched), ExitStack() as held:
        drivers.note_started(each.name for each in engine.added)
        for parent in engine.parents:
            held.enter_context(parent)
        made = checked.CreateModelCompilationOptionsFromSessionOptions(env.pointer, engine.pointer)
        settings = held.enter_context(env.api.owning(made))
        if env.api.version >= 23:  # from then on, the session options' level is ignored
            level = optimization_level(env, job.options.optimize)
            checked.ModelCompilationOptions_SetGraphOptimizationLevel(settings, level)
        with job.source.compiling(env, settings):
            yield settings


def _compile(env: Environment, settings: CData) -> None:
    with native.Flight():
        env.api.checked.CompileModel(env.pointer, settings)


def _to_bytes(env: Environment, settings: CData) -> bytes:
    buffer, size = ffi.new("void**"), ffi.new("size_t*")
    env.api.checked.ModelCompilationOptions_SetOutputModelBuffer(
        settings, env.allocator, buffer, size
    )
    try:
        _compile(env, settings)
        compiled = bytes(ffi.buffer(buffer[0], size[0]))
    finally:
        if buffer[0]:
            env.free(buffer[0])
    _refuse_loose_ends(BytesSource(compiled))
    return compiled


def _to_file(job: Job, settings: CData, target: Path, weights_file: str | None) -> Path:
    checked = job.env.api.checked
    with replacing_model(target, reading=weights.files_read(job)) as draft:
        checked.ModelCompilationOptions_SetOutputModelPath(settings, c_path(draft))
        if weights_file is not None:
            checked.ModelCompilationOptions_SetOutputModelExternalInitializersFile(
                settings, c_path(weights_file), _SMALLEST_EXTERNAL
            )
        _compile(job.env, settings)
        _refuse_loose_ends(open_source(draft))
    return target


def _refuse_loose_ends(compiled: Source) -> None:
    folder, names = compiled.folder, read_header(compiled).external_files
    if absent := [n for n in names if not (folder and (folder / n).is_file())]:
        raise FailError(
            f"The engine left the compiled model's weights in {listing(absent)}. "
            "Compile it to a path, with weights_file."
        )
