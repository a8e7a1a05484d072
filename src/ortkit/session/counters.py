"""`Counters`: what a service or a batcher has done, for a program or for Prometheus to read."""

import bisect
import collections
import itertools
import math
import os
import re
import threading
import time
from typing import Any, NoReturn

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit.session import forks

# Prometheus's own start at 5 ms, which would put all the calls of a small model in one bucket.
_SECONDS = (*(step / 10**n for n in range(5, -1, -1) for step in (2.5, 5, 10)), math.inf)
_ROWS = (*(2**n for n in range(11)), math.inf)


@public
class Counters:
    """Counts the calls of the services and batchers that are given it as `counters=`.

    It is a collector for prometheus_client, whose metrics begin with `name`. Each process counts
    for itself, so a forked child starts from zero.

    The metrics are `NAME_calls_total`, `NAME_errors_total`, `NAME_call_seconds`, in buckets from 25
    µs to 10 s, and `NAME_batch_size`.
    """

    def __init__(self, name: str = "ortkit") -> None:
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", checks.text("name", name)):
            checks.refuse("name", "letters, digits and underscores, with no digit first", name)
        self._name = name
        self._start()
        forks.renew_in_children(self)

    def _start(self) -> None:
        self._lock = threading.RLock()
        self._latencies, self._seconds = [0] * len(_SECONDS), 0.0
        self._errors: collections.Counter[str] = collections.Counter()
        self._batches: collections.Counter[int] = collections.Counter()

    _after_fork = _start

    @property
    def calls(self) -> int:
        """How many calls have ended, with a result or an error."""
        return sum(self.latencies.values())

    @property
    def errors(self) -> dict[str, int]:
        """How many calls raised each class of exception, by its name."""
        with self._lock:
            return dict(self._errors)

    @property
    def batch_sizes(self) -> dict[int, int]:
        """How many batches had each number of requests."""
        with self._lock:
            return dict(sorted(self._batches.items()))

    @property
    def latencies(self) -> dict[float, int]:
        """A histogram of the calls' times: the count in each bin, by its upper bound in seconds."""
        with self._lock:
            return dict(zip(_SECONDS, self._latencies, strict=True))

    @property
    def seconds(self) -> float:
        """The time that all the calls took, waiting included."""
        return self._seconds

    def collect(self) -> list[Any]:
        """The metrics, for `prometheus_client.REGISTRY.register(counters)`."""
        from prometheus_client import core

        with self._lock:
            errors, batches = self.errors, self.batch_sizes
            latencies, seconds = self.latencies, self.seconds
        # Workers that share a port answer scrapes in turn, and must not pass for one another.
        name, process = self._name, [str(os.getpid())]
        calls = core.CounterMetricFamily(f"{name}_calls", "Calls that ended.", labels=["pid"])
        calls.add_metric(process, sum(latencies.values()))
        failed = core.CounterMetricFamily(
            f"{name}_errors", "Calls that raised.", labels=["pid", "error"]
        )
        for error, count in errors.items():
            failed.add_metric([*process, error], count)
        latency = core.HistogramMetricFamily(
            f"{name}_call_seconds", "Time from a call to its end.", labels=["pid"]
        )
        latency.add_metric(process, _buckets(_SECONDS, latencies), seconds)
        sizes = core.HistogramMetricFamily(
            f"{name}_batch_size", "Requests in a batch.", labels=["pid"]
        )
        sizes.add_metric(process, _buckets(_ROWS, batches), sum(s * n for s, n in batches.items()))
        return [calls, failed, latency, sizes]

    def __reduce__(self) -> NoReturn:
        raise TypeError("Counters cannot be pickled: each process counts for itself.")

    def __repr__(self) -> str:
        errors = sum(self.errors.values())
        return f"<ortkit.Counters {self._name!r}: {self.calls:,} calls, {errors:,} errors>"

    def _count_call(self, seconds: float, error: type[BaseException] | None) -> None:
        bucket = bisect.bisect_left(_SECONDS, seconds)
        with self._lock:
            self._latencies[bucket] += 1
            self._seconds += seconds
            if error is not None:
                self._errors[error.__name__] += 1

    def _count_batch(self, size: int) -> None:
        with self._lock:
            self._batches[size] += 1


class Counted:
    """`with Counted(counters):` counts one call."""

    __slots__ = ("_began", "_counters")

    def __init__(self, counters: Counters) -> None:
        self._counters = counters

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self._counters._count_call(time.perf_counter() - self._began, error)


def _buckets(bounds: tuple[float, ...], counts: dict[Any, int]) -> list[tuple[str, int]]:
    """As Prometheus has them: each bound, with the count of all that is no greater."""
    within = [0] * len(bounds)
    for value, count in counts.items():
        within[bisect.bisect_left(bounds, value)] += count
    names = [str(float(bound)).replace("inf", "+Inf") for bound in bounds]
    return list(zip(names, itertools.accumulate(within), strict=True))


check_counters = checks.optional(checks.instance_of(Counters))
