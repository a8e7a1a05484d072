"""Any node in float16, unless its numbers come near the end of that type's range."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from ortkit.rewrite import files
from ortkit.rewrite.editing import Editor, input_at, key_of, weight_at
from ortkit.rewrite.quantization.layers import UNREACHED, Layer, Recipe
from ortkit.rewrite.quantization.observing import Watch
from ortkit.rewrite.workshop import Workshop
from ortkit.types import Array

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_GREATEST = float(np.finfo(np.float16).max) / 2  # other inputs may go higher than the samples
_LEAST = float(np.finfo(np.float16).smallest_normal)
_TYPE_ATTRIBUTES = {"to", "dtype", "value"}
_SMALLEST_DATA = 64


class Halves(Recipe):
    """The inputs and outputs of the model, and of its subgraphs, stay float32."""

    def __init__(self, workshop: Workshop) -> None:
        super().__init__(workshop)
        _infer_types(workshop.model)
        self._peaks: dict[str, list[float]] = {}
        self._weights: dict[str | None, ir.TensorProtocol] = {}
        self._nodes = [node for node in self._on_data() if self._has_half_form(node)]
        for node in self._nodes:
            watch = partial(Watch, key_of(node), see=partial(self._see, key_of(node)))
            for index in _floats(node.inputs):
                self.watches += [] if weight_at(node, index) else [watch(index)]
            self.watches += [watch(index, is_output=True) for index in _floats(node.outputs)]

    def _on_data(self) -> Iterator[ir.Node]:
        """Leaves out arithmetic on sizes and positions, which float16 would round from 2,049 on."""
        data: set[ir.Value] = set()
        for node in self.workshop.model.graph.all_nodes():
            floats = [input_at(node, index) for index in _floats(node.inputs)]
            if _has_graphs(node) or any(
                each in data
                or each.is_graph_input()
                or (each.const_value and each.const_value.size >= _SMALLEST_DATA)
                for each in floats
            ):
                data.update(node.outputs)
                yield node

    def _has_half_form(self, node: ir.Node) -> bool:
        ports = [each for each in (*node.inputs, *node.outputs) if each and each.name]
        if node.domain or _has_graphs(node) or _TYPE_ATTRIBUTES & node.attributes.keys():
            return False
        if not all(isinstance(each.type, ir.TensorType) for each in ports):
            return False
        taken, made = _half_ports(node, self.workshop.model.opset_imports[""])
        return bool(made) and len(made) == len(_floats(node.outputs)) and bool(taken)

    def _see(self, key: str, value: Array) -> None:
        self._peaks[key] = [float(np.max([np.abs(value).max(), *self._peaks.get(key, [])]))]

    def plan(self) -> Iterator[Layer]:
        for node in self._nodes:
            key, (taken, _) = key_of(node), _half_ports(node, self.workshop.model.opset_imports[""])
            values = [input_at(node, index) for index in taken if weight_at(node, index)]
            weights = {each.name: self.workshop.read(each) for each in values}
            sizes = [float(np.abs(each).max(initial=0)) for each in weights.values()]
            if key not in self._peaks:
                self.refused[key] = UNREACHED
            elif not (peak := np.max(self._peaks[key] + sizes)) < _GREATEST:
                self.refused[key] = f"its numbers reach {peak:.3g}, and float16 ends at 65,504"
            elif any(0 < size < _LEAST for size in sizes):
                self.refused[key] = "it has a constant that is too small for float16"
            else:
                for name in weights.keys() - self._weights.keys():
                    self._weights[name] = self.workshop.store(weights[name].astype(np.float16))
                size = sum(each.size for each in weights.values())
                yield Layer((key,), max(peak, 1) / _GREATEST, size, work=1)

    def apply(self, editor: Editor, chosen: Collection[str]) -> None:
        halves: dict[tuple[int, ir.Value], ir.Value] = {}

        def half(node: ir.Node, index: int) -> ir.Value:
            value, is_weight = input_at(node, index), weight_at(node, index) is not None
            place = (0 if is_weight else id(node.graph)), value
            if place not in halves and is_weight:
                halves[place] = editor.weight(value, self._weights[value.name])
            elif place not in halves:
                halves[place] = editor.add(node, "Cast", value, to=int(_HALF))
            return halves[place]

        for key in filter(chosen.__contains__, map(key_of, self._nodes)):
            node = editor.nodes[key]
            taken, made = _half_ports(node, editor.opset)
            for index in taken:
                node.replace_input_with(index, half(node, index))
            for output in (node.outputs[index] for index in made):
                full = editor.add_after(node, "Cast", output, to=int(_FLOAT))
                editor.replace(output, full)
                output.type, halves[id(node.graph), full] = ir.TensorType(_HALF), output


def _infer_types(model: ir.Model) -> None:
    """Not shapes, which would change what the model declares. ONNX knows only its own operators."""
    try:
        inferred = files.from_proto(onnx.shape_inference.infer_shapes(files.to_proto(model)))
    except onnx.shape_inference.InferenceError:  # a node whose types are unknown stays in float32
        return
    types = {each.name: each.type for node in inferred.graph.all_nodes() for each in node.outputs}
    for node in model.graph.all_nodes():
        for each in node.outputs:
            each.type = each.type or types.get(each.name)


def _floats(values: Collection[ir.Value | None]) -> list[int]:
    return [
        index for index, each in enumerate(values) if each and each.name and each.dtype == _FLOAT
    ]


def _has_graphs(node: ir.Node) -> bool:
    return any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())


def _half_ports(node: ir.Node, opset: int) -> tuple[list[int], list[int]]:
    """The float inputs that may be float16, and the outputs that then are."""
    if not onnx.defs.has(node.op_type):
        return [], []
    schema = onnx.defs.get_schema(node.op_type, opset)
    kinds = [
        {index: declared[min(index, len(declared) - 1)].type_str for index in _floats(values)}
        for values, declared in ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
    ]
    allowed = {
        each.type_param_str
        for each in schema.type_constraints
        if "tensor(float16)" in each.allowed_type_strs
    } & set(kinds[0].values())
    taken, made = ([index for index, kind in each.items() if kind in allowed] for each in kinds)
    return taken, made
