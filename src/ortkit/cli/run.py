"""``ortkit run``."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit.cli import options
from ortkit.cli.terminal import ending_on_interrupt, print_result

if TYPE_CHECKING:
    pass

Top = Annotated[
    int, typer.Option(min=0, metavar="N", help="How many of each output's largest values to show.")
]
Labels = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="The names of the classes: one to a line, a JSON list or object, or a "
        "config.json with id2label.",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Save the outputs as npz, safetensors, JSON or WAV. Only JSON holds sequences "
        "and maps.",
    ),
]
OutputRate = Annotated[
    int | None, options.option("HZ", "The sample rate of the WAV to save.", min=1)
]
ExtraOutputs = Annotated[
    options.Repeated,
    options.option("NAME", "A value inside the model to show too. Repeatable.", "--extra-output"),
]
Locate = Annotated[bool, typer.Option(help="Find where an output's NaN or infinity starts.")]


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
    from ortkit.analysis.tables.run import sections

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
    print_result(fields, sections(trial), json)
