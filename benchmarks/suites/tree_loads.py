"""What ortkit's kernel for trees adds to a load.

The engine never parses the trees that ortkit takes, which pays for planning them. A load does cost
about half a millisecond more, and a third of one for each further ensemble. That shows on tiny
models, such as AdaBoost with 30 stumps.
"""

import time
from functools import partial
from pathlib import Path

import ortkit
from benchmarks.harness import Effort, in_fresh_process, interleave, peak_memory
from benchmarks.report import Figure, Table
from benchmarks.tree_workloads import FORESTS

MOST = 1.5


def measure(effort: Effort) -> list[Table]:
    table = Table("A load, and its ratio to one with `fast_trees=False`", "Model")
    for forest in FORESTS:
        path = forest.model()
        loads = {str(fast): partial(seconds_to_load, path, fast) for fast in (True, False)}
        ours, engine = interleave(loads, min(effort.rounds, 9)).values()
        peak, engine_peak = (in_fresh_process(added_peak, path, fast) for fast in (True, False))
        table.rows[forest.name] = {
            "Milliseconds": Figure.best(ours, scale=1e3),
            "Ratio of times": Figure(min(ours) / min(engine), at_most=MOST),
            "Peak MB added": Figure(peak / 1e6),
            "Ratio of peaks": Figure(peak / engine_peak, at_most=MOST),
        }
    return [table]


def seconds_to_load(path: Path, fast: bool) -> float:
    start = time.perf_counter()
    with ortkit.Session(path, threads=1, fast_trees=fast):
        return time.perf_counter() - start


def added_peak(path: Path, fast: bool) -> int:
    ortkit.load_runtime()
    before = peak_memory()
    seconds_to_load(path, fast)
    return peak_memory() - before
