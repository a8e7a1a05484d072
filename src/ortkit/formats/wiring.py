"""Which values each node of the main graph reads and writes, in ONNX and in ORT format."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ortkit.formats import outline
from ortkit.formats.flatbuffer import Table
from ortkit.formats.onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto
from ortkit.formats.ort import main_graph
from ortkit.formats.protobuf import DEEPEST, Data, MalformedError, Message

# Slots of `ort.fbs`.
_GRAPH_NODES = 2
_DOMAIN, _OP, _INPUTS, _OUTPUTS, _ATTRIBUTES, _CAPTURED = 2, 5, 8, 9, 10, 12
_ATTRIBUTE_NAME, _ATTRIBUTE_INTEGER = 0, 4


class Node(NamedTuple):
    """An input or output that is left out has the name ""."""

    domain: str
    op: str
    inputs: list[str]
    outputs: list[str]
    captured: list[str]
    """Every name that its subgraphs may take from the graph around them."""
    integers: dict[str, int]
    """By attribute; 0 for one that is not an integer."""


def nodes(data: Data) -> list[Node]:
    """A malformed file is a ValueError."""
    if not outline.is_ort_format(data):
        return list(map(_onnx_node, outline.in_main_graph(data, GraphProto.node)))
    graph = main_graph(data)
    return list(map(_ort_node, graph.children(_GRAPH_NODES))) if graph else []


def widths(data: Data, names: Collection[str]) -> dict[str, int]:
    """The size of the last axis of these inner values, where an ONNX file declares it."""
    found = {}
    for value in outline.in_main_graph(data, GraphProto.value_info) if names else ():
        if (name := value.text(ValueInfoProto.name)) in names:
            shape = getattr(outline.parse_type(value.child(ValueInfoProto.type)), "shape", None)
            if shape and isinstance(shape[-1], int):
                found[name] = shape[-1]
    return found


def _onnx_node(node: Message) -> Node:
    attributes = list(node.children(NodeProto.attribute))
    return Node(
        node.text(NodeProto.domain),
        node.text(NodeProto.op_type),
        [name.decode() for name in node.children(NodeProto.input)],
        [name.decode() for name in node.children(NodeProto.output)],
        list(_read_in_subgraphs(node, 0)),
        {a.text(AttributeProto.name): a.integer(AttributeProto.i) or 0 for a in attributes},
    )


def _read_in_subgraphs(node: Message, depth: int) -> Iterator[str]:
    if depth > DEEPEST:
        raise MalformedError(f"it nests more than {DEEPEST} deep")
    for attribute in node.children(NodeProto.attribute):
        for graph in attribute.parts(AttributeProto.g, AttributeProto.graphs):
            yield from (
                each.text(ValueInfoProto.name) for each in graph.children(GraphProto.output)
            )
            for inner in graph.children(GraphProto.node):
                yield from (name.decode() for name in inner.children(NodeProto.input))
                yield from _read_in_subgraphs(inner, depth + 1)


def _ort_node(node: Table) -> Node:
    attributes = node.children(_ATTRIBUTES)
    return Node(
        node.text(_DOMAIN),
        node.text(_OP),
        node.texts(_INPUTS),
        node.texts(_OUTPUTS),
        node.texts(_CAPTURED),
        {a.text(_ATTRIBUTE_NAME): a.integer(_ATTRIBUTE_INTEGER, "q") for a in attributes},
    )
