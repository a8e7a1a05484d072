"""What a model's file declares, read without its weights. The numbers are ONNX's field numbers."""

from __future__ import annotations

from collections.abc import Iterator

from ortkit._protobuf import Data, MalformedError, Message, field
from ortkit.types import ValueType, ort_format
from ortkit.types.reading import parse_type

_IR_VERSION, _GRAPH, _OPSET_IMPORT = 1, 7, 8
_GRAPH_INPUT, _GRAPH_OUTPUT = 11, 12
_PLAIN_LISTS = (7, 8, 9)  # an attribute's floats, ints and strings

# For each message on the way down to a tensor: field number -> the message that it holds.
_CONTAINS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 10: "tensor", 6: "graph", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}


def is_ort_format(data: Data) -> bool:
    return data[4:8] == b"ORTM"


def declared_types(data: Data) -> dict[str, ValueType] | None:
    """The types of the graph's inputs and outputs; None for a file that is malformed."""
    if is_ort_format(data):
        return ort_format.declared_types(data)
    try:
        return {
            value.text(1): declared
            for graph in Message.of(data).children(_GRAPH)
            for value in graph.children(_GRAPH_INPUT, _GRAPH_OUTPUT)
            if (declared := parse_type(value.child(2)))
        }
    except (MalformedError, RecursionError):
        return None


def versions(data: Data) -> tuple[int | None, dict[str, int]]:
    """The IR version, and the opset of each domain."""
    model = Message.of(data)
    opsets = model.children(_OPSET_IMPORT)
    return model.integer(_IR_VERSION), {o.text(1) or "ai.onnx": o.integer(2) or 0 for o in opsets}


def walk(data: Data, *, nodes_with: bytes = b"") -> Iterator[tuple[str, Message]]:
    """Every graph, node, attribute and tensor, those of subgraphs and functions too.

    A node is skipped unless it holds the bytes `nodes_with`: searching is quicker than parsing.
    """
    pending = [("model", Message.of(data))]
    while pending:
        kind, message = pending.pop()
        if kind == "node" and data.find(nodes_with, message.start, message.end) < 0:
            continue
        yield kind, message
        inside = _CONTAINS.get(kind, {})
        # An attribute holds one kind of thing, and a tree ensemble's lists run to millions.
        last = _PLAIN_LISTS if kind == "attribute" else ()
        for number, child in message.fields(*inside, *last) if inside else ():
            if number in last:
                break
            if isinstance(child, Message):
                pending.append((inside[number], child))


def external_files(data: Data) -> dict[str, str]:
    """For each tensor whose data lies outside the model: its name -> the file's relative path."""
    try:
        return {
            tensor.text(8): entry.text(2)
            for kind, tensor in (() if is_ort_format(data) else walk(data, nodes_with=b"location"))
            if kind == "tensor" and tensor.integer(14) == 1
            for entry in tensor.children(13)
            if entry.text(1) == "location"
        }
    except MalformedError:
        return {}


def refers_to_files(data: Data) -> bool:
    """Whether the model needs its folder: for external data, or for a provider's compiled code."""
    if is_ort_format(data):
        return False
    nodes = (node for graph in Message.of(data).children(_GRAPH) for node in graph.children(1))
    return bool(external_files(data)) or any(node.text(4) == "EPContext" for node in nodes)


def interface(data: Data) -> bytes:
    """A model of nothing but these inputs and outputs, for `declared_types` to read at once."""
    graphs = () if is_ort_format(data) else Message.of(data).children(_GRAPH)
    ports = (port for graph in graphs for port in graph.fields(_GRAPH_INPUT, _GRAPH_OUTPUT))
    return b"".join(
        field(_GRAPH, field(n, port.read())) for n, port in ports if isinstance(port, Message)
    )
