"""The folders that releases have left, and the names that the code under test exports.

In a folder, `pickles.json` says what each pickle holds and does, `modules.json` lists the paths
that they name, and `unpicklable.json` the classes without one.
"""

import enum
import functools
import importlib
import inspect
import json
import os
import pkgutil
import shutil
from pathlib import Path

STORED = Path(__file__).resolve().with_name("stored")
RELEASES = sorted(
    (path.name for path in STORED.glob("*.*.*")), key=lambda name: [*map(int, name.split("."))]
)
PACKAGES = (
    *("ortkit", "ortkit.capi", "ortkit.capi.enums", "ortkit.compat", "ortkit.contrib"),
    *("ortkit.contrib.math", "ortkit.contrib.text", "ortkit.contrib.tokenizers"),
    *("ortkit.analysis", "ortkit.rewrite", "ortkit.scoring"),
)
OFFICIAL = "ortkit.compat.capi"
OFFICIAL_STATE = f"{OFFICIAL}.onnxruntime_pybind11_state"


def resolve(name):
    """Through attributes where it can, as `ortkit.capi.enums` need not be importable."""
    try:
        return pkgutil.resolve_name(name)
    except ImportError as error:
        raise AttributeError(name) from error


def exported():
    """Each public name in full, with its object."""
    found = {}
    for package in PACKAGES:
        module = resolve(package)
        names = getattr(module, "__all__", None) or filter(_own(module), dir(module))
        found |= {f"{package}.{n}": getattr(module, n) for n in names if hasattr(module, n)}
    state = importlib.import_module(OFFICIAL_STATE)
    for name in dir(state):
        value = getattr(state, name)
        is_class = isinstance(value, type) and issubclass(value, Exception | enum.Enum)
        if (is_class or isinstance(value, enum.Enum)) and f"ortkit.compat.{name}" not in found:
            found[f"{OFFICIAL_STATE}.{name}"] = value
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def _own(module):
    """Without `__all__`, what a module imports for its own use is not public."""

    def is_own(name):
        home = getattr(getattr(module, name), "__module__", "ortkit")
        return not name.startswith("_") and home.startswith("ortkit")

    return is_own


@functools.cache
def public_classes():
    return {name: value for name, value in exported().items() if isinstance(value, type)}


def copy_files(release, folder):
    """The models and data that a release's objects refer to, with the date that they had then."""
    shutil.copytree(STORED / release / "files", folder, dirs_exist_ok=True)
    for path in folder.iterdir():
        os.utime(path, (1_000_000_000, 1_000_000_000))
    return folder


def read(release, name):
    return json.loads((STORED / release / name).read_bytes())
