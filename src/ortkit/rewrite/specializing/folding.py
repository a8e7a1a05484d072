"""Work out all that constants and fixed shapes decide, in one pass over the nodes.

The engine's optimiser cannot do this: it infers shapes in a branch before it sees that the branch
is dead, and refuses the model if they do not fit there. Here a dead branch is never looked at.
Only the shapes of the inputs are believed. Those that an exporter noted may be its example's.
"""

import math
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir
from onnx.shape_inference import InferenceError

import ortkit
from ortkit.rewrite import files
from ortkit.rewrite.editing import Editor, drop, input_at, is_constant, subgraphs_of
from ortkit.rewrite.workshop import Workshop
from ortkit.types import Array

Shapes = dict[ir.Value, tuple[int, ...]]

_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
_FREE = -1
_SMALL_BYTES = 1 << 16
_MOST_BYTES = 1 << 26


def fold(shop: Workshop, editor: Editor) -> tuple[Shapes, int]:
    """The shape of each value that now has a fixed one, and how many `If`s were decided."""
    folder, graph = _Folder(shop, editor), editor.model.graph
    folder.types |= {each: ir.serde.serialize_value(each).type for each in graph.inputs}
    folder.walk(graph)
    for output in graph.outputs:
        output.shape = _refined(output.shape, folder.sizes_of(output))
    found = {each: folder.sizes_of(each) for each in folder.types}
    fixed = {each: tuple(s) for each, s in found.items() if s is not None and _FREE not in s}
    return fixed, folder.branches


def _refined(declared: ir.Shape | None, sizes: list[int] | None) -> ir.Shape | None:
    if sizes is None:
        return declared
    names = (
        declared if declared is not None and len(declared) == len(sizes) else [None] * len(sizes)
    )
    return ir.Shape(n if size == _FREE else size for n, size in zip(names, sizes, strict=True))


class _Folder:
    def __init__(self, shop: Workshop, editor: Editor) -> None:
        self.types: dict[ir.Value, onnx.TypeProto] = {}
        self.branches = 0
        self._shop, self._editor = shop, editor
        self._partial: dict[ir.Value, Array] = {}
        """The results of Shape nodes of which only some sizes are known."""

    def walk(self, graph: ir.Graph) -> None:
        for node in graph:  # this also meets the nodes that are put after the current one
            if node.op_identifier()[:2] == ("", "If"):
                self._decide(node)
            elif inner := subgraphs_of(node):
                for body in inner:
                    self.walk(body)
            elif not node.domain:
                self._infer(node)
                if results := self._results(node):
                    self._put(node, results)
                elif self._changes_nothing(node):
                    self._hand_over(node, [input_at(node, 0)], node)

    def type_of(self, value: ir.Value) -> onnx.TypeProto | None:
        if (tensor := value.const_value) is not None and is_constant(value):
            return onnx.helper.make_tensor_type_proto(tensor.dtype, tensor.shape.numpy())
        known = self.types.get(value)
        return known if known is not None and known.WhichOneof("value") else None

    def sizes_of(self, value: ir.Value) -> list[int] | None:
        """None if even the rank is unknown."""
        known = self.type_of(value)
        if known is None or not known.tensor_type.HasField("shape"):
            return None
        dims = known.tensor_type.shape.dim
        return [max(d.dim_value, _FREE) if d.HasField("dim_value") else _FREE for d in dims]

    def _changes_nothing(self, node: ir.Node) -> bool:
        if node.op_type == "Identity":
            return not node.outputs[0].is_graph_output()
        if node.op_type != "Cast" or (given := self.type_of(input_at(node, 0))) is None:
            return False
        return bool(given.tensor_type.elem_type == node.attributes.get_int("to"))

    def _decide(self, node: ir.Node) -> None:
        condition = input_at(node, 0)
        then, otherwise = (node.attributes[f"{n}_branch"].as_graph() for n in ("then", "else"))
        if is_constant(condition) and (truth := self._shop.read(condition)).size == 1:
            self._splice(node, then if truth.item() else otherwise)
            return
        self.walk(then)
        self.walk(otherwise)
        for output, one, other in zip(node.outputs, then.outputs, otherwise.outputs, strict=True):
            if (known := self.type_of(one)) is not None and known == self.type_of(other):
                self.types[output] = known

    def _splice(self, node: ir.Node, branch: ir.Graph) -> None:
        graph = node.graph
        assert graph is not None
        nodes, results, weights = (
            list(branch),
            list(branch.outputs),
            [*branch.initializers.values()],
        )
        branch.outputs.clear()
        branch.initializers.clear()
        branch.remove(nodes)
        for each in weights:
            graph.register_initializer(each)
        graph.insert_after(node, nodes)
        self._hand_over(node, results, [node, *nodes][-1])
        self.branches += 1

    def _put(self, node: ir.Node, results: list[ir.TensorProtocol]) -> None:
        weights = [self._editor.weight(node.outputs[0], self._shop.store(each)) for each in results]
        self._hand_over(node, weights, node)

    def _hand_over(self, node: ir.Node, values: list[ir.Value], last: ir.Node) -> None:
        """These values, which exist once `last` has run, take the place of the node."""
        for old, new in zip(node.outputs, values, strict=True):
            self._editor.alias(old, new, last)
        drop(node)

    def _infer(self, node: ir.Node) -> None:
        for each in node.outputs:
            each.shape = each.shape if each.is_graph_output() else None
        inputs = [each for each in node.inputs if each is not None]
        types = {each.name or "": known for each in inputs if (known := self.type_of(each))}
        if len(types) < len(set(inputs)):
            return
        data = {
            each.name or "": ir.serde.serialize_tensor(each.const_value)
            for each in inputs
            if each.const_value is not None
            and is_constant(each)
            and not isinstance(each.const_value, ir.ExternalTensor)
        }
        # The engine has operators that ONNX lacks, and a branch that no run takes may be wrong.
        refusals = onnx.defs.SchemaError, onnx.checker.ValidationError, InferenceError
        with suppress(*refusals):
            schema = onnx.defs.get_schema(node.op_type, self._editor.opset)
            found = onnx.shape_inference.infer_node_outputs(
                schema, ir.serde.serialize_node(node), types, data
            )
            self.types |= {each: found[each.name] for each in node.outputs if each.name in found}

    def _results(self, node: ir.Node) -> list[ir.TensorProtocol] | None:
        """The node's outputs, if they are the same in every run and worth keeping."""
        inputs = [each for each in node.inputs if each is not None]
        if not inputs or node.op_type.startswith(_RANDOM) or not all(o.name for o in node.outputs):
            return None
        if any(each.is_graph_output() for each in node.outputs):  # some node must make it
            return None
        if node.op_type in ("Shape", "Size"):
            return self._measured(node)
        if node.op_type in ("Gather", "Slice") and inputs[0] in self._partial:
            results = self._run(node) if all(map(is_constant, inputs[1:])) else None
            return results if results and _FREE not in results[0].numpy() else None
        if node.op_type == "Identity" or not all(map(is_constant, inputs)):
            return None
        # The engine finds a quantised layer by this node.
        if node.op_type == "DequantizeLinear" or self._bytes(inputs) > _MOST_BYTES:
            return None
        # The file must not grow. What is left here, the engine folds as it loads.
        room = _SMALL_BYTES + self._bytes([v for v in inputs if set(v.consumers()) == {node}])
        results = self._run(node) if self._bytes(list(node.outputs)) <= room else None
        return results if results and sum(each.nbytes for each in results) <= room else None

    def _measured(self, node: ir.Node) -> list[ir.TensorProtocol] | None:
        if (sizes := self.sizes_of(input_at(node, 0))) is None:
            return None
        sizes = sizes[node.attributes.get_int("start") : node.attributes.get_int("end")]
        if _FREE not in sizes:
            result = sizes if node.op_type == "Shape" else math.prod(sizes)
            return [ir.tensor(np.array(result, np.int64))]
        if node.op_type == "Shape":
            self._partial[node.outputs[0]] = np.array(sizes, np.int64)
        return None

    def _bytes(self, values: list[ir.Value]) -> int:
        """Of those whose shapes are known."""
        total = 0
        for value in set(values):
            known, sizes = self.type_of(value), self.sizes_of(value)
            if known is not None and sizes is not None and _FREE not in sizes:
                dtype = ir.DataType(known.tensor_type.elem_type)
                total += math.prod(sizes) * dtype.numpy().itemsize
        return total

    def _run(self, node: ir.Node) -> list[ir.TensorProtocol] | None:
        """By the engine, so that the numbers are those that a run would have had."""
        graph = onnx.GraphProto(name="constant", node=[ir.serde.serialize_node(node)])
        for each in {each for each in node.inputs if each is not None}:
            tensor = each.const_value or ir.tensor(self._partial[each])
            graph.initializer.append(ir.serde.serialize_tensor(files.in_memory(tensor)))
            graph.initializer[-1].name = each.name or ""
        graph.output.extend(onnx.ValueInfoProto(name=each.name) for each in node.outputs)
        opsets = [onnx.helper.make_opsetid("", self._editor.opset)]
        model = onnx.ModelProto(
            graph=graph, opset_import=opsets, ir_version=self._editor.model.ir_version
        )
        options = {"providers": None, "threads": 1, "optimize": "none", "log_level": "fatal"}
        try:
            with self._shop.session(model.SerializeToString(), **options) as session:  # type: ignore[arg-type]
                results = list(session.run({}).values())
        except ortkit.Error:  # it fails only if a run gets there
            return None
        if not all(isinstance(each, np.ndarray) for each in results):
            return None
        return [files.tensor_of(each) for each in results]
