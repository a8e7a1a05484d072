"""Keeping a call busy from one thread or several."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from time import perf_counter, process_time

from ortkit.analysis.latency import Tally
from ortkit.analysis.timing import laps

_PROGRESS_EVERY = 0.1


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
    go, stop = threading.Event(), threading.Event()

    def work(tally: Tally, share: float) -> None:
        go.wait()
        for lap in laps(call, seconds=seconds, runs=share):
            tally.add(lap)
            if stop.is_set():
                return

    with ThreadPoolExecutor(callers) as pool:
        try:
            workers = [pool.submit(work, *lane) for lane in zip(tallies, shares, strict=True)]
            start, cpu_start = perf_counter(), process_time()
            go.set()
            while True:
                ended, running = wait(workers, _PROGRESS_EVERY, FIRST_EXCEPTION)
                elapsed, cpu = perf_counter() - start, process_time() - cpu_start
                for worker in ended:
                    worker.result()
                if not running:
                    break
                if progress:
                    done = sum(tally.count for tally in tallies)
                    progress(min(1.0, max(elapsed / seconds, done / runs)))
        finally:
            stop.set()
            go.set()
    for tally in tallies[1:]:
        tallies[0].merge(tally)
    return Load(tallies[0], elapsed, cpu)
