"""How fast a model runs, at one setting or across several."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any

import ortkit
from ortkit.analysis.commands.runtimes import LibraryInfo
from ortkit.analysis.inputs import FeedSpec, shapes_of
from ortkit.analysis.memory import PeakMemory
from ortkit.analysis.model_spec import ModelSpec
from ortkit.analysis.timing import Latency, Progress, apply_load, laps

_DEFAULT_SECONDS = 3.0
_WARMUP_SECONDS = 0.5
_MOST_CALLERS = 1024
_MOST_POINTS = 1024


@dataclass(frozen=True)
class Measurement:
    setting: dict[str, int]
    """This point's swept values."""
    providers: tuple[str, ...]
    threads: int
    concurrency: int
    shapes: dict[str, tuple[int, ...]]
    load_seconds: float
    first_run_seconds: float
    warmup: int
    runs: int
    seconds: float
    cpu_seconds: float
    """Of the whole process during `seconds`, threads that spin while they wait included."""
    runs_per_second: float
    latency: Latency
    peak_memory: int | None
    """The process's most resident bytes during the runs; None if an earlier peak hides it."""
    load_peak_memory: int | None
    """The same during the load, which often needs more."""


@dataclass(frozen=True)
class Benchmark:
    runtime: LibraryInfo
    points: tuple[Measurement, ...]


@dataclass(frozen=True)
class _Bounds:
    seconds: float
    runs: float
    warmup: int | None


def benchmark_model(
    model: ModelSpec,
    inputs: FeedSpec | None = None,
    *,
    seconds: float | None = None,
    runs: int | None = None,
    warmup: int | None = None,
    concurrency: int | None = None,
    sweep: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
) -> Benchmark:
    """Time a model, in a new session for each point.

    A point ends after `seconds` or `runs`, whichever is first; with neither, after 3 seconds.
    Before it, each caller makes `warmup` runs, or runs for up to half a second. `sweep` maps
    "threads", "concurrency" or a dimension's name to its values; each combination is a point.
    """
    if seconds is None:
        seconds = _DEFAULT_SECONDS if runs is None else math.inf
    bounds = _Bounds(seconds, math.inf if runs is None else runs, warmup)
    fixed = {**model.dims, "threads": model.threads, "concurrency": concurrency}
    settings = _settings(sweep or {}, fixed)
    usual = 1 if concurrency is None else concurrency
    callers = [setting.get("concurrency", usual) for setting in settings]
    _check(bounds, callers)
    runtime = ortkit.load_runtime(model.runtime)
    model.path()  # a download is no part of loading
    points: list[Measurement] = []

    def tell(stage: str, fraction: float) -> None:
        if progress:
            label = f"{stage} {setting_label(settings[len(points)])}"
            progress(label, (len(points) + fraction) / len(settings))

    for setting, count in zip(settings, callers, strict=True):
        variant = _with_setting(model, setting)
        points.append(_measure(variant, inputs or FeedSpec(), setting, count, bounds, tell))
    return Benchmark(LibraryInfo.of(runtime), tuple(points))


def setting_label(setting: Mapping[str, int]) -> str:
    return " ".join(f"{name}={value}" for name, value in setting.items())


def _settings(sweep: Mapping[str, Sequence[int]], fixed: Mapping[str, Any]) -> list[dict[str, int]]:
    for name in sweep:
        if fixed.get(name) is not None:
            raise ortkit.OptionError(f"{name!r} is both swept and fixed")
    if not 1 <= (count := math.prod(map(len, sweep.values()))) <= _MOST_POINTS:
        raise ortkit.OptionError(f"a sweep has from 1 to {_MOST_POINTS:,} points, not {count:,}")
    return [dict(zip(sweep, values, strict=True)) for values in product(*sweep.values())]


def _check(bounds: _Bounds, callers: Sequence[int]) -> None:
    if not bounds.seconds > 0 or min(bounds.seconds, bounds.runs) == math.inf:
        raise ortkit.OptionError(f"seconds must be positive and finite, got {bounds.seconds}")
    if (bounds.warmup or 0) < 0:
        raise ortkit.OptionError(f"warmup must not be negative, got {bounds.warmup}")
    if not all(1 <= count <= _MOST_CALLERS for count in callers):
        raise ortkit.OptionError(f"concurrency must be from 1 to {_MOST_CALLERS:,}")
    if bounds.runs < max(callers):
        raise ortkit.OptionError(f"runs must be {max(callers)} or more, one for each caller")


def _with_setting(model: ModelSpec, setting: Mapping[str, int]) -> ModelSpec:
    dims = {name: size for name, size in setting.items() if name not in ("threads", "concurrency")}
    return replace(
        model, threads=setting.get("threads", model.threads), dims={**model.dims, **dims}
    )


def _measure(
    model: ModelSpec,
    inputs: FeedSpec,
    setting: dict[str, int],
    callers: int,
    bounds: _Bounds,
    tell: Progress,
) -> Measurement:
    tell("loading", 0)
    memory = PeakMemory()
    start = perf_counter()
    with model.open() as session:
        load_seconds = perf_counter() - start
        load_peak_memory, memory = memory.read(), PeakMemory()
        tell("warming up", 0)
        feed, first_run_seconds = _first_run(session, inputs)
        call = partial(session.run, feed)
        warmup = _warm_up(call, callers, bounds)
        timed = apply_load(
            call,
            callers=callers,
            seconds=bounds.seconds,
            runs=bounds.runs,
            progress=partial(tell, "measuring"),
        )
        return Measurement(
            setting=setting,
            providers=session.providers,
            threads=session.threads,
            concurrency=callers,
            shapes=shapes_of(feed),
            load_seconds=load_seconds,
            first_run_seconds=first_run_seconds,
            warmup=warmup,
            runs=timed.tally.count,
            seconds=timed.seconds,
            cpu_seconds=timed.cpu_seconds,
            runs_per_second=timed.tally.count / timed.seconds,
            latency=timed.tally.latency(),
            peak_memory=memory.read(),
            load_peak_memory=load_peak_memory,
        )


def _first_run(session: ortkit.Session, inputs: FeedSpec) -> tuple[dict[str, Any], float]:
    """The feed, and the time of the first run that the model accepted."""
    times: list[float] = []
    feed = inputs.make(
        session, lambda trial: times.extend(laps(partial(session.run, trial), runs=1))
    )
    return feed.values, times[0]


def _warm_up(call: Callable[[], object], callers: int, bounds: _Bounds) -> int:
    if bounds.warmup == 0:
        return 0
    if bounds.warmup is None:
        seconds, runs = min(_WARMUP_SECONDS, bounds.seconds), bounds.runs
    else:
        seconds, runs = math.inf, bounds.warmup * callers
    return apply_load(call, callers=callers, seconds=seconds, runs=runs).tally.count
