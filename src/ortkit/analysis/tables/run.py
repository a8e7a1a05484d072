"""One run as tables."""

import math
from collections.abc import Iterator

from ortkit._base.display import Section, shows
from ortkit._base.wording import option
from ortkit.analysis.commands.run import Trial
from ortkit.analysis.nan_origin import NanOrigin
from ortkit.analysis.summary import Summary

_LONGEST_TEXT = 60
_KINDS = {"nan": "NaN", "+inf": "infinity", "-inf": "-infinity"}


@shows(Trial)
def sections(trial: Trial) -> Iterator[Section]:
    library = f"{trial.runtime.version}, {trial.runtime.path}"
    yield "Runtime", [("library", library), ("providers", ", ".join(trial.providers))]
    inputs = [
        (name, _type(summary), "made up" if name in trial.generated else "given", _first(summary))
        for name, summary in trial.inputs.items()
    ]
    yield "Inputs", inputs
    if trial.free_size != 1:
        found = f"the model refused 1, and accepted {trial.free_size}"
        found += f"; {option('shapes')} sets others"
        yield "Free dimensions", [("size", found)]
    for name, summary in trial.outputs.items():
        yield f"Output {name}", _output_rows(summary)
    if trial.nan_origin:
        yield from _origin_sections(trial.nan_origin)
    if trial.no_nan_origin:
        yield "Where NaN or infinity starts", [("not found", trial.no_nan_origin)]
    phases = trial.seconds.items()
    yield "Time", [(name.replace("_", " "), f"{seconds * 1e3:.2f} ms") for name, seconds in phases]


@shows(NanOrigin)
def _origin_sections(origin: NanOrigin) -> Iterator[Section]:
    rows = list(_origin_rows(origin))
    if origin.optimized:
        rows.append(("graph", f"the optimised one only; a lower {option('optimize')} avoids it"))
    yield f"Where {_KINDS[origin.kind]} starts", rows
    if origin.cause:
        yield (
            f"Where the {_KINDS[origin.cause.kind]} that it was given starts",
            _origin_rows(origin.cause),
        )


def _origin_rows(origin: NanOrigin) -> Iterator[tuple[str, str]]:
    place = f"{origin.op}, node {origin.position} of {' > '.join(origin.inside) or 'the graph'}"
    node = f"{origin.node} ({place})" if origin.node else place
    held = f"{origin.value}, {origin.type}, in {origin.count:,} of the values"
    if origin.source != "node":
        yield origin.source, held
        if origin.op:
            yield "read by", node
        return
    yield "node", node
    yield "result", held
    for name, (low, high) in origin.operands.items():
        span = f"from {low:.6g} to {high:.6g}" if low != high else f"which is {low:.6g}"
        yield "given", f"{name}, {span}"


@shows(Summary)
def _summary(summary: Summary) -> Iterator[Section]:
    yield "Summary", _output_rows(summary)


def _output_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    yield "type", _type(summary)
    yield "first", _first(summary)
    if summary.nan_count:
        yield "NaN", f"{summary.nan_count:,} of the values"
    if summary.infinity_count:
        yield "infinite", f"{summary.infinity_count:,} of the values"
    for place, ranked in enumerate(summary.top, 1):
        label = "" if ranked.label is None else f": {ranked.label}"
        yield f"top {place}", f"{_element(ranked.value)} at {list(ranked.index)}{label}"


def _type(summary: Summary) -> str:
    return f"{summary.dtype}{list(summary.shape)}"


def _first(summary: Summary) -> str:
    more = ["..."] if math.prod(summary.shape) > len(summary.first) else []
    return " ".join([*map(_element, summary.first), *more]) or "(empty)"


def _element(value: object) -> str:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:_LONGEST_TEXT]!r}..."
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
