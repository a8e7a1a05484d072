"""``ortkit info`` and ``ortkit runtimes``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ortkit
from ortkit.cli import options
from ortkit.cli.terminal import print_result

if TYPE_CHECKING:
    pass

Version = Annotated[str, typer.Argument(metavar="VERSION", help="Such as 1.20 or 1.20.1.")]
Gpu = Annotated[
    bool,
    typer.Option("--gpu", help="Take the build for CUDA and TensorRT, not the one for the CPU."),
]


def info(runtime: options.Runtime = None, json: options.Json = False) -> None:
    """Show the library in use, and the others found."""
    from ortkit.analysis import describe_installation
    from ortkit.analysis.tables.runtimes import sections

    installation = describe_installation(runtime)
    print_result(installation, sections(installation), json)


def runtimes(json: options.Json = False) -> None:
    """List the ONNX Runtime libraries found, or install or remove one."""
    found = ortkit.find_libraries()
    rows = [(each.version or "?", each.origin, str(each.path)) for each in found]
    none = [("none", "`ortkit runtimes install VERSION` fetches one")]
    shown = [("Libraries, in search order", rows or none)]
    print_result([each._asdict() for each in found], shown, json)


def install(version: Version, gpu: Gpu = False, json: options.Json = False) -> None:
    """Fetch an official library with pip, for --runtime VERSION."""
    from ortkit.analysis import install_runtime

    _print("Installed", install_runtime(version, gpu=gpu), json)


def remove(version: Version, gpu: Gpu = False, json: options.Json = False) -> None:
    """Delete a library that install fetched."""
    from ortkit.analysis import remove_runtime

    _print("Removed", remove_runtime(version, gpu=gpu), json)


def _print(title: str, folder: Path, json: bool) -> None:
    fields = {"version": folder.name.partition("-")[0], "folder": str(folder)}
    print_result(fields, [(title, [(folder.name, str(folder))])], json)
