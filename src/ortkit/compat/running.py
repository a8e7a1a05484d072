"""The slow way through a run: for what the official package takes and `Session.run` does not."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import ortkit
from ortkit.compat.options import RunOptions

if TYPE_CHECKING:
    from concurrent.futures import Executor


def run_keywords(run_options: RunOptions | None) -> dict[str, Any]:
    if run_options is None:
        return {}
    if not isinstance(run_options, RunOptions):
        raise TypeError(f"run_options must be a RunOptions, not {type(run_options).__name__}.")
    return run_options._keywords()


def output_list(session: ortkit.Session, names: Iterable[str] | None) -> list[str]:
    return [names] if names and isinstance(names, str) else list(names or session.outputs)


def refuse_missing(session: ortkit.Session, feed: Mapping[str, Any]) -> None:
    given = list(feed.keys())
    missing = [
        name
        for name, declared in session.inputs.items()
        if name not in given and not isinstance(declared, ortkit.OptionalType)
    ]
    if missing:
        raise ValueError(f"Required inputs ({missing}) are missing from input feed ({given}).")


def plain_feed(session: ortkit.Session, feed: Mapping[str, Any]) -> dict[str, Any]:
    refuse_missing(session, feed)
    plain = {}
    for name, value in feed.items():
        if value is None and name not in session.inputs:
            continue
        declared = session.inputs.get(name) or session.initializers.get(name)
        plain[name] = _as_declared(_unwrapped(value), declared)
    return plain


def _unwrapped(value: Any) -> Any:
    ours = type(value).__module__.startswith("ortkit.compat")
    return getattr(value, "_value", value) if ours else value


def _as_declared(value: Any, declared: ortkit.ValueType | None) -> Any:
    """The engine does not check the shape of what feeds a scalar, and programs rely on that."""
    if isinstance(declared, ortkit.TensorType) and declared.shape == ():
        array = value.numpy() if isinstance(value, ortkit.Tensor) and value.shape else value
        if isinstance(array, np.ndarray | list) and np.size(array) == 1:
            return np.reshape(array, ())
    return value


@functools.cache
def _executor_of(process: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="ortkit-run-async")


def executor() -> Executor:
    """A forked child has none of its parent's workers."""
    return _executor_of(os.getpid())
