"""Fewer nodes, where shapes are fixed. In a small model a node costs more than its arithmetic.

Many nodes only give the same numbers another shape. A chain of those is one Reshape, or none. So
that more of them meet, Reshape and Transpose move down past the nodes that can do without them.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ortkit.rewrite.editing import Editor, Operand, input_at, is_constant
from ortkit.rewrite.specializing.folding import Shapes

_RESHAPES = {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_REDUCTIONS = {"ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"}
_ELEMENTWISE = {
    *("Abs", "Cast", "Clip", "Elu", "Erf", "Exp", "HardSigmoid", "HardSwish", "LeakyRelu", "Log"),
    *("Neg", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh"),
    *("Add", "Div", "Mul", "Pow", "Sub"),
}


def merge(editor: Editor, shapes: Shapes) -> None:
    merger = _Merger(editor, shapes)
    for node in list(editor.model.graph.all_nodes()):
        merger.visit(node)


class _Merger:
    def __init__(self, editor: Editor, shapes: Shapes) -> None:
        self._editor = editor
        self._shapes = {value: shape for value, shape in shapes.items() if 0 not in shape}
        self._stacks: dict[ir.Value, ir.Value] = {}

    def visit(self, node: ir.Node) -> None:
        ends = (*node.inputs[:1], *node.outputs)
        if node.domain or not node.inputs or not all(each in self._shapes for each in ends):
            return
        source = input_at(node, 0)
        if self._only_reshapes(node):
            self._reshape(node, source)
        elif (order := _order(node)) and (before := _order(source.producer())):
            if [before[axis] for axis in order] == sorted(order):
                self._reshape(node, _before(source))
        elif node.op_type == "Add" and all(_is_own_product(each) for each in node.inputs):
            self._accumulate(node)
        elif node.op_type == "Pow" and _is_scalar(input_at(node, 1)) and _only_number(node, 1) == 2:
            self._replace(node, square := self._editor.add(node, "Mul", source, source))
            self.visit(_maker(square))
        elif node.op_type == "Gather":
            self._slice(node)
        elif node.op_type in _ELEMENTWISE:
            self._go_first(node, [each for each in node.inputs if each and not _is_scalar(each)])
        elif node.op_type == "Concat":
            views = [each for each in node.inputs if each]
            self._go_first(node, views, node.attributes.get_int("axis", 1))
        elif node.op_type == "Slice" and (axis := _only_number(node, 3)) is not None:
            self._go_first(node, [source], axis)

    def _only_reshapes(self, node: ir.Node) -> bool:
        given, made = self._shapes[input_at(node, 0)], self._shapes[node.outputs[0]]
        if math.prod(given) != math.prod(made):
            return False
        if node.op_type == "Gather":
            return _only_number(node, 1) in (0, -1)
        if order := _order(node):
            moved = [axis for axis in order if given[axis] > 1]
            return moved == sorted(moved)
        return node.op_type in _RESHAPES or node.op_type in _REDUCTIONS

    def _reshape(self, node: ir.Node, value: ir.Value) -> None:
        """The node's result is `value`, in the result's shape."""
        while _is(value.producer(), "Reshape"):
            value = _before(value)
        if self._shapes.get(value) != (shape := self._shapes[node.outputs[0]]):
            value = self._editor.add(node, "Reshape", value, np.array(shape, np.int64))
        self._replace(node, value)

    def _replace(self, node: ir.Node, value: ir.Value) -> None:
        self._shapes[value] = self._shapes[node.outputs[0]]
        self._editor.alias(node.outputs[0], value, node)

    def _go_first(self, node: ir.Node, views: list[ir.Value], axis: int | None = None) -> None:
        """If like Reshapes or like Transposes make all of `views`, work on what those read.

        The node takes each number alone, or else works along `axis`.
        """
        orders = [_order(each.producer()) for each in views]
        is_reshaped = all(_is(each.producer(), "Reshape") for each in views)
        if not views or not (is_reshaped or (orders[0] and orders.count(orders[0]) == len(views))):
            return
        pairs = {(self._shapes.get(each), self._shapes.get(_before(each))) for each in views}
        given, shape = pairs.pop()
        if pairs or given is None or shape is None:
            return
        operands: list[Operand] = [_before(v) if v and v in views else v for v in node.inputs]
        attributes: dict[str, Any] = dict(node.attributes)
        if axis is not None:
            new = orders[0][axis] if orders[0] else _same_axis(given, axis, shape)
            if new is None:
                return
            shape = (*shape[:new], self._shapes[node.outputs[0]][axis], *shape[new + 1 :])
            if node.op_type == "Slice":
                operands[3] = ir.tensor([new], input_at(node, 3).dtype)
            else:
                attributes["axis"] = new
        moved = self._editor.add(node, node.op_type, *operands, **attributes)
        self._shapes[moved] = shape
        if orders[0]:
            self._replace(node, self._editor.add(node, "Transpose", moved, perm=orders[0]))
        else:
            self._reshape(node, moved)
        self.visit(_maker(moved))

    def _slice(self, node: ir.Node) -> None:
        """Taking a stack apart, as with an LSTM's state. The engine makes one Split of Slices, but
        needs a Squeeze for each Gather."""
        stack, made = input_at(node, 0), self._shapes[node.outputs[0]]
        count, index = self._shapes[stack][0], _only_number(node, 1)
        takes_a_part = (
            made and _is_scalar(input_at(node, 1)) and not node.attributes.get_int("axis")
        )
        if index is None or not takes_a_part or not 0 <= index < count or self._editor.opset < 10:
            return
        if stack not in self._stacks:
            if sum(_is(each, "Gather") for each in stack.consumers()) != count:
                return
            shape = np.array([count * made[0], *made[1:]], np.int64)
            self._stacks[stack] = self._editor.add(node, "Reshape", stack, shape)
        if self._stacks[stack].graph is node.graph:
            bounds = np.array([[index * made[0]], [(index + 1) * made[0]], [0]], np.int64)
            self._replace(node, self._editor.add(node, "Slice", self._stacks[stack], *bounds))

    def _accumulate(self, node: ir.Node) -> None:
        """A Gemm adds its third input, which can be the other product, with both biases."""
        first, second = (_maker(input_at(node, n)) for n in (0, 1))
        if self._shapes[first.outputs[0]] != self._shapes.get(second.outputs[0]):
            return
        value = self._editor.add(node, "Add", first.inputs[2], second.inputs[2])
        for each in (first, second):
            value = self._editor.add(node, "Gemm", *each.inputs[:2], value, **each.attributes)
        self._replace(node, value)


def _is(node: ir.Node | None, op: str) -> bool:
    return node is not None and not node.domain and node.op_type == op


def _maker(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def _before(value: ir.Value) -> ir.Value:
    return input_at(_maker(value), 0)


def _order(node: ir.Node | None) -> list[int] | None:
    """Of the axes, if it is a Transpose that states one."""
    if node is None or not _is(node, "Transpose"):
        return None
    return list(node.attributes.get_ints("perm", ())) or None


def _same_axis(shape: tuple[int, ...], axis: int, other: tuple[int, ...]) -> int | None:
    """The axis that steps through the same numbers in `other`, if there is one."""
    place = math.prod(shape[:axis]), shape[axis]
    return next((n for n, size in enumerate(other) if (math.prod(other[:n]), size) == place), None)


def _only_number(node: ir.Node, index: int) -> Any:
    """That input, if it is a constant of one item; else None."""
    value = node.inputs[index] if index < len(node.inputs) else None
    if value is None or value.const_value is None or not is_constant(value):
        return None
    return value.const_value.numpy().item() if value.const_value.size == 1 else None


def _is_scalar(value: ir.Value) -> bool:
    return value.const_value is not None and is_constant(value) and not value.const_value.shape.dims


def _is_own_product(value: ir.Value | None) -> bool:
    """Whether it is read once, and made by a Gemm that adds a constant bias as it is."""
    if value is None or not _is(value.producer(), "Gemm") or len(value.uses()) > 1:
        return False
    node = _maker(value)
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    adds_it = bias is not None and is_constant(bias) and node.attributes.get_float("beta", 1) == 1
    return adds_it and not value.is_graph_output()
