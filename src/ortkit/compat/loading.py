"""Load a model as leniently as the official package does."""

from __future__ import annotations

import os
from typing import Any

import ortkit
from ortkit.compat.exceptions import InvalidArgument, InvalidProtobuf, translate


def load(model: str | bytes, keywords: dict[str, Any]) -> ortkit.Session:
    if not model and isinstance(model, bytes):
        raise InvalidArgument("The model is empty: it has 0 bytes.")
    if isinstance(model, str) and os.path.isdir(model):
        raise InvalidProtobuf(f"{model!r} is a folder, not a model file.")
    if isinstance(model, bytes) and not keywords["external_data"]:
        keywords["external_data"] = os.curdir
    while True:
        try:
            return ortkit.Session(model, **keywords)
        except ortkit.Error as error:
            if not _drop_unknown_name(keywords, str(error)):
                raise translate(error) from error


def _drop_unknown_name(keywords: dict[str, Any], complaint: str) -> bool:
    """One SessionOptions may serve several models, each of which knows only some of its names."""
    for option in ("dims", "denoted_dims", "initializers"):
        for name in keywords[option]:
            shown = name.upper() if option == "denoted_dims" else name
            if complaint.startswith(f"{option} names {shown!r},"):
                keywords[option] = {k: v for k, v in keywords[option].items() if k != name}
                return True
    return False
