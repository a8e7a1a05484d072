"""Packages written for the official `onnxruntime`, which the tests run through `ortkit.compat`.

Their pins conflict with the tests' own, so they go into a folder of the cache, to be put first on
``PYTHONPATH``. ``python -m tools.real_packages`` installs them and prints it.
"""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.assets import assets_folder
from tools.real_models import FetchError

# With what they import beyond the `test` extra. numpy and onnxruntime are the environment's own.
REQUIREMENTS = (
    "magika==1.0.3",
    "fastembed==0.10.0",
    "faster-whisper==1.2.1",
    "av==18.1.1",
    "certifi",
    "charset-normalizer==3.5.3",
    "click==8.5.1",
    "ctranslate2==4.9.4",
    "idna",
    "loguru==0.8.0",
    "mmh3==5.3.2",
    "pillow==13.0.0",
    "py_rust_stemmers==0.1.8",
    "requests==2.34.2",
    "tokenizers==0.23.3",
    "urllib3==2.8.1",
)


def packages_folder() -> Path:
    key = hashlib.sha256(repr((REQUIREMENTS, sys.implementation.cache_tag)).encode()).hexdigest()
    target = assets_folder() / "packages" / key[:16]
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        filled = Path(scratch, "packages")
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"]
        done = subprocess.run(
            [*command, "--quiet", "--no-compile", "--target", str(filled), *REQUIREMENTS],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise FetchError(f"pip cannot install the packages: {done.stderr.strip()}")
        if not target.exists():  # another worker may have been faster
            filled.rename(target)
    return target


if __name__ == "__main__":
    print(packages_folder())
