"""All that can be told of a model without running it."""

import dataclasses
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ortkit
from ortkit._base.wording import import_extra
from ortkit.analysis.model_spec import ModelSpec
from ortkit.analysis.summary import element_name

_BITS_BELOW_A_BYTE = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4}
_NOT_THE_MODELS_FAULT = (ortkit.OptionError, ortkit.LibraryError, ortkit.ProviderError)


@dataclass(frozen=True)
class Declaration:
    name: str
    type: str
    """The whole type, such as ``float32[batch, 64]``."""
    dtype: str | None = None
    """None for anything but a tensor."""
    shape: tuple[int | str | None, ...] | None = None
    """None for anything but a tensor of known rank."""


@dataclass(frozen=True)
class ModelInterface:
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    initializers: tuple[Declaration, ...]
    """The weights that a feed may override."""
    metadata: dict[str, Any]


def describe_model(session: ortkit.Session) -> ModelInterface:
    metadata = session.metadata
    fields = {field.name: getattr(metadata, field.name) for field in dataclasses.fields(metadata)}
    return ModelInterface(
        inputs=_declarations(session.inputs),
        outputs=_declarations(session.outputs),
        initializers=_declarations(session.initializers),
        metadata=fields | {"custom": dict(sorted(metadata.custom.items()))},
    )


def _declarations(types: Mapping[str, object]) -> tuple[Declaration, ...]:
    return tuple(
        Declaration(name, str(declared), element_name(declared.dtype), declared.shape)
        if isinstance(declared, ortkit.TensorType)
        else Declaration(name, str(declared))
        for name, declared in types.items()
    )


@dataclass(frozen=True)
class Contents:
    ir_version: int
    opsets: dict[str, int]
    operators: dict[str, int]
    """Nodes of each type, commonest first, with those in subgraphs and functions."""
    weight_count: int
    """Elements in initializers and in tensor attributes, such as those of Constant nodes."""
    weight_bytes: int
    external_files: tuple[str, ...]


def read_proto(path: str | os.PathLike[str]) -> Any:
    """The ModelProto without its external data; None for any other file, as an ``.ort`` is."""
    onnx = import_extra("onnx", extra="onnx", purpose="Reading a model's graph")
    protobuf = import_extra("google.protobuf.message", extra="onnx")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (protobuf.DecodeError, OSError):
        return None
    return model if model.HasField("graph") else None


def describe_contents(model: Any) -> Contents:
    operators = Counter(
        f"{node.op_type}" if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        for body in _bodies(model)
        for node in body.node
    )
    weights = list(_weights(model))
    locations = {
        str(entry.value)
        for tensor in weights
        if tensor.data_location == tensor.EXTERNAL
        for entry in tensor.external_data
        if entry.key == "location"
    }
    return Contents(
        ir_version=model.ir_version,
        opsets={str(each.domain) or "ai.onnx": each.version for each in model.opset_import},
        operators=dict(sorted(operators.items(), key=lambda item: (-item[1], item[0]))),
        weight_count=sum(math.prod(tensor.dims) for tensor in weights),
        weight_bytes=sum(map(_size, weights)),
        external_files=tuple(sorted(locations)),
    )


def _bodies(model: Any) -> Iterator[Any]:
    """The graph, the functions, and every subgraph of theirs."""
    waiting = [model.graph, *model.functions]
    while waiting:
        body = waiting.pop()
        yield body
        for attribute in (each for node in body.node for each in node.attribute):
            waiting += [attribute.g] if attribute.HasField("g") else attribute.graphs


def _weights(model: Any) -> Iterator[Any]:
    for body in _bodies(model):
        yield from getattr(body, "initializer", ())
        for sparse in getattr(body, "sparse_initializer", ()):
            yield from (sparse.values, sparse.indices)
        for attribute in (each for node in body.node for each in node.attribute):
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def _size(tensor: Any) -> int:
    """From the shape, since the data may be in a file that is absent."""
    if tensor.data_type == tensor.STRING:
        return sum(map(len, tensor.string_data))
    try:
        dtype = import_extra("onnx.helper", extra="onnx").tensor_dtype_to_np_dtype(tensor.data_type)
    except KeyError:  # a type newer than the package
        return len(tensor.raw_data)
    bits = _BITS_BELOW_A_BYTE.get(tensor.DataType.Name(tensor.data_type), dtype.itemsize * 8)
    return int(math.prod(tensor.dims) * bits + 7) // 8


@dataclass(frozen=True)
class Inspection(ModelInterface):
    contents: Contents | None
    """None without the ``onnx`` extra, and for an ``.ort`` file."""
    load_error: str | None
    """Why the runtime could not load the model. The interface is then that in the file."""


def inspect_model(model: ModelSpec) -> Inspection:
    path, failure = model.path(), None
    try:
        with model.open() as session:
            interface = describe_model(session)
    except _NOT_THE_MODELS_FAULT:
        raise
    except ortkit.Error as error:
        if not all(os.path.exists(os.path.expanduser(each)) for each in model.op_libraries):
            raise
        failure = error
    try:
        proto = read_proto(path)
    except ortkit.MissingExtraError:
        proto = None
    if failure:
        if proto is None:
            raise failure
        interface = _interface_in(proto)
    return Inspection(
        **vars(interface),
        contents=None if proto is None else describe_contents(proto),
        load_error=str(failure) if failure else None,
    )


def _interface_in(model: Any) -> ModelInterface:
    graph = model.graph
    weights = {each.name for each in graph.initializer}
    overridable = weights if model.ir_version >= 4 else set()
    return ModelInterface(
        inputs=tuple(_declaration(each) for each in graph.input if each.name not in weights),
        outputs=tuple(map(_declaration, graph.output)),
        initializers=tuple(_declaration(each) for each in graph.input if each.name in overridable),
        metadata={
            "producer": model.producer_name,
            "graph_name": graph.name,
            "domain": model.domain,
            "description": model.doc_string,
            "version": model.model_version,
            "custom": {str(each.key): str(each.value) for each in model.metadata_props},
        },
    )


def _declaration(port: Any) -> Declaration:
    try:
        declared = _type_of(port.type)
    except (KeyError, ortkit.Error):  # absent, or newer than the package or than ortkit
        return Declaration(str(port.name), "unknown")
    if isinstance(declared, ortkit.TensorType):
        dtype = element_name(declared.dtype)
        return Declaration(str(port.name), str(declared), dtype, declared.shape)
    return Declaration(str(port.name), str(declared))


def _type_of(proto: Any) -> ortkit.ValueType:
    dtype_of = import_extra("onnx.helper", extra="onnx").tensor_dtype_to_np_dtype
    kind = proto.WhichOneof("value")
    if kind is None:
        raise KeyError(kind)
    inner = getattr(proto, kind)
    if kind == "sequence_type":
        return ortkit.SequenceType(_type_of(inner.elem_type))
    if kind == "optional_type":
        return ortkit.OptionalType(_type_of(inner.elem_type))
    if kind == "map_type":
        return ortkit.MapType(dtype_of(inner.key_type), _type_of(inner.value_type))
    if kind == "opaque_type":
        return ortkit.OpaqueType(inner.domain, inner.name)
    sizes = [
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else None
        for each in inner.shape.dim
    ]
    shape = [str(d.dim_param) or size for d, size in zip(inner.shape.dim, sizes, strict=True)]
    tensor = ortkit.TensorType if kind == "tensor_type" else ortkit.SparseTensorType
    return tensor(dtype_of(inner.elem_type), shape if inner.HasField("shape") else None)
