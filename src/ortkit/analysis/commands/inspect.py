"""All that can be told of a model without running it."""

import dataclasses
import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np

import ortkit
from ortkit._base.files import PathLike
from ortkit._base.wording import import_extra
from ortkit.analysis.model_spec import Model, ModelSpec, checked_model, file_of, opened
from ortkit.analysis.summary import element_name
from ortkit.types.elements import UNKNOWN, onnx_numbered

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


@dataclass(frozen=True)
class Inspection(ModelInterface):
    contents: Contents | None
    """None without the ``onnx`` extra, for an ``.ort`` file, and for a session without a file."""
    load_error: str | None
    """Why the runtime could not load the model. The interface is then that in the file."""


def inspect_model(model: Model) -> Inspection:
    """The interface, and what the file holds, even if the runtime cannot load it."""
    model, failure = checked_model(model), None
    try:
        interface = describe_model(model)
    except _NOT_THE_MODELS_FAULT:
        raise
    except ortkit.Error as error:
        libraries = model.op_libraries if isinstance(model, ModelSpec) else ()
        if not all(os.path.exists(os.path.expanduser(each)) for each in libraries):
            raise
        failure = error
    path = model.path() if isinstance(model, ModelSpec) else file_of(model)
    proto = _read_proto(path) if path else None
    if failure:
        if proto is None:
            raise failure
        interface = _interface_in(proto)
    return Inspection(
        **vars(interface),
        contents=None if proto is None else _contents_of(proto),
        load_error=str(failure) if failure else None,
    )


def describe_model(session: Model) -> ModelInterface:
    """What a model takes and gives, as the runtime sees it."""
    with opened(session) as live:
        metadata, groups = live.metadata, (live.inputs, live.outputs, live.initializers)
    inputs, outputs, weights = (tuple(starmap(_declared, each.items())) for each in groups)
    fields = {field.name: getattr(metadata, field.name) for field in dataclasses.fields(metadata)}
    fields["custom"] = dict(sorted(metadata.custom.items()))
    return ModelInterface(inputs, outputs, weights, fields)


def _declared(name: str, declared: ortkit.ValueType) -> Declaration:
    if isinstance(declared, ortkit.TensorType):
        return Declaration(name, str(declared), element_name(declared.dtype), declared.shape)
    return Declaration(name, str(declared))


def _read_proto(path: PathLike) -> Any:
    """The ModelProto without its external data; None without ``onnx``, or for an ``.ort``."""
    try:
        onnx = import_extra("onnx", extra="onnx")
        protobuf = import_extra("google.protobuf.message", extra="onnx")
    except ortkit.MissingExtraError:
        return None
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (protobuf.DecodeError, OSError):
        return None
    return model if model.HasField("graph") else None


def _contents_of(model: Any) -> Contents:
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
    element = onnx_numbered(tensor.data_type)
    return len(tensor.raw_data) if element is UNKNOWN else element.bytes_for(math.prod(tensor.dims))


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
        return _declared(str(port.name), _type_of(port.type))
    except (KeyError, ortkit.Error):  # absent, or newer than ortkit
        return Declaration(str(port.name), "unknown")


def _type_of(proto: Any) -> ortkit.ValueType:
    kind = proto.WhichOneof("value")
    if kind is None:
        raise KeyError(kind)
    inner = getattr(proto, kind)
    if kind == "sequence_type":
        return ortkit.SequenceType(_type_of(inner.elem_type))
    if kind == "optional_type":
        return ortkit.OptionalType(_type_of(inner.elem_type))
    if kind == "map_type":
        return ortkit.MapType(_dtype_of(inner.key_type), _type_of(inner.value_type))
    if kind == "opaque_type":
        return ortkit.OpaqueType(inner.domain, inner.name)
    sizes = [
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else None
        for each in inner.shape.dim
    ]
    shape = [str(d.dim_param) or size for d, size in zip(inner.shape.dim, sizes, strict=True)]
    tensor = ortkit.TensorType if kind == "tensor_type" else ortkit.SparseTensorType
    return tensor(_dtype_of(inner.elem_type), shape if inner.HasField("shape") else None)


def _dtype_of(number: int) -> np.dtype[Any]:
    if onnx_numbered(number) is UNKNOWN:
        raise KeyError(number)
    return onnx_numbered(number).dtype
