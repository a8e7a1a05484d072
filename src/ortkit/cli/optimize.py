"""``ortkit optimize``."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit._base.destinations import check_destinations
from ortkit._base.wording import duration
from ortkit.cli import options
from ortkit.cli.compare import verdict
from ortkit.cli.terminal import Section, print_result

if TYPE_CHECKING:
    from ortkit.analysis import FeedSpec, ModelSpec, Optimization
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
    bool, typer.Option("--specialize", help="Fix each --shape in the new file, and fit it to them.")
]

_SUITS = {"none": "any provider", "basic": "any provider", "extended": "the same providers"}
_CLEAR_GAIN = 1.05
_QUANTIZING_GAIN = 2  # of the layers that it converts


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

    if not (constants or specialize):
        result = optimize_model(model, output, inputs, run=run)
        print_result(result, _optimized(result, bool(inputs.shapes)), json)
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
    types = {
        side: {n: str(t) for n, t in vars(fitted)[side].items()} for side in ("inputs", "outputs")
    }
    print_result(vars(fitted) | types, _specialized(fitted), json)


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


def _optimized(result: "Optimization", has_shapes: bool) -> Iterator[Section]:
    suits = _SUITS.get(result.level, "the same providers, on this kind of processor only")
    before, after = duration(result.load_seconds_before), duration(result.load_seconds_after)
    yield (
        "Saved",
        [
            *_files(result),
            ("level", f"{result.level}, which suits {suits}"),
            ("made by", f"{result.runtime}, {', '.join(result.providers)}"),
            ("load", f"{after} with optimisation off, from {before}"),
            *_speed(result),
        ],
    )
    yield "Check", _check(result)
    unfixed = [("--specialize", "fixes each --shape in the file; here it only shaped the check")]
    yield "For more speed", [*unfixed * has_shapes, *_quantizing(result)]


def _specialized(result: "Specialization") -> Iterator[Section]:
    changes = [
        f"{result.nodes:,}, from {result.nodes_before:,}",
        *[f"{result.branches:,} If decided"] * bool(result.branches),
        *[f"{len(result.convolutions):,} Conv as Gemm"] * bool(result.convolutions),
    ]
    yield "Saved", [*_files(result), ("nodes", "; ".join(changes)), *_speed(result)]
    yield "Inputs", [(name, str(kind)) for name, kind in result.inputs.items()]
    yield "Check", _check(result)
    yield "For more speed", _quantizing(result)


def _files(result: "Optimization | Specialization") -> Iterator[tuple[str, str]]:
    yield "model", result.path
    if result.weights:
        yield "weights", result.weights
    yield "size", f"{result.bytes_after:,} bytes, from {result.bytes_before:,}"


def _speed(result: "Optimization | Specialization") -> Iterator[tuple[str, str]]:
    if result.speedup and result.seconds_before and result.seconds_after:
        times = f"{duration(result.seconds_after)} a run, from {duration(result.seconds_before)}"
        is_same = 1 / _CLEAR_GAIN < result.speedup < _CLEAR_GAIN
        yield "speed", f"{'no gain' if is_same else f'{result.speedup:.2f}x'}: {times}"


def _check(result: "Optimization | Specialization") -> list[tuple[str, ...]]:
    if result.check is None:
        return [("reloaded, but not run",)]
    checked = [(name, *verdict(found)) for name, found in result.check.outputs.items()]
    random = [(name, "skipped", "it changes from run to run") for name in result.random_outputs]
    return [*checked, *random]


def _quantizing(result: "Optimization | Specialization") -> Iterator[tuple[str, str]]:
    """Only if it would gain much, and more than this did."""
    share = result.quantizable or 0
    if 1 / (1 - share + share / _QUANTIZING_GAIN) > max(result.speedup or 1, 1.3):
        yield (
            "ortkit quantize",
            f"{share:.0%} of a run is float32 products, which are about twice as fast in 8 bits",
        )
