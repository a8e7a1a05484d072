"""What a changed model must show before it is kept: the original's results, and what it gains."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import median, quantiles
from time import perf_counter, thread_time
from typing import Any, NamedTuple

import ortkit
from ortkit.analysis.agreement import Agreement, Difference, compare_outputs
from ortkit.analysis.timing import laps

Run = Callable[[Mapping[str, Any]], Mapping[str, Any]]

_RACE_SECONDS = 0.5
_TURN_SECONDS = 0.002
_FEWEST_TURNS = 5
_NOISE, _MUCH_NOISE = 1.03, 1.25


class Proof(NamedTuple):
    check: Agreement
    """For each output, its worst feed."""
    random_outputs: tuple[str, ...]


def prove(original: Run, changed: Run, feeds: Iterable[Mapping[str, Any]], what: str) -> Proof:
    """Raise unless both give the same results. An output that varies by itself is left out."""
    worst: dict[str, Difference] = {}
    random: dict[str, None] = {}
    for feed in feeds:
        expected = original(feed)
        again = compare_outputs(original(feed), expected).outputs
        random |= {name: None for name in expected if not again[name].agree}
        for name, found in compare_outputs(changed(feed), expected).outputs.items():
            if not found.agree and name not in random:
                how = found.problem or f"by up to {found.max_error:.3g}"
                raise ortkit.FailError(f"{what} was not kept: its output {name!r} differs ({how}).")
            worst[name] = max(worst.get(name, found), found, key=lambda each: each.max_error)
    steady = {name: found for name, found in worst.items() if name not in random}
    return Proof(Agreement(True, steady), tuple(random))


class Gain(NamedTuple):
    """The seconds of a run, in a quiet turn: the lower quartile, since noise only adds time."""

    before: float
    after: float
    clear: bool
    """Whether the second was faster by more than noise, which is much unless it won three turns
    of four."""


def gain(before: Callable[[], object], after: Callable[[], object], on_cpu: bool = False) -> Gain:
    """They take short turns, each counted by its median call, which no busy neighbour shifts.

    `on_cpu` says that this thread works throughout a call. Its own clock then counts, which stands
    still while a neighbour has the core.
    """
    # On Windows and in some sandboxes, that clock moves in steps of 10 ms or more.
    is_fine = len({thread_time() for _ in range(3)}) == 3
    clock = thread_time if on_cpu and is_fine else perf_counter
    contenders = _turns(before, clock), _turns(after, clock)
    for each in contenders:
        next(each)
    deadline = perf_counter() + _RACE_SECONDS
    turns: list[list[float]] = []
    while len(turns) < _FEWEST_TURNS or perf_counter() < deadline:
        order = -1 if len(turns) % 2 else 1
        turns.append([next(each) for each in contenders[::order]][::order])
    low, middle, _ = quantiles(first / second for first, second in turns)
    first, second = (quantiles(times)[0] for times in zip(*turns, strict=True))
    return Gain(first, second, min(middle, first / second) > (_NOISE if low > 1 else _MUCH_NOISE))


def _turns(call: Callable[[], object], clock: Callable[[], float]) -> Iterator[float]:
    """A turn is a number of calls, not a time. Its first call wakes the session's threads, one of
    which may take this core: by time, that slow call would be the whole turn."""
    runs = 1
    while True:
        start = perf_counter()
        seconds = median(laps(call, runs=runs, clock=clock))
        runs = max(runs, int(runs * _TURN_SECONDS / (perf_counter() - start)))
        yield seconds
