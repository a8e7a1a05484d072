"""A benchmark as tables."""

from collections.abc import Iterator

from ortkit._base.display import Bar, Row, Section, setting_label, shows
from ortkit._base.wording import duration, figure
from ortkit.analysis.commands.bench import Benchmark, Measurement


@shows(Benchmark)
def sections(result: Benchmark) -> Iterator[Section]:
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


def _shape(name: str, result: Benchmark) -> str:
    return " ".join(dict.fromkeys(str(list(point.shapes[name])) for point in result.points))


@shows(Measurement)
def _single(point: Measurement) -> Iterator[Section]:
    latency = point.latency
    names = ("mean", "min", "p50", "p90", "p99", "max")
    yield "Latency", [(name, duration(getattr(latency, name))) for name in names]
    tallest = max(each.count for each in latency.histogram)
    bins = [
        (
            f"to {duration(each.high)}",
            f"{each.count:{len(f'{tallest:,}')},}",
            Bar(each.count / tallest),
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


def _sweep(result: Benchmark) -> Iterator[Section]:
    best = max(point.runs_per_second for point in result.points)
    speed: list[Row] = [("", "p50", "p90", "p99", "runs/s", "")]
    cost = [("", "runs", "first run", "CPU a run", "cores", "peak memory")]
    for point in result.points:
        label, latency, rate = setting_label(point.setting), point.latency, point.runs_per_second
        p50, p90, p99 = map(duration, (latency.p50, latency.p90, latency.p99))
        speed.append((label, p50, p90, p99, figure(rate), Bar(rate / best)))
        first, cpu = duration(point.first_run_seconds), duration(point.cpu_seconds / point.runs)
        cost.append(
            (label, f"{point.runs:,}", first, cpu, _cores(point), _memory(point.peak_memory))
        )
    yield "Speed", speed
    yield "Cost", cost


def _cores(point: Measurement) -> str:
    return f"{point.cpu_seconds / point.seconds:.2f}"


def _memory(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 2**20:,.0f} MiB"
