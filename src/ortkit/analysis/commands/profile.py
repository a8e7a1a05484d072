"""Where a model's time goes, from the engine's own trace."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import ortkit
from ortkit._base import checks
from ortkit._base.destinations import check_destinations, replacing
from ortkit._base.files import PathLike
from ortkit.analysis.commands.runtimes import LibraryInfo
from ortkit.analysis.inputs import Inputs, feed_for, files_read, shapes_of
from ortkit.analysis.model_spec import Model, spec_of
from ortkit.analysis.trace import (
    Attribution,
    NodeTime,
    OperatorTime,
    by_operator,
    read_events,
    write_events,
)

_MOST_RUNS = 10_000  # the engine keeps each event in memory until the end


@dataclass(frozen=True)
class Profile:
    """Where a model's time goes, by operator and by node."""

    runtime: LibraryInfo
    """The library that ran the model."""
    providers: tuple[str, ...]
    """The providers that were active."""
    threads: int
    """How many threads an operator could use."""
    shapes: dict[str, tuple[int, ...]]
    """The shape of each input."""
    runs: int
    """How many runs the times are averaged over."""
    warmup: int
    """How many earlier runs were left out."""
    run_seconds: float
    """The mean time of a whole run, which tracing slows."""
    node_seconds: float
    """The part of `run_seconds` that was spent in nodes."""
    operators: tuple[OperatorTime, ...]
    """The time of each operator, slowest first."""
    nodes: tuple[NodeTime, ...]
    """The time of each node, slowest first."""


def profile_model(
    model: Model,
    inputs: Inputs = None,
    *,
    runs: int = 10,
    warmup: int = 2,
    trace: PathLike | None = None,
) -> Profile:
    """Find where a model's time goes, as `ortkit profile` does.

    It traces `runs` runs in a new session, after `warmup` others. `trace` is a file in which to
    keep the trace of them all.

    The nodes are those of the optimised graph; `optimize="none"` shows the file's own. Tracing adds
    tens of microseconds to each, and a provider that queues work on a device shows the time to
    queue it. The engine records at most a million events: a profile that needs more fails.
    """
    runs, warmup = checks.integer(1)("runs", runs), checks.integer(0)("warmup", warmup or 0)
    if runs + warmup > _MOST_RUNS:
        raise ortkit.OptionError(
            f"A profile takes at most {_MOST_RUNS:,} runs, warm-up included; "
            f"got {runs:,} after {warmup:,}."
        )
    trace = checks.optional(checks.path_text)("trace", trace)
    model = spec_of(model, "Profiling")
    check_destinations(trace, reading=files_read(model, inputs))
    with model.open() as untraced:  # the search for sizes must stay out of the trace
        feed = feed_for(untraced, inputs, untraced.run).values
    with (
        tempfile.TemporaryDirectory(prefix="ortkit-") as folder,
        model.open(profile=Path(folder, "trace")) as session,
    ):
        for _ in range(warmup + runs):
            session.run(feed)
        written = session.end_profiling()
        times = Attribution(read_events(written), warmup)
        if times.runs < runs:
            raise ortkit.Error(
                f"The trace holds only {times.runs:,} of {runs:,} runs: the engine stops at a "
                "million events. Ask for fewer runs, less warm-up or smaller inputs."
            )
        if trace is not None:
            with replacing(trace) as scratch:
                write_events(read_events(written), scratch)
        nodes = times.nodes()
        return Profile(
            runtime=LibraryInfo.of(session.runtime),
            providers=session.providers,
            threads=session.threads,
            shapes=shapes_of(feed),
            runs=runs,
            warmup=warmup,
            run_seconds=times.run_seconds(),
            node_seconds=sum(node.seconds for node in nodes),
            operators=by_operator(nodes),
            nodes=nodes,
        )
