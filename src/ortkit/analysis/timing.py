"""Timing calls: one in a loop, from several threads, or against each other."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from queue import SimpleQueue
from time import perf_counter, process_time

from ortkit._base.worker import Worker

_ROUNDS = 25
_FEWEST_ROUNDS = 3
_STEP = math.log(1.002)  # the middle of a bucket is within 0.1% of anything in it
_SHORTEST = 1e-9
_BINS = 10
_PROGRESS_EVERY = 0.1
Progress = Callable[[str, float], object]
"""Is told what is being done, and the fraction of the whole benchmark that is behind."""


def laps(
    call: Callable[[], object],
    *,
    seconds: float = math.inf,
    runs: float = math.inf,
    clock: Callable[[], float] = perf_counter,
) -> Iterator[float]:
    """Yield the seconds that each call takes: one at least, then until either bound is reached."""
    deadline = clock() + seconds
    done = 0
    while True:
        start = clock()
        call()
        end = clock()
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
        raise ValueError("A race needs something to call, and a finite time that is not negative.")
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


@dataclass(frozen=True)
class Bin:
    """One bar of a histogram of run times."""

    low: float
    """Where it starts, in seconds."""
    high: float
    """Where it ends, in seconds."""
    count: int
    """How many runs took a time in between."""


@dataclass(frozen=True)
class Latency:
    """How long single runs took, in seconds. A percentile is the nearest rank, to within 0.1%."""

    mean: float
    """The average."""
    min: float
    """The fastest run."""
    p50: float
    """The median."""
    p90: float
    """The time within which 90% of the runs ended."""
    p99: float
    """The time within which 99% of the runs ended."""
    max: float
    """The slowest run."""
    histogram: tuple[Bin, ...]
    """Bins of equal ratio up to `p99`, then one for all slower runs."""


class Tally:
    """Counts timings in narrow logarithmic buckets."""

    def __init__(self) -> None:
        self.count = 0
        self._total, self._min, self._max = 0.0, math.inf, 0.0
        self._buckets: Counter[int] = Counter()

    def add(self, seconds: float) -> None:
        seconds = max(seconds, _SHORTEST)
        self.count += 1
        self._total += seconds
        self._min, self._max = min(self._min, seconds), max(self._max, seconds)
        self._buckets[round(math.log(seconds) / _STEP)] += 1

    def merge(self, other: "Tally") -> None:
        self.count += other.count
        self._total += other._total
        self._min, self._max = min(self._min, other._min), max(self._max, other._max)
        self._buckets.update(other._buckets)

    def latency(self) -> Latency:
        buckets = sorted(self._buckets)
        ranks = list(accumulate(self._buckets[bucket] for bucket in buckets))
        p50, p90, p99 = (
            self._middle(buckets[bisect_left(ranks, self.count * percent / 100)])
            for percent in (50, 90, 99)
        )
        mean = self._total / self.count
        return Latency(mean, self._min, p50, p90, p99, self._max, self._histogram(p99))

    def _middle(self, bucket: int) -> float:
        return min(max(math.exp(bucket * _STEP), self._min), self._max)

    def _histogram(self, p99: float) -> tuple[Bin, ...]:
        ratio = p99 / self._min
        bins = max(1, min(_BINS, int(math.log(ratio) / _STEP)))
        highs = [*(self._min * ratio ** (n / bins) for n in range(1, bins)), p99]
        if self._middle(max(self._buckets)) > p99:
            highs.append(self._max)
        highs[-1] = self._max
        counts: Counter[int] = Counter()
        for bucket, count in self._buckets.items():
            counts[bisect_left(highs, self._middle(bucket))] += count
        edges = pairwise([self._min, *highs])
        return tuple(Bin(low, high, counts[n]) for n, (low, high) in enumerate(edges))


@dataclass(frozen=True)
class Load:
    tally: Tally
    seconds: float
    cpu_seconds: float


def apply_load(
    call: Callable[[], object],
    *,
    callers: int,
    seconds: float,
    runs: float,
    progress: Callable[[float], object] | None = None,
) -> Load:
    """Call until either bound is reached. The callers share `runs` evenly."""
    shares = [runs if runs == math.inf else (runs + n) // callers for n in range(callers)]
    tallies = [Tally() for _ in shares]
    # Not Events, whose lock Ctrl-C can leave held.
    go: SimpleQueue[None] = SimpleQueue()
    stop = False

    def work(tally: Tally, share: float) -> None:
        nonlocal stop
        go.put(go.get())
        try:
            for lap in laps(call, seconds=seconds, runs=share):
                tally.add(lap)
                if stop:
                    return
        except BaseException:
            stop = True
            raise

    with Worker("ortkit-caller", callers) as pool:
        try:
            tasks = [pool.submit(work, *lane) for lane in zip(tallies, shares, strict=True)]
            start, cpu_start = perf_counter(), process_time()
            go.put(None)
            for task in tasks:
                while not task.wait(_PROGRESS_EVERY):
                    if progress:
                        done = sum(tally.count for tally in tallies)
                        progress(min(1.0, max((perf_counter() - start) / seconds, done / runs)))
                task.result()
            elapsed, cpu = perf_counter() - start, process_time() - cpu_start
        finally:
            stop = True
            go.put(None)
    for tally in tallies[1:]:
        tallies[0].merge(tally)
    return Load(tallies[0], elapsed, cpu)
