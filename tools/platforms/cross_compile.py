"""Compile the extension for the systems that cannot run here. Any warning is an error.

The compiler is the clang inside Zig, which brings the C headers of macOS. Microsoft's may not
be redistributed, so Wine's stand in for them when clang imitates MSVC. The builds by gcc for
Windows and for Linux on Arm are part of those platforms' own runs.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tools.platforms import provisioning
from tools.platforms.provisioning import NATIVE, ROOT, ProvisioningError, provided

PYTHON = "3.12"
ZIG = "ziglang==0.15.2"

# By system: conda's name for it, and uv's. Its processors share these headers.
SYSTEMS = {
    "macos": ("osx-arm64", "aarch64-apple-darwin"),
    "windows": ("win-64", "x86_64-pc-windows-msvc"),
}
SLICE = ("aarch64-macos", "x86_64-windows-msvc")
TARGETS = (*SLICE, "x86_64-macos", "aarch64-windows-msvc")


def main(arguments: list[str], *, slice_only: bool) -> int:
    if unknown := set(arguments) - set(TARGETS):
        raise ProvisioningError(f"no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    zig = provisioning.program_from_pypi(ZIG, "ziglang/zig")
    status = 0
    for target in arguments or (SLICE if slice_only else TARGETS):
        try:
            with tempfile.TemporaryDirectory(prefix="ortkit-cross-") as scratch:
                compile_for(target, zig, Path(scratch))
            print(f"{target}: no warning", flush=True)
        except ProvisioningError as error:
            print(f"{target}: {error}", file=sys.stderr)
            status = 1
    return status


def compile_for(target: str, zig: Path, scratch: Path) -> None:
    system = target.split("-")[1]
    headers = provided(f"cross-compile/{system}", make_headers, recipe=(PYTHON, SYSTEMS[system]))
    common = ["-DPy_LIMITED_API=0x030B0000", f"-I{headers}", *(ROOT / NATIVE).rglob("*.c")]
    if target.endswith("msvc"):
        wine = provided("cross-compile/wine", make_wine_headers)
        folders = (zig.parent / "lib/include", wine / "msvcrt", wine / "windows")
        command = [zig, "clang", "--driver-mode=cl", f"--target={target}", "/c", "/W3", "/WX"]
        command += ["/O2", "/MD", "/std:c11", "/fp:precise", *(f"/imsvc{f}" for f in folders)]
        command += ["/D_Lcomplex=_Dcomplex"]  # numpy names it, and Wine lacks it
    else:
        command = [zig, "cc", "-target", target, "-O3", "-g0", "-ffp-contract=off"]
        command += ["-Wall", "-Werror", "-shared", "-fvisibility=hidden", "-o", "extension"]
        command += ["-undefined", "dynamic_lookup"]
    provisioning.run(*command, *common, cwd=scratch, ZIG_GLOBAL_CACHE_DIR=str(scratch / "cache"))


def make_headers(folder: Path) -> None:
    """Python's and numpy's, for the system that the folder is named after."""
    conda, wheels = SYSTEMS[folder.name]
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        python, packages = Path(scratch, "python"), Path(scratch, "packages")
        provisioning.create_conda_environment(
            python, conda, "--no-deps", f"python={PYTHON}", CONDA_OVERRIDE_OSX="14.0"
        )
        provisioning.install_wheels(packages, wheels, PYTHON, "numpy")
        shutil.copytree(next(python.glob("include/**/Python.h")).parent, folder)
        shutil.copytree(packages / "numpy/_core/include/numpy", folder / "numpy")


def make_wine_headers(folder: Path) -> None:
    """Unpacked and not installed, since the package depends on all of Wine."""
    provisioning.apt("update")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        with provisioning.locked("apt"):  # another platform's setup may be rewriting the lists
            provisioning.run("apt-get", "download", "libwine-dev", cwd=Path(scratch))
        provisioning.run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), scratch)
        next(Path(scratch).glob("usr/include/**/msvcrt")).parent.rename(folder)
    # For clang it would define an intrinsic that newer versions have.
    header = folder / "windows/winnt.h"
    header.write_bytes(
        header.read_bytes().replace(b"(_MSC_VER) && !defined(__clang__)", b"(_MSC_VER)")
    )
