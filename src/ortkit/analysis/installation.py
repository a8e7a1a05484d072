"""Which library is in use, and which others could be."""

import platform
from dataclasses import dataclass

import numpy as np

import ortkit
from ortkit import Device


@dataclass(frozen=True)
class LibraryInfo:
    path: str
    version: str | None
    """None where only loading the library would tell."""
    origin: str

    @classmethod
    def of(cls, runtime: ortkit.Runtime) -> "LibraryInfo":
        return cls(str(runtime.path), runtime.version, runtime.origin)


@dataclass(frozen=True)
class Installation:
    ortkit: str
    python: str
    numpy: str
    system: str
    compiled: bool
    """Whether calls take the compiled path rather than its slower Python twin."""
    runtime: LibraryInfo
    api_version: int
    build_info: str | None
    providers: tuple[str, ...]
    devices: tuple[Device, ...] | None
    """None where the library is too old to list them."""
    libraries: tuple[LibraryInfo, ...]
    """What the search finds, in its order."""


def describe_installation(runtime: ortkit.Runtime) -> Installation:
    devices = _devices(runtime)  # first, because it registers the plug-in providers
    return Installation(
        ortkit=ortkit.__version__,
        python=platform.python_version(),
        numpy=np.__version__,
        system=f"{platform.system()} {platform.machine()}",
        compiled=runtime.compiled,
        runtime=LibraryInfo.of(runtime),
        api_version=runtime.api_version,
        build_info=_build_info(runtime),
        providers=tuple(runtime.providers),
        devices=devices,
        libraries=tuple(
            LibraryInfo(str(found.path), found.version, found.origin)
            for found in ortkit.find_libraries()
        ),
    )


def _devices(runtime: ortkit.Runtime) -> tuple[Device, ...] | None:
    try:
        return runtime.devices
    except ortkit.UnsupportedError:
        return None


def _build_info(runtime: ortkit.Runtime) -> str | None:
    try:
        return runtime.build_info
    except ortkit.UnsupportedError:
        return None
