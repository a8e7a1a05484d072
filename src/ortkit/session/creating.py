"""Make the engine's session from a source and options."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ortkit import lifecycle
from ortkit._base.destinations import replacing
from ortkit._native import native
from ortkit.capi.cdata import CData, address, c_path
from ortkit.errors import Error, ProviderError
from ortkit.handle import Handle
from ortkit.model import diagnosis, hazards
from ortkit.model.attaching import attach_all
from ortkit.model.source import Source
from ortkit.ops.kernel import Failures
from ortkit.options import SessionOptions
from ortkit.options.applying import EngineOptions, check_folder
from ortkit.providers import choosing, forking
from ortkit.providers.turns import in_turn, turn_on
from ortkit.runtime import Environment
from ortkit.session.description import read_placement


class Created(NamedTuple):
    handle: Handle
    threads: int
    providers: tuple[str, ...]
    devices: tuple[str, ...]
    """Those whose memory the session can read."""
    touched: tuple[str, ...]
    """Those that it may use, which includes any that a policy could have chosen."""
    failures: Failures
    lends_outputs: bool
    """An output in an arena is copied: it would pin the whole arena for as long as it is kept."""
    shares_allocator: bool
    outlives_fork: bool
    """False if it cannot work without its threads, as they were."""


def create_session(env: Environment, source: Source, options: SessionOptions) -> Created:
    if options.optimize != "none":
        hazards.refuse_folding_none(env.api, source)
    engine = EngineOptions(env, options)
    try:
        completed = attach_all(engine, source)
        flushes = options.config.get("session.set_denormal_as_zero") == "1"
        with _saving(engine):
            handle = (_load_apart if flushes else _load)(engine, completed)
    except Error as error:
        if error.detail is None:
            raise
        choosing.working(env, engine.providers)  # raises if a provider is to blame
        if "fallback to CPU EP has been explicitly disabled" in error.detail:
            raise ProviderError(
                f"Some nodes of {source.label} can run only on the CPU, which cpu_fallback=False "
                "forbids. Load it without that, and session.placement lists them."
            ).caused_by(error) from None
        raise diagnosis.explain(error, source, env.api) from None
    finally:
        engine.handle.close()
    forking.note_started(each.name for each in engine.added)
    if options.device_policy:
        forking.note_started({node.provider for node in read_placement(env, handle.pointer)})
    accelerated = bool(engine.added or options.device_policy)
    return Created(
        handle,
        engine.threads,
        providers=tuple(each.name for each in engine.added),
        devices=tuple(dict.fromkeys(each.device for each in engine.added if each.device)),
        touched=tuple(engine.touched),
        failures=engine.failures,
        lends_outputs=not (engine.uses_arena or accelerated),
        shares_allocator=env.shares_allocators,
        outlives_fork=not (options.parallel or engine.shares_threads or accelerated),
    )


def _load(engine: EngineOptions, source: Source) -> Handle:
    env, api, options = engine.env, engine.api, engine.finish()
    prepacked = engine.options.prepacked._container(env) if engine.options.prepacked else None
    on_device = engine.added or engine.options.device_policy
    generation = lifecycle.generation() if on_device else None
    cancel = api.address("SessionOptionsSetLoadCancellationFlag")
    with turn_on(engine.touched), native.Flight(0, cancel, address(options)):
        return Handle(
            api,
            source.create(env, options, prepacked.pointer if prepacked else None),
            "session",
            parents=engine.parents + ([prepacked] if prepacked else []),
            keep=(engine.keep, source),
            release=in_turn(engine.touched, functools.partial(_release, env, generation)),
        )


def _load_apart(engine: EngineOptions, source: Source) -> Handle:
    """The engine makes the loading thread flush denormals too, Python's own floats included."""
    from ortkit.session.worker import Worker  # concurrent.futures is slow to import

    with Worker("ortkit-load") as thread:
        return thread.submit(_load, engine, source).result()


@contextmanager
def _saving(engine: EngineOptions) -> Iterator[None]:
    path = engine.options.save_optimized
    if path is None:
        yield
        return
    check_folder("save_optimized", path)
    with replacing(path) as scratch:
        engine.api.checked.SetOptimizedModelFilePath(engine.pointer, c_path(scratch))
        yield


def _release(env: Environment, device_generation: int | None, session: CData) -> None:
    """It joins the workers, so a fork or an exit waits for it as for a load."""
    if device_generation not in (None, lifecycle.generation()) and forking.inherited():
        return  # releasing would call the parent's driver
    with suppress(SystemExit), native.Flight():
        env.api.ReleaseSession(session)
    env.give_back_memory()
