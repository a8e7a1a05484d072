"""Take ZipMap out of a model, so that ortkit can build its dictionaries from the tensor.

scikit-learn classifiers end in one. The C API copies each row of its result three times.
"""

from typing import Any

from ortkit._base.frozen import FrozenMap
from ortkit.errors import InvalidArgumentError
from ortkit.formats import outline
from ortkit.formats.onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from ortkit.formats.protobuf import Data, Field, Message, encode_text, field
from ortkit.loading.job import Job, Labels
from ortkit.loading.source import Stored
from ortkit.types import Array, MapType, SequenceType, TensorType, elements

_DOMAIN = "ai.onnx.ml"
# Each attribute that the operator has: its type, its field, and the type of the keys that it gives.
_LISTS = {
    "classlabels_int64s": (AttributeProto.INTS, AttributeProto.ints, "int64"),
    "classlabels_strings": (AttributeProto.STRINGS, AttributeProto.strings, "string"),
}
_DECLARATIONS = (GraphProto.output, GraphProto.value_info)


def take_out(job: Job) -> Job:
    """Turn each ZipMap that feeds only a graph output into an Identity.

    The engine never sees the node, so one that it might refuse is left for it to judge.
    """
    outputs = {name for name, declared in job.declared.items() if is_zipped(declared)}
    # A model that is saved keeps its ZipMap, unless the caller asked for the tensor.
    kept = job.options.zipmap and job.options.save_optimized
    if kept or not outputs or not isinstance(job.source, Stored):
        return job
    with job.source.view() as data:
        if not (labels := _find(data, outputs)) or outline.refers_to_files(data):
            return job
        source = job.source.with_data(_rewritten(data, set(labels)))
    return job._replace(source=source, labels=FrozenMap(labels))


def is_zipped(declared: object) -> bool:
    """Whether a type is a list of dictionaries."""
    return isinstance(declared, SequenceType) and isinstance(declared.element, MapType)


def _is_zipmap(node: Message) -> bool:
    return (node.text(NodeProto.op_type), node.text(NodeProto.domain)) == ("ZipMap", _DOMAIN)


def _find(data: Data, outputs: set[str]) -> dict[str, Labels]:
    opsets = {} if outline.is_ort_format(data) else outline.opsets(data)
    if not opsets or min(opsets.get(domain, 1) for domain in (_DOMAIN, "ai.onnx")) < 1:
        return {}
    nodes = list(filter(_is_zipmap, outline.in_main_graph(data, GraphProto.node)))
    lists = {node.text(NodeProto.output): _labels(node) for node in nodes}
    found = {name: each for name, each in lists.items() if each and name in outputs}
    if len(lists) < len(nodes) or not found:
        return {}
    for value in outline.in_main_graph(data, *_DECLARATIONS):
        name = value.text(ValueInfoProto.name)
        if name in found and not _may_declare(value, found[name][0]):
            del found[name]
    for node in outline.every(NodeProto, data, nodes_with=tuple(map(encode_text, found))):
        for used in node.children(NodeProto.input):
            found.pop(used.decode(), None)
    return {name: labels for name, (_, labels) in found.items()}


def _labels(node: Message) -> tuple[str, Labels] | None:
    """The type of the keys, and the keys; None unless the attributes are as specified."""
    found: dict[str, tuple[str, Labels]] = {}
    for attribute in node.children(NodeProto.attribute):
        if (name := attribute.text(AttributeProto.name)) not in _LISTS or name in found:
            return None
        kind, items, key = _LISTS[name]
        if attribute.integer(AttributeProto.type) != kind or _has_more(attribute, items):
            return None
        if items is AttributeProto.ints:
            found[name] = key, tuple(attribute.integers(items))
        else:
            found[name] = key, tuple(each.decode() for each in attribute.children(items))
    filled = [each for each in found.values() if each[1]]
    return filled[0] if len(filled) == 1 else None


def _has_more(attribute: Message, items: Field) -> bool:
    """Whether it has a value of another kind as well, or refers to another attribute."""
    others = [each for each in AttributeProto.VALUES if each is not items]
    return attribute.has(*others, AttributeProto.ref_attr_name)


def _may_declare(value: Message, key: str) -> bool:
    """Whether a ValueInfoProto suits a ZipMap with such keys."""
    declared = outline.parse_type(value.child(ValueInfoProto.type))
    if not isinstance(declared, SequenceType) or not isinstance(row := declared.element, MapType):
        return declared is None
    score = row.value
    is_float = isinstance(score, TensorType) and score.dtype == elements.FLOAT32.dtype
    return is_float and elements.matching(row.key).name == key


def _rewritten(data: Data, outputs: set[str]) -> bytes:
    """Only the attributes are dropped. The rest is overridden, so the engine still parses it."""
    from ortkit.formats import encode

    def node(old: Message) -> bytes:
        if not (_is_zipmap(old) and old.text(NodeProto.output) in outputs):
            return old.read()
        identity = field(NodeProto.op_type, "Identity") + field(NodeProto.domain, "")
        return old.without(NodeProto.attribute) + identity

    def value(old: Message) -> bytes:
        name = old.text(ValueInfoProto.name)
        return old.read() + (encode.value_info(name, elements.FLOAT32) if name in outputs else b"")

    def graph(old: Message) -> bytes:
        edited = old.rewritten(GraphProto.node, node)
        for number in _DECLARATIONS:
            edited = Message.of(edited).rewritten(number, value)
        return edited

    return Message.of(data).rewritten(ModelProto.graph, graph, merging=False)


def columns(labels: Labels) -> dict[Any, int]:
    """Each key and its column, as the engine's own maps have them: sorted, the last one winning."""
    return dict(sorted((label, column) for column, label in enumerate(labels)))


def zipped(scores: Array, labels: Labels) -> list[dict[Any, float]]:
    """What the ZipMap would have made of these scores."""
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(labels):
        raise InvalidArgumentError(
            f"ZipMap has {len(labels)} labels for scores of shape {scores.shape}."
        )
    keys = columns(labels)
    rows = scores.reshape(-1, len(labels))[:, list(keys.values())].tolist()
    return [dict(zip(keys, row, strict=True)) for row in rows]
