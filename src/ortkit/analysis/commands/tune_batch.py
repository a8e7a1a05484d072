"""The number of rows with which a model gets through a data set fastest."""

from collections.abc import Iterable, Mapping
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import ortkit
from ortkit.analysis.inputs import shapes_of
from ortkit.analysis.timing import race
from ortkit.rows.layout import BatchLayout, attempt

Feed = Mapping[str, Any]

_MOST_SAMPLES, _MOST_ROWS, _MOST_BYTES = 256, 8192, 64 << 20
_RUNS_IN_A_RACE = 16  # of the largest batch, were they all as long
_MARGIN = 1.02  # a larger batch takes more memory, so it must be faster by this much


class Choice(NamedTuple):
    feed: Feed
    """Of that size."""
    size: int | None = None
    seconds: dict[int, float] | None = None
    """For one row, by the size of its batch."""


def typical(samples: Iterable[Feed]) -> list[Feed]:
    """Of the first samples, those that have the shapes of the middling one."""
    first, held = [], 0
    for feed in samples:
        first.append(feed)
        held += _bytes(feed)
        if len(first) == _MOST_SAMPLES or held > _MOST_BYTES:
            break
    if not first:
        raise ortkit.InputError("There are no samples.")
    shapes = shapes_of(sorted(first, key=_bytes)[len(first) // 2])
    return [feed for feed in first if shapes_of(feed) == shapes]


def choose_batch(session: ortkit.Session, samples: list[Feed], seconds: float) -> Choice:
    """It has no size if the model takes only one, or mixes its rows, or is too slow to try."""
    session.run(samples[0])  # a sample that does not fit is the caller's to hear of
    if not (found := _as_rows(session, samples)):
        return Choice(samples[0])
    layout, columns = found
    feeds: dict[int, Feed] = {}
    size, lap, room = 1, 0.0, _MOST_BYTES // (_bytes(samples[0]) or 1)
    while size <= min(_MOST_ROWS, room) and 2 * lap < seconds / _RUNS_IN_A_RACE:
        feed = layout.feed({n: each[np.arange(size) % len(each)] for n, each in columns.items()})
        start = perf_counter()
        if not attempt(session.run, feed):
            break
        feeds[size], lap, size = feed, perf_counter() - start, 2 * size
    if len(feeds) < 2:
        return Choice(samples[0])
    calls = {str(size): partial(session.run, feed) for size, feed in feeds.items()}
    rounds = race(calls, seconds=seconds / 2)
    costs = {size: median(rounds[str(size)]) / size for size in feeds}
    best = min(size for size, cost in costs.items() if cost <= min(costs.values()) * _MARGIN)
    return Choice(feeds[best], best, costs)


def _as_rows(
    session: ortkit.Session, samples: list[Feed]
) -> tuple[BatchLayout, dict[str, Any]] | None:
    """The samples as columns, if batches of any size give each row its own result."""
    types, shared = {}, {}
    for name, value in samples[0].items():
        declared = session.inputs.get(name)
        if isinstance(declared, ortkit.TensorType) and np.ndim(value):
            types[name] = declared
        else:
            shared[name] = value
    try:
        layout = BatchLayout(types, session.outputs, shared=shared)
    except ortkit.InputError:  # the first axes are no batch
        return None
    parts = [layout.columns({name: feed[name] for name in types}) for feed in samples]
    if layout.fixed or not all(parts):
        return None
    columns = {name: np.concatenate([part[name] for part in parts if part]) for name in types}
    if len(counts := {len(each) for each in columns.values()}) > 1 or 0 in counts:
        return None
    pair = {name: each[[0, -1]] for name, each in columns.items()}
    return (layout, columns) if layout.named or layout.keeps_rows_apart(pair, session.run) else None


def _bytes(feed: Feed) -> int:
    return sum(getattr(value, "nbytes", 0) for value in feed.values())
