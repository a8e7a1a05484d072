"""An installation as tables."""

from collections.abc import Iterator

from ortkit._base.display import Section, shows
from ortkit.analysis.commands.runtimes import Installation


@shows(Installation)
def sections(found: Installation) -> Iterator[Section]:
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
