"""Intel's onnxruntime-openvino, with the OpenVINO provider on this machine's processor."""

import os
import sys
from pathlib import Path

from tools.platforms import provisioning
from tools.platforms.provisioning import ROOT

PACKAGE = "onnxruntime-openvino==1.24.1"


def install(folder: Path) -> None:
    """Only the native libraries are loaded. OpenVINO's Python tools, which have its telemetry, are
    in another package."""
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"]
    provisioning.run(*pip, "--no-compile", "--python-version=3.11", "--target", folder, PACKAGE)


def main(arguments: list[str], *, slice_only: bool) -> int:
    folder = provisioning.provided("openvino", install, recipe=PACKAGE)
    tests = ["tests/providers/test_openvino.py", *(["-m", "not slow"] if slice_only else [])]
    return provisioning.run_limited(
        [provisioning.native_python(), "-m", "pytest", *tests, *arguments],
        variables={
            # On the path like any installed package, so that ortkit has to find it.
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "src", folder])),
            "ORTKIT_TEST_OPENVINO": "1",
        },
        seconds=900,
    )
