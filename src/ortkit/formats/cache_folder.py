"""`Cache`: a folder of optimised models.

An entry is a folder named by its key. It is built under another name and renamed, so it is whole or
absent. Format 1 holds `model.onnx`, `weights.bin` and `entry.json`:

    format    1
    model     a label for the model that it was made from
    runtime   the library's version
    boot      the boot in which it was written; after another, it counts only if `synced` exists
    files     the stamp of each of its own files; none if the model cannot be cached
    sources   the stamp of each file of the model's external data
    all_sources  true; absent if 0.1.0 wrote it, whose `sources` may lack some
    interface the model's inputs and outputs, as the hexadecimal bytes of a model
    check     a CRC-32 of the rest of this file
"""

import functools
import json
import os
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ortkit._base import checks
from ortkit._base.destinations import flush
from ortkit._base.files import PathLike, strict_stamp, user_folder
from ortkit._base.pickles import public
from ortkit._base.worker import start_thread

FORMAT = 1
MODEL, WEIGHTS = "model.onnx", "weights.bin"

_MANIFEST, _SYNCED = "entry.json", "synced"
_KEY = re.compile(r"[0-9a-f]{40}")
_DRAFT_PREFIX = ".ortkit-draft-"
_ABANDONED_AFTER = 600  # seconds without a write


@public
class CacheEntry(NamedTuple):
    """One optimised model in a `Cache`."""

    path: Path
    """The entry's own folder."""
    model: str
    """The name of the model that it was made from."""
    runtime: str
    """The version of ONNX Runtime that made it."""
    size: int
    """The bytes that it takes on disk."""
    last_used: float
    """When a session last loaded it, in seconds since the epoch."""


@public
@dataclass(frozen=True, init=False)
class Cache:
    """A folder in which `Session(cache=...)` keeps optimised models, so that they load faster.

    Removing an entry never hurts a session that uses it.

    - An entry is tied to the model and its external data, the library's build, the processor's
      features, and the options and ops that shape the graph.
    - A file is recognised by its path, size, inode, times and a few samples, so a copy is a new
      model. A model given as bytes is hashed whole.
    - A damaged entry, a full or read-only disk, a killed writer or a race costs a normal load.
      Damage is found by sizes and times, so a disk that corrupts data silently is not noticed.
    - Nothing is stored for a `Graph`, or for a session with a provider other than the CPU,
      `initializers`, `external_initializers`, `external_data` in memory, `save_optimized`, a
      `NativeOp` or an op that has a shape function.

    The user's cache is `models` in `~/.cache/ortkit` on Linux, or in `ORTKIT_HOME`. An entry's
    `entry.json` has a format number, now 1.
    """

    folder: Path
    """Where the entries are. By default it is in the user's cache folder."""
    limit: int
    """The most bytes to keep, 4 GiB by default. Past it, the least recently used entries go."""

    def __init__(self, folder: PathLike | None = None, *, limit: int = 4 << 30) -> None:
        self.__dict__.update(
            folder=user_folder("models") if folder is None else checks.path("folder", folder),
            limit=checks.integer(0, 2**63)("limit", limit),
        )

    def entries(self) -> list[CacheEntry]:
        """List the entries, the most recently used first."""
        found = []
        for path in self._children():
            if _KEY.fullmatch(path.name):
                with suppress(OSError):  # another process may be removing it
                    size = sum(file.stat().st_size for file in path.iterdir())
                    manifest = _read_manifest(path)
                    model, runtime = (str(manifest.get(key, "?")) for key in ("model", "runtime"))
                    used = (path / _MANIFEST).stat().st_mtime if manifest else 0.0
                    found.append(CacheEntry(path, model, runtime, size, used))
        return sorted(found, key=lambda entry: -entry.last_used)

    def clear(self) -> None:
        """Remove every entry. Other files in the folder stay."""
        self._shrink_to(-1)

    def _children(self) -> list[Path]:
        return list(self.folder.iterdir()) if self.folder.is_dir() else []

    def _shrink_to(self, limit: int) -> None:
        total = 0
        for entry in self.entries():
            total += entry.size
            if total > limit:
                _remove(entry.path)
        for path in self._children():
            with suppress(OSError):
                if path.name.startswith(_DRAFT_PREFIX):
                    written = max(each.stat().st_mtime for each in (path, *path.iterdir()))
                    if limit < 0 or time.time() - written > _ABANDONED_AFTER:
                        shutil.rmtree(path)


class Slot:
    """The place of one key in a cache."""

    def __init__(self, cache: Cache, key: str) -> None:
        self._cache, self.path = cache, cache.folder / key

    def find(self) -> dict[str, Any] | None:
        """The manifest, if the entry and its sources are as they were. Any other is removed."""
        manifest = _read_manifest(self.path)
        with suppress(OSError, KeyError, TypeError, AttributeError, ValueError):
            own = {self.path / name: each for name, each in manifest["files"].items()}
            stamps, synced = own | manifest["sources"], (self.path / _SYNCED).exists()
            intact = manifest["format"] == FORMAT and (synced or manifest["boot"] == _boot() != "")
            if intact and all(strict_stamp(path) == each for path, each in stamps.items()):
                with suppress(OSError):  # a read-only cache still serves
                    _mark_used(self.path)
                if not synced:
                    _sync_later(self.path)
                return manifest
        self.discard()
        return None

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder, which is gone after the block unless it was published."""
        self._cache.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=self._cache.folder))
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def publish(self, draft: Path, description: dict[str, Any]) -> None:
        """Make a draft the entry, and make room for it."""
        files = list(draft.iterdir())
        if sum(file.stat().st_size for file in files) > self._cache.limit:
            return
        for file in files:
            os.utime(file, (0, 0))  # so that a write within this tick of the clock shows too
        stamps = {file.name: strict_stamp(file) for file in files}
        manifest = {"format": FORMAT, "boot": _boot(), "files": stamps, **description}
        (draft / _MANIFEST).write_text(json.dumps(manifest | {"check": _check(manifest)}), "utf-8")
        _mark_used(draft)
        if not _boot():
            _sync(draft)
        draft.rename(self.path)  # fails if another process was first, which is as good
        if _boot():  # on Windows, a file that is being synced could not be loaded meanwhile
            _sync_later(self.path)
        self._cache._shrink_to(self._cache.limit)

    def discard(self) -> None:
        _remove(self.path)


def _mark_used(entry: Path) -> None:
    now = time.time_ns()  # finer than the clock that the file system would use
    os.utime(entry / _MANIFEST, ns=(now, now))


def _read_manifest(entry: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((entry / _MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    whole = isinstance(manifest, dict) and manifest.pop("check", None) == _check(manifest)
    return manifest if whole else {}


def _check(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


def _remove(entry: Path) -> None:
    """Files are unlinked, never cut short, so a session that has them mapped keeps its weights."""
    with suppress(OSError):  # renamed first, so that it is gone at once and for everyone
        doomed = entry.rename(entry.with_name(_DRAFT_PREFIX + os.urandom(8).hex()))
        shutil.rmtree(doomed)


@functools.cache
def _boot() -> str:
    if sys.platform != "linux":
        return ""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return ""


def _sync(entry: Path) -> None:
    with suppress(OSError):
        for file in entry.iterdir():
            flush(file)
        (entry / _SYNCED).touch()


def _sync_later(entry: Path) -> None:
    """Only a crash of the machine can lose what is written, so the load need not wait."""
    with suppress(RuntimeError):  # Python is exiting: the next hit syncs the entry
        start_thread("ortkit-cache", lambda: _sync(entry))
