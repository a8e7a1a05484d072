"""``ortkit compare``."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ortkit._base.wording import duration, short_provider
from ortkit.cli import compare_samples, options, raw
from ortkit.cli.terminal import FAILED, Section, ending_on_interrupt, print_result

if TYPE_CHECKING:
    from ortkit.analysis import Comparison, Difference, ModelSpec, SampleComparison, Side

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
    text = f"{what} Given twice: for A, then for B."
    return typer.Option(flag, metavar=metavar, help=text, **settings)


Other = Annotated[str | None, typer.Argument(metavar="[MODEL_B]", help="A second model.")]
Providers = Annotated[list[str] | None, _twice("--provider", "NAME[:KEY=VALUE,...]", "A provider.")]
Runtimes = Annotated[list[str] | None, _twice("--runtime", "PATH|VERSION", "The library.")]
Threads = Annotated[list[int] | None, _twice("--threads", "N", "Threads for an operator.", min=1)]
Levels = Annotated[list[options.Level] | None, _twice("--optimize", "LEVEL", "From none to all.")]
Trees = Annotated[
    list[bool] | None, _twice("--fast-trees/--no-fast-trees", "", "ortkit's kernel for trees.")
]
Expect = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="Saved outputs: npz, safetensors, JSON or a test-data folder."
    ),
]
Rtol = Annotated[float | None, typer.Option(metavar="X", help="Relative tolerance, for floats.")]
Atol = Annotated[float | None, typer.Option(metavar="X", help="Absolute tolerance.")]
Seconds = Annotated[float, typer.Option(metavar="X", help="How long to time them; 0 not to.")]
Locate = Annotated[
    bool, typer.Option(help="Look for the first node that diverges, or rank layers.")
]
Samples = Annotated[
    options.Repeated, options.option("FILE...", "Judge B over whatever score reads, or npz files.")
]
MaxError = Annotated[float | None, options.option("X", "The worst sample's relative error.")]
MinCosine = Annotated[float | None, options.option("X", "The worst sample's cosine.")]
MinSqnr = Annotated[float | None, options.option("DB", "Signal over noise, for all samples.")]
MinAgreement = Annotated[float | None, options.option("X", "The share of equal top-1 answers.")]
Top = Annotated[int, options.option("N", "Layers to print.", min=1)]
Html = Annotated[Path | None, options.option("FILE", "Write a self-contained report.")]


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
        shown = [_compared(judged), *compare_samples.sections(judged, top, _speed(judged))]
        print_result(judged, shown, json)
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
    print_result(result, _sections(result), json)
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


def _sections(result: "Comparison") -> Iterator[Section]:
    yield _compared(result)
    yield "Outputs", [(name, *verdict(found)) for name, found in result.outputs.items()]
    if node := result.divergence:
        rows = [
            ("node", f"{node.node or '(unnamed)'}: {node.op}, at position {node.position}"),
            ("value", node.value),
            verdict(node.difference) if node.difference else ("differs", "only when it is fused"),
        ]
        yield "First node that diverges", rows
    elif result.no_divergence:
        yield "First node that diverges", [("not found", result.no_divergence)]
    rows = [("outputs", "agree" if result.agree else "differ"), *_speed(result)]
    if result.generated:
        rows.append(("made up", ", ".join(result.generated)))
    yield "Result", rows


def _compared(result: "Comparison | SampleComparison") -> Section:
    return "Compared", [("A", *_side(result.a)), ("B", *_side(result.b))]


def _speed(result: "Comparison | SampleComparison") -> list[tuple[str, str]]:
    if not (result.speedup and result.speedup_quartiles):
        return []
    ratio, word = max((result.speedup, "faster"), (1 / result.speedup, "slower"))
    low, high = result.speedup_quartiles
    doubt = ", within the noise" if low <= 1 <= high else ""
    return [("speed", f"B is {ratio:.2f}x {word}{doubt}")]


def _side(side: "Side") -> tuple[str, ...]:
    if side.runtime is None:
        return (side.source,)
    providers = "+".join(map(short_provider, side.providers))
    setup = f"{side.runtime.version}, {providers}, optimize {side.optimize}, threads {side.threads}"
    setup += ", fast trees" if side.fast_trees else ""
    return side.source, setup, duration(side.seconds) if side.seconds else ""


def verdict(found: "Difference") -> tuple[str, str]:
    errors = f"max error {found.max_error:.3g}, mean {found.mean_error:.3g}"
    if found.agree or found.problem:
        return "agrees" if found.agree else "differs", found.problem or errors
    b, a = (f"{v:.6g}" if isinstance(v, float) else f"{v!r:.40}" for v in found.worst_values or ())
    worst = f"at {list(found.worst or ())} A has {a} and B {b}"
    return "differs", f"in {found.mismatches:,} of {found.count:,} values; {errors}; {worst}"
