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

from pathlib import Path
from typing import Any

from ortkit._base.files import sha256_of
from ortkit._base.pickles import check_format
from ortkit._base.wording import quoted
from ortkit.errors import FailError
from ortkit.loading import weights
from ortkit.loading.source import BytesSource, Source, open_source
from ortkit.runtime.runtime import _unpickle_runtime, environment_of
from ortkit.session.loaded import Loaded

FORMAT = 1


def stored(loaded: Loaded) -> dict[str, Any]:
    loaded.refuse_if_closed()
    loaded.check_unchanged()
    stamps = {path: stamp for path, stamp in loaded.description.weight_files.items() if stamp}
    loaded.digests = loaded.digests or {path: sha256_of(path) for path in stamps}
    return {
        "format": FORMAT,
        **loaded.source.state(),
        "files": {path: (*stamp, loaded.digests[path]) for path, stamp in stamps.items()},
        "options": loaded.options.replace(save_optimized=None),
        "runtime": str(loaded.env.api.library_path),
    }


def restored(state: dict[str, Any]) -> Loaded:
    check_format(state["format"], FORMAT, "This session")
    source = _restored_model(state)
    for path, stamp in weights.stamps(state["files"]).items():
        size, modified, digest = state["files"][path]
        # Only a file that was touched or copied is read through.
        if stamp != (size, modified) and not (stamp and sha256_of(path) == digest):
            fate = "has changed" if stamp else "has gone"
            raise FailError(
                f"The external data {quoted(path)} {fate} since this session was pickled."
            )
    return Loaded(environment_of(_unpickle_runtime(state["runtime"])), source, state["options"])


def _restored_model(state: dict[str, Any]) -> Source:
    if "path" in state:
        source = open_source(state["path"])
        if sha256_of(state["path"]) != state["sha256"]:
            raise FailError(f"{source.label} has changed since this session was pickled.")
    elif "model" in state:
        source = BytesSource(state["model"], Path(state["folder"]) if state["folder"] else None)
    else:
        return open_source(state["graph"])
    return state["graph"].before(source) if "graph" in state else source
