"""The files that are published beside a model: its tokenizer, its labels and their settings."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ortkit
from ortkit._base.files import HUB
from ortkit._base.text import parse_json, read_text
from ortkit.analysis import hub
from ortkit.analysis.files import reading
from ortkit.analysis.model_spec import ModelSpec, file_of


def local(address: str) -> Path:
    """A path, or the downloaded copy of an ``hf://`` address."""
    return hub.fetch(address) if address.startswith(HUB) else Path(address).expanduser()


def address_of(model: ModelSpec | ortkit.Session) -> str | None:
    """None for a session that has no file."""
    found = model.model if isinstance(model, ModelSpec) else file_of(model)
    return None if found is None else os.fspath(found)


def beside(name: str, neighbours: Iterable[str | None]) -> str | None:
    """The first file of this name in the folder of one of these files."""
    for neighbour in filter(None, neighbours):
        paths = posixpath if neighbour.startswith(HUB) else os.path
        folder = paths.dirname(neighbour)
        above, last = paths.split(folder)
        # Repositories keep their exports in onnx/, and all else above it.
        for place in [folder, above] if last == "onnx" else [folder]:
            with suppress(ortkit.NoSuchFileError):
                if local(address := paths.join(place, name)).is_file():
                    return str(address)
    return None


@contextmanager
def settings(address: str) -> Iterator[dict[str, Any]]:
    """A JSON object. Whatever the block raises about its values names the file."""
    with reading(local(address)) as file:
        found = parse_json(read_text(file))
        if not isinstance(found, dict):
            raise ValueError("it is not a JSON object")
        yield {key: value for key, value in found.items() if value is not None}
