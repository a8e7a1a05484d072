"""Take ZipMap out of a model, so that ortkit can build its dictionaries from the tensor.

scikit-learn classifiers end in one. The C API copies each row of its result three times.
"""

from collections import Counter
from contextlib import suppress
from typing import Any

from ortkit._base.frozen import FrozenMap
from ortkit.errors import InvalidArgumentError
from ortkit.formats import outline
from ortkit.formats.onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from ortkit.formats.protobuf import Data, MalformedError, Message
from ortkit.loading.job import Job, Labels
from ortkit.loading.source import Stored
from ortkit.types import Array, MapType, SequenceType, elements


def take_out(job: Job) -> Job:
    """Turn each ZipMap that feeds only a graph output into an Identity."""
    outputs = {
        name
        for name, declared in job.declared.items()
        if isinstance(declared, SequenceType) and isinstance(declared.element, MapType)
    }
    # A model that is saved keeps its ZipMap, unless the caller asked for the tensor.
    kept = job.options.zipmap and job.options.save_optimized
    if kept or not outputs or not isinstance(job.source, Stored):
        return job
    with job.source.view() as data, suppress(MalformedError):  # the load will explain that
        if (labels := _find(data, outputs)) and not outline.refers_to_files(data):
            source = job.source.with_data(_rewritten(data, set(labels)))
            return job._replace(source=source, labels=FrozenMap(labels))
    return job


def _is_zipmap(node: Message) -> bool:
    return (node.text(NodeProto.op_type), node.text(NodeProto.domain)) == ("ZipMap", "ai.onnx.ml")


def _find(data: Data, outputs: set[str]) -> dict[str, Labels]:
    nodes = outline.every(NodeProto, data)
    uses = Counter(name.decode() for node in nodes for name in node.children(NodeProto.input))
    found: dict[str, Labels] = {}
    for node in filter(_is_zipmap, outline.in_main_graph(data, GraphProto.node)):
        lists = list(node.children(NodeProto.attribute))
        numbers = tuple(number for each in lists for number in each.integers(AttributeProto.ints))
        texts = tuple(t.decode() for each in lists for t in each.children(AttributeProto.strings))
        name = node.text(NodeProto.output)
        if name in outputs and not uses[name] and bool(numbers) != bool(texts):
            found[name] = numbers or texts
    return found


def _rewritten(data: Data, outputs: set[str]) -> bytes:
    from ortkit.formats import encode

    def node(old: Message) -> bytes:
        source, result = old.text(NodeProto.input), old.text(NodeProto.output)
        if not (_is_zipmap(old) and result in outputs):
            return old.read()
        return encode.node("Identity", [source], [result], name=old.text(NodeProto.name))

    def value(old: Message) -> bytes:
        name = old.text(ValueInfoProto.name)
        return encode.value_info(name, elements.FLOAT32) if name in outputs else old.read()

    def graph(old: Message) -> bytes:
        edited = Message.of(old.rewritten(GraphProto.node, node)).rewritten(
            GraphProto.output, value
        )
        return Message.of(edited).rewritten(GraphProto.value_info, value)

    has_identity = "ai.onnx" in outline.versions(data)[1]
    opset = b"" if has_identity else encode.opset_imports({"": 13})
    return Message.of(data).rewritten(ModelProto.graph, graph) + opset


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
