"""A load, from top to bottom.

`load` lists the steps. One that edits the model takes a `Job` and returns a changed one, and is
one more line in that list. The cache stores what the edits made, and a forked child or an opened
pickle runs them again on the original, so none of these needs to know of a new step. Only an
option that changes the edited model has to join the key in `cache.py`. `compile_model` writes a
model for others to load, so it takes only the edits that it names itself.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from ortkit import lifecycle
from ortkit._native import native
from ortkit.capi.cdata import NULL, CData, address, ffi
from ortkit.errors import Error, InvalidProtobufError
from ortkit.formats import outline
from ortkit.formats.onnx import NodeProto
from ortkit.formats.protobuf import MalformedError
from ortkit.handle import Handle
from ortkit.loading import errors, weights, zipmap
from ortkit.loading.description import Description, describe, read_placement
from ortkit.loading.engine_options import EngineOptions
from ortkit.loading.job import EngineSession, Job
from ortkit.loading.source import BytesSource, Request, Source
from ortkit.options.session_options import SessionOptions
from ortkit.providers import drivers
from ortkit.runtime import Environment
from ortkit.types import TensorType

if TYPE_CHECKING:
    from ortkit.loading.cache import Entry


def load(
    env: Environment, source: Source, options: SessionOptions, *, again: bool = False
) -> tuple[EngineSession, Description]:
    """Make a session. A load that is made `again`, after a fork, does not save the model twice."""
    job = Job(env, source, source, options, save_to=None if again else options.save_optimized)
    with refusing_damage(job):
        cached = _look_in_cache(job)
        job = survey(job, cached)
        errors.refuse_unknown_dims(job)
        job = zipmap.take_out(job)
        job = weights.replace(job)
        job = seeded(job)
        job = with_extra_outputs(job)
        job = with_axes_intact(job)
        # The cache has `create` load its stored model in place of this one, or save this one.
        with diagnosing(job):
            session = cached.create(job, create) if cached else create(job)
    return session, describe(job, session)


@contextmanager
def refusing_damage(job: Job) -> Iterator[None]:
    """A model that a step cannot read is refused, in the engine's words if it has any."""
    try:
        yield
    except MalformedError as fault:
        bare = Job(job.env, job.original, job.original, SessionOptions(threads=1, optimize="none"))
        engine = EngineOptions(job.env, bare.options)
        try:
            _open(bare, engine).close()
        except Error as error:
            if isinstance(explained := errors.explain(error, bare), InvalidProtobufError):
                raise explained from None
        finally:
            engine.handle.close()
        raise InvalidProtobufError(f"{job.original.label} is damaged: {fault}.") from None


@contextmanager
def diagnosing(job: Job) -> Iterator[None]:
    """If the engine fails inside the block, search for the cause. That takes further loads."""
    start = time.monotonic()
    try:
        yield
    except Error as error:
        if not _is_the_engines(error):
            raise
        from ortkit.loading.diagnosis import diagnosed

        raise diagnosed(error, job, create, time.monotonic() - start) from None


def _is_the_engines(error: Error) -> bool:
    """One with a note came out of the user's op or provider, and reaches the caller as it is."""
    return error.detail is not None and not hasattr(error, "__notes__")


def _look_in_cache(job: Job) -> Entry | None:
    """The model's place in the cache, filled or not; None if it is not to be cached."""
    if not job.options.cache:
        return None
    from ortkit.loading.cache import look_up

    return look_up(job)


def seeded(job: Job) -> Job:
    """With a seed on each random node, if the options have one."""
    if job.options.seed is None:
        return job
    from ortkit.loading import seed

    return seed.apply(job, job.options.seed)


def with_extra_outputs(job: Job) -> Job:
    """With the inner values that the options name as outputs too."""
    if not job.options.extra_outputs:
        return job
    from ortkit.loading import extra_outputs

    return extra_outputs.add(job, job.options.extra_outputs)


def with_axes_intact(job: Job) -> Job:
    """In a form from which the engine reads each free axis's own name."""
    return job._replace(source=job.source.with_axes_intact(job.env))


def located(job: Job) -> Job:
    """So that the engine finds the files that the model names, and no others."""
    if not weights.needed(job) and not isinstance(job.options.external_data, Mapping):
        return job
    from ortkit.loading import external

    return external.arrange(job)


def survey(job: Job, cached: Entry | None = None) -> Job:
    """Read the original's inputs and outputs, and stamp its external data.

    A filled entry of the cache knows both, and spares the look through the model.
    """
    declared, paths = cached.recall() if cached else (None, None)
    if paths is None:
        with job.source.view() as data:
            outline.refuse_junk(data)
            job = job._replace(references=weights.mentioned(data, job.options))
    return job._replace(
        declared=declared or job.source.declared_types() or {},
        weight_files=weights.stamps(weights.paths(job) if paths is None else paths),
    )


def create(job: Job) -> EngineSession:
    """Have the engine load the model, with ortkit's kernel in place of its tree ensembles.

    That edit comes after the cache, so that whatever is stored or saved is ordinary ONNX. So does
    the choice of a locale, because the machine's may have changed since.
    """
    if _may_need_locale(job):
        from ortkit.loading import locales

        job = locales.substitute(job, _create)
    if not (job.options.fast_trees and _may_have_trees(job.source)):
        return _create(job)
    from ortkit.loading import trees

    return trees.create(job, _create)


def _may_need_locale(job: Job) -> bool:
    """Only a model that takes or gives text is searched, so that others pay nothing."""
    ports = (getattr(each, "element", each) for each in job.declared.values())
    if not any(isinstance(each, TensorType) and each.dtype.kind == "O" for each in ports):
        return False
    with job.source.view() as data:
        return any(outline.every(NodeProto, data, nodes_with=b"StringNormalizer"))


def _may_have_trees(source: Source) -> bool:
    with source.view() as data, suppress(MalformedError):
        if outline.is_ort_format(data) or "ai.onnx.ml" in outline.opsets(data):
            return data.find(b"TreeEnsemble", 0) >= 0
    return False


def _create(job: Job) -> EngineSession:
    """Have the engine load the model as it now stands."""
    errors.refuse_known_crash(job)
    given, job = job, located(job)
    with configured(job) as engine, _saving(job, engine):
        handle = _open_apart(job, engine) if engine.flushes_denormals else _open(job, engine)
    drivers.note_started(each.name for each in engine.added)
    if job.options.device_policy:
        drivers.note_started({node.provider for node in read_placement(job.env, handle.pointer)})
    if any(device.startswith("directml") for device in engine.touched):
        from ortkit.loading import directml

        return directml.checked(given, engine.session(handle), _create)
    return engine.session(handle)


@contextmanager
def configured(job: Job) -> Iterator[EngineOptions]:
    """The engine's options, complete. A failure of the engine inside the block is explained."""
    engine = EngineOptions(job.env, job.options)
    try:
        engine.add_ops(job.source)
        if job.tree_ops:
            engine.add_domain(job.tree_ops)
        weights.lend(job, engine)
        yield engine
    except Error as error:
        if not _is_the_engines(error):
            raise
        engine.blame_provider()
        raise errors.explain(error, job) from None
    finally:
        engine.handle.close()


def _saving(job: Job, engine: EngineOptions) -> AbstractContextManager[None]:
    if job.save_to is None:
        return nullcontext()
    from ortkit.loading.saving import saving

    return saving(job, engine, job.save_to)


def _open(job: Job, engine: EngineOptions) -> Handle:
    """The call itself. Ctrl-C stops it, and a fork or an exit waits for it."""
    env, options = job.env, job.options
    prepacked = options.prepacked._container(env) if options.prepacked else None
    has_ops = bool(options.ops or options.op_libraries or job.tree_ops)
    # The engine may borrow bytes only in ORT format, and those are never an edited copy.
    lender = job.original if isinstance(job.source, BytesSource) else job.source
    out = ffi.new("OrtSession**")
    request = Request(env, engine.pointer, prepacked.pointer if prepacked else None, has_ops, out)
    generation = lifecycle.generation() if engine.accelerated else None
    release = functools.partial(native.shielded, _release, env, generation, engine.touched, out)
    cancel = env.api.address("SessionOptionsSetLoadCancellationFlag")
    try:
        with drivers.turn_on(engine.touched), native.Flight(0, cancel, address(engine.pointer)):
            job.source.create(request)
            return Handle(
                env.api,
                out[0],
                "session",
                parents=engine.parents + ([prepacked] if prepacked else []),
                keep=(engine.keep, lender),
                release=release,
            )
    except BaseException:
        release(out[0])
        raise


def _open_apart(job: Job, engine: EngineOptions) -> Handle:
    """On a thread of its own, which the engine makes flush denormals, Python's floats included."""
    from ortkit._base.worker import Worker

    with Worker("ortkit-load") as thread:
        return thread.submit(_open, job, engine).result()


def _release(
    env: Environment, device_generation: int | None, devices: list[str], out: CData, _: CData
) -> None:
    """Free the session in `out`, if it is still there. That joins its workers, so a fork or an exit
    waits for it as for a load."""
    if device_generation not in (None, lifecycle.generation()) and drivers.inherited():
        return  # releasing would call the parent's driver
    release = env.api.ReleaseSession
    with drivers.turn_on(devices), suppress(SystemExit), native.Flight():
        session, out[0] = out[0], NULL
        release(session)
    native.empty_recycler()
