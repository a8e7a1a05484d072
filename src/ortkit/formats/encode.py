"""ONNX's messages as bytes, for the tiny models that ortkit runs and the edits that it makes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from ortkit.formats.onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    TensorShapeProto,
    TypeProto,
    ValueInfoProto,
)
from ortkit.formats.protobuf import field
from ortkit.types import Dimension, Element

Attribute: TypeAlias = float | bytes | Sequence[float | str | bytes]


def model(
    nodes: Iterable[bytes] = (),
    inputs: Iterable[bytes] = (),
    outputs: Iterable[bytes] = (),
    initializers: Iterable[bytes] = (),
    *,
    opsets: Mapping[str, int],
    ir_version: int = 7,
    name: str = "",
) -> bytes:
    """A ModelProto, from what the other functions here return."""
    graph = [
        _repeated(GraphProto.node, nodes),
        field(GraphProto.name, name) if name else b"",
        _repeated(GraphProto.initializer, initializers),
        _repeated(GraphProto.input, inputs),
        _repeated(GraphProto.output, outputs),
    ]
    version = field(ModelProto.ir_version, ir_version)
    return version + field(ModelProto.graph, *graph) + opset_imports(opsets)


def opset_imports(opsets: Mapping[str, int]) -> bytes:
    """Fields of a ModelProto. Appended to one, they add to its own."""
    entries = (
        field(OperatorSetIdProto.domain, domain) + field(OperatorSetIdProto.version, version)
        for domain, version in opsets.items()
    )
    return _repeated(ModelProto.opset_import, entries)


def node(
    op: str,
    inputs: Iterable[str],
    outputs: Iterable[str],
    attributes: Mapping[str, Attribute] | None = None,
    *,
    domain: str = "",
    name: str = "",
) -> bytes:
    """A NodeProto."""
    fields = [
        _repeated(NodeProto.input, inputs),
        _repeated(NodeProto.output, outputs),
        field(NodeProto.name, name),
        field(NodeProto.op_type, op),
        _repeated(NodeProto.attribute, (attribute(*pair) for pair in (attributes or {}).items())),
        field(NodeProto.domain, domain),
    ]
    return b"".join(fields)


def attribute(name: str, value: Attribute) -> bytes:
    """An AttributeProto."""
    if isinstance(value, int):
        kind, content = AttributeProto.INT, field(AttributeProto.i, value)
    elif isinstance(value, float):
        kind, content = AttributeProto.FLOAT, field(AttributeProto.f, value)
    elif isinstance(value, bytes):
        kind, content = AttributeProto.STRING, field(AttributeProto.s, value)
    elif value and isinstance(value[0], float):
        kind, content = AttributeProto.FLOATS, _repeated(AttributeProto.floats, value)
    elif value and isinstance(value[0], str | bytes):
        kind, content = AttributeProto.STRINGS, _repeated(AttributeProto.strings, value)
    else:
        kind, content = AttributeProto.INTS, _repeated(AttributeProto.ints, value)
    return field(AttributeProto.name, name) + content + field(AttributeProto.type, kind)


def value_info(
    name: str, element: Element | None = None, shape: Iterable[Dimension] | None = None
) -> bytes:
    """A ValueInfoProto: a tensor or, with no element type, whatever is inferred."""
    named = field(ValueInfoProto.name, name)
    if element is None:
        return named
    described = field(TypeProto.Tensor.elem_type, element.onnx_number)
    if shape is not None:
        dims = _repeated(TensorShapeProto.dim, map(_dimension, shape))
        described += field(TypeProto.Tensor.shape, dims)
    return named + field(ValueInfoProto.type, field(TypeProto.tensor_type, described))


def _dimension(size: Dimension) -> bytes:
    kinds = TensorShapeProto.Dimension
    number = kinds.dim_value if isinstance(size, int) else kinds.dim_param
    return b"" if size is None else field(number, size)


def tensor(name: str, element: Element, shape: Iterable[int], raw_data: bytes = b"") -> bytes:
    """A TensorProto."""
    fields = [
        _repeated(TensorProto.dims, shape),
        field(TensorProto.data_type, element.onnx_number),
        field(TensorProto.name, name),
        field(TensorProto.raw_data, raw_data),
    ]
    return b"".join(fields)


def _repeated(number: int, items: Iterable[float | str | bytes]) -> bytes:
    return b"".join(field(number, item) for item in items)
