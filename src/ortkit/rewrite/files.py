"""Load and save a model with onnx-ir, around what that cannot hold."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.shape_inference import InferenceError
from onnx_ir.passes import common as passes

import ortkit
from ortkit.types import Array

_MAP = "ortkit.map"


def load(path: Path) -> ir.Model:
    return from_bytes(path.read_bytes(), path.parent)


def from_bytes(data: bytes, folder: Path | None) -> ir.Model:
    """`folder` holds its external data, if it has any."""
    model = from_proto(onnx.load_model_from_string(data))
    for graph in (model.graph, *(each.graph for each in model.functions.values())):
        ir.external_data.set_base_dir(graph, folder or "")
    return model


def save(model: ir.Model, path: Path, **options: Any) -> None:
    ir.save(model, path, **options)
    if any(_MAP in each.meta for each in _ends(model.graph)):
        onnx.save(_with_maps(onnx.load(path, load_external_data=False), model), path)


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """onnx-ir has no type for maps, so theirs move out of `proto` and wait in a value's `meta`."""
    graph, maps = proto.graph, {}
    if graph.sparse_initializer:
        name = graph.sparse_initializer[0].values.name
        raise ortkit.UnsupportedError(
            f"The weight {name!r} is sparse, and only a model with dense weights can be rewritten."
        )
    for each in (*graph.value_info, *_ends(graph)):
        if _has_map(each.type):
            maps[each.name] = each.type.SerializeToString()
            each.ClearField("type")
    for opset in proto.opset_import:
        opset.domain = "" if opset.domain == "ai.onnx" else opset.domain
    graph.name = graph.name or "main"  # ORT format keeps none, and ONNX demands one
    try:
        model = ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        raise ortkit.UnsupportedError("onnx-ir cannot read the model, to rewrite it.") from error
    for value in _ends(model.graph):
        if value.name in maps:
            value.meta[_MAP] = maps[value.name]
    name_apart([model])
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    return _with_maps(ir.to_proto(model), model)


def weights_of(model: ir.Model) -> list[ir.Value]:
    return [each for graph in model.graphs() for each in graph.initializers.values()]


def tensor_of(numbers: Array) -> ir.TensorProtocol:
    if numbers.dtype == object:  # onnx-ir takes only arrays of bytes for strings
        return ir.serde.deserialize_tensor(onnx.numpy_helper.from_array(numbers))
    return ir.tensor(numbers)


def in_memory(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """Read, not mapped: a file that is mapped could not be deleted on Windows."""
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    data = np.fromfile(tensor.path, np.uint8, tensor.nbytes, offset=tensor.offset or 0)
    if tensor.dtype.bitwidth < 8:
        return ir.PackedTensor(data, tensor.dtype, shape=tensor.shape, name=tensor.name)
    numbers = data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
    return ir.Tensor(numbers, tensor.dtype, name=tensor.name)


def flatten(model: ir.Model) -> None:
    """Leave one way to write a thing: no functions, nodes in order, and constants as weights."""
    if model.ir_version < 4:  # where every weight had to be an input too, and none could be fed
        for each in [each for each in model.graph.inputs if each.is_initializer()]:
            model.graph.inputs.remove(each)
        model.ir_version = 4
    model.graph.sort()
    if model.functions:
        try:
            passes.InlinePass()(model)
        except (ValueError, ir.passes.PassError) as error:
            raise ortkit.UnsupportedError(
                f"The model's functions cannot be inlined, to rewrite it: {error}"
            ) from error
        name_apart([model])
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    for node in model.graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                node.attributes[name] = ir.AttrTensor(name, in_memory(attribute.as_tensor()))


def raise_opset(model: ir.Model, version: int) -> None:
    """Of ONNX's own domain. The weights stay where they are."""
    passes.RemoveUnusedOpsetsPass()(model)
    tensors = (each.const_value for each in weights_of(model))
    folder = next((each.base_dir for each in tensors if isinstance(each, ir.ExternalTensor)), "")
    try:
        proto = onnx.version_converter.convert_version(to_proto(model), version)
    except (RuntimeError, onnx.version_converter.ConvertError, InferenceError) as error:
        raise ortkit.UnsupportedError(
            f"The model's opset {model.opset_imports['']} is too old, and could not be raised "
            f"({error}). Export it again with opset {version}."
        ) from None
    model.graph = from_proto(proto).graph
    ir.external_data.set_base_dir(model.graph, folder)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)])
    model.ir_version = max(model.ir_version, needed)


def _ends(graph: ir.Graph | onnx.GraphProto) -> list[Any]:
    if isinstance(graph, ir.Graph):
        return [*graph.inputs, *graph.outputs]
    return [*graph.input, *graph.output]


def _with_maps(proto: onnx.ModelProto, model: ir.Model) -> onnx.ModelProto:
    for declared, value in zip(_ends(proto.graph), _ends(model.graph), strict=True):
        if _MAP in value.meta:
            declared.type.ParseFromString(value.meta[_MAP])
    return proto


def _has_map(declared: onnx.TypeProto) -> bool:
    kind: str | None = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _has_map(getattr(declared, kind).elem_type)
    return kind == "map_type"


def name_apart(models: Sequence[ir.Model], first: Iterable[ir.Value] = ()) -> None:
    """Two graphs may use the same names, but a name must find one value or node in a copy.

    The values in `first` keep their names, and then a main graph before its subgraphs.
    """
    graphs = [graph for model in models for graph in model.graphs()]
    values = dict.fromkeys(first) | {
        value: None
        for graph in graphs
        for group in (graph.inputs, graph.initializers.values(), *(n.outputs for n in graph))
        for value in group
    }
    for named in (list(values), [node for graph in graphs for node in graph]):
        taken, seen = {each.name for each in named}, set()
        for each in named:
            if each.name and each.name in seen:
                numbered = (f"{each.name}_{number}" for number in itertools.count(2))
                each.name = next(name for name in numbered if name not in taken)
                taken.add(each.name)
            seen.add(each.name)
