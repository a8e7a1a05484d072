"""All that can be told of a model without running it."""

import os
from dataclasses import dataclass
from typing import Any

import ortkit
from ortkit._base.wording import import_extra
from ortkit.analysis.contents import Contents, describe_contents, read_proto
from ortkit.analysis.interface import Declaration, ModelInterface, describe_model, element_name
from ortkit.analysis.model_spec import ModelSpec

_NOT_THE_MODELS_FAULT = (ortkit.OptionError, ortkit.LibraryError, ortkit.ProviderError)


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
