"""``ortkit tune``."""

import math
import warnings
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ortkit
from ortkit._base.wording import duration, figure
from ortkit.cli import options, raw
from ortkit.cli.terminal import Section, print_result, progress_bar, setting_label

if TYPE_CHECKING:
    from ortkit.analysis import Candidate, Search


class Goal(StrEnum):
    latency = "latency"
    throughput = "throughput"
    memory = "memory"


Budget = Annotated[float, typer.Option(metavar="SECONDS", help="For the search, loads included.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="By default NAME.tuning.json, here."),
]
Samples = Annotated[
    options.Repeated,
    options.option("FILE...", "Choose a batch size for these: whatever score reads, or npz files."),
]
Rtol = Annotated[float | None, typer.Option(metavar="X", min=0, help="Relative tolerance.")]
Atol = Annotated[float | None, typer.Option(metavar="X", min=0, help="Absolute tolerance.")]


def tune(
    model: options.Model,
    inputs: options.Inputs,
    read: options.Reading,
    decoding: raw.Decoding,
    samples: Samples = None,
    columns: options.Columns = None,
    goal: Annotated[Goal, typer.Option(help="What to improve.")] = Goal.latency,
    budget: Budget = 30.0,
    output: Output = None,
    rtol: Rtol = None,
    atol: Atol = None,
    json: options.Json = False,
) -> None:
    """Search for the best session options, and save them for --tuning."""
    from ortkit.analysis import tune_model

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
    print_result({"file": str(target), **vars(result)}, _sections(result, target), json)


def _refuse_if_undecided(result: "Search") -> None:
    """Such a search must not replace the file of an earlier one."""
    deciding = [result.final] if result.final else result.candidates
    if result.tuning.batch_size and not result.final:
        return
    if deciding and all(each.verdict == "out of time" for each in deciding):
        what = "confirm the winner" if result.final else "try any setting"
        raise ortkit.OptionError(f"The budget was too short to {what}. Raise --budget.")


def _sections(result: "Search", target: Path) -> Iterator[Section]:
    goal = result.tuning.goal
    yield "Inputs", [(name, str(list(shape))) for name, shape in result.shapes.items()]
    batches = (result.batch_seconds or {}).items()
    yield (
        "Time for one row",
        [(f"in a batch of {size:,}", duration(cost)) for size, cost in batches],
    )
    tried = [
        (setting_label(each.change), each.verdict, _costs(each, goal)) for each in result.candidates
    ]
    yield "Each change, against the best before it", tried
    rows = [("goal", f"{goal}, with {result.callers} callers" if result.callers > 1 else goal)]
    if result.tuning.batch_size:
        rows.append(("batch size", f"{result.tuning.batch_size:,}, for score with --tuning"))
    if result.final and result.improved:
        rows.append(("winner", setting_label(result.final.change)))
        rows.append(("confirmed", f"{_costs(result.final, goal)} for the defaults"))
    else:
        rows.append(("winner", "none: nothing beats the defaults beyond the noise"))
        if result.final:
            rows.append(("not confirmed", setting_label(result.final.change)))
    if missed := sum(each.verdict == "out of time" for each in result.candidates):
        rows.append(("note", f"{missed} not measured: a larger --budget would try them"))
    if dims := result.tuning.options.get("dims"):
        rows.append(
            ("note", f"a session with this file refuses any size but {setting_label(dims)}")
        )
    rows.append(("took", f"{result.seconds:.1f} s"))
    rows.append(("saved", str(target)))
    yield "Result", rows


def _costs(candidate: "Candidate", goal: str) -> str:
    def shown(cost: float) -> str:
        if goal == "memory":
            return f"{figure(cost / 2**20)} MiB"
        return duration(cost) if goal == "latency" else f"{figure(1 / cost)} runs/s"

    if candidate.cost is None or candidate.reference_cost is None:
        return (candidate.reason or "").partition("\n")[0]
    return f"{shown(candidate.cost)} against {shown(candidate.reference_cost)}"
