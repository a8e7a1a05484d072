"""Several batches of texts at once, on one thread each.

A batch of short texts is hundreds of small operators, and threads that share one wait for each
other after every operator. Threads with a batch each never wait.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

import ortkit
from ortkit._base.cpus import default_threads
from ortkit._base.worker import Task, Worker
from ortkit.analysis.inputs.texts import stated_limit
from ortkit.analysis.model_spec import ModelSpec
from ortkit.scoring.raw import Raw
from ortkit.scoring.reading.listing import matches

T = TypeVar("T")
R = TypeVar("R")

_MOST_TOKENS = 512  # of a text: each lane needs memory that grows with the square of that
_FEWEST_BYTES = 16 << 10  # for a lane, which is some eight batches


def count_lanes(model: ModelSpec | ortkit.Session, raw: Raw, sources: Sequence[str]) -> int:
    """The job's threads, if it has many short texts and leaves the rest to us. Otherwise 1."""
    if not isinstance(model, ModelSpec) or model.providers or model.tuning or model.ops:
        return 1
    if not raw.text or raw.image or raw.sound:
        return 1
    threads = default_threads() if model.threads is None else model.threads
    if not isinstance(threads, int) or threads < 2:  # the load refuses what is no count
        return 1
    if sum(map(_size, matches(sources))) < threads * _FEWEST_BYTES:
        return 1
    limit = stated_limit(raw.text, model.model)
    return threads if limit and limit <= _MOST_TOKENS else 1


def _size(source: str) -> int:
    """0 for standard input."""
    paths = [source, *(os.path.join(at, n) for at, _, names in os.walk(source) for n in names)]
    return sum(map(os.path.getsize, filter(os.path.isfile, paths)))


def in_lanes(
    work: Callable[[T], R], items: Iterable[T], lanes: int
) -> Generator[tuple[T, R], None, None]:
    """Each item with its result, in order. Once it is closed, no more work starts."""
    if lanes == 1:
        yield from ((item, work(item)) for item in items)
        return
    running: deque[Task[list[tuple[T, R]]]] = deque()
    ended = False

    def unless_ended(item: T) -> list[tuple[T, R]]:
        return [] if ended else [(item, work(item))]

    with Worker("ortkit-lane", lanes) as pool:
        try:
            for item in items:
                running.append(pool.submit(unless_ended, item))
                if len(running) > 4 * lanes:  # so that one long batch holds up no other lane
                    yield from running.popleft().result()
            while running:
                yield from running.popleft().result()
        finally:
            ended = True
