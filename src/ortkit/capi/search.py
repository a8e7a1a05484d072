"""Where ONNX Runtime libraries lie. Nothing here loads or imports one."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ortkit._base.files import absolute, user_folder
from ortkit._base.pickles import public

ENVIRONMENT_VARIABLE = "ORTKIT_LIBRARY"

_FILE_NAMES = {
    "win32": r"onnxruntime\.dll",
    "darwin": r"libonnxruntime(?:\.(?P<version>\d+\.\d+\.\d+)|\.\d+)?\.dylib",
    "linux": r"libonnxruntime\.so(?:\.(?P<version>\d+\.\d+\.\d+)|\.\d+)?",
}
# From version 2, onnxruntime-qnn is a plug-in, and the library beside it is another package's.
_VARIANTS = (
    r"gpu|directml|windowsml|openvino|qnn(?=-1\.)|rocm|migraphx|trt_rtx|webgpu|cann|vitisai|dnnl"
    r"|training"
)
_DISTRIBUTION = re.compile(
    rf"(?P<name>onnxruntime(?:_(?:{_VARIANTS}))?)"
    r"-(?P<version>\d+\.\d+\.\d+).*\.dist-info"
)


@public
class Library(NamedTuple):
    """An ONNX Runtime library file that `find_libraries` found."""

    path: Path
    """Where the file is."""
    origin: str
    """Which step of the search found it, such as "bundled" or "managed"."""
    version: str | None
    """What its name, its package or the file says. None if only loading it would tell."""


class Place(NamedTuple):
    """One step of the search, kept so that a failure can list it."""

    origin: str
    where: str
    libraries: list[Library]


def version_key(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version or "")))


def libraries_in(
    folder: Path, origin: str, version: str | None = None, platform: str = sys.platform
) -> list[Library]:
    """The libraries in one folder, newest first. `version` serves those whose name has none."""
    pattern = re.compile(_FILE_NAMES.get(platform, _FILE_NAMES["linux"]))
    found = [
        Library(
            folder / name,
            origin,
            match.groupdict().get("version") or version or _version_inside(folder / name),
        )
        for name in _names(folder)
        if (match := pattern.fullmatch(name))
    ]
    return sorted(found, key=lambda library: version_key(library.version), reverse=True)


def _version_inside(path: Path) -> str | None:
    """A library for Windows has none in its name."""
    if sys.platform == "win32":
        from ortkit.capi import dll

        return dll.version(path)
    return None


def default_places() -> Iterator[Place]:
    """The search when nobody chose a library, in order."""
    official = list(_official_distributions())
    yield Place("installed package", "an onnxruntime distribution on sys.path", official)
    yield _place("bundled", [Path(__file__).parents[1] / "_bundled"])
    prefixes = map(Path, filter(None, [os.environ.get("CONDA_PREFIX"), sys.prefix]))
    below = "Library/bin" if sys.platform == "win32" else "lib"
    yield _place("conda prefix", [prefix / below for prefix in prefixes])
    yield _place("system", _loader_folders())


def managed_place() -> Place:
    """The libraries that `ortkit runtimes install` keeps. Only a version number selects one."""
    root = user_folder("runtimes")
    names = [name for name in _names(root) if name[0].isdigit()]
    libraries = [
        library
        for name in sorted(names, key=lambda name: (version_key(name), name), reverse=True)
        for library in libraries_in(root / name, "managed", name.partition("-")[0])
    ]
    return Place("managed", str(root), libraries)


@public
def find_libraries() -> list[Library]:
    """Every library that `load_runtime` can find, in search order, each once. None is loaded."""
    found = [library for place in (*default_places(), managed_place()) for library in place[2]]
    if chosen := os.environ.get(ENVIRONMENT_VARIABLE):
        path = absolute(chosen)
        if path.is_dir():
            found[:0] = libraries_in(path, ENVIRONMENT_VARIABLE)
        elif path.is_file():
            named = re.search(r"\d+\.\d+\.\d+", path.resolve().name)
            found.insert(
                0, Library(path, ENVIRONMENT_VARIABLE, named[0] if named else _version_inside(path))
            )
    unique: dict[Path, Library] = {}
    for library in found:
        unique.setdefault(library.path.resolve(), library)
    return list(unique.values())


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def trusted_folders(folders: list[Path]) -> list[Path]:
    """Never the current directory: a downloaded folder must not get to run code."""
    here = Path(os.path.realpath(os.curdir)) if os.access(os.curdir, os.R_OK) else None
    return [f for f in dict.fromkeys(folders) if f.is_absolute() and f.resolve() != here]


def _place(origin: str, folders: list[Path]) -> Place:
    folders = folders if origin == "bundled" else trusted_folders(folders)
    libraries = [library for folder in folders for library in libraries_in(folder, origin)]
    return Place(origin, ", ".join(map(str, folders)), libraries)


def _official_distributions() -> Iterator[Library]:
    installed = [
        (match["name"].replace("_", "-"), match["version"], folder)
        for folder in trusted_folders([Path(entry) for entry in sys.path if isinstance(entry, str)])
        for name in _names(folder)
        if (match := _DISTRIBUTION.fullmatch(name))
    ]
    # The variants all install into one folder. Whoever added an accelerated one wants it used.
    for name, version, folder in sorted(installed, key=lambda found: found[0] == "onnxruntime"):
        libraries = libraries_in(folder / "onnxruntime" / "capi", f"{name} package", version)
        yield from sorted(libraries, key=lambda library: library.version != version)


def _loader_folders() -> list[Path]:
    """The loader's own folders. Given a bare name, it would return whichever copy came first."""
    variable = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}.get(sys.platform, "LD_LIBRARY_PATH")
    folders = os.environ.get(variable, "").split(os.pathsep)
    if sys.platform == "darwin":
        folders += ["/usr/local/lib", "/opt/homebrew/lib"]
    elif sys.platform != "win32":
        for name in _names(Path("/etc/ld.so.conf.d")):
            try:
                folders += Path("/etc/ld.so.conf.d", name).read_text(errors="replace").split("\n")
            except OSError:
                continue
        folders += ["/usr/local/lib", "/usr/local/lib64", "/usr/lib64", "/usr/lib"]
    return [Path(folder.strip()) for folder in folders]
