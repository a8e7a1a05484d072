"""``ortkit bench``."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit.cli import options
from ortkit.cli.terminal import ending_on_interrupt, print_result, progress_bar

if TYPE_CHECKING:
    pass

_SWEEP_FORM = "NAME=N,N,..."

Seconds = Annotated[
    float | None,
    typer.Option(
        metavar="S", help="Stop after this many seconds: 3 by default, unless --runs is given."
    ),
]
Runs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many runs.")]
Warmup = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Untimed runs by each caller. By default, up to 0.5 s."),
]
Concurrency = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="How many callers run the session at once. By default, one."
    ),
]
Sweep = Annotated[
    list[str] | None,
    typer.Option(
        metavar=_SWEEP_FORM,
        help="Measure each of these values of 'threads', 'concurrency' or a named dimension."
        " Repeatable.",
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
    from ortkit.analysis.tables.bench import sections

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
    print_result(result, sections(result), json)


def _values(name: str, text: str) -> list[int]:
    try:
        values = [int(part) for part in text.split(",")]
        if all(0 < value < 2**63 for value in values):
            return values
    except ValueError:
        pass
    message = f"The values of {name!r} must be positive 64-bit integers; got {text!r}."
    raise typer.BadParameter(message, param_hint="--sweep")
