"""Timing calls: one in a loop, or several against each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter

_ROUNDS = 25
_FEWEST_ROUNDS = 3


def laps(
    call: Callable[[], object], *, seconds: float = math.inf, runs: float = math.inf
) -> Iterator[float]:
    """Yield the seconds that each call takes: one at least, then until either bound is reached."""
    deadline = perf_counter() + seconds
    done = 0
    while True:
        start = perf_counter()
        call()
        end = perf_counter()
        yield end - start
        done += 1
        if done >= runs or end >= deadline:
            return


def race(calls: Mapping[str, Callable[[], object]], *, seconds: float) -> dict[str, list[float]]:
    """The seconds per call of each contender in each round, after one call that is not timed.

    They take short turns, in an order that rotates, so that a change in the machine's load falls
    on all alike. There are three rounds at least, even if they take longer than `seconds`.
    """
    if not calls or not 0 <= seconds < math.inf:
        raise ValueError("a race needs something to call, and a finite time that is not negative")
    for call in calls.values():
        call()
    order = list(calls)
    rounds: dict[str, list[float]] = {name: [] for name in order}
    turn = seconds / _ROUNDS / len(order)
    deadline = perf_counter() + seconds
    for number in range(1, _ROUNDS + 1):
        for name in order:
            rounds[name].append(_mean(laps(calls[name], seconds=turn)))
        if number >= _FEWEST_ROUNDS and perf_counter() >= deadline:
            break
        order.append(order.pop(0))
    return rounds


def _mean(times: Iterator[float]) -> float:
    total, count = 0.0, 0
    for time in times:
        total += time
        count += 1
    return total / count
