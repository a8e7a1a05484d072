"""Windows under Wine: conda-forge's Python for Windows, with the checkout installed beside it."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.assets import assets_folder
from tools.platforms import provisioning
from tools.platforms.provisioning import ProvisioningError, provided, run

PYTHON = "3.11"  # pip on 3.12 needs CopyFile2, which Wine 8 lacks
WHEELS = "x86_64-pc-windows-msvc"
COMPILER = "x86_64-w64-mingw32-gcc"
DLL_SOURCES = Path(__file__).with_name("wine_dlls")
SYSTEM = Path("drive_c", "windows", "system32")

_WINE, _SERVER = "/usr/lib/wine/wine64", "/usr/lib/wine/wineserver64"
_OVERRIDES = (
    "mscoree,mshtml,winemenubuilder.exe=",
    "winedbg.exe=",  # after a crash it would wait for ever
    # Microsoft's, which come with the Python: Wine's lack functions that numpy needs.
    "ucrtbase,msvcp140,msvcp140_1,msvcp140_2,vcruntime140,vcruntime140_1,concrt140=n,b",
    "dxgi,d3d12,d3d12core,wined3d=n,b",
)


@dataclass
class Windows:
    """A running Wine, and a copy of the checkout to run the tests from."""

    python: Path
    checkout: Path
    variables: dict[str, str]

    def run(self, *arguments: str | Path, **variables: str) -> int:
        """Run Python, which under Wine can use its standard streams only if they are pipes."""
        piped = ["bash", "-o", "pipefail", "-c", ': | "$@" 2>&1 | cat', "wine"]
        return provisioning.run_limited(
            [*piped, _WINE, self.python / "python.exe", *arguments],
            cwd=self.checkout,
            variables=self.variables | variables,
        )

    def pytest(self, *arguments: str, **variables: str) -> int:
        return self.run("-m", "pytest", "-p", "no:cacheprovider", *arguments, **variables)


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def build_dll(source: Path, target: Path, *more: str | Path) -> None:
    target.unlink(missing_ok=True)  # it may be a link to Wine's own
    run(COMPILER, "-O2", "-Wall", "-Werror", "-shared", source, *more, "-o", target)


@contextlib.contextmanager
def started(
    name: str, furnish: Callable[[Path], None], *packages: Path, **more: str
) -> Iterator[Windows]:
    """Start Wine in the prefix of this name, and install the checkout.

    `furnish` adds to a new prefix's system folder. `packages` are folders that come before the
    Python's own, and `more` are environment variables.
    """
    provisioning.need_debian_packages("wine", "wine64", "gcc-mingw-w64-x86-64-win32")
    python = _python()
    prefix = assets_folder() / "platforms" / name / "prefix"
    variables = {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": ";".join(_OVERRIDES),
        "LC_ALL": "C.UTF-8",
        "ORTKIT_TEST_ASSETS": windows_path(assets_folder()),
        "CI": "",  # tests that need what only Linux's setup fetches are to skip
        "ORTKIT_STRICT_BUILD": "0",  # CI sets it, and here pip is meant to find no compiler
        "ORTKIT_TEST_SLOWNESS": "5",
        **more,
    }

    def create(folder: Path) -> None:
        folder.mkdir()
        with _server(variables):
            _detached(_WINE, "winecfg", "-v", "win10", **variables)
        source = DLL_SOURCES / "bcryptprimitives.c"
        build_dll(source, folder / SYSTEM / "bcryptprimitives.dll", "-lbcrypt")
        furnish(folder / SYSTEM)

    # Stopping the server ends every program in the prefix, so it serves one run at a time.
    with provisioning.locked(f"{name}/server"), tempfile.TemporaryDirectory() as scratch:
        recipe = [path.read_bytes() for path in sorted(DLL_SOURCES.iterdir())]
        provided(f"{name}/prefix", create, recipe=(recipe, run(_WINE, "--version")))
        with _server(variables):
            site = Path(scratch, "site")
            windows = Windows(
                python, provisioning.copy_checkout(Path(scratch, "ortkit")), variables
            )
            _install(windows, site)
            path = ";".join(map(windows_path, [site, *packages]))
            windows.variables = variables | {"PYTHONPATH": path}
            yield windows


def _python() -> Path:
    needed = [*provisioning.requirements("test-core", "image", "safetensors"), "pycparser"]

    def create(folder: Path) -> None:
        provisioning.create_conda_environment(
            folder, "win-64", f"python={PYTHON}", "pip", "setuptools"
        )
        site = folder / "Lib" / "site-packages"
        # micromamba puts packages of pure Python where this system would look for them.
        if (stray := folder / "lib").exists():
            shutil.copytree(stray / f"python{PYTHON}" / "site-packages", site, dirs_exist_ok=True)
            shutil.rmtree(stray)
        provisioning.install_wheels(site, WHEELS, PYTHON, *needed)

    return provided("windows/python", create, recipe=(PYTHON, needed))


def _install(windows: Windows, site: Path) -> None:
    """pip finds no MSVC, and installs the twin alone. The extension is built by MinGW."""
    alone = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    print("Installing ortkit", file=sys.stderr, flush=True)
    if windows.run("-m", "pip", "install", "--quiet", *alone, "--target", windows_path(site), "."):
        raise ProvisioningError("pip could not install ortkit")
    python = windows.python
    headers = [python / "include", python / "Lib/site-packages/numpy/_core/include"]
    compiler = [COMPILER, *(f"-I{folder}" for folder in headers)]
    # The C library of MSVC and of the engine: MinGW's own `logf` and `expf` give other bits.
    libraries = [python / "python3.dll", python / "ucrtbase.dll"]
    built = provisioning.compiled_extension("windows/extension", compiler, libraries)
    shutil.copy(built, site / "ortkit" / "_native" / "_compiled.pyd")


@contextlib.contextmanager
def _server(variables: dict[str, str]) -> Iterator[None]:
    """Left to the first program, Wine's services would inherit its pipes and keep them open."""

    def stop() -> None:
        for flag in ("--kill", "--wait"):
            subprocess.run([_SERVER, flag], env=os.environ | variables, timeout=120)

    stop()  # an interrupted run may have left one
    try:
        _detached(_SERVER, "--persistent", **variables)
        _detached(_WINE, "wineboot", **variables)
        yield
    finally:
        stop()


def _detached(*command: str, **variables: str) -> None:
    nowhere = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    if subprocess.run(command, env=os.environ | variables, timeout=900, **nowhere).returncode:
        raise ProvisioningError(f"{' '.join(command)} failed")
