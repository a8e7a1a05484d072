"""``ortkit runtimes``."""

from pathlib import Path
from typing import Annotated

import typer

import ortkit
from ortkit.cli import options
from ortkit.cli.failures import reporting
from ortkit.cli.output import print_json, print_sections

Version = Annotated[str, typer.Argument(metavar="VERSION", help="Such as 1.20 or 1.20.1.")]
Gpu = Annotated[bool, typer.Option("--gpu", help="The build for CUDA and TensorRT.")]

runtimes = typer.Typer(name="runtimes", rich_markup_mode=None)


@runtimes.callback(invoke_without_command=True)
def show(context: typer.Context, json: options.Json = False, debug: options.Debug = False) -> None:
    """List the ONNX Runtime libraries found, or install or remove one."""
    if context.invoked_subcommand:
        if json or debug:
            raise typer.BadParameter(f"put options after '{context.invoked_subcommand}'")
        return
    with reporting(debug):
        found = ortkit.find_libraries()
        if json:
            print_json([each._asdict() | {"path": str(each.path)} for each in found])
        else:
            rows = [(each.version or "?", each.origin, str(each.path)) for each in found]
            none = [("none", "`ortkit runtimes install VERSION` fetches one")]
            print_sections([("Libraries, in search order", rows or none)])


@runtimes.command()
def install(
    version: Version, gpu: Gpu = False, json: options.Json = False, debug: options.Debug = False
) -> None:
    """Fetch an official library with pip, for --runtime VERSION."""
    with reporting(debug):
        from ortkit.analysis import install_runtime

        _print("Installed", install_runtime(version, gpu=gpu), json)


@runtimes.command()
def remove(
    version: Version, gpu: Gpu = False, json: options.Json = False, debug: options.Debug = False
) -> None:
    """Delete a library that install fetched."""
    with reporting(debug):
        from ortkit.analysis import remove_runtime

        _print("Removed", remove_runtime(version, gpu=gpu), json)


def _print(title: str, folder: Path, json: bool) -> None:
    if json:
        print_json({"version": folder.name.partition("-")[0], "folder": str(folder)})
    else:
        print_sections([(title, [(folder.name, str(folder))])])
