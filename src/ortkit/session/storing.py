"""A session as plain data, for pickle. Unpickling loads the model again.

Format 1 is a dictionary:

    format    1
    graph     a Graph: the whole model, or the nodes in front of `model` or `path`; may be absent
    model     the model's bytes; absent if `path` is there
    folder    where the external data of those bytes lies, or None
    path      a model file that has external data, with the `sha256` of that file
    files     for the path of each file of external data: (size, time of modification, SHA-256)
    options   a SessionOptions
    runtime   the library's path; where that is gone, the usual search decides
    attributes  those that a subclass or the user added; may be absent
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any

from ortkit._base.pickles import check_format
from ortkit.errors import FailError
from ortkit.model import outline
from ortkit.model.editor import GraphSource
from ortkit.model.joining import JoinedSource
from ortkit.model.source import BytesSource, FileSource, Source, open_source
from ortkit.runtime import environment_of
from ortkit.session.loaded import Loaded
from ortkit.session.weight_files import check_fingerprints

FORMAT = 1


def stored(loaded: Loaded) -> dict[str, Any]:
    loaded.refuse_if_closed()
    loaded.check_unchanged()
    return {
        "format": FORMAT,
        **_stored_model(loaded.source),
        "files": loaded.weight_files.fingerprints,
        "options": loaded.options.replace(save_optimized=None),
        "runtime": str(loaded.env.api.library_path),
    }


def restored(state: dict[str, Any]) -> Loaded:
    check_format(state["format"], FORMAT, "This session")
    source = _restored_model(state)
    check_fingerprints(state["files"])
    library = state["runtime"] if os.path.exists(state["runtime"]) else None
    return Loaded(environment_of(library), source, state["options"])


def _stored_model(source: Source) -> dict[str, Any]:
    if isinstance(source, GraphSource):
        return {"graph": source.graph}
    if isinstance(source, JoinedSource):
        return {"graph": source.graph, **_stored_model(source.model)}
    if isinstance(source, BytesSource):
        return {"model": source.data, "folder": source.folder and str(source.folder)}
    with source.view() as data:
        if isinstance(source, FileSource) and outline.refers_to_files(data):
            return {"path": str(source.path), "sha256": _digest(source)}
        return {"model": data[:], "folder": None}


def _restored_model(state: dict[str, Any]) -> Source:
    source: Source
    if "path" in state:
        source = open_source(state["path"])
        if _digest(source) != state["sha256"]:
            raise FailError(f"{source.label} has changed since this session was pickled.")
    elif "model" in state:
        source = BytesSource(state["model"], Path(state["folder"]) if state["folder"] else None)
    else:
        return open_source(state["graph"])
    return JoinedSource.of(state["graph"], source) if "graph" in state else source


def _digest(source: Source) -> str:
    with source.view() as data:
        return hashlib.sha256(data).hexdigest()
