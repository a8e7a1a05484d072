"""Bring a graph to the form that the model editor can take."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ortkit.errors import InputError, UnsupportedError
from ortkit.model.node import Node, Weight
from ortkit.types import TensorType

if TYPE_CHECKING:
    from ortkit.model.graph import Graph


class Body(NamedTuple):
    nodes: list[Node]
    weights: dict[str, Weight]


def lower(graph: Graph, taken: Collection[str] = ()) -> Body:
    """With no tensor attribute, and no inner name among `taken`."""
    names = {name for node in graph.nodes for name in (node.name, *node.outputs) if name}
    names |= {*graph.inputs, *graph.initializers}
    candidates = (f"ortkit_{number}" for number in itertools.count())
    fresh = (name for name in candidates if name not in names and name not in taken)
    moved = {name: next(fresh) for name in sorted(names) if name in taken}
    inner = {k: v for k, v in moved.items() if k not in graph.inputs and k not in graph.outputs}
    body = Body([], {inner.get(name, name): w for name, w in graph.initializers.items()})
    for node in graph.nodes:
        inputs, outputs = ([inner.get(n, n) for n in side] for side in (node.inputs, node.outputs))
        if node.is_standard("Split"):  # its kernel crashes on a skipped output
            outputs = [name or next(fresh) for name in outputs]
        label = moved.get(node.name, node.name)
        copy = Node(node.op, inputs, outputs, domain=node.domain, name=label, **node.attributes)
        body.nodes.append(_without_tensors(copy, body.weights, fresh))
    return body


def _without_tensors(node: Node, weights: dict[str, Weight], fresh: Iterator[str]) -> Node:
    """The C API cannot make a tensor attribute. ONNX's two uses of one have equivalents."""
    if not any(isinstance(value, Weight) for value in node.attributes.values()):
        return node
    value, name = node.attributes.get("value"), next(fresh)
    if isinstance(value, Weight) and len(node.attributes) == 1:
        if node.is_standard("Constant"):
            weights[name] = value
            return Node("Identity", name, node.outputs, name=node.name)
        if node.is_standard("ConstantOfShape"):
            if any(size != 1 for size in value.type.shape or ()):
                raise InputError(f"ConstantOfShape's value must have one item; got {value.type}.")
            weights[name] = Weight(TensorType(value.type.dtype, ()), value.data)
            return Node("Expand", [name, *node.inputs], node.outputs, name=node.name)
    raise UnsupportedError(
        f"A {node.op} node has an array as an attribute, which the model editor takes only as the "
        "value of Constant or ConstantOfShape. For a list attribute, pass array.tolist()."
    )
