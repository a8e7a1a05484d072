"""Keep an editable install of the checkout in .venv, with nothing but Python's venv and pip."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*command):
    """Run a command in the checkout, and stop with its status if it fails."""
    status = subprocess.call([str(part) for part in command], cwd=ROOT)
    if status:
        sys.exit(status)


def install(extra=None):
    """Install the checkout, unless the last install had this extra and the same build inputs."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"ortkit needs Python 3.11 or later; {sys.executable} is older.")
    stamp = VENV / f"ortkit-{extra or 'base'}.stamp"
    digest = _digest_of_build_inputs()
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing ortkit into {VENV}", file=sys.stderr)
    if not (PYTHON.exists() and any(PYTHON.parent.glob("pip*"))):
        run(sys.executable, "-m", "venv", VENV)
    run(PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]" if extra else ".")
    stamp.write_text(digest)


def _digest_of_build_inputs():
    inputs = [ROOT / "pyproject.toml", ROOT / "setup.py", *ROOT.glob("src/ortkit/**/*.[ch]")]
    digest = hashlib.sha256(os.fsencode(ROOT))  # an editable install breaks when its folder moves
    for path in sorted(inputs):
        digest.update(path.read_bytes())
    return digest.hexdigest()
