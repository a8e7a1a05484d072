"""``ortkit compare``."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ortkit.cli import compare_samples, options, raw
from ortkit.cli.terminal import FAILED, ending_on_interrupt, print_result

if TYPE_CHECKING:
    from ortkit.analysis import ModelSpec

_FLAG_OR_MODEL = re.compile(r"^-|^hf://|\.(onnx|ort)$", re.IGNORECASE)


class TakingGlobs(TyperCommand):
    """Gives ``--samples`` all that a shell's glob became: the words up to a flag or a model."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            listing = words[-2:-1] == ["--samples"] or "".join(words[-1:]).startswith("--samples=")
            if listing and not _FLAG_OR_MODEL.search(word):
                words.append("--samples")
            words.append(word)
        return super().parse_args(ctx, words)


def _twice(flag: str, metavar: str, what: str, **settings: Any) -> Any:
    text = f"{what} Give it twice to compare two: A's, then B's."
    return typer.Option(flag, metavar=metavar, help=text, **settings)


Other = Annotated[str | None, typer.Argument(metavar="[MODEL_B]", help="A second model.")]
Providers = Annotated[
    list[str] | None, _twice("--provider", "NAME[:KEY=VALUE,...]", "An execution provider.")
]
Runtimes = Annotated[
    list[str] | None, _twice("--runtime", "PATH|VERSION", "The ONNX Runtime library.")
]
Threads = Annotated[
    list[int] | None, _twice("--threads", "N", "Threads that share each operator's work.", min=1)
]
Levels = Annotated[
    list[options.Level] | None,
    _twice("--optimize", "LEVEL", "The level: none, basic, extended, layout or all."),
]
Trees = Annotated[
    list[bool] | None,
    _twice("--fast-trees/--no-fast-trees", "", "Whether tree ensembles run on ortkit's kernel."),
]
Expect = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="Compare with these saved outputs: npz, safetensors, JSON or a test-data folder.",
    ),
]
Rtol = Annotated[
    float | None,
    typer.Option(
        metavar="X",
        help="Floats agree if |B - A| <= atol + rtol * |A|. The default suits their type.",
    ),
]
Atol = Annotated[
    float | None,
    typer.Option(
        metavar="X", help="The absolute tolerance. The default suits the output's type and size."
    ),
]
Seconds = Annotated[
    float, typer.Option(metavar="X", help="How many seconds to time the two for; 0 not to.")
]
Locate = Annotated[
    bool,
    typer.Option(
        help="Look for the first node that diverges or, with --samples, rank the layers by "
        "their error."
    ),
]
Samples = Annotated[
    options.Repeated,
    options.option(
        "FILE...",
        "Compare over many real inputs: any files that `ortkit score` reads, or npz files.",
    ),
]
MaxError = Annotated[
    float | None,
    options.option(
        "X",
        "The most that a sample's error may be: its L2 norm over that of the original's output.",
    ),
]
MinCosine = Annotated[
    float | None,
    options.option("X", "The least that a sample's cosine similarity to the original may be."),
]
MinSqnr = Annotated[
    float | None,
    options.option("DB", "The least ratio of signal to error over all samples, in decibels."),
]
MinAgreement = Annotated[
    float | None,
    options.option(
        "X", "The least share of rows, from 0 to 1, whose top class must stay the same."
    ),
]
Top = Annotated[
    int, options.option("N", "How many of the layers that add most error to print.", min=1)
]
Html = Annotated[
    Path | None, options.option("FILE", "With --samples, write the report as one HTML page.")
]


def compare(
    model: options.Model,
    inputs: options.Inputs,
    read: options.Reading,
    decoding: raw.Decoding,
    other: Other = None,
    providers: Providers = None,
    runtime: Runtimes = None,
    threads: Threads = None,
    optimize: Levels = None,
    fast_trees: Trees = None,
    expect: Expect = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seconds: Seconds = 1.0,
    locate: Locate = True,
    samples: Samples = None,
    columns: options.Columns = None,
    max_error: MaxError = None,
    min_cosine: MinCosine = None,
    min_sqnr: MinSqnr = None,
    min_agreement: MinAgreement = None,
    top: Top = 10,
    html: Html = None,
    json: options.Json = False,
) -> None:
    """Compare two models or settings, or a model and saved outputs.

    The exit status is 1 if the results differ or, with --samples, if they break a limit.
    """
    from ortkit.analysis import compare_models, compare_with_saved
    from ortkit.analysis.tables.compare import sample_sections, sections

    choices: dict[str, Sequence[Any]] = {
        "model": [model.model, *([other] if other else [])],
        "providers": [(options.provider(each),) for each in providers or ()],
        "runtime": runtime or (),
        "threads": threads or (),
        "optimize": [level.value for level in optimize or ()],
        "fast_trees": fast_trees or (),
    }
    sides = _sides(model, choices)
    limits = {
        "max_error": max_error,
        "min_cosine": min_cosine,
        "min_sqnr": min_sqnr,
        "min_agreement": min_agreement,
    }
    if samples:
        _refuse("It does not go with --samples.", expect=expect, rtol=rtol, atol=atol)
        raw.refuse_other_inputs(inputs)
        if len(sides) == 1:
            raise typer.BadParameter(
                "It takes two models, or two ways to run one.", param_hint="--samples"
            )
        judged = compare_samples.judge(
            sides, samples, columns, read, decoding, html, **limits, seconds=seconds, layers=locate
        )
        print_result(judged, sample_sections(judged, top), json)
        raise typer.Exit(0 if judged.agree else FAILED)
    _refuse("It needs --samples.", **limits, html=html, column=columns)
    raw.refuse_without_samples(read, decoding)
    if expect and len(sides) == 2:
        raise typer.BadParameter(
            "It takes one model, and one way to run it.", param_hint="--expect"
        )
    with ending_on_interrupt():
        if len(sides) == 2:
            result = compare_models(
                sides[0], sides[1], inputs, rtol=rtol, atol=atol, seconds=seconds, locate=locate
            )
        else:
            saved = expect or _test_data(inputs.archives)
            result = compare_with_saved(sides[0], saved, inputs, rtol=rtol, atol=atol)
    print_result(result, sections(result), json)
    if not result.agree:
        raise typer.Exit(FAILED)


def _refuse(message: str, **flags: Any) -> None:
    for name, value in flags.items():
        if value is not None:
            raise typer.BadParameter(message, param_hint=f"--{name.replace('_', '-')}")


def _sides(model: "ModelSpec", choices: dict[str, Sequence[Any]]) -> "list[ModelSpec]":
    """A choice made once holds for both."""
    count = max(map(len, choices.values()))
    if count > 2:
        raise typer.BadParameter("There are two sides, so give an option twice at most.")
    given = {name: values for name, values in choices.items() if values}
    ends = (0, -1)[:count]
    return [replace(model, **{name: values[end] for name, values in given.items()}) for end in ends]


def _test_data(archives: Sequence[str]) -> str:
    if folder := next(filter(os.path.isdir, archives), None):
        return folder
    raise typer.BadParameter(
        "There is nothing to compare. Give a second model, --expect, --test-data, "
        "one of --provider, --runtime, --optimize and --threads twice, "
        "or --no-fast-trees --fast-trees."
    )
