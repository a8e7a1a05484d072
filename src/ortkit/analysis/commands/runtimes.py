"""ONNX Runtime libraries: the one in use, the others found, and installing official ones."""

import importlib.util
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ortkit
from ortkit import Device
from ortkit._base import checks
from ortkit._base.files import PathLike, user_folder
from ortkit._base.interpreter import FROZEN

_FIRST_WITH_A_LIBRARY = (1, 19)
_PYTHONS = ("3.12", "3.14")
_VERSION = re.compile(r"[0-9]{1,4}\.[0-9]{1,4}(\.[0-9]{1,4})?")
_LIBRARY = re.compile(r"libonnxruntime[.0-9]*\.(so[.0-9]*|dylib)|onnxruntime\.dll")
_KEPT = re.compile(
    r"onnxruntime/capi/(?P<library>lib[\w.-]+\.(so[.0-9]*|dylib)|[\w.-]+\.dll)"
    r"|onnxruntime/(?P<notice>LICENSE|Privacy\.md|ThirdPartyNotices\.txt)"
)


@dataclass(frozen=True)
class LibraryInfo:
    """An ONNX Runtime library, as plain values."""

    path: str
    """The library's file."""
    version: str | None
    """Its version. None where only loading the library would tell."""
    origin: str
    """How it was found, such as "bundled"."""

    @classmethod
    def of(cls, runtime: ortkit.Runtime) -> "LibraryInfo":
        """Describe a loaded `Runtime`."""
        return cls(str(runtime.path), runtime.version, runtime.origin)


@dataclass(frozen=True)
class Installation:
    """What `ortkit info` shows."""

    ortkit: str
    """The version of ortkit."""
    python: str
    """The version of Python."""
    numpy: str
    """The version of numpy."""
    system: str
    """The operating system and the kind of processor."""
    compiled: bool
    """Whether calls go through ortkit's C extension, and not its slower stand-in in Python."""
    runtime: LibraryInfo
    """The library in use."""
    api_version: int
    """The newest version of the C API that both the library and ortkit know."""
    build_info: str | None
    """The library's own account of how it was built. None if it is too old to give one."""
    providers: tuple[str, ...]
    """The providers that the library has. Not all may start."""
    devices: tuple[Device, ...] | None
    """The hardware that a session can choose. None where the library is too old to list it."""
    libraries: tuple[LibraryInfo, ...]
    """Every library that the search finds, in its order."""


def describe_installation(runtime: ortkit.Runtime | PathLike | None = None) -> Installation:
    """Describe ortkit and the library in use, or the one that `runtime` names."""
    runtime = ortkit.load_runtime(runtime)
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


# All wheels of a release hold the same library, but no Python has a wheel of every release.


def install_runtime(version: str, *, gpu: bool = False) -> Path:
    """Fetch an official library with pip, and return its folder. "1.20" means the last 1.20.x.

    `runtime="1.20"` then finds it; it is never used by default. Wheels hold a library from 1.19 on.
    `gpu` takes `onnxruntime-gpu`, without CUDA or cuDNN; a version that has both builds means that
    one. The folder is in `runtimes`, under `ORTKIT_HOME` or else ortkit's part of the user's cache.
    Nothing is installed into the Python environment. It is untested on Windows and macOS.
    """
    if _numbers(version) < _FIRST_WITH_A_LIBRARY:
        raise ortkit.LibraryError(
            f"The wheels of ONNX Runtime {version} hold no library: those from 1.19 on do. "
            "Take an older one from its release archive, and give its path as the runtime."
        )
    if (folder := _folder(version, gpu)).is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".install-", dir=folder.parent) as scratch:
        wheel = _download("onnxruntime-gpu" if gpu else "onnxruntime", version, Path(scratch))
        files, folder = Path(scratch, "files"), _folder(_release_of(wheel), gpu)
        _unpack(wheel, files)
        try:
            files.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise it was there already
                raise
    return folder


def remove_runtime(version: str, *, gpu: bool = False) -> Path:
    """Delete a release that `install_runtime` fetched, and return the folder that it had."""
    wanted, root = _numbers(version), user_folder("runtimes")
    installed = sorted(path.name for path in root.glob("[0-9]*"))
    releases = [name.removesuffix("-gpu") for name in installed if name.endswith("-gpu") == gpu]
    fits = [r for r in releases if _VERSION.fullmatch(r) and _numbers(r)[: len(wanted)] == wanted]
    if not fits:
        raise ortkit.LibraryError(
            f"Version {_folder(version, gpu).name} is not among those that ortkit installed: "
            f"{', '.join(installed) or 'none'}."
        )
    if len(fits) > 1:
        raise ortkit.OptionError(
            f"Name the version in full: {version} could be {' or '.join(fits)}."
        )
    folder = _folder(fits[0], gpu)
    with tempfile.TemporaryDirectory(prefix=".remove-", dir=root) as scratch:
        folder.rename(Path(scratch, "files"))  # so that nobody finds half of it
    return folder


def _numbers(version: str) -> tuple[int, ...]:
    if not _VERSION.fullmatch(checks.text("version", version)):
        raise ortkit.OptionError(f"Expected a version such as 1.20 or 1.20.1, not {version!r}.")
    return tuple(map(int, version.split(".")))


def _folder(version: str, gpu: bool) -> Path:
    return user_folder("runtimes") / (f"{version}-gpu" if gpu else version)


def _release_of(wheel: Path) -> str:
    """Three numbers, without a suffix such as ".post1"."""
    return ".".join([*re.findall(r"\d+", wheel.name.split("-")[1]), "0"][:3])


def _pip() -> list[str]:
    if not FROZEN and importlib.util.find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip"]  # -P: not a pip.py in the current directory
    if program := shutil.which("pip") or shutil.which("pip3"):
        return [program]
    raise ortkit.LibraryError(
        "Installing a runtime needs pip, which is neither in this Python nor on PATH. "
        "`python -m ensurepip` adds it."
    )


def _download(package: str, version: str, folder: Path) -> Path:
    requirement = f"{package}=={version}" + (".*" if version.count(".") == 1 else "")
    command = [*_pip(), "download", requirement, "--no-deps", "--only-binary=:all:"]
    command += ["--dest", str(folder), "--no-input", "--disable-pip-version-check", "--no-color"]
    offered: set[str] = set()
    for python in dict.fromkeys([*_PYTHONS, "{}.{}".format(*sys.version_info)]):
        done = subprocess.run(
            [*command, f"--python-version={python}"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode == 0 and (wheel := next(folder.glob("*.whl"), None)):
            return wheel
        listed = re.search(r"\(from versions: (.*)\)", done.stderr)
        if not listed or "Retrying" in done.stderr:  # pip says "none" of an index that is down
            said = "\n".join(done.stderr.strip().splitlines()[-3:])
            raise ortkit.LibraryError(
                f"Could not download {requirement}. This is what pip said:\n{said}"
            )
        offered.update(filter(_VERSION.fullmatch, listed[1].split(", ")))
    usable = sorted((v for v in offered if _numbers(v) >= _FIRST_WITH_A_LIBRARY), key=_numbers)
    raise ortkit.LibraryError(
        f"The index that pip uses has no {package} {version} for this system. "
        f"It has: {', '.join(usable) or 'none'}."
    )


def _unpack(wheel: Path, folder: Path) -> None:
    folder.mkdir()
    try:
        with zipfile.ZipFile(wheel) as archive:
            for kept in filter(None, map(_KEPT.fullmatch, archive.namelist())):
                target = folder / (kept["library"] or kept["notice"])
                with archive.open(kept[0]) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ortkit.LibraryError(f"The wheel {wheel.name} is damaged: {error}.") from error
    if not any(_LIBRARY.fullmatch(path.name) for path in folder.iterdir()):
        raise ortkit.LibraryError(f"The wheel {wheel.name} holds no ONNX Runtime library.")
