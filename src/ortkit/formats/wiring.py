"""Which values each node of the main graph reads and writes, in ONNX and in ORT format."""

from collections.abc import Iterator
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
    switches: set[str]
    """The attributes that are an integer other than 0."""


def nodes(data: Data) -> list[Node]:
    """A malformed file is a ValueError."""
    if not outline.is_ort_format(data):
        return list(map(_onnx_node, outline.in_main_graph(data, GraphProto.node)))
    graph = main_graph(data)
    return list(map(_ort_node, graph.children(_GRAPH_NODES))) if graph else []


def _onnx_node(node: Message) -> Node:
    attributes = list(node.children(NodeProto.attribute))
    return Node(
        node.text(NodeProto.domain),
        node.text(NodeProto.op_type),
        [name.decode() for name in node.children(NodeProto.input)],
        [name.decode() for name in node.children(NodeProto.output)],
        list(_read_in_subgraphs(node, 0)),
        {each.text(AttributeProto.name) for each in attributes if each.integer(AttributeProto.i)},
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
        {a.text(_ATTRIBUTE_NAME) for a in attributes if a.integer(_ATTRIBUTE_INTEGER, "q")},
    )
