"""What a provider in Python is shown, as plain data that outlives the load."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ortkit._base.pickles import public
from ortkit._base.wording import listing
from ortkit.errors import UnsupportedError
from ortkit.formats import encode, protobuf
from ortkit.formats.onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto
from ortkit.types import Array, TensorType, elements
from ortkit.values import dense

_FIELD_OF_KIND = {
    AttributeProto.FLOAT: AttributeProto.f,
    AttributeProto.INT: AttributeProto.i,
    AttributeProto.STRING: AttributeProto.s,
    AttributeProto.TENSOR: AttributeProto.t,
    AttributeProto.FLOATS: AttributeProto.floats,
    AttributeProto.INTS: AttributeProto.ints,
    AttributeProto.STRINGS: AttributeProto.strings,
}


@public
@dataclass(frozen=True, kw_only=True, eq=False)
class ProviderNode:
    """One node, as the engine's basic optimisations have left it."""

    op: str
    """The operator's name, such as "Conv"."""
    domain: str
    """The operator's domain. ONNX's own is the empty string."""
    opset: int
    """The model's version of that domain."""
    name: str
    """The node's name, which may be empty."""
    inputs: tuple[str, ...]
    """The names of the values that it reads. An empty name skips an optional one."""
    outputs: tuple[str, ...]
    """The names of the values that it makes. An empty name skips an optional one."""
    attributes: Mapping[str, Any]
    """Each an int, a float, a str, a tuple of one of those, or an array. Defaults are filled in."""
    types: Mapping[str, TensorType] = field(repr=False)
    """The type of each input and output, by name."""
    constants: frozenset[str] = field(repr=False)
    """The inputs that are weights. `compile` gets their values."""
    _kinds: Mapping[str, int] = field(repr=False)
    """ONNX's type of each attribute, which an empty tuple does not show."""

    def __str__(self) -> str:
        if self.name:
            return f"the {self.op} node {self.name!r}"
        return f"the {self.op} node that makes {listing(filter(None, self.outputs), 3)}"

    def _encoded(self) -> bytes:
        bare = encode.node(self.op, self.inputs, self.outputs, domain=self.domain, name=self.name)
        attributes = (_attribute(n, self._kinds[n], value) for n, value in self.attributes.items())
        return bare + b"".join(protobuf.field(NodeProto.attribute, each) for each in attributes)


@public
@dataclass(frozen=True, kw_only=True, eq=False)
class ProviderGraph:
    """The nodes that `PythonProvider.compile` must turn into one function."""

    nodes: tuple[ProviderNode, ...]
    """The nodes, each after those that feed it."""
    inputs: Mapping[str, TensorType]
    """The type of each input, in the order of the function's arguments. Weights are not inputs."""
    outputs: Mapping[str, TensorType]
    """The type of each value that the rest of the model reads, in the order of the results."""
    initializers: Mapping[str, Array] = field(repr=False)
    """The weights that the nodes read."""
    _ir_version: int = field(repr=False)

    def to_onnx(self) -> bytes:
        """A whole ONNX model of these nodes, with their weights inside."""
        types = {name: each for node in self.nodes for name, each in node.types.items()}
        inner = (name for node in self.nodes for name in node.outputs if name)
        described = (_value_info(name, types[name]) for name in inner if name not in self.outputs)
        graph = [
            *(protobuf.field(GraphProto.node, node._encoded()) for node in self.nodes),
            protobuf.field(GraphProto.name, "group"),
            *_fields(GraphProto.initializer, _tensor, self.initializers),
            *_fields(GraphProto.input, _value_info, self.inputs),
            *_fields(GraphProto.output, _value_info, self.outputs),
            *(protobuf.field(GraphProto.value_info, each) for each in described),
        ]
        if sum(map(len, graph)) > protobuf.LARGEST:
            raise UnsupportedError(
                "These nodes have over 2 GB of weights, protobuf's limit. Read graph.nodes and "
                "graph.initializers instead, or set fuse = False."
            )
        version = max(self._ir_version, 4)  # before that, each weight had to be an input too
        return (
            protobuf.field(ModelProto.ir_version, version)
            + protobuf.field(ModelProto.graph, *graph)
            + encode.opset_imports({node.domain: node.opset for node in self.nodes})
        )


def _fields(number: int, encoder: Any, named: Mapping[str, Any]) -> list[bytes]:
    return [protobuf.field(number, encoder(name, each)) for name, each in named.items()]


def _value_info(name: str, declared: TensorType) -> bytes:
    return encode.value_info(name, elements.matching(declared.dtype), declared.shape)


def _tensor(name: str, array: Array) -> bytes:
    element = elements.matching(array.dtype)
    if element is not elements.STRING:
        return encode.tensor(name, element, array.shape, dense.engine_bytes(array))
    fields = [
        *(protobuf.field(TensorProto.dims, size) for size in array.shape),
        protobuf.field(TensorProto.data_type, element.onnx_number),
        *(protobuf.field(TensorProto.string_data, text) for text in array.flat),
        protobuf.field(TensorProto.name, name),
    ]
    return b"".join(fields)


def _attribute(name: str, kind: int, value: Any) -> bytes:
    if kind == AttributeProto.TENSOR:
        value = _tensor("", value)
    items = value if isinstance(value, tuple) else [value]
    fields = [
        protobuf.field(AttributeProto.name, name),
        *(protobuf.field(_FIELD_OF_KIND[kind], item) for item in items),
        protobuf.field(AttributeProto.type, kind),
    ]
    return b"".join(fields)
