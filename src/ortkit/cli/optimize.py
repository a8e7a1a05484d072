"""``ortkit optimize``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit._base.destinations import check_destinations
from ortkit.cli import options
from ortkit.cli.terminal import print_result

if TYPE_CHECKING:
    from ortkit.analysis import FeedSpec, ModelSpec
    from ortkit.rewrite import Specialization

Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="FILE", help="The .onnx or .ort file to write.")
]
Run = Annotated[bool, typer.Option(help="Check the new file's results, not only that it loads.")]
Constants = Annotated[
    options.Repeated,
    options.option(
        "NAME=FILE_OR_LITERAL",
        "Make an input a constant. It implies --specialize. Repeatable.",
        "--constant",
    ),
]
Specialize = Annotated[
    bool,
    typer.Option(
        "--specialize",
        help="Write a file that takes only the shapes given with --shape, and is optimised "
        "for them.",
    ),
]

_UNFIXED = ("--specialize", "fixes each --shape in the file; here it only shaped the check")


def optimize(
    model: options.Model,
    inputs: options.Inputs,
    output: Output,
    constants: Constants = None,
    specialize: Specialize = False,
    run: Run = True,
    json: options.Json = False,
) -> None:
    """Save an optimised model, check it, and say what that gained.

    The level is basic unless --optimize says otherwise. With --constant or --specialize, the new
    file takes only those values and shapes, which can make a small model much faster.
    """
    from ortkit.analysis import optimize_model
    from ortkit.analysis.tables.optimize import sections

    if not (constants or specialize):
        result = optimize_model(model, output, inputs, run=run)
        print_result(result, sections(result, [_UNFIXED] if inputs.shapes else []), json)
        return
    if not run:
        raise typer.BadParameter("A specialised model is always checked.", param_hint="--no-run")
    if model.optimize not in (None, "basic") or output.suffix == ".ort":
        raise typer.BadParameter(
            "A specialised model is plain ONNX. For a level or for ORT format, write an .onnx file "
            "first, and optimise that."
        )
    texts = options.assignments(constants, "--constant", "NAME=FILE_OR_LITERAL")
    fitted = _specialize(model, inputs, output, texts)
    from ortkit.rewrite.tables import specialized

    types = {
        side: {n: str(t) for n, t in vars(fitted)[side].items()} for side in ("inputs", "outputs")
    }
    print_result(vars(fitted) | types, specialized(fitted), json)


def _specialize(
    model: "ModelSpec", inputs: "FeedSpec", output: Path, texts: dict[str, str]
) -> "Specialization":
    """A constant is read as any input is."""
    from ortkit import rewrite
    from ortkit.analysis.inputs import files_read

    inputs = replace(inputs, values={**inputs.values, **texts})
    check_destinations(output, reading=files_read(model, inputs))
    feed = inputs.make(model).values
    constants = {name: feed[name] for name in texts}
    return rewrite.specialize(
        model, output, constants=constants, shapes=inputs.shapes, samples=feed
    )
