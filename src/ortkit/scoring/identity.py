"""What a job reads, and a fingerprint of it."""

from __future__ import annotations

import hashlib
import mmap
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

import ortkit
from ortkit._files import PathLike
from ortkit.analysis import ModelSpec
from ortkit.analysis.contents import external_files


def model_files(model: ModelSpec) -> list[Path]:
    """The model, its weights and its operators, once it has been opened."""
    path = model.path()
    weights = external_files(path) if _may_have_external_data(path) else []
    sources = [source for each in model.ops for source in (each, each.rpartition(":")[0])]
    operators = [getattr(sys.modules.get(each), "__file__", None) or each for each in sources]
    others = [*(path.parent / name for name in weights), *operators, *model.op_libraries]
    return [path, *(Path(each) for each in others if os.path.isfile(each))]


def fingerprint(
    model: ModelSpec, session: ortkit.Session, files: Iterable[PathLike], **options: Any
) -> dict[str, Any]:
    """Contents count, not dates. Threads and the engine may change between attempts."""
    return {
        "input": _digest(files),
        "model": _digest(model_files(model)),
        "model options": repr(replace(model, model="", threads=None)),
        # Another release might cut the input into other chunks, or compute other results.
        "versions": [ortkit.__version__, pa.__version__, session.runtime.version],
        **{name.replace("_", " "): repr(value) for name, value in options.items()},
    }


def _may_have_external_data(model: Path) -> bool:
    """Spares most jobs the import of onnx, which is slow."""
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"location") >= 0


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
