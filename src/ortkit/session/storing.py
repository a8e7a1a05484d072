"""A session as plain data, for pickle. Unpickling loads the model again.

Format 1 is a dictionary:

    format    1
    model     the model's bytes, or a graph built with the editor; absent if `path` is there
    folder    where the external data of those bytes lies, or None
    path      a model file that has external data, with the `sha256` of that file
    options   a SessionOptions
    runtime   the library's path; where that is gone, the usual search decides
"""

from __future__ import annotations

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

from ortkit.errors import FailError
from ortkit.model import outline
from ortkit.model.source import BytesSource, FileSource, Source, open_source
from ortkit.options.base import check_format
from ortkit.runtime import environment_of
from ortkit.session.loaded import Loaded

FORMAT = 1


def stored(loaded: Loaded) -> dict[str, Any]:
    loaded.refuse_if_closed()
    return {
        "format": FORMAT,
        **_stored_model(loaded.source),
        "options": loaded.options.replace(save_optimized=None),
        "runtime": str(loaded.env.api.library_path),
    }


def restored(state: dict[str, Any]) -> Loaded:
    check_format(state, FORMAT, "session")
    source = open_source(state["path"] if "path" in state else state["model"])
    if "path" in state and _digest(source) != state["sha256"]:
        raise FailError(f"{source.label} has changed since this session was pickled.")
    if state.get("folder") and isinstance(source, BytesSource):
        source = dataclasses.replace(source, folder=Path(state["folder"]))
    library = state["runtime"] if os.path.exists(state["runtime"]) else None
    return Loaded(environment_of(library), source, state["options"])


def _stored_model(source: Source) -> dict[str, Any]:
    source.check_unchanged()
    if isinstance(source, BytesSource):
        return {"model": source.data, "folder": source.folder and str(source.folder)}
    if not isinstance(source, FileSource):
        return {"model": source, "folder": None}
    with source.view() as data:
        if outline.refers_to_files(data):
            return {"path": str(source.path), "sha256": _digest(source)}
        return {"model": data[:], "folder": None}


def _digest(source: Source) -> str:
    with source.view() as data:
        return hashlib.sha256(data).hexdigest()
