"""``ortkit profile``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortkit._base.destinations import check_destinations
from ortkit.cli import options
from ortkit.cli.terminal import print_result

if TYPE_CHECKING:
    pass

Runs = Annotated[int, typer.Option(min=1, metavar="N", help="How many runs to average.")]
Warmup = Annotated[
    int, typer.Option(min=0, metavar="N", help="How many runs to make first, and leave out.")
]
Top = Annotated[int, typer.Option(min=1, metavar="N", help="Rows to print in each table.")]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the report as one HTML page.")
]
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
    from ortkit.analysis.tables.profile import sections

    check_destinations(html, trace, reading=files_read(model, inputs))
    result = profile_model(model, inputs, runs=runs, warmup=warmup, trace=trace)
    if html:
        write_report(result, html, title=Path(model.model).name)
    print_result(result, sections(result, top), json)
