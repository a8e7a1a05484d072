"""What a model's file declares, read without its weights."""

from collections.abc import Iterator
from typing import NamedTuple

from ortkit.formats import ort
from ortkit.formats.onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    StringStringEntryProto,
    TensorProto,
    TensorShapeProto,
    TypeProto,
    ValueInfoProto,
)
from ortkit.formats.protobuf import Data, MalformedError, Message, field
from ortkit.types import (
    Dimension,
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    ValueType,
    elements,
)

# For each message on the way down to a tensor: the fields that lead there, and what they hold.
_CONTAINS: dict[type, dict[int, type]] = {
    ModelProto: {ModelProto.graph: GraphProto, ModelProto.functions: FunctionProto},
    FunctionProto: {FunctionProto.node: NodeProto},
    GraphProto: {
        GraphProto.node: NodeProto,
        GraphProto.initializer: TensorProto,
        GraphProto.sparse_initializer: SparseTensorProto,
    },
    NodeProto: {NodeProto.attribute: AttributeProto},
    AttributeProto: {
        AttributeProto.t: TensorProto,
        AttributeProto.tensors: TensorProto,
        AttributeProto.g: GraphProto,
        AttributeProto.graphs: GraphProto,
        AttributeProto.sparse_tensor: SparseTensorProto,
        AttributeProto.sparse_tensors: SparseTensorProto,
    },
    SparseTensorProto: {
        SparseTensorProto.values: TensorProto,
        SparseTensorProto.indices: TensorProto,
    },
}
_PLAIN_LISTS = (AttributeProto.floats, AttributeProto.ints, AttributeProto.strings)
_PORTS = (GraphProto.input, GraphProto.output)


def is_ort_format(data: Data) -> bool:
    return data[4:8] == ort.IDENTIFIER


def walk(data: Data, *, nodes_with: bytes = b"") -> Iterator[tuple[type, Message]]:
    """Every graph, node, attribute and tensor with its kind, those of subgraphs and functions too.

    A node is skipped unless it holds the bytes `nodes_with`: searching is quicker than parsing.
    """
    pending: list[tuple[type, Message]] = (
        [] if is_ort_format(data) else [(ModelProto, Message.of(data))]
    )
    while pending:
        kind, message = pending.pop()
        if kind is NodeProto and data.find(nodes_with, message.start, message.end) < 0:
            continue
        yield kind, message
        inside = _CONTAINS.get(kind, {})
        # An attribute holds one kind of thing, and a tree ensemble's lists run to millions.
        last = _PLAIN_LISTS if kind is AttributeProto else ()
        for number, child in message.fields(*inside, *last) if inside else ():
            if number in last:
                break
            if isinstance(child, Message):
                pending.append((inside[number], child))


def every(kind: type, data: Data, *, nodes_with: bytes = b"") -> Iterator[Message]:
    """The messages of one kind that `walk` finds."""
    return (message for each, message in walk(data, nodes_with=nodes_with) if each is kind)


def in_main_graph(data: Data, *numbers: int) -> Iterator[Message]:
    """The main graph's own nodes, inputs or other fields."""
    graphs = () if is_ort_format(data) else Message.of(data).children(ModelProto.graph)
    return (child for graph in graphs for child in graph.children(*numbers))


def versions(data: Data) -> tuple[int | None, dict[str, int]]:
    """The IR version, and the opset of each domain."""
    model = Message.of(data)
    opsets = {
        each.text(OperatorSetIdProto.domain) or "ai.onnx": each.integer(OperatorSetIdProto.version)
        or 0
        for each in model.children(ModelProto.opset_import)
    }
    return model.integer(ModelProto.ir_version), opsets


def names(data: Data) -> set[str]:
    """The names of every value and node, those of subgraphs too."""
    found: set[str] = set()
    for kind, message in walk(data):
        if kind is NodeProto:
            texts = message.children(NodeProto.input, NodeProto.output, NodeProto.name)
            found.update(text.decode() for text in texts)
        elif kind is GraphProto:
            values = message.children(*_PORTS, GraphProto.value_info)
            found.update(value.text(ValueInfoProto.name) for value in values)
        elif kind is TensorProto:
            found.add(message.text(TensorProto.name))
    return found


def declared_types(data: Data) -> dict[str, ValueType] | None:
    """The types of the graph's inputs and outputs; None for a file that is malformed."""
    if is_ort_format(data):
        return ort.declared_types(data)
    try:
        return {
            value.text(ValueInfoProto.name): declared
            for value in in_main_graph(data, *_PORTS)
            if (declared := parse_type(value.child(ValueInfoProto.type)))
        }
    except (MalformedError, RecursionError):
        return None


def interface(data: Data) -> bytes:
    """A model of nothing but these inputs and outputs, for `declared_types` to read at once."""
    return b"".join(
        field(ModelProto.graph, field(number, port.read()))
        for number in _PORTS
        for port in in_main_graph(data, number)
    )


def parse_type(proto: Message | None) -> ValueType | None:
    """The description of a TypeProto."""
    if proto is None:
        return None
    denotation = proto.text(TypeProto.denotation)
    for number, body in proto.fields():
        if not isinstance(body, Message):
            continue
        match number:
            case TypeProto.tensor_type | TypeProto.sparse_tensor_type:
                shape = body.child(TypeProto.Tensor.shape)
                dims = list(shape.children(TensorShapeProto.dim)) if shape else []
                return (TensorType if number == TypeProto.tensor_type else SparseTensorType)(
                    elements.onnx_numbered(body.integer(TypeProto.Tensor.elem_type) or 0).name,
                    None if shape is None else map(_parse_dimension, dims),
                    denotation=denotation,
                    dim_denotations=(d.text(TensorShapeProto.Dimension.denotation) for d in dims),
                )
            case TypeProto.sequence_type | TypeProto.optional_type:
                item = parse_type(body.child(TypeProto.Sequence.elem_type)) or OpaqueType()
                wrapper = SequenceType if number == TypeProto.sequence_type else OptionalType
                return wrapper(item, denotation=denotation)
            case TypeProto.map_type:
                key = elements.onnx_numbered(body.integer(TypeProto.Map.key_type) or 0).dtype
                item = parse_type(body.child(TypeProto.Map.value_type)) or OpaqueType()
                return MapType(key, item, denotation=denotation)
            case TypeProto.opaque_type:
                domain, name = body.text(TypeProto.Opaque.domain), body.text(TypeProto.Opaque.name)
                return OpaqueType(domain, name, denotation=denotation)
    return None


def _parse_dimension(dim: Message) -> Dimension:
    size = dim.integer(TensorShapeProto.Dimension.dim_value)
    if size is not None and size >= 0:
        return size
    return dim.text(TensorShapeProto.Dimension.dim_param) or None


def weight_types(data: Data) -> dict[str, TensorType] | None:
    """The types of the main graph's weights; None for an ONNX file that is malformed."""
    if is_ort_format(data):
        return ort.weight_types(data)
    try:
        return {
            tensor.text(TensorProto.name): TensorType(
                elements.onnx_numbered(tensor.integer(TensorProto.data_type) or 0).name,
                tensor.integers(TensorProto.dims),
            )
            for tensor in in_main_graph(data, GraphProto.initializer)
        }
    except MalformedError:
        return None


def external_data(tensor: Message) -> dict[str, str] | None:
    """Where a tensor's data lies, as "location", "offset" and so on; None if it is inside."""
    if tensor.integer(TensorProto.data_location) != TensorProto.EXTERNAL:
        return None
    return pairs(tensor, TensorProto.external_data)


def pairs(message: Message, number: int) -> dict[str, str]:
    """A repeated field of keys and values."""
    return {
        entry.text(StringStringEntryProto.key): entry.text(StringStringEntryProto.value)
        for entry in message.children(number)
    }


def external_files(data: Data) -> dict[str, str]:
    """For each tensor whose data lies outside the model: its name -> the file's relative path."""
    try:
        return {
            tensor.text(TensorProto.name): place["location"]
            for tensor in every(TensorProto, data, nodes_with=b"location")
            if "location" in (place := external_data(tensor) or {})
        }
    except MalformedError:
        return {}


def refers_to_files(data: Data) -> bool:
    """Whether the model needs its folder: for external data, or for a provider's compiled code."""
    ops = (node.text(NodeProto.op_type) for node in in_main_graph(data, GraphProto.node))
    return bool(external_files(data)) or "EPContext" in ops


class Use(NamedTuple):
    """What the registration of custom ops must know of one node."""

    op: tuple[str, str]
    """Its domain and name."""
    outputs: int
    skips_an_input: bool
    not_numbers: list[str]
    """The attributes that hold a tensor, a graph or a list of strings."""
    attributes: list[str]
    """The names of them all."""


def uses(data: Data) -> Iterator[Use]:
    """One for each node."""
    kinds = AttributeProto
    readable = (None, kinds.FLOAT, kinds.INT, kinds.STRING, kinds.FLOATS, kinds.INTS)
    for node in every(NodeProto, data):
        domain = node.text(NodeProto.domain)
        # The engine's own domains are left out: a tree ensemble's lists run to millions.
        attributes = [] if domain in ("", "ai.onnx.ml") else [*node.children(NodeProto.attribute)]
        yield Use(
            (domain, node.text(NodeProto.op_type)),
            len(list(node.children(NodeProto.output))),
            not all(name.read() for name in node.children(NodeProto.input)),
            [a.text(kinds.name) for a in attributes if a.integer(kinds.type) not in readable],
            [a.text(kinds.name) for a in attributes],
        )
