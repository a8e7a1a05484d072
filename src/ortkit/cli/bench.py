"""``ortkit bench``."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit._base.wording import duration, figure
from ortkit.cli import options
from ortkit.cli.terminal import (
    Section,
    bar,
    ending_on_interrupt,
    print_result,
    progress_bar,
    setting_label,
)

if TYPE_CHECKING:
    from ortkit.analysis import Benchmark, Measurement

_SWEEP_FORM = "NAME=N,N,..."

Seconds = Annotated[
    float | None, typer.Option(metavar="S", help="Stop after this long. 3, unless --runs is given.")
]
Runs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many runs.")]
Warmup = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Untimed runs by each caller. By default, up to 0.5 s."),
]
Concurrency = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Callers that share the session.")
]
Sweep = Annotated[
    list[str] | None,
    typer.Option(
        metavar=_SWEEP_FORM, help="Vary 'threads', 'concurrency' or a named dimension. Repeatable."
    ),
]


def bench(
    model: options.Model,
    inputs: options.Inputs,
    seconds: Seconds = None,
    runs: Runs = None,
    warmup: Warmup = None,
    concurrency: Concurrency = None,
    sweep: Sweep = None,
    json: options.Json = False,
) -> None:
    """Time a model: latency, throughput, memory and CPU."""
    from ortkit.analysis import benchmark_model

    if seconds is not None and not 0 < seconds < math.inf:
        raise typer.BadParameter("Expected a positive, finite number.", param_hint="--seconds")
    swept = options.assignments(sweep, "--sweep", _SWEEP_FORM)
    values = {name: _values(name, text) for name, text in swept.items()}
    with ending_on_interrupt(), progress_bar() as progress:
        result = benchmark_model(
            model,
            inputs,
            seconds=seconds,
            runs=runs,
            warmup=warmup,
            concurrency=concurrency,
            sweep=values,
            progress=progress,
        )
    print_result(result, _sections(result), json)


def _values(name: str, text: str) -> list[int]:
    try:
        values = [int(part) for part in text.split(",")]
        if all(0 < value < 2**63 for value in values):
            return values
    except ValueError:
        pass
    message = f"The values of {name!r} must be positive 64-bit integers; got {text!r}."
    raise typer.BadParameter(message, param_hint="--sweep")


def _sections(result: "Benchmark") -> Iterator[Section]:
    first = result.points[0]
    setup = [
        ("library", f"{result.runtime.version}, {result.runtime.path}"),
        ("providers", ", ".join(first.providers)),
    ]
    counts = {"threads": first.threads, "concurrency": first.concurrency}
    setup += [(name, str(count)) for name, count in counts.items() if name not in first.setting]
    yield "Runtime", setup
    yield "Inputs", [(name, _shape(name, result)) for name in first.shapes]
    if first.setting:
        yield from _sweep(result)
    else:
        yield from _single(first)


def _shape(name: str, result: "Benchmark") -> str:
    return " ".join(dict.fromkeys(str(list(point.shapes[name])) for point in result.points))


def _single(point: "Measurement") -> Iterator[Section]:
    latency = point.latency
    names = ("mean", "min", "p50", "p90", "p99", "max")
    yield "Latency", [(name, duration(getattr(latency, name))) for name in names]
    tallest = max(each.count for each in latency.histogram)
    bins = [
        (
            f"to {duration(each.high)}",
            f"{each.count:{len(f'{tallest:,}')},}",
            bar(each.count / tallest),
        )
        for each in latency.histogram
    ]
    yield "Histogram", bins
    running, loading = _memory(point.peak_memory), _memory(point.load_peak_memory)
    totals = [
        ("runs", f"{point.runs:,} in {duration(point.seconds)}, after {point.warmup:,} to warm up"),
        ("throughput", f"{figure(point.runs_per_second)} runs/s"),
        ("load", duration(point.load_seconds or 0)),
        ("first run", duration(point.first_run_seconds)),
        ("CPU time", f"{duration(point.cpu_seconds / point.runs)} a run, {_cores(point)} cores"),
        ("peak memory", f"{running} running, {loading} loading"),
    ]
    yield "Overall", totals


def _sweep(result: "Benchmark") -> Iterator[Section]:
    best = max(point.runs_per_second for point in result.points)
    speed = [("", "p50", "p90", "p99", "runs/s", "")]
    cost = [("", "runs", "first run", "CPU a run", "cores", "peak memory")]
    for point in result.points:
        label, latency, rate = setting_label(point.setting), point.latency, point.runs_per_second
        p50, p90, p99 = map(duration, (latency.p50, latency.p90, latency.p99))
        speed.append((label, p50, p90, p99, figure(rate), bar(rate / best)))
        first, cpu = duration(point.first_run_seconds), duration(point.cpu_seconds / point.runs)
        cost.append(
            (label, f"{point.runs:,}", first, cpu, _cores(point), _memory(point.peak_memory))
        )
    yield "Speed", speed
    yield "Cost", cost


def _cores(point: "Measurement") -> str:
    return f"{point.cpu_seconds / point.seconds:.2f}"


def _memory(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 2**20:,.0f} MiB"
