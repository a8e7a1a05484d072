"""The names of a classifier's classes."""

import os
from typing import Any

from ortkit.analysis import files


def load_labels(path: str | os.PathLike[str]) -> list[str]:
    """One to a line; or JSON: a list, an object by index, or a configuration with ``id2label``."""
    with files.reading(path) as file:
        if file.suffix.lower() == ".json":
            labels = _from_json(files.parse_json(files.read_text(file)))
        else:
            labels = [line.strip() for line in files.read_lines(file)]
        if not labels:
            raise ValueError("it has no labels")
        return labels


def _from_json(found: Any) -> list[str]:
    if isinstance(found, dict):
        found = found.get("id2label", found)
        if set(found) != set(map(str, range(len(found)))):
            raise ValueError("the keys must be the indices 0, 1, 2 and so on")
        found = [found[str(index)] for index in range(len(found))]
    if not isinstance(found, list):
        raise ValueError("expected a list of labels, or an object of them by index")
    return [" ".join(map(str, each)) if isinstance(each, list) else str(each) for each in found]
