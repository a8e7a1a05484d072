"""Valid models that crash an old library as it loads them."""

from __future__ import annotations

from contextlib import suppress

from ortkit._protobuf import MalformedError, Message
from ortkit.capi import Api
from ortkit.model import outline
from ortkit.model.source import Source
from ortkit.types import TensorType
from ortkit.types.reading import parse_type

_FOLDS_NONE_SINCE = 12


def refuse_folding_none(api: Api, source: Source) -> None:
    """1.10's constant folding reads the tensor inside an `Optional` node that has none."""
    if api.version >= _FOLDS_NONE_SINCE:
        return
    with source.view() as data, suppress(MalformedError):
        parts = () if outline.is_ort_format(data) else outline.walk(data)
        if any(kind == "node" and _makes_absent_tensor(part) for kind, part in parts):
            feature = "An Optional node with no input, unless optimize='none' is passed,"
            api.require(_FOLDS_NONE_SINCE, feature)


def _makes_absent_tensor(node: Message) -> bool:
    """The numbers are ONNX's field numbers."""
    if node.text(4) != "Optional" or node.text(1):
        return False
    return any(isinstance(parse_type(each.child(14)), TensorType) for each in node.children(5))
