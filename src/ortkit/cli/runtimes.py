"""``ortkit info`` and ``ortkit runtimes``."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ortkit
from ortkit.cli import options
from ortkit.cli.terminal import Section, print_result

if TYPE_CHECKING:
    from ortkit.analysis import Installation

Version = Annotated[str, typer.Argument(metavar="VERSION", help="Such as 1.20 or 1.20.1.")]
Gpu = Annotated[bool, typer.Option("--gpu", help="The build for CUDA and TensorRT.")]


def info(runtime: options.Runtime = None, json: options.Json = False) -> None:
    """Show the library in use, and the others found."""
    from ortkit.analysis import describe_installation

    installation = describe_installation(runtime)
    print_result(installation, _sections(installation), json)


def _sections(found: "Installation") -> Iterator[Section]:
    package = {
        "version": found.ortkit,
        "calls": "compiled" if found.compiled else "in Python (slower)",
        "python": f"{found.python}, numpy {found.numpy}, {found.system}",
    }
    runtime = {
        "version": f"{found.runtime.version} (API {found.api_version})",
        "path": found.runtime.path,
        "found by": found.runtime.origin,
        "providers": ", ".join(found.providers),
        "build": found.build_info or "unknown",
    }
    libraries = [(each.version or "?", each.origin, each.path) for each in found.libraries]
    yield "ortkit", package.items()
    yield "Runtime", runtime.items()
    if found.devices:
        yield "Devices", [(d.provider, str(d.index), d.type, d.vendor) for d in found.devices]
    yield "Libraries, in search order", libraries


def runtimes(json: options.Json = False) -> None:
    """List the ONNX Runtime libraries found, or install or remove one."""
    found = ortkit.find_libraries()
    rows = [(each.version or "?", each.origin, str(each.path)) for each in found]
    none = [("none", "`ortkit runtimes install VERSION` fetches one")]
    sections = [("Libraries, in search order", rows or none)]
    print_result([each._asdict() for each in found], sections, json)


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
