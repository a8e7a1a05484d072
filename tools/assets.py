"""Where the runtimes, headers and models that the tests use are kept."""

import os
from pathlib import Path


def assets_folder() -> Path:
    folder = os.environ.get("ORTKIT_TEST_ASSETS") or "~/.cache/ortkit-tests"
    return Path(folder).expanduser().absolute()
