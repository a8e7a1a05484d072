"""Where ortkit keeps things, and how it writes them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` if the block succeeds."""
    target = absolute(path)
    scratch = target.with_name(f".{target.stem[:64]}.{os.urandom(6).hex()}{target.suffix}")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
