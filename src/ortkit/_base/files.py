"""Paths, and the folder where ortkit keeps things."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """Symlinks stay: a model hub links a model and its weights to blobs with other names."""
    return Path(os.fsdecode(path)).absolute()


def user_folder(name: str) -> Path:
    """A folder under `ORTKIT_HOME`, or under the system's usual place for a user's caches."""
    if home := os.environ.get("ORTKIT_HOME"):
        return absolute(home) / name
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return absolute(os.path.expanduser(base)) / "ortkit" / name


def sha256_of(path: PathLike) -> str:
    """The digest of a file's content, in hexadecimal."""
    import hashlib  # slow to import, and a plain load hashes nothing

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
