"""Apply the options that depend on what the model holds."""

from __future__ import annotations

from ortkit._protobuf import MalformedError
from ortkit.model import external, outline
from ortkit.model.source import BytesSource, FileSource, Source
from ortkit.ops import registration
from ortkit.options.applying import EngineOptions


def attach_all(engine: EngineOptions, source: Source) -> Source:
    """Returns the source to load."""
    env, options = engine.env, engine.options
    if options.ops:
        needs = _needs(source)
        engine.parents += registration.add_ops(
            env, engine.pointer, options.ops, needs, engine.failures
        )
    registration.add_libraries(env, engine.pointer, options.op_libraries)
    source = external.attach_initializers(engine, source)
    external.attach_external_data(engine, source)
    return source


def _needs(source: Source) -> registration.Needs | None:
    if not isinstance(source, FileSource | BytesSource):
        return None
    with source.view() as data:
        if outline.is_ort_format(data):
            return None
        try:
            return registration.Needs(outline.operators(data), outline.versions(data)[1])
        except MalformedError:
            return None
