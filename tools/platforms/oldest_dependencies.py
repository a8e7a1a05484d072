"""This machine, with each dependency and extra at the lowest version that ortkit admits."""

import sys
import tempfile
from pathlib import Path

from tools.platforms import provisioning
from tools.platforms.provisioning import NATIVE, ROOT, provided

# Ray is left out: its version is pinned, and it has lower bounds of its own.
EXTRAS = ("contrib", "hub", "image", "onnx", "safetensors", "scipy", "score", "sound")
FOR_TESTS = (
    *("filelock", "hypothesis", "onnxruntime==1.32.*", "onnxruntime-extensions"),
    *("pandas", "polars", "pycparser", "pytest", "pytest-timeout"),
)

SLICE = ("-m", "core")
FOLDERS = ("analysis", "base", "capi", "cli", "contrib", "scoring", "types", "values")
# These rest on what later releases do: onnx's 2-bit types, numpy's DLPack 1.0 and its wording,
# and typer's late import of rich.
LATER = "int2 or test_the_table_agrees_with_onnx or test_read_only_and_copy or save_truncated"
LATER += " or test_help_imports_nothing_heavy"
TESTS = ("-m", "not slow and not device", *(f"tests/{folder}" for folder in FOLDERS))


def main(arguments: list[str], *, slice_only: bool) -> int:
    if not (extensions := list((ROOT / NATIVE).glob("_compiled.*"))):
        raise provisioning.ProvisioningError("this uses the checkout's build: run scripts/test")
    wheels = [*lower_bounds(), *FOR_TESTS]
    venv = provided("oldest-dependencies", lambda path: make_venv(path, wheels), recipe=wheels)
    with tempfile.TemporaryDirectory(prefix="ortkit-oldest-") as scratch:
        checkout = provisioning.copy_checkout(Path(scratch))
        for extension in extensions:
            (checkout / NATIVE / extension.name).symlink_to(extension)
        chosen = provisioning.choose_tests(arguments, SLICE if slice_only else TESTS)
        return provisioning.run_limited(
            [venv / "bin/python", "-m", "pytest", "-k", f"not ({LATER})", *chosen],
            cwd=checkout,
            variables={"PYTHONPATH": str(checkout / "src"), "CI": ""},
        )


def lower_bounds() -> list[str]:
    bounds = dict(needed.split(">=") for needed in provisioning.requirements(*EXTRAS))
    return [f"{name}=={version}" for name, version in bounds.items()]


def make_venv(folder: Path, wheels: list[str]) -> None:
    uv = provisioning.program_from_pypi("uv", "bin/uv")
    provisioning.run(uv, "venv", "--seed", "--python", sys.executable, folder)
    provisioning.run(uv, "pip", "install", "--python", folder / "bin/python", *wheels)
