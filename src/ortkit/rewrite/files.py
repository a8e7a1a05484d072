"""Load and save a model with onnx-ir, around what that cannot hold."""

import itertools
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

import ortkit

_MAP = "ortkit.map"


def load(path: Path) -> ir.Model:
    model = from_proto(onnx.load(path, load_external_data=False))
    for graph in model.graphs():
        ir.external_data.set_base_dir(graph, path.parent)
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
    graph.name = graph.name or "main"  # ORT format keeps none, and ONNX demands one
    try:
        model = ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        raise ortkit.UnsupportedError("onnx-ir cannot read the model, to rewrite it.") from error
    for value in _ends(model.graph):
        if value.name in maps:
            value.meta[_MAP] = maps[value.name]
    _name_apart(model)
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    return _with_maps(ir.to_proto(model), model)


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


def _name_apart(model: ir.Model) -> None:
    """Two subgraphs may use the same names, but a name must find one value or node in a copy.

    The main graph comes first, and so keeps its names.
    """
    graphs = list(model.graphs())
    values = {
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
