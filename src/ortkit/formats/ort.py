"""The declared types in a `.ort` file, which is a FlatBuffer."""

from ortkit.formats.flatbuffer import Table
from ortkit.formats.protobuf import Data
from ortkit.types import Dimension, MapType, SequenceType, TensorType, ValueType, elements

IDENTIFIER = b"ORTM"

# The slots of each table of `ort.fbs`, and the values of its enums.
_SESSION_MODEL, _MODEL_GRAPH = 1, 7
_GRAPH_INITIALIZERS, _GRAPH_NODE_ARGS, _GRAPH_INPUTS, _GRAPH_OUTPUTS = 0, 1, 5, 6
_TENSOR_NAME, _TENSOR_DIMS, _TENSOR_DATA_TYPE = 0, 2, 3
_VALUE_NAME, _VALUE_TYPE = 0, 2
_TYPE_DENOTATION, _TYPE_KIND, _TYPE_VALUE = 0, 1, 2
_ELEMENT, _SHAPE, _SHAPE_DIMS, _MAP_KEY, _MAP_VALUE = 0, 1, 0, 0, 1
_DIM_VALUE, _DIM_DENOTATION, _SIZE_KIND, _SIZE_NUMBER, _SIZE_NAME = 0, 1, 0, 1, 2
_IS_TENSOR, _IS_SEQUENCE, _IS_MAP, _IS_FIXED = 1, 2, 3, 1


def declared_types(data: Data) -> dict[str, ValueType] | None:
    """The types of the graph's inputs and outputs; None for a malformed file."""
    try:
        if (graph := main_graph(data)) is None:
            return None
        ports = {*graph.texts(_GRAPH_INPUTS), *graph.texts(_GRAPH_OUTPUTS)}
        return {
            name: declared
            for value in graph.children(_GRAPH_NODE_ARGS)
            if (name := value.text(_VALUE_NAME)) in ports
            and (declared := _parse_type(value.child(_VALUE_TYPE)))
        }
    except (ValueError, RecursionError):
        return None


def weight_types(data: Data) -> dict[str, TensorType]:
    """The types of the main graph's weights; none for a malformed file."""
    try:
        graph = main_graph(data)
        return {
            each.text(_TENSOR_NAME): TensorType(
                elements.onnx_numbered(each.integer(_TENSOR_DATA_TYPE)).name,
                each.items(_TENSOR_DIMS, "<i8"),
            )
            for each in (graph.children(_GRAPH_INITIALIZERS) if graph else [])
        }
    except ValueError:
        return {}


def main_graph(data: Data) -> Table | None:
    """None if the file has none."""
    model = Table(data).child(_SESSION_MODEL)
    return None if model is None else model.child(_MODEL_GRAPH)


def _parse_type(info: Table | None) -> ValueType | None:
    if info is None or (body := info.child(_TYPE_VALUE)) is None:
        return None
    kind, denotation = info.integer(_TYPE_KIND, "B"), info.text(_TYPE_DENOTATION)
    if kind == _IS_TENSOR:
        shape = body.child(_SHAPE)
        dims = shape.children(_SHAPE_DIMS) if shape else []
        return TensorType(
            elements.onnx_numbered(body.integer(_ELEMENT)).name,
            None if shape is None else [_parse_dimension(dim.child(_DIM_VALUE)) for dim in dims],
            denotation=denotation,
            dim_denotations=[dim.text(_DIM_DENOTATION) for dim in dims],
        )
    if kind == _IS_SEQUENCE and (item := _parse_type(body.child(_ELEMENT))):
        return SequenceType(item, denotation=denotation)
    if kind == _IS_MAP and (item := _parse_type(body.child(_MAP_VALUE))):
        key = elements.onnx_numbered(body.integer(_MAP_KEY)).dtype
        return MapType(key, item, denotation=denotation)
    return None


def _parse_dimension(value: Table | None) -> Dimension:
    if value is None:
        return None
    fixed = value.integer(_SIZE_KIND, "b") == _IS_FIXED
    return (
        size
        if fixed and (size := value.integer(_SIZE_NUMBER, "q")) >= 0
        else value.text(_SIZE_NAME) or None
    )
