"""What a job reads, and a fingerprint of it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

import ortkit
from ortkit._base.files import PathLike
from ortkit.analysis import ModelSpec
from ortkit.analysis.model_spec import model_files


def fingerprint(
    model: ModelSpec, session: ortkit.Session, files: Iterable[PathLike], **options: Any
) -> dict[str, Any]:
    """Contents count, not dates. Threads and the engine may change between attempts."""
    return {
        "input": _digest(files),
        "model": _digest(model_files(model)),
        "model options": repr(replace(model, model="", threads=None, tuning=None, cache=None)),
        # Another release might cut the input into other chunks, or compute other results.
        "versions": [ortkit.__version__, pa.__version__, session.runtime.version],
        **{name.replace("_", " "): repr(value) for name, value in options.items()},
    }


def _digest(files: Iterable[PathLike]) -> str:
    whole = hashlib.sha256()
    for path in files:
        if not os.path.isfile(path):
            raise ortkit.OptionError(
                f"A folder of parts needs inputs that can be read again, unlike {str(path)!r}."
            )
        with open(path, "rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
