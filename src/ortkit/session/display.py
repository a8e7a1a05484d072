"""A session as a notebook shows it, and its keywords as an editor does."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from inspect import Parameter, Signature, signature

from ortkit._base.display import Section
from ortkit.options.session_options import SessionOptions
from ortkit.session.loaded import Loaded


def sections(loaded: Loaded, running: Mapping[str, str]) -> Iterator[Section]:
    """`running` is what only a session that is open can tell."""
    described = loaded.description
    options = [(name, repr(value)) for name, value in loaded.options._changed().items()]
    yield "Session", [("model", loaded.label), *running.items()]
    yield "Options", options
    for title, ports in (
        ("Inputs", described.inputs),
        ("Outputs", described.outputs),
        ("Overridable initializers", described.initializers),
    ):
        yield title, [(name, str(declared)) for name, declared in ports.items()]
    about = described.metadata
    stated = [("producer", about.producer), ("description", about.description)]
    yield "Metadata", [row for row in (*stated, *sorted(about.custom.items())) if row[1]]


def with_options(constructor: Callable[..., None]) -> Signature:
    """The signature of an `__init__` that passes its other keywords to `SessionOptions`."""
    _, *own, rest = signature(constructor).parameters.values()
    options = [
        Parameter(each.name, Parameter.KEYWORD_ONLY, default=each.default)
        for each in fields(SessionOptions)
    ]
    return Signature([*own, *options, rest])
