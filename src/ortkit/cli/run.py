"""``ortkit run``."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit.cli import options
from ortkit.cli.terminal import Section, ending_on_interrupt, print_result

if TYPE_CHECKING:
    from ortkit.analysis import NanOrigin, Summary, Trial

Top = Annotated[
    int, typer.Option(min=0, metavar="N", help="How many of each output's largest values to show.")
]
Labels = Annotated[
    str | None, typer.Option(metavar="FILE", help="Names of classes: one to a line, or JSON.")
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Save as npz, safetensors, JSON or WAV."),
]
OutputRate = Annotated[int | None, options.option("HZ", "The rate of the WAV to save.", min=1)]
ExtraOutputs = Annotated[
    options.Repeated,
    options.option("NAME", "A value inside the model to show too. Repeatable.", "--extra-output"),
]
Locate = Annotated[bool, typer.Option(help="Find where an output's NaN or infinity starts.")]

_LONGEST_TEXT = 60
_KINDS = {"nan": "NaN", "+inf": "infinity", "-inf": "-infinity"}


def run(
    model: options.Model,
    inputs: options.Inputs,
    top: Top = 5,
    labels: Labels = None,
    output: Output = None,
    output_rate: OutputRate = None,
    extra_outputs: ExtraOutputs = None,
    locate: Locate = True,
    json: options.Json = False,
) -> None:
    """Run a model once, making up the inputs not given."""
    from ortkit.analysis import load_labels, save_values
    from ortkit.analysis.commands.run import trying
    from ortkit.analysis.files import check_savable
    from ortkit.analysis.inputs import files_read
    from ortkit.analysis.inputs.companions import local
    from ortkit.analysis.inputs.given import rate_for_saving

    if output:
        check_savable(output, [*files_read(model, inputs), *filter(None, [labels])])
    if output and output.suffix.lower() == ".wav":
        output_rate = output_rate or rate_for_saving(model, inputs)
    names = load_labels(local(labels)) if labels else []
    model.path()  # a download has a partial file to clean up
    with ExitStack() as stack:
        with ending_on_interrupt():
            tried = trying(model, inputs, top, names, extra_outputs or ())
            trial, located = stack.enter_context(tried)
        trial = located() if locate else trial
    ranked = [each for summary in trial.outputs.values() for each in summary.top]
    if names and top and all(each.label is None for each in ranked):
        warnings.warn(f"No output has a dimension of {len(names)}, as the labels do.", stacklevel=1)
    if output:
        save_values(output, trial.values, rate=output_rate)
    fields = {name: value for name, value in vars(trial).items() if name != "values"}
    print_result(fields, _sections(trial), json)


def _sections(trial: "Trial") -> Iterator[Section]:
    library = f"{trial.runtime.version}, {trial.runtime.path}"
    yield "Runtime", [("library", library), ("providers", ", ".join(trial.providers))]
    inputs = [
        (name, _type(summary), "made up" if name in trial.generated else "given", _first(summary))
        for name, summary in trial.inputs.items()
    ]
    yield "Inputs", inputs
    if trial.free_size != 1:
        found = f"the model refused 1, and accepted {trial.free_size}; --shape sets others"
        yield "Free dimensions", [("size", found)]
    for name, summary in trial.outputs.items():
        yield f"Output {name}", _output_rows(summary)
    if trial.nan_origin:
        yield from _origin_sections(trial.nan_origin)
    if trial.no_nan_origin:
        yield "Where NaN or infinity starts", [("not found", trial.no_nan_origin)]
    phases = trial.seconds.items()
    yield "Time", [(name.replace("_", " "), f"{seconds * 1e3:.2f} ms") for name, seconds in phases]


def _origin_sections(origin: "NanOrigin") -> Iterator[Section]:
    rows = list(_origin_rows(origin))
    if origin.optimized:
        rows.append(("graph", "the optimised one only; a lower --optimize avoids it"))
    yield f"Where {_KINDS[origin.kind]} starts", rows
    if origin.cause:
        yield (
            f"Where the {_KINDS[origin.cause.kind]} that it was given starts",
            _origin_rows(origin.cause),
        )


def _origin_rows(origin: "NanOrigin") -> Iterator[tuple[str, str]]:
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


def _output_rows(summary: "Summary") -> Iterator[tuple[str, str]]:
    yield "type", _type(summary)
    yield "first", _first(summary)
    if summary.nan_count:
        yield "NaN", f"{summary.nan_count:,} of the values"
    if summary.infinity_count:
        yield "infinite", f"{summary.infinity_count:,} of the values"
    for place, ranked in enumerate(summary.top, 1):
        label = "" if ranked.label is None else f": {ranked.label}"
        yield f"top {place}", f"{_element(ranked.value)} at {list(ranked.index)}{label}"


def _type(summary: "Summary") -> str:
    return f"{summary.dtype}{list(summary.shape)}"


def _first(summary: "Summary") -> str:
    more = ["..."] if math.prod(summary.shape) > len(summary.first) else []
    return " ".join([*map(_element, summary.first), *more]) or "(empty)"


def _element(value: object) -> str:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:_LONGEST_TEXT]!r}..."
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
