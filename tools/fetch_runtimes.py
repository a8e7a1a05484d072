"""Fetch the older runtimes and the C headers that the tests use (Linux x86-64 only).

They go to $ORTKIT_TEST_ASSETS, by default ~/.cache/ortkit-tests:

    runtimes/<major.minor>/libonnxruntime.so.*
    runtimes/gpu/libonnxruntime*    (the CUDA build, without CUDA: for how a provider fails)
    headers/onnxruntime_c_api.h

Needs pip, npm and micromamba. What is already there is kept, and a folder appears only when whole.
"""

import argparse
import functools
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from tools.assets import assets_folder

LIBRARY_PREFIX = "libonnxruntime"


class FetchError(Exception):
    pass


def run(*command: str | Path, cwd: Path, **env: str) -> None:
    if shutil.which(command[0]) is None:
        raise FetchError(f"needs {command[0]} on PATH")
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        raise FetchError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def library_from_pypi(version: str, scratch: Path, target: Path, name: str = "onnxruntime") -> None:
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    # The library is the same in every wheel of a release, but not every Python has a wheel.
    run(*pip, "--python-version=3.11", f"{name}=={version}", cwd=scratch)
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        for path in map(PurePosixPath, wheel.namelist()):
            if path.name.startswith(LIBRARY_PREFIX):
                (target / path.name).write_bytes(wheel.read(str(path)))


def library_from_npm(version: str, scratch: Path, target: Path) -> None:
    run("npm", "pack", "--ignore-scripts", f"onnxruntime-node@{version}", cwd=scratch)
    with tarfile.open(next(scratch.glob("*.tgz"))) as package:
        for member in package:
            path = PurePosixPath(member.name)
            is_library = path.match(f"linux/x64/{LIBRARY_PREFIX}*")
            if is_library and (contents := package.extractfile(member)):
                (target / path.name).write_bytes(contents.read())


def headers_from_conda(version: str, scratch: Path, target: Path) -> None:
    prefix = scratch / "prefix"
    create = ["micromamba", "create", "--yes", "--no-deps", "--channel=conda-forge"]
    # This release exists only as a CUDA build, whose headers are the same.
    run(
        *create, "-p", prefix, f"onnxruntime-cpp={version}", cwd=scratch, CONDA_OVERRIDE_CUDA="12.9"
    )
    for header in prefix.glob("include/onnxruntime/core/session/*.h"):
        shutil.copyfile(header, target / header.name)


# Wheels hold a library from 1.19.2 on. npm has the earlier official builds, which unlike
# conda-forge's do not need a newer libstdc++ than the system's.
ASSETS: dict[str, tuple[Callable[[str, Path, Path], None], str]] = {
    "headers": (headers_from_conda, "1.26.0"),
    "runtimes/1.10": (library_from_npm, "1.10.0"),
    "runtimes/1.14": (library_from_npm, "1.14.0"),
    "runtimes/1.16": (library_from_npm, "1.16.3"),
    "runtimes/1.20": (library_from_pypi, "1.20.1"),
    "runtimes/1.23": (library_from_pypi, "1.23.2"),
    "runtimes/1.24": (library_from_pypi, "1.24.4"),
    "runtimes/1.26": (library_from_pypi, "1.26.0"),
    "runtimes/gpu": (functools.partial(library_from_pypi, name="onnxruntime-gpu"), "1.32.0"),
}


def fetch(name: str) -> None:
    destination = assets_folder() / name
    if destination.is_dir():
        return
    source, version = ASSETS[name]
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".fetch-", dir=assets_folder()) as scratch:
        target = Path(scratch, "files")
        target.mkdir()
        source(version, Path(scratch), target)
        if not any(target.iterdir()):
            raise FetchError(f"the package for {version} lacks the expected files")
        try:
            target.rename(destination)
        except OSError:
            if not destination.is_dir():  # otherwise another run finished first
                raise


def fetch_and_report(name: str) -> bool:
    try:
        fetch(name)
    except FetchError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return False
    print(assets_folder() / name, flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="FOLDER", help="default: all of them")
    names = parser.parse_args().names or list(ASSETS)
    if unknown := [name for name in names if name not in ASSETS]:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(ASSETS)}")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("These runtimes are fetched for Linux x86-64 only.")
    with ThreadPoolExecutor(max_workers=4) as pool:
        fetched = list(pool.map(fetch_and_report, names))
    return 0 if all(fetched) else 1


if __name__ == "__main__":
    sys.exit(main())
