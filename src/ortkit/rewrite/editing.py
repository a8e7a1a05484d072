"""Add nodes to a copy of a model, in place of some of its own."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ortkit.types import Array, Dimension

Numbers = ir.TensorProtocol | Array | np.generic
Operand = ir.Value | Numbers | None


def key_of(node: ir.Node) -> str:
    """What finds a node again in a copy. Nodes need have no names, but their values must."""
    return next(each.name for each in node.outputs if each.name)


def label_of(node: ir.Node) -> str:
    return node.name or key_of(node)


def is_constant(value: ir.Value) -> bool:
    """Whether it is a weight that no feed can replace."""
    return value.const_value is not None and not value.is_graph_input()


def weight_at(node: ir.Node, index: int) -> ir.TensorProtocol | None:
    """That input, if it is a float32 weight that no feed can replace."""
    value = node.inputs[index] if index < len(node.inputs) else None
    if value is None or value.const_value is None or not is_constant(value):
        return None
    return value.const_value if value.const_value.dtype == ir.DataType.FLOAT else None


def input_at(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def subgraphs_of(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def redirect(old: ir.Value, new: ir.Value) -> None:
    """Have every node that reads `old` read `new`. A graph's outputs stay as they are."""
    for node, index in list(old.uses()):
        node.replace_input_with(index, new)


def drop(node: ir.Node) -> None:
    """Remove a node that nothing reads. onnx-ir would still count what its subgraphs read."""
    assert node.graph is not None
    for each in (node, *(inner for graph in subgraphs_of(node) for inner in graph.all_nodes())):
        each.resize_inputs(0)
    node.graph.remove(node)


def prune(model: ir.Model) -> None:
    """Remove the nodes, weights and opsets that nothing uses."""

    def prune_graph(graph: ir.Graph) -> None:
        for node in reversed(graph):
            if any(each.uses() or each.is_graph_output() for each in node.outputs):
                for inner in subgraphs_of(node):
                    prune_graph(inner)
            else:
                drop(node)
        for name, weight in list(graph.initializers.items()):
            if not (weight.uses() or weight.is_graph_input() or weight.is_graph_output()):
                del graph.initializers[name]

    prune_graph(model.graph)
    passes.RemoveUnusedOpsetsPass()(model)


def dims_of(value: ir.Value) -> list[Dimension] | None:
    """None if even the rank is unknown. Paddle writes -1 for a free size."""
    if value.shape is None:
        return None
    return [
        d.value if isinstance(d, ir.SymbolicDim) else d if d >= 0 else None for d in value.shape
    ]


def fix_dims(model: ir.Model, sizes: Mapping[str, int]) -> None:
    """Give these named dimensions of the inputs a size."""
    for value in model.graph.inputs:
        if dims := dims_of(value):
            value.shape = ir.Shape(sizes.get(d, d) if isinstance(d, str) else d for d in dims)


class Editor:
    def __init__(self, original: ir.Model) -> None:
        self.model = original.clone()
        self.nodes = {key_of(node): node for node in self.model.graph.all_nodes()}
        self.opset = self.model.opset_imports.get("", 0)
        self._numbers = itertools.count()
        self._taken = {node.name for node in self.nodes.values()}
        self._taken |= {each.name for node in self.nodes.values() for each in node.outputs}
        for graph in self.model.graphs():
            self._taken |= {each.name for each in graph.inputs} | set(graph.initializers)

    def add(self, place: ir.Node, op: str, *operands: Operand, **attributes: Any) -> ir.Value:
        """The output of a new node before `place`.

        `op` may start with a domain. Operands that are numbers become weights.
        """
        place.prepend(node := self._node(place, op, operands, attributes))
        return node.outputs[0]

    def add_after(self, place: ir.Node, op: str, *operands: Operand, **attributes: Any) -> ir.Value:
        place.append(node := self._node(place, op, operands, attributes))
        return node.outputs[0]

    def _node(
        self, place: ir.Node, op: str, operands: Sequence[Operand], attributes: Mapping[str, Any]
    ) -> ir.Node:
        domain, _, op = op.rpartition(".")
        self.model.opset_imports.setdefault(domain, 1)
        output = ir.val(self.name(f"{label_of(place)}/{op}"))
        inputs = [
            each if isinstance(each, ir.Value | None) else self.weight(place.outputs[0], each)
            for each in operands
        ]
        return ir.node(op, inputs, attributes, domain=domain, outputs=[output], name=output.name)

    def name(self, stem: str) -> str:
        """One that no value has."""
        while (name := f"{stem}_{next(self._numbers)}") in self._taken:
            pass
        return name

    def weight(self, beside: ir.Value, numbers: Numbers) -> ir.Value:
        """A new one, in the graph that defines `beside`."""
        assert beside.graph is not None
        if isinstance(numbers, np.ndarray | np.generic):
            numbers = ir.tensor(np.asarray(numbers))
        name = self.name(f"{beside.name}/weight")
        value = ir.val(name, numbers.dtype, ir.Shape(numbers.shape.numpy()), const_value=numbers)
        beside.graph.register_initializer(value)
        return value

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """`new` takes over the uses of a node's output, and its name and type. It may itself be
        made from `old`."""
        name, new.type, new.shape = old.name, old.type, old.shape
        old.name = self.name(f"{name}/replaced")
        new.name = name
        own = [use for use in old.uses() if use.node is new.producer()]
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        for node, index in own:
            node.replace_input_with(index, old)

    def alias(self, old: ir.Value, new: ir.Value, place: ir.Node) -> None:
        """`new`, which exists once `place` has run, stands for `old`. An output keeps its name."""
        redirect(old, new)
        if old.is_graph_output():
            is_free = new.producer() and new.graph is old.graph and not new.is_graph_output()
            self.replace(old, new if is_free else self.add_after(place, "Identity", new))

    def finished(self) -> ir.Model:
        """Without the nodes and weights that nothing uses any more."""
        prune(self.model)
        return self.model
