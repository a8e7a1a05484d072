"""Take ZipMap out of a model, so that ortkit can build its dictionaries from the tensor.

scikit-learn classifiers end in one. The C API copies each row of its result three times.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ortkit._protobuf import Data, MalformedError, Message, field
from ortkit.errors import InvalidArgumentError
from ortkit.model import outline
from ortkit.model.source import BytesSource, FileSource, Source
from ortkit.types import Array, MapType, SequenceType, ValueType

Labels = tuple[int, ...] | tuple[str, ...]

_GRAPH, _OPSET_IMPORT = 7, 8
_NODE, _GRAPH_OUTPUT, _VALUE_INFO = 1, 12, 13
_INPUT, _OUTPUT, _NAME, _OP_TYPE, _ATTRIBUTE, _DOMAIN = 1, 2, 3, 4, 5, 7
_INTS, _STRINGS = 8, 9
_FLOAT_TENSOR = field(2, field(1, field(1, 1)))


class Unzipped(NamedTuple):
    source: Source
    labels: dict[str, Labels]
    """For each output that is now a tensor: the label of each column."""


def unzip(source: Source, declared: Mapping[str, ValueType] | None) -> Unzipped:
    """Each ZipMap that feeds only a graph output becomes an Identity."""
    outputs = {
        name
        for name, each in (declared or {}).items()
        if isinstance(each, SequenceType) and isinstance(each.element, MapType)
    }
    if not outputs or not isinstance(source, FileSource | BytesSource):
        return Unzipped(source, {})
    # The load explains a model that cannot be read here.
    with source.view() as data, suppress(MalformedError):
        if (labels := _find(data, outputs)) and not outline.refers_to_files(data):
            return Unzipped(BytesSource(_rewritten(data, set(labels)), source.folder), labels)
    return Unzipped(source, {})


def columns(labels: Labels) -> dict[Any, int]:
    """Each key and its column, as the engine's own maps have them: sorted, the last one winning."""
    return dict(sorted((label, column) for column, label in enumerate(labels)))


def zipped(scores: Array, labels: Labels) -> list[dict[Any, float]]:
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(labels):
        raise InvalidArgumentError(
            f"ZipMap has {len(labels)} labels for scores of shape {scores.shape}."
        )
    keys = columns(labels)
    rows = scores.reshape(-1, len(labels))[:, list(keys.values())].tolist()
    return [dict(zip(keys, row, strict=True)) for row in rows]


def _is_zipmap(node: Message) -> bool:
    return (node.text(_OP_TYPE), node.text(_DOMAIN)) == ("ZipMap", "ai.onnx.ml")


def _find(data: Data, outputs: set[str]) -> dict[str, Labels]:
    nodes = [node for kind, node in outline.walk(data) if kind == "node"]
    uses = Counter(name.decode() for node in nodes for name in node.children(_INPUT))
    top = (node for graph in Message.of(data).children(_GRAPH) for node in graph.children(_NODE))
    found: dict[str, Labels] = {}
    for node in filter(_is_zipmap, top):
        attributes = list(node.children(_ATTRIBUTE))
        numbers = tuple(number for each in attributes for number in each.integers(_INTS))
        texts = tuple(text.decode() for each in attributes for text in each.children(_STRINGS))
        name = node.text(_OUTPUT)
        if name in outputs and not uses[name] and bool(numbers) != bool(texts):
            found[name] = numbers or texts
    return found


def _rewritten(data: Data, outputs: set[str]) -> bytes:
    def node(old: Message) -> bytes:
        if not (_is_zipmap(old) and old.text(_OUTPUT) in outputs):
            return old.read()
        kept = (field(number, old.text(number)) for number in (_INPUT, _OUTPUT, _NAME))
        return b"".join([*kept, field(_OP_TYPE, "Identity")])

    def value(old: Message) -> bytes:
        return field(1, old.text(1)) + _FLOAT_TENSOR if old.text(1) in outputs else old.read()

    def graph(old: Message) -> bytes:
        edited = Message.of(old.rewritten(_NODE, node)).rewritten(_GRAPH_OUTPUT, value)
        return Message.of(edited).rewritten(_VALUE_INFO, value)

    has_identity = "ai.onnx" in outline.versions(data)[1]
    opset = b"" if has_identity else field(_OPSET_IMPORT, field(2, 13))
    return Message.of(data).rewritten(_GRAPH, graph) + opset
