"""`read_header`: what a model's file needs, without loading it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ortkit._base.frozen import FrozenMap
from ortkit._protobuf import MalformedError
from ortkit.model import outline
from ortkit.model.source import open_source


class ModelHeader(NamedTuple):
    """Only the "onnx" format is looked into; the others have no opsets or files here."""

    format: Literal["onnx", "ort", "unknown"]
    opsets: Mapping[str, int]
    external_files: tuple[str, ...]
    """As the model names them, relative to its folder. They are not checked, or known to exist."""


def read_header(model: Any) -> ModelHeader:
    """Takes what `Session` takes. It needs no runtime, and does not read the weights."""
    with open_source(model).view() as data:
        if outline.is_ort_format(data):
            return ModelHeader("ort", FrozenMap(), ())
        try:
            opsets = outline.versions(data)[1]
        except MalformedError:
            return ModelHeader("unknown", FrozenMap(), ())
        files = sorted(set(outline.external_files(data).values()))
    return ModelHeader("onnx" if opsets else "unknown", FrozenMap(opsets), tuple(files))
