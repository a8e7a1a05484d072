"""``ortkit run``."""

import math
from collections.abc import Iterator
from os.path import expanduser
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit.cli import options
from ortkit.cli.failures import ending_on_interrupt, reporting
from ortkit.cli.output import Section, print_json, print_sections

if TYPE_CHECKING:
    from ortkit.analysis import Summary, Trial

_INPUT_FORM = "NAME=FILE.npy"

Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar=_INPUT_FORM, help="An input's value. Repeatable."),
]
Top = Annotated[
    int, typer.Option(min=0, metavar="N", help="How many of each output's largest values to show.")
]


def run(
    model: options.Model,
    inputs: Inputs = None,
    top: Top = 5,
    runtime: options.Runtime = None,
    threads: options.Threads = None,
    optimize: options.Optimize = None,
    dims: options.Dims = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Run a model once, making up the inputs not given."""
    settings = options.session_options(runtime, threads, optimize, dims)
    files = options.assignments(inputs, "--input", _INPUT_FORM)
    with reporting(debug):
        from ortkit.analysis import load_array, try_model

        # Not every shell expands a tilde that follows "NAME=".
        given = {name: load_array(expanduser(file)) for name, file in files.items()}
        with ending_on_interrupt():
            trial = try_model(model, given, top=top, **settings)
        if json:
            print_json(trial)
        else:
            print_sections(_sections(trial))


def _sections(trial: "Trial") -> Iterator[Section]:
    library = f"{trial.runtime.version}, {trial.runtime.path}"
    yield "Runtime", [("library", library), ("providers", ", ".join(trial.providers))]
    inputs = [
        (name, _type(summary), "made up" if name in trial.generated else "given", _first(summary))
        for name, summary in trial.inputs.items()
    ]
    yield "Inputs", inputs
    for name, summary in trial.outputs.items():
        yield f"Output {name}", _output_rows(summary)
    phases = trial.seconds.items()
    yield "Time", [(name.replace("_", " "), f"{seconds * 1e3:.2f} ms") for name, seconds in phases]


def _output_rows(summary: "Summary") -> Iterator[tuple[str, str]]:
    yield "type", _type(summary)
    yield "first", _first(summary)
    if summary.nan_count:
        yield "NaN", f"{summary.nan_count:,} of the values"
    for place, ranked in enumerate(summary.top, 1):
        yield f"top {place}", f"{_element(ranked.value)} at {list(ranked.index)}"


def _type(summary: "Summary") -> str:
    return f"{summary.dtype}{list(summary.shape)}"


def _first(summary: "Summary") -> str:
    more = ["..."] if math.prod(summary.shape) > len(summary.first) else []
    return " ".join([*map(_element, summary.first), *more]) or "(empty)"


def _element(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
