"""``ortkit profile``."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit._base.destinations import check_destinations
from ortkit._base.wording import duration, short_provider
from ortkit.cli import options
from ortkit.cli.terminal import Section, bar, print_result

if TYPE_CHECKING:
    from ortkit.analysis import NodeTime, OperatorTime, Profile

Runs = Annotated[int, typer.Option(min=1, metavar="N", help="Runs to average.")]
Warmup = Annotated[int, typer.Option(min=0, metavar="N", help="Earlier runs to leave out.")]
Top = Annotated[int, typer.Option(min=1, metavar="N", help="Rows to print in each table.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained report.")]
Trace = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Keep the trace, which Perfetto opens.")
]


def profile(
    model: options.Model,
    inputs: options.Inputs,
    runs: Runs = 10,
    warmup: Warmup = 2,
    top: Top = 10,
    html: Html = None,
    trace: Trace = None,
    json: options.Json = False,
) -> None:
    """Show where a model's time goes, by operator and by node."""
    from ortkit.analysis import profile_model, write_report
    from ortkit.analysis.inputs import files_read

    check_destinations(html, trace, reading=files_read(model, inputs))
    result = profile_model(model, inputs, runs=runs, warmup=warmup, trace=trace)
    if html:
        write_report(result, html, title=Path(model.model).name)
    print_result(result, _sections(result, top), json)


def _sections(result: "Profile", top: int) -> Iterator[Section]:
    from ortkit.analysis.trace import shapes_label

    whole, in_nodes = duration(result.run_seconds), duration(result.node_seconds)
    setup = [
        ("library", f"{result.runtime.version}, {result.runtime.path}"),
        ("providers", ", ".join(result.providers)),
        ("threads", str(result.threads)),
        ("runs", f"{result.runs:,}, after {result.warmup:,} to warm up"),
        ("one run", f"{whole} while traced, {in_nodes} of it in nodes"),
    ]
    yield "Runtime", setup
    yield "Inputs", [(name, str(list(shape))) for name, shape in result.shapes.items()]
    if not result.nodes:
        yield "Nodes", [("No node ran.",)]
    operators = [(each.op, f"x{each.calls:,g}") for each in result.operators[:top]]
    yield "By operator", _rows(operators, result.operators)
    nodes = [(" > ".join((*each.inside, each.name)), each.op) for each in result.nodes[:top]]
    yield "By node", _rows(nodes, result.nodes)
    shapes = zip(nodes, map(shapes_label, result.nodes), strict=False)
    yield "Shapes", [(name, label) for (name, _), label in shapes if label]


def _rows(
    labels: Sequence[tuple[str, str]], entries: "Sequence[NodeTime | OperatorTime]"
) -> Iterator[tuple[str, ...]]:
    """One row for each label, and one for all the entries left."""

    for label, entry in zip(labels, entries, strict=False):
        figures = f"{duration(entry.seconds):>7} {entry.share:6.1%}"
        length = entry.share / (entries[0].share or 1)
        yield *label, short_provider(entry.provider), figures, bar(length)
    if rest := entries[len(labels) :]:
        seconds, share = sum(each.seconds for each in rest), sum(each.share for each in rest)
        yield f"{len(rest):,} more", "", "", f"{duration(seconds):>7} {share:6.1%}"
