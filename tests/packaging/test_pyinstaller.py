"""What the hook puts into every frozen program. test_install.py freezes one."""

import importlib.util
import re
from pathlib import Path

from ortkit import _pyinstaller

HEAVY_IMPORT = re.compile(r"(?m)^(?:import|from) (?:onnx|onnx_ir|pyarrow|ray|typer)\b")


def test_no_module_brings_a_heavy_library_unasked():
    files = {name: Path(importlib.util.find_spec(name).origin) for name in _pyinstaller.modules()}
    assert "ortkit.session.binding" in files
    assert not [name for name in files if HEAVY_IMPORT.search(files[name].read_text("utf-8"))]
