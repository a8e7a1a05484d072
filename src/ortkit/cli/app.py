"""The list of commands."""

import typer

from ortkit.cli.bench import bench
from ortkit.cli.cache import cache
from ortkit.cli.compare import compare
from ortkit.cli.info import info
from ortkit.cli.inspect import inspect
from ortkit.cli.optimize import optimize
from ortkit.cli.profile import profile
from ortkit.cli.run import run
from ortkit.cli.runtimes import runtimes
from ortkit.cli.score import score
from ortkit.cli.tune import tune

app = typer.Typer(
    help="Look at and run ONNX models, with any ONNX Runtime library.",
    no_args_is_help=True,
    rich_markup_mode=None,  # help drawn by rich takes twice as long to appear
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (info, inspect, run, bench, profile, compare, optimize, tune, score):
    app.command()(command)
app.add_typer(cache)
app.add_typer(runtimes)
