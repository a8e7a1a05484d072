"""``ortkit optimize``."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit._base.wording import duration
from ortkit.cli import options
from ortkit.cli.compare import verdict
from ortkit.cli.terminal import Section, print_result

if TYPE_CHECKING:
    from ortkit.analysis import Optimization

Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="FILE", help="The .onnx or .ort file to write.")
]
Run = Annotated[bool, typer.Option(help="Check the new file's results, not only that it loads.")]

_SUITS = {"none": "any provider", "basic": "any provider", "extended": "the same providers"}


def optimize(
    model: options.Model,
    inputs: options.Inputs,
    output: Output,
    run: Run = True,
    json: options.Json = False,
) -> None:
    """Save an optimised model, and check it.

    The level is basic unless --optimize says otherwise.
    """
    from ortkit.analysis import optimize_model

    result = optimize_model(model, output, inputs, run=run)
    print_result(result, _sections(result), json)


def _sections(result: "Optimization") -> Iterator[Section]:
    suits = _SUITS.get(result.level, "the same providers, on this kind of processor only")
    before, after = duration(result.load_seconds_before), duration(result.load_seconds_after)
    rows = [
        ("model", result.path),
        *([("weights", result.weights)] if result.weights else []),
        ("level", f"{result.level}, which suits {suits}"),
        ("made by", f"{result.runtime}, {', '.join(result.providers)}"),
        ("size", f"{result.bytes_after:,} bytes, from {result.bytes_before:,}"),
        ("load", f"{after} with optimisation off, from {before}"),
    ]
    yield "Saved", rows
    if result.check is None:
        yield "Check", [("reloaded, but not run",)]
        return
    checked = [(name, *verdict(found)) for name, found in result.check.outputs.items()]
    random = [(name, "skipped", "it changes from run to run") for name in result.random_outputs]
    yield "Check", checked + random
