"""``ortkit tune``."""

import math
import warnings
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ortkit
from ortkit.cli import options, raw
from ortkit.cli.terminal import print_result, progress_bar

if TYPE_CHECKING:
    from ortkit.analysis import Search


class Goal(StrEnum):
    latency = "latency"
    throughput = "throughput"
    memory = "memory"


Budget = Annotated[
    float, typer.Option(metavar="SECONDS", help="How long the search may take, loads included.")
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="The file to write: by default NAME.tuning.json, in this folder.",
    ),
]
Samples = Annotated[
    options.Repeated,
    options.option(
        "FILE...",
        "Also choose a batch size for these inputs: any files that `ortkit score` "
        "reads, or npz files.",
    ),
]
Rtol = Annotated[
    float | None,
    typer.Option(
        metavar="X", min=0, help="How far a setting may change the outputs, relative to their size."
    ),
]
Atol = Annotated[
    float | None,
    typer.Option(
        metavar="X", min=0, help="How far a setting may change the outputs, in absolute terms."
    ),
]


def tune(
    model: options.Model,
    inputs: options.Inputs,
    read: options.Reading,
    decoding: raw.Decoding,
    samples: Samples = None,
    columns: options.Columns = None,
    goal: Annotated[
        Goal,
        typer.Option(
            help="What to improve: the time of one run, runs a second from many callers, or peak"
            " memory."
        ),
    ] = Goal.latency,
    budget: Budget = 30.0,
    output: Output = None,
    rtol: Rtol = None,
    atol: Atol = None,
    json: options.Json = False,
) -> None:
    """Search for the best session options, and save them for --tuning."""
    from ortkit.analysis import tune_model
    from ortkit.analysis.tables.tune import sections

    if not 0 < budget < math.inf:
        raise typer.BadParameter("Expected a positive, finite number.", param_hint="--budget")
    target = output or Path(f"{Path(model.model).stem}.tuning.json")
    ortkit.Tuning.check_target(target)
    if samples:
        raw.refuse_other_inputs(inputs)
    else:
        raw.refuse_without_samples(read or columns, decoding)
    feeds = options.samples(model, samples, columns, read, decoding) if samples else None
    with progress_bar() as progress:
        result = tune_model(
            model,
            None if samples else inputs,
            samples=feeds,
            goal=goal.value,
            budget=budget,
            rtol=rtol,
            atol=atol,
            progress=progress,
        )
    _refuse_if_undecided(result)
    if samples and goal != "memory" and result.tuning.batch_size is None:
        why = "the model takes only one, mixes its rows, or is too slow for this --budget"
        warnings.warn(f"No batch size was chosen: {why}.", stacklevel=1)
    result.tuning.save(target)
    print_result({"file": str(target), **vars(result)}, sections(result, target), json)


def _refuse_if_undecided(result: "Search") -> None:
    """Such a search must not replace the file of an earlier one."""
    deciding = [result.final] if result.final else result.candidates
    if result.tuning.batch_size and not result.final:
        return
    if deciding and all(each.verdict == "out of time" for each in deciding):
        what = "confirm the winner" if result.final else "try any setting"
        raise ortkit.OptionError(f"The budget was too short to {what}. Raise --budget.")
