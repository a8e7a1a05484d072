"""Add nodes to a copy of a model, in place of some of its own."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ortkit.types import Array

Numbers = ir.TensorProtocol | Array | np.generic
Operand = ir.Value | Numbers | None


def key_of(node: ir.Node) -> str:
    """What finds a node again in a copy. Nodes need have no names, but their values must."""
    return next(each.name for each in node.outputs if each.name)


def label_of(node: ir.Node) -> str:
    return node.name or key_of(node)


def weight_at(node: ir.Node, index: int) -> ir.TensorProtocol | None:
    """That input, if it is a float32 weight that no feed can replace."""
    value = node.inputs[index] if index < len(node.inputs) else None
    if value is None or value.is_graph_input() or value.const_value is None:
        return None
    return value.const_value if value.const_value.dtype == ir.DataType.FLOAT else None


def input_at(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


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
        value = ir.val(self.name(f"{beside.name}/weight"), const_value=numbers)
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

    def finished(self) -> ir.Model:
        """Without the nodes and weights that nothing uses any more."""
        passes.RemoveUnusedNodesPass()(self.model)
        for graph in self.model.graphs():
            for name, weight in list(graph.initializers.items()):
                if not (weight.uses() or weight.is_graph_input() or weight.is_graph_output()):
                    del graph.initializers[name]
        passes.RemoveUnusedOpsetsPass()(self.model)
        return self.model
