"""One run of a model, from loading the library to the outputs."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

import ortkit
from ortkit.analysis.inputs import complete_inputs
from ortkit.analysis.installation import Library
from ortkit.analysis.summary import Summary, summarize


@dataclass(frozen=True)
class Trial:
    runtime: Library
    providers: tuple[str, ...]
    generated: tuple[str, ...]
    """The names of the inputs that were made up."""
    inputs: dict[str, Summary]
    outputs: dict[str, Summary]
    seconds: dict[str, float]
    """The time of each phase, in order."""


def try_model(
    model: str | os.PathLike[str] | bytes,
    given: Mapping[str, Any] | None = None,
    *,
    top: int = 5,
    runtime: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Trial:
    """Run a model once, making up the inputs not given. `options` are those of `Session`."""
    given = given or {}
    seconds: dict[str, float] = {}
    with _timed(seconds, "load_runtime"):
        loaded = ortkit.load_runtime(runtime)
    with _timed(seconds, "create_session"):
        session = ortkit.Session(model, runtime=loaded, **options)
    with session:
        feed = complete_inputs(session, given)
        generated = {name: value for name, value in feed.items() if name not in given}
        with _naming_generated(generated), _timed(seconds, "run"):
            outputs = session.run(feed)
        return Trial(
            runtime=Library.of(loaded),
            providers=tuple(session.providers),
            generated=tuple(generated),
            inputs={
                name: _of_input(value, session.inputs.get(name)) for name, value in feed.items()
            },
            outputs={name: summarize(value, top=top) for name, value in outputs.items()},
            seconds=seconds,
        )


def _of_input(value: Any, declared: ortkit.ValueType | None) -> Summary:
    """A list is a sequence only where the model says so."""
    is_tensor = declared is None or isinstance(declared, ortkit.TensorType)
    return summarize(np.asarray(value) if is_tensor else value, top=0)


@contextmanager
def _timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[phase] = time.perf_counter() - start


@contextmanager
def _naming_generated(generated: Mapping[str, Any]) -> Iterator[None]:
    """When the model refuses its inputs, say which of them were only guesses."""
    try:
        yield
    except ortkit.Error as error:
        if generated and not isinstance(error, ortkit.InputError | ortkit.UnsupportedError):
            shapes = ", ".join(f"{name!r} {list(value.shape)}" for name, value in generated.items())
            error.add_note(f"These inputs were made up, and may not suit the model: {shapes}.")
        raise
