"""``ortkit quantize``."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit._base.destinations import check_destinations
from ortkit.cli import options, raw
from ortkit.cli.compare import MaxError, MinAgreement, MinCosine
from ortkit.cli.terminal import print_result, progress_bar

if TYPE_CHECKING:
    pass


class Target(StrEnum):
    int8 = "int8"
    int4 = "int4"
    float16 = "float16"


Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SAMPLES...", help="Real inputs: any files that `ortkit score` reads, or npz files."
    ),
]
Output = Annotated[Path, options.option("FILE", "The .onnx file to write.", "--output", "-o")]
Select = Annotated[options.Repeated, options.option("A,B,C", "Judge only these outputs.")]
MaxSamples = Annotated[int, options.option("N", "Use at most this many of the samples.")]


def quantize(
    model: options.Model,
    sources: Sources,
    output: Output,
    read: options.Reading,
    decoding: raw.Decoding,
    to: Annotated[Target, typer.Option(help="The type of the weights.")] = Target.int8,
    max_error: MaxError = None,
    min_cosine: MinCosine = None,
    min_agreement: MinAgreement = None,
    select: Select = None,
    max_samples: MaxSamples = 128,
    columns: options.Columns = None,
    json: options.Json = False,
) -> None:
    """Make a model faster and smaller, within an error that is measured on your samples.

    Without a limit, it is --max-error 0.1.
    """
    from ortkit import rewrite
    from ortkit.rewrite.tables import quantized
    from ortkit.scoring.samples import sample_files

    check_destinations(output, reading=sample_files(sources, read))
    with progress_bar() as progress:
        result = rewrite.quantize(
            model,
            output,
            options.samples(model, sources, columns, read, decoding),
            to=to.value,
            max_error=max_error,
            min_cosine=min_cosine,
            min_agreement=min_agreement,
            outputs=options.names(select),
            max_samples=max_samples,
            progress=progress,
        )
    print_result(result, quantized(result), json)
