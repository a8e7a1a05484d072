"""Linux on 64-bit Arm, under qemu's emulation of a user process."""

import os
import shlex
import tempfile
from pathlib import Path

from tools.platforms import provisioning
from tools.platforms.provisioning import NATIVE, provided

PYTHON = "3.12"
SITE_PACKAGES = Path("lib", f"python{PYTHON}", "site-packages")
SYSTEM = Path("/usr/aarch64-linux-gnu")
COMPILER = "/usr/bin/aarch64-linux-gnu-gcc"
PACKAGES = (
    "gcc-aarch64-linux-gnu",
    "libc6-dev-arm64-cross",
    "libstdc++6-arm64-cross",
    "qemu-user-static",
)

# The engine picks its kernels from /proc/cpuinfo, and crashes on the host's. This is a Neoverse N1.
CPU = {
    "Features": "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp",
    "CPU implementer": "0x41",
    "CPU architecture": "8",
    "CPU variant": "0x3",
    "CPU part": "0xd0c",
    "CPU revision": "1",
}

# Emulation is slow, so these are the tests that reach the most C.
SLICE = ("-m", "core", "tests/trees", "tests/native")
TESTS = (
    *SLICE,
    "tests/ops/test_types.py",
    "tests/session/test_every_route.py",
    "tests/session/test_running.py",
    "tests/values/test_round_trips.py",
    "tests/values/test_strings.py",
)


def main(arguments: list[str], *, slice_only: bool) -> int:
    provisioning.need_debian_packages(*PACKAGES)
    wheels = provisioning.requirements("test-core")
    python = provided("arm/python", lambda path: make_python(path, wheels), recipe=(PYTHON, wheels))
    headers = (
        python / "include" / f"python{PYTHON}",
        python / SITE_PACKAGES / "numpy/_core/include",
    )
    compiler = [COMPILER, *(f"-I{folder}" for folder in headers)]
    extension = provisioning.compiled_extension("arm/extension", compiler, ["-lm"])

    with tempfile.TemporaryDirectory(prefix="ortkit-arm-") as scratch:
        checkout = provisioning.copy_checkout(Path(scratch, "checkout"))
        (checkout / NATIVE / "_compiled.abi3.so").symlink_to(extension)
        launcher = make_launcher(python, Path(scratch))
        Path(scratch, "cc").symlink_to(COMPILER)  # for the tests that build an op library
        chosen = provisioning.choose_tests(arguments, SLICE if slice_only else TESTS)
        return provisioning.run_limited(
            [launcher, "-m", "pytest", "-p", "expected_build", "--timeout=1500", *chosen],
            cwd=checkout,
            variables={
                "PYTHONPATH": f"{checkout / 'src'}:{checkout / '.ci'}",
                "ORTKIT_EXPECTED_BUILD": str(checkout),
                "ORTKIT_TEST_SLOWNESS": "5",
                "PATH": f"{scratch}:{os.environ['PATH']}",
            },
        )


def make_python(prefix: Path, wheels: list[str]) -> None:
    provisioning.create_conda_environment(prefix, "linux-aarch64", f"python={PYTHON}")
    provisioning.install_wheels(prefix / SITE_PACKAGES, "aarch64-manylinux_2_28", PYTHON, *wheels)


def make_launcher(python: Path, scratch: Path) -> Path:
    """A script that is the emulated Python's `sys.executable`, so that tests can start more."""
    root = scratch / "root"  # qemu looks for each absolute path here first
    (root / "proc").mkdir(parents=True)
    (root / "lib").symlink_to(SYSTEM / "lib")
    fields = "".join(f"{name}\t: {value}\n" for name, value in CPU.items())
    (root / "proc/cpuinfo").write_text("".join(f"processor\t: {n}\n{fields}\n" for n in range(2)))

    launcher = scratch / "python"
    qemu = shlex.join(["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", str(root)])
    home, program = shlex.quote(str(python)), shlex.quote(f"{python}/bin/python{PYTHON}")
    launcher.write_text(f'#!/bin/sh\nPYTHONHOME={home} exec {qemu} -0 "$0" {program} "$@"\n')
    launcher.chmod(0o755)
    return launcher
