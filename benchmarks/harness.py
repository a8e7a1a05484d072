"""Timing that holds up on a noisy machine: contenders take short turns, round after round."""

import multiprocessing
import os
import platform
import re
import sys
import timeit
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

Loop = Callable[[int], float]
"""Makes the given number of calls, and returns the seconds that they took."""


@dataclass(frozen=True)
class Effort:
    rounds: int = 100
    seconds: float = 0.01  # of one turn: short, so that some turns escape every interruption

    def at_most(self, rounds: int) -> "Effort":
        return Effort(min(self.rounds, rounds), self.seconds)


def loop(statement: str, **names: Any) -> Loop:
    """Time a statement inlined in its loop, so that no wrapper's call is counted."""
    return timeit.Timer(statement, globals=names).timeit


def interleave(samplers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Take one sample from each in every round, rotating who goes first."""
    names = list(samplers)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(samplers[name]())
    return samples


def race(loops: Mapping[str, Loop], effort: Effort) -> dict[str, list[float]]:
    """Each contender's seconds per call, in every round."""
    samplers = {
        name: partial(_seconds_per_call, each, _calls_lasting(each, effort.seconds))
        for name, each in loops.items()
    }
    return interleave(samplers, effort.rounds)


def _seconds_per_call(contender: Loop, calls: int) -> float:
    return contender(calls) / calls


def _calls_lasting(contender: Loop, seconds: float) -> int:
    """Warm the contender up, and find how many of its calls fill a turn."""
    contender(3)
    calls = 1
    while (elapsed := min(contender(calls), contender(calls))) < seconds / 4:
        calls *= 2
    return max(1, round(calls * seconds / elapsed))


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    # On Linux ru_maxrss starts at the parent's size, which would hide a child's growth.
    if kilobytes := field_of("/proc/self/status", "VmHWM"):
        return int(kilobytes.split()[0]) * 1024
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def machine() -> dict[str, str]:
    processor = field_of("/proc/cpuinfo", "model name") or platform.processor()
    return {
        "processor": f"{processor}, {os.cpu_count()} logical cores",
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        **{package: metadata.version(package) for package in ("numpy", "onnxruntime")},
    }


def field_of(file: str, name: str) -> str | None:
    text = Path(file).read_text("utf-8") if Path(file).exists() else ""
    found = re.search(rf"^{name}\s*:\s*(.+)$", text, re.MULTILINE)
    return found[1] if found else None
