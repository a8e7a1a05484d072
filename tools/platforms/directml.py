"""The real DirectML provider under Wine, on Mesa's software Vulkan driver."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.platforms import provisioning, wine
from tools.platforms.provisioning import ProvisioningError, provided, run

PACKAGE = "onnxruntime-directml==1.24.4"
VULKAN = "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json"
# On the Direct3D 12 of Debian 12's Wine, DirectML computes wrong values. Debian 13 has Wine 10.
NEWER_DEBIAN = "trixie"
DIRECT3D = {
    "wined3d.dll": "wined3d.dll",
    "dxgi.dll": "dxgi.dll",
    "d3d12core.dll": "d3d12core.dll",
    "d3d12.dll": "wine_d3d12.dll",
}

SLICE = ("tests/providers/test_directml.py",)
TESTS = (
    *SLICE,
    "tests/capi/test_dll.py",
    "tests/cli/test_compare.py::test_two_providers",
    "tests/cli/test_models.py::test_a_device_goes_through_a_binding",
    "tests/providers/test_drivers.py",
    "tests/session/test_device_binding.py",
    "tests/values/test_device_tensors.py",
)


def main(arguments: list[str], *, slice_only: bool) -> int:
    provisioning.need_debian_packages("xvfb", "mesa-vulkan-drivers", "libvulkan1")
    package = provided("directml/package", _install_package, recipe=PACKAGE)
    variables = {"VK_ICD_FILENAMES": VULKAN, "VKD3D_DEBUG": "none", "NODEVICE_SELECT": "1"}
    variables["ORTKIT_TEST_DEVICES"] = "directml"
    with (
        _display() as display,
        wine.started("directml", _add_direct3d, package, DISPLAY=display, **variables) as windows,
    ):
        return windows.pytest(*provisioning.choose_tests(arguments, SLICE if slice_only else TESTS))


def _install_package(folder: Path) -> None:
    provisioning.install_wheels(folder, wine.WHEELS, wine.PYTHON, "--no-deps", PACKAGE)


def _add_direct3d(system: Path) -> None:
    newer = provided("directml/direct3d", _fetch_direct3d, recipe=(NEWER_DEBIAN, DIRECT3D))
    for name, renamed in DIRECT3D.items():
        # Wine would load its own copy in place of a file that has this mark.
        unmarked = (newer / name).read_bytes().replace(b"Wine builtin DLL", bytes(16), 1)
        (system / renamed).unlink(missing_ok=True)
        (system / renamed).write_bytes(unmarked)
    source = wine.DLL_SOURCES / "d3d12.c"
    more = [source.with_suffix(".def"), "-ldxgi", "-ldxguid", "-luuid"]
    wine.build_dll(source, system / "d3d12.dll", *more)


def _fetch_direct3d(folder: Path) -> None:
    """From the mirror that apt uses, with lists apart from the system's."""
    listed = run("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian").split()
    if not listed:
        raise ProvisioningError("apt knows no mirror of Debian: run apt-get update")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        (work / "lists" / "partial").mkdir(parents=True)
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (work / "sources.list").write_text(
            f"deb [signed-by={keyring}] {listed[0]} {NEWER_DEBIAN} main\n"
        )
        settings = {
            "Dir::Etc::SourceList": work / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": work / "lists",
            "Dir::State::Status": os.devnull,
            "Dir::Cache": work,
            "Acquire::Languages": "none",
        }
        apt = ["apt-get", *(f"-o{key}={value}" for key, value in settings.items())]
        run(*apt, "update")
        run(*apt, "download", "libwine", cwd=work)
        unpack = 'dpkg-deb --fsys-tarfile libwine_*.deb | tar --extract --wildcards "$@"'
        members = [f"*/x86_64-windows/{name}" for name in DIRECT3D]
        run("sh", "-c", unpack, "unpack", *members, cwd=work)
        shutil.move(next(work.rglob("x86_64-windows")), folder)


@contextlib.contextmanager
def _display() -> Iterator[str]:
    """Wine finds a graphics adapter only through an X server."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "640x480x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            if not (number := server.stdout.readline().strip()):
                raise ProvisioningError("Xvfb did not start")
            yield f":{number.decode()}"
        finally:
            server.terminate()
