"""The spread of any number of timings, in memory that does not grow with it."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, pairwise

_STEP = math.log(1.002)  # the middle of a bucket is within 0.1% of anything in it
_SHORTEST = 1e-9
_BINS = 10


@dataclass(frozen=True)
class Bin:
    low: float
    high: float
    count: int


@dataclass(frozen=True)
class Latency:
    """Seconds for one run. A percentile is the nearest rank, to within 0.1%."""

    mean: float
    min: float
    p50: float
    p90: float
    p99: float
    max: float
    histogram: tuple[Bin, ...]
    """Bins of equal ratio up to p99, then one for the rest, so that a stall hides nothing."""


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

    def merge(self, other: Tally) -> None:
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
