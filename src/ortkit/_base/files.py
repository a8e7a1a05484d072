"""Paths, the folder where ortkit keeps things, and ways to tell that a file has changed."""

import mmap
import os
import sys
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

HUB = "hf://"
"""What starts the address of a model on the Hugging Face Hub."""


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


def mapped(path: PathLike) -> mmap.mmap:
    """A file's bytes, read only as they are used. An empty file is a ValueError."""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def stamp(status: os.stat_result) -> tuple[int, int]:
    """A file's size and time of modification, as pickles store them."""
    return status.st_size, status.st_mtime_ns


def strict_stamp(path: PathLike) -> list[int]:
    """A stamp that any write changes, as the cache stores it: `ctime` cannot be set back."""
    status = os.stat(path)
    if sys.platform == "win32":
        from ortkit._base import windows

        changed = windows.change_time(path)
    else:
        changed = status.st_ctime_ns
    return [*stamp(status), changed, status.st_ino]


def sha256(data: bytes | mmap.mmap) -> str:
    """The digest of some bytes, in hexadecimal."""
    import hashlib  # slow to import, and a plain load hashes nothing

    return hashlib.sha256(data).hexdigest()


def sha256_of(path: PathLike) -> str:
    """As `sha256`, of a file's content."""
    import hashlib

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
