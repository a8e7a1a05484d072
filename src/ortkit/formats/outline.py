"""What a model's file declares, read without its weights.

Reading and editing work on the file's bytes: the `onnx` package would parse and copy the whole
model. An edit drops only what it has checked, so the engine still refuses a damaged model.
"""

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
from ortkit.formats.protobuf import DEEPEST, Data, Field, MalformedError, Message, field, merged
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
CONTAINS: dict[type, dict[Field, type]] = {
    ModelProto: {ModelProto.graph: GraphProto, ModelProto.functions: FunctionProto},
    FunctionProto: {FunctionProto.node: NodeProto, FunctionProto.attribute_proto: AttributeProto},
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
_PORTS = (GraphProto.input, GraphProto.output)
# Up to this size, searching a model's bytes is quicker than walking its nodes.
_QUICK_TO_SEARCH = 1 << 22
_QUICK_TO_READ = 1 << 12


def is_ort_format(data: Data) -> bool:
    """A small offset, then the identifier. An ONNX file from "ORTModule" has only the latter."""
    return data[2:8] == bytes(2) + ort.IDENTIFIER


def is_plainly_junk(data: Data) -> bool:
    """Whether a large ONNX file has no byte that could start a graph's key, padded or not."""
    [key] = ModelProto.graph.keys
    starts = (bytes([key]), bytes([key | 0x80]))
    return len(data) > _QUICK_TO_READ and not any(map(Message.of(data).holds, starts))


def refuse_junk(data: Data) -> None:
    """Raise for a large file that lacks a graph or opsets. Junk can be millions of the other."""
    if len(data) > _QUICK_TO_READ and not is_ort_format(data):
        needed = (ModelProto.opset_import, ModelProto.graph)
        if is_plainly_junk(data) or not all(map(Message.of(data).has, needed)):
            raise MalformedError("it lacks a graph or an opset list")


def walk(
    data: Data, *, nodes_with: bytes | tuple[bytes, ...] = b""
) -> Iterator[tuple[type, Message]]:
    """Every graph, node, attribute and tensor with its kind, those of subgraphs and functions too.

    A node is skipped unless it holds the bytes `nodes_with`, or one of several: searching is
    quicker than parsing. A graph that was written in parts comes in parts.
    """
    return ((kind, message) for kind, message, _ in _walk(data, nodes_with))


def _walk(data: Data, nodes_with: bytes | tuple[bytes, ...]) -> Iterator[tuple[type, Message, int]]:
    """As `walk`, with how deep each message lies."""
    needles = (nodes_with,) if isinstance(nodes_with, bytes) else nodes_with
    pending: list[tuple[type, Message, int]] = (
        [] if is_ort_format(data) else [(ModelProto, Message.of(data), 0)]
    )
    while pending:
        kind, message, depth = found = pending.pop()
        yield found
        if kind not in CONTAINS:
            continue
        written = message.sorted_parts(CONTAINS[kind])
        for number, inner in CONTAINS[kind].items():
            if not (parts := written.get(number)):
                continue
            _refuse_depth(depth + 1)
            if inner is NodeProto:
                parts = _holding(parts, needles)
            elif inner is not GraphProto and not number.repeated:
                parts = [merged(parts)]
            pending += [(inner, child, depth + 1) for child in parts]


def _holding(nodes: list[Message], needles: tuple[bytes, ...]) -> list[Message]:
    """Nodes lie together, so one search through them all usually settles it."""
    together = Message(nodes[0].data, nodes[0].start, nodes[-1].end)
    present = [needle for needle in needles if together.holds(needle)]
    return [node for node in nodes if any(map(node.holds, present))] if present else []


def _refuse_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise MalformedError(f"it nests more than {DEEPEST} deep")


def every(
    kind: type, data: Data, *, nodes_with: bytes | tuple[bytes, ...] = b""
) -> Iterator[Message]:
    """The messages of one kind that `walk` finds."""
    return (message for each, message in walk(data, nodes_with=nodes_with) if each is kind)


def in_main_graph(data: Data, *numbers: Field) -> Iterator[Message]:
    """The main graph's own nodes, inputs or other repeated fields."""
    graphs = () if is_ort_format(data) else Message.of(data).parts(ModelProto.graph)
    return (child for graph in graphs for child in graph.children(*numbers))


def versions(data: Data) -> tuple[int | None, dict[str, int]]:
    """The IR version, and the opset of each domain."""
    return Message.of(data).integer(ModelProto.ir_version), opsets(data)


def opsets(data: Data) -> dict[str, int]:
    """The opset of each domain."""
    return {
        each.text(OperatorSetIdProto.domain) or "ai.onnx": each.integer(OperatorSetIdProto.version)
        or 0
        for each in Message.of(data).children(ModelProto.opset_import)
    }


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
    except MalformedError:
        return None


def interface(data: Data) -> bytes:
    """A model of nothing but these inputs and outputs, for `declared_types` to read at once."""
    return b"".join(
        field(ModelProto.graph, field(number, port.read()))
        for number in _PORTS
        for port in in_main_graph(data, number)
    )


def parse_type(proto: Message | None, depth: int = 0) -> ValueType | None:
    """The description of a TypeProto."""
    _refuse_depth(depth)
    if proto is None or (chosen := proto.chosen(TypeProto.value)) is None:
        return None
    (number, body), denotation = chosen, proto.text(TypeProto.denotation)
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
            item = parse_type(body.child(TypeProto.Sequence.elem_type), depth + 2) or OpaqueType()
            wrapper = SequenceType if number == TypeProto.sequence_type else OptionalType
            return wrapper(item, denotation=denotation)
        case TypeProto.map_type:
            key = elements.onnx_numbered(body.integer(TypeProto.Map.key_type) or 0).dtype
            item = parse_type(body.child(TypeProto.Map.value_type), depth + 2) or OpaqueType()
            return MapType(key, item, denotation=denotation)
    domain, name = body.text(TypeProto.Opaque.domain), body.text(TypeProto.Opaque.name)
    return OpaqueType(domain, name, denotation=denotation)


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
    entries = map(pair, tensor.children(TensorProto.external_data))
    return {key: value for key, value in entries if value}  # an empty one names nothing


def location_of(tensor: Message) -> str:
    """The file that has a tensor's data; "" if there is none."""
    if tensor.integer(TensorProto.data_location) != TensorProto.EXTERNAL:
        return ""
    entries = (each for each in tensor.parts(TensorProto.external_data) if each.holds(b"location"))
    return {key: value for key, value in map(pair, entries) if value}.get("location", "")


def pair(entry: Message) -> tuple[str, str]:
    """A key and its value."""
    return entry.text(StringStringEntryProto.key), entry.text(StringStringEntryProto.value)


def pairs(message: Message, number: Field) -> dict[str, str]:
    """A repeated field of keys and values."""
    return dict(map(pair, message.children(number)))


class Reference(NamedTuple):
    """One mention of another file."""

    location: str
    """Its path, from the model's folder."""
    initializer: str | None = None
    """The tensor's name, if it is an initializer of the main graph. No other's is unique."""
    compiled: bool = False
    """Whether it is a provider's compiled code, and not a tensor's data."""


def references(data: Data, *, compiled: bool = True) -> list[Reference]:
    """Every mention of another file, wherever it is in the model. Leaving out the `compiled` code
    of providers spares a search."""
    needles = (b"location", b"EPContext") if compiled else (b"location",)
    if len(data) <= _QUICK_TO_SEARCH and not any(map(Message.of(data).holds, needles)):
        return []
    found = []
    for kind, message, depth in _walk(data, needles):
        if kind is TensorProto and (location := location_of(message)):
            is_main = depth == 2  # in a graph, in the model
            found.append(Reference(location, message.text(TensorProto.name) if is_main else None))
        elif kind is NodeProto and compiled and (location := _compiled_code(message)):
            found.append(Reference(location, compiled=True))
    return found


def _compiled_code(node: Message) -> str:
    """The file that an EPContext node names, if its code is not embedded."""
    if node.text(NodeProto.op_type) != "EPContext":
        return ""
    named = {each.text(AttributeProto.name): each for each in node.children(NodeProto.attribute)}
    mode, code = named.get("embed_mode"), named.get("ep_cache_context")
    return (
        code.text(AttributeProto.s) if code and mode and not mode.integer(AttributeProto.i) else ""
    )


def refers_to_files(data: Data) -> bool:
    """Whether the model needs its folder: for external data, or for a provider's compiled code."""
    return bool(references(data))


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
