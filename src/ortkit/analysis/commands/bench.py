"""How fast a model runs, at one setting or across several."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any

import ortkit
from ortkit._base import checks
from ortkit._base.wording import listing
from ortkit.analysis.commands.runtimes import LibraryInfo
from ortkit.analysis.inputs import Inputs, feed_for, shapes_of
from ortkit.analysis.memory import PeakMemory
from ortkit.analysis.model_spec import Model, ModelSpec, checked_model, opened, spec_of
from ortkit.analysis.timing import Latency, Progress, apply_load, laps

_DEFAULT_SECONDS = 3.0
_WARMUP_SECONDS = 0.5
_MOST_POINTS = 1024
_callers = checks.integer(1, 1024)
_size: checks.Check[Any] = checks.optional(checks.integer(0))


@dataclass(frozen=True)
class Measurement:
    """The timings of one setting in a `Benchmark`."""

    setting: dict[str, int]
    """The values that the sweep set for this measurement; empty without a sweep."""
    providers: tuple[str, ...]
    """The providers that were active."""
    threads: int
    """How many threads an operator could use."""
    concurrency: int
    """How many callers shared the session."""
    shapes: dict[str, tuple[int, ...]]
    """The shape of each input."""
    load_seconds: float | None
    """How long the model took to load. None for a session that was passed in."""
    first_run_seconds: float
    """How long the first run took."""
    warmup: int
    """How many untimed runs came before the timed ones."""
    runs: int
    """How many runs were timed."""
    seconds: float
    """How long the timed runs took in all."""
    cpu_seconds: float
    """The CPU time of the whole process during `seconds`, that of spinning threads included."""
    runs_per_second: float
    """The throughput of all callers together."""
    latency: Latency
    """How long single runs took."""
    peak_memory: int | None
    """The most bytes that the process had resident during the runs. None if an earlier peak hides
    it."""
    load_peak_memory: int | None
    """The most resident bytes during the load, which often needs more than the runs."""


@dataclass(frozen=True)
class Benchmark:
    """What `benchmark_model` measured."""

    runtime: LibraryInfo
    """The library that ran the model."""
    points: tuple[Measurement, ...]
    """One measurement, or one for each combination of a sweep."""


@dataclass(frozen=True)
class _Bounds:
    seconds: float
    runs: float
    warmup: float | None


def benchmark_model(
    model: Model,
    inputs: Inputs = None,
    *,
    seconds: float | None = None,
    runs: int | None = None,
    warmup: int | None = None,
    concurrency: int | None = None,
    sweep: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
) -> Benchmark:
    """Measure a model's latency, throughput, memory and CPU time, as `ortkit bench` does.

    A measurement ends after `seconds` or `runs`, whichever is first; with neither, after 3 seconds.
    `concurrency` callers share the session, and each first makes `warmup` runs, or runs for up to
    half a second. `sweep` maps "threads", "concurrency" or a dimension's name to the values to try.
    Each combination is measured in a new session, unless a session is passed.

    There may be up to 1,024 callers, and as many combinations. A run's time includes copies to and
    from a device. Memory is the whole process's, without a device's. Linux resets the peak for each
    point, but the allocator keeps a little from earlier ones, so measure a point alone for its
    exact figure. macOS and Windows, both untested, cannot reset it.
    """
    bounds = _bounds(seconds, runs, warmup)
    progress = checks.optional(checks.function)("progress", progress or None)
    sweep = checks.mapping_of(checks.tuple_of(_size))("sweep", sweep or None)
    model, fixed = checked_model(model), {"concurrency": concurrency}
    if loads_again := sweep.keys() - {"concurrency"}:
        model = spec_of(model, f"A sweep of {listing(sorted(loads_again))}")
        fixed |= {**model.dims, "threads": model.threads}
    settings = _settings(sweep, fixed)
    usual = 1 if concurrency is None else concurrency
    callers = [_callers("concurrency", each.get("concurrency", usual)) for each in settings]
    if bounds.runs < max(callers):
        checks.refuse("runs", f"{max(callers)} or more, one for each caller", runs)
    runtime = ortkit.load_runtime(model.runtime)
    points: list[Measurement] = []

    def tell(stage: str, fraction: float) -> None:
        if progress:
            label = " ".join(f"{name}={value}" for name, value in settings[len(points)].items())
            progress(f"{stage} {label}", (len(points) + fraction) / len(settings))

    for setting, count in zip(settings, callers, strict=True):
        variant = _with_setting(model, setting) if isinstance(model, ModelSpec) else model
        points.append(_measure(variant, inputs, setting, count, bounds, tell))
    return Benchmark(LibraryInfo.of(runtime), tuple(points))


def _settings(sweep: Mapping[str, Sequence[int]], fixed: Mapping[str, Any]) -> list[dict[str, int]]:
    for name in sweep:
        if fixed.get(name) is not None:
            raise ortkit.OptionError(f"The setting {name!r} is both swept and fixed.")
    for count in sweep.get("threads", ()):  # a ModelSpec would take 0 for the default
        checks.optional(checks.integer(1))("threads", count)
    if not 1 <= (count := math.prod(map(len, sweep.values()))) <= _MOST_POINTS:
        raise ortkit.OptionError(f"A sweep has from 1 to {_MOST_POINTS:,} points, not {count:,}.")
    return [dict(zip(sweep, values, strict=True)) for values in product(*sweep.values())]


def _bounds(seconds: float | None, runs: int | None, warmup: int | None) -> _Bounds:
    most_runs = math.inf if runs is None else checks.number(1)("runs", runs)
    if seconds is None:
        seconds = _DEFAULT_SECONDS if most_runs == math.inf else math.inf
    elif most_runs == math.inf or checks.number(0)("seconds", seconds) < math.inf:
        seconds = checks.positive("seconds", seconds)
    return _Bounds(seconds, most_runs, warmup and checks.not_negative("warmup", warmup))


def _with_setting(model: ModelSpec, setting: Mapping[str, int]) -> ModelSpec:
    dims = {name: size for name, size in setting.items() if name not in ("threads", "concurrency")}
    return replace(
        model, threads=setting.get("threads", model.threads), dims={**model.dims, **dims}
    )


def _measure(
    model: ModelSpec | ortkit.Session,
    inputs: Inputs,
    setting: dict[str, int],
    callers: int,
    bounds: _Bounds,
    tell: Progress,
) -> Measurement:
    tell("loading", 0)
    memory = PeakMemory()
    start = perf_counter()
    with opened(model) as session:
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
            load_seconds=None if session is model else load_seconds,
            first_run_seconds=first_run_seconds,
            warmup=warmup,
            runs=timed.tally.count,
            seconds=timed.seconds,
            cpu_seconds=timed.cpu_seconds,
            runs_per_second=timed.tally.count / timed.seconds,
            latency=timed.tally.latency(),
            peak_memory=memory.read(),
            load_peak_memory=None if session is model else load_peak_memory,
        )


def _first_run(session: ortkit.Session, inputs: Inputs) -> tuple[dict[str, Any], float]:
    """The feed, and the time of the first run that the model accepted."""
    times: list[float] = []
    feed = feed_for(
        session, inputs, lambda trial: times.extend(laps(partial(session.run, trial), runs=1))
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
