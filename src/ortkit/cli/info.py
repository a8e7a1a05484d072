"""``ortkit info``."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import ortkit
from ortkit.cli import options
from ortkit.cli.failures import reporting
from ortkit.cli.output import Section, print_json, print_sections

if TYPE_CHECKING:
    from ortkit.analysis import Installation


def info(
    runtime: options.Runtime = None, json: options.Json = False, debug: options.Debug = False
) -> None:
    """Show the library in use, and the others found."""
    with reporting(debug):
        from ortkit.analysis import describe_installation

        installation = describe_installation(ortkit.load_runtime(runtime))
        if json:
            print_json(installation)
        else:
            print_sections(_sections(installation))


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
