"""Build the sdist and the manylinux_2_28 wheel on a newer Linux x86-64, with no container.

The system's compiler links against conda-forge's copy of glibc 2.28, and auditwheel checks and tags
the result. Needs micromamba and the `dev` extra.
"""

import argparse
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from tools.platforms import provisioning
from tools.platforms.provisioning import ROOT, ProvisioningError, provided, run

GLIBC = "2.28"  # what the bundled library needs
POLICY = f"manylinux_{GLIBC.replace('.', '_')}_x86_64"


def old_system() -> Path:
    """The root of a system with that glibc."""

    def make(prefix: Path) -> None:
        packages = (f"sysroot_linux-64={GLIBC}", "libstdcxx", "patchelf")
        provisioning.create_conda_environment(prefix, "linux-64", *packages)

    return provided("manylinux", make, recipe=GLIBC) / "x86_64-conda-linux-gnu" / "sysroot"


def build(target: Path) -> None:
    root = old_system()
    # Debian's Python keeps a part of its headers in /usr/include.
    flags = [f"--sysroot={root}", f"-B{root}/usr/lib64", "-idirafter", "/usr/include"]
    compiler = shlex.join(["cc", *flags, f"-L{root}/lib64", f"-L{root}/usr/lib64"])
    variables = {"CC": compiler, "LDSHARED": f"{compiler} -shared", "ORTKIT_STRICT_BUILD": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "build", "--outdir", scratch, ROOT, **variables)
        repair = [sys.executable, "-m", "auditwheel", "repair", "--plat", POLICY, "--only-plat"]
        wheel = next(Path(scratch).glob("*.whl"))
        run(*repair, "--wheel-dir", target, wheel, PATH=str(root.parents[1] / "bin"))
        shutil.copy(next(Path(scratch).glob("*.tar.gz")), target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist")
    try:
        build(parser.parse_args().folder)
    except ProvisioningError as error:
        sys.exit(f"error: {error}")
