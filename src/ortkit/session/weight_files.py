"""The external data that a session read, so that loading it again never finds other weights."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from ortkit.errors import FailError
from ortkit.model import outline
from ortkit.model.external import FOLDER_KEY
from ortkit.model.source import Source
from ortkit.options import SessionOptions

# Up to this size, searching a model's bytes is quicker than walking its nodes.
_QUICK_TO_SEARCH = 1 << 22


class WeightFiles:
    def __init__(self, paths: Iterable[str]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}

    def check_unchanged(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise FailError(
                    f"The external data {path!r} has changed since this session loaded it, so the "
                    "session cannot be made again from it."
                )

    @cached_property
    def fingerprints(self) -> dict[str, tuple[int, int, str]]:
        """For each file its size, its time of modification and its SHA-256."""
        return {path: (*stamp, _digest(path)) for path, stamp in self._stamps.items() if stamp}


def check_fingerprints(fingerprints: dict[str, tuple[int, int, str]]) -> None:
    """Only a file that was touched or copied is read through."""
    for path, (size, modified, digest) in fingerprints.items():
        stamp = _stamp(path)
        if stamp != (size, modified) and not (stamp and _digest(path) == digest):
            fate = "has changed" if stamp else "has gone"
            raise FailError(f"The external data {path!r} {fate} since this session was pickled.")


def paths_of(source: Source, options: SessionOptions) -> set[str]:
    given = options.config.get(FOLDER_KEY, options.external_data)
    folder = source.folder if given is None else given
    if not isinstance(folder, str | Path):
        return set()
    with source.view() as data:
        if len(data) <= _QUICK_TO_SEARCH and b"location" not in bytes(data[:]):
            return set()
        files = outline.external_files(data)
    supplied = {*options.external_initializers, *options.initializers}
    return {os.path.join(folder, file) for name, file in files.items() if name not in supplied}


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None  # if the file is needed, the load will say so
    return (status.st_size, status.st_mtime_ns) if os.path.isfile(path) else None


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
