"""A search for options as tables."""

from collections.abc import Iterator
from pathlib import Path

from ortkit._base.display import Section, setting_label, shows
from ortkit._base.wording import duration, figure, option
from ortkit.analysis.commands.tune import Candidate, Search


@shows(Search)
def sections(result: Search, target: Path | None = None) -> Iterator[Section]:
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
        use = f"for score with {option('tuning')}"
        rows.append(("batch size", f"{result.tuning.batch_size:,}, {use}"))
    if result.final and result.improved:
        rows.append(("winner", setting_label(result.final.change)))
        rows.append(("confirmed", f"{_costs(result.final, goal)} for the defaults"))
    else:
        rows.append(("winner", "none: nothing beats the defaults beyond the noise"))
        if result.final:
            rows.append(("not confirmed", setting_label(result.final.change)))
    if missed := sum(each.verdict == "out of time" for each in result.candidates):
        rows.append(("note", f"{missed} not measured: a larger {option('budget')} would try them"))
    if dims := result.tuning.options.get("dims"):
        rows.append(
            ("note", f"a session with this file refuses any size but {setting_label(dims)}")
        )
    rows.append(("took", f"{result.seconds:.1f} s"))
    if target:
        rows.append(("saved", str(target)))
    yield "Result", rows


def _costs(candidate: Candidate, goal: str) -> str:
    def shown(cost: float) -> str:
        if goal == "memory":
            return f"{figure(cost / 2**20)} MiB"
        return duration(cost) if goal == "latency" else f"{figure(1 / cost)} runs/s"

    if candidate.cost is None or candidate.reference_cost is None:
        return (candidate.reason or "").partition("\n")[0]
    return f"{shown(candidate.cost)} against {shown(candidate.reference_cost)}"
