"""The arguments that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

_LARGEST_DIMENSION = 2**63 - 1


class Level(StrEnum):
    none = "none"
    basic = "basic"
    extended = "extended"
    layout = "layout"
    all = "all"


Model = Annotated[
    Path, typer.Argument(metavar="MODEL", readable=False, help="An .onnx or .ort file.")
]
Runtime = Annotated[
    str | None,
    typer.Option(metavar="PATH|VERSION", help="The ONNX Runtime library to use."),
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Threads that share each operator's work."),
]
Optimize = Annotated[Level | None, typer.Option(help="How far to optimise the graph.")]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="Fix a named dimension. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show a failure's traceback.")]


def session_options(
    runtime: str | None, threads: int | None, optimize: Level | None, dims: list[str] | None
) -> dict[str, Any]:
    """Keywords for `Session`. Those not given are left out, so that its defaults apply."""
    options = {
        "runtime": runtime,
        "threads": threads,
        "optimize": optimize.value if optimize else None,
        "dims": _sizes(dims) if dims else None,
    }
    return {name: value for name, value in options.items() if value is not None}


def assignments(items: list[str] | None, flag: str, form: str) -> dict[str, str]:
    """Split the ``NAME=VALUE`` items of a repeatable option."""
    values: dict[str, str] = {}
    for item in items or ():
        name, _, value = item.partition("=")
        if not name or not value:
            raise typer.BadParameter(f"expected {form}, got {item!r}", param_hint=flag)
        if name in values:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint=flag)
        values[name] = value
    return values


def _sizes(dims: list[str]) -> dict[str, int]:
    return {name: _size(name, text) for name, text in assignments(dims, "--dim", "NAME=N").items()}


def _size(name: str, text: str) -> int:
    try:
        if 1 <= int(text) <= _LARGEST_DIMENSION:
            return int(text)
    except ValueError:
        pass
    message = f"the size of {name!r} must be a positive 64-bit integer, got {text!r}"
    raise typer.BadParameter(message, param_hint="--dim")
