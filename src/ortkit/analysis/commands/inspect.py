"""All that can be told of a model without running it."""

import dataclasses
import heapq
import math
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import ortkit
from ortkit._base.files import mapped
from ortkit._base.frozen import FrozenMap
from ortkit.analysis.model_spec import Model, ModelSpec, checked_model, file_of, opened
from ortkit.analysis.summary import element_name
from ortkit.formats import outline
from ortkit.formats.onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from ortkit.formats.protobuf import Data, Message
from ortkit.types.elements import UNKNOWN, onnx_numbered

_NOT_THE_MODELS_FAULT = (ortkit.OptionError, ortkit.LibraryError, ortkit.ProviderError)
_LARGEST_SHOWN = 5


@dataclass(frozen=True)
class Declaration:
    """An input, output or initializer, as the model declares it."""

    name: str
    """Its name in the model."""
    type: str
    """The whole type, such as ``float32[batch, 64]``."""
    dtype: str | None = None
    """The name of the element type. None for anything but a tensor."""
    shape: tuple[int | str | None, ...] | None = None
    """A size, a name or None for each dimension. None for anything but a tensor of known rank."""


@dataclass(frozen=True)
class ModelInterface:
    """What a model takes and gives."""

    inputs: tuple[Declaration, ...]
    """The inputs, in the model's order."""
    outputs: tuple[Declaration, ...]
    """The outputs, in the model's order."""
    initializers: tuple[Declaration, ...]
    """The weights that a feed may override."""
    metadata: dict[str, Any]
    """The fields of `ortkit.Metadata`, by name."""


@dataclass(frozen=True)
class StoredTensor:
    """One weight in a model's file."""

    name: str
    """Its name in the graph."""
    dtype: str
    """The name of its element type."""
    shape: tuple[int, ...]
    """The size of each dimension."""
    bytes: int
    """The size of its data."""


@dataclass(frozen=True)
class Contents:
    """What an ONNX file holds. The counts include subgraphs and functions."""

    ir_version: int
    """The version of the ONNX file format."""
    opsets: dict[str, int]
    """The version of each operator domain."""
    operators: dict[str, int]
    """How many nodes each operator has, commonest first."""
    weight_count: int
    """How many values the weights have, those of Constant nodes and other attributes included."""
    weight_bytes: int
    """The size of those values."""
    external_files: tuple[str, ...]
    """The other files that hold weights, as the model names them."""
    # Not compared, so that one from an older pickle equals a new one of the same model.
    weight_types: Mapping[str, int] = field(default=FrozenMap(), compare=False)
    """The bytes of each element type, most first."""
    largest_weights: tuple[StoredTensor, ...] = field(default=(), compare=False)
    """The five largest weights, largest first."""


@dataclass(frozen=True)
class Inspection(ModelInterface):
    """What `inspect_model` found: the interface, and what the file holds."""

    contents: Contents | None
    """The operators and weights. None for an `.ort` file, and for a session without a file."""
    load_error: str | None
    """Why the runtime could not load the model. The interface is then that in the file."""
    fast_trees: int = 0
    """How many tree ensembles run on ortkit's own kernel."""
    engine_trees: tuple[str, ...] = ()
    """Why any other tree ensembles stay with the engine, as sentences."""


def inspect_model(model: Model) -> Inspection:
    """Describe a model without running it, as `ortkit inspect` does.

    A model that the runtime cannot load is still described, and `load_error` says why.
    """
    model, failure, trees = checked_model(model), None, None
    try:
        with opened(model) as session:
            interface, trees = describe_model(session), session._loaded.session.trees
    except _NOT_THE_MODELS_FAULT:
        raise
    except ortkit.Error as error:
        libraries = model.op_libraries if isinstance(model, ModelSpec) else ()
        if not all(os.path.exists(os.path.expanduser(each)) for each in libraries):
            raise
        failure = error
    path = model.path() if isinstance(model, ModelSpec) else file_of(model)
    contents = None
    if path and os.path.isfile(path):  # a pipe can be read only once
        with suppress(OSError, ValueError, RecursionError), mapped(path) as data:
            if not outline.is_ort_format(data) and (
                graph := Message.of(data).child(ModelProto.graph)
            ):
                interface = _interface_in(data, graph) if failure else interface
                contents = _contents_of(data)
    if failure and not contents:
        raise failure
    return Inspection(
        **vars(interface),
        contents=contents,
        load_error=str(failure) if failure else None,
        fast_trees=trees.fast if trees else 0,
        engine_trees=trees.reasons if trees else (),
    )


def describe_model(session: Model) -> ModelInterface:
    """List a model's inputs, outputs and metadata, as the runtime sees them."""
    with opened(session) as live:
        metadata, groups = live.metadata, (live.inputs, live.outputs, live.initializers)
    inputs, outputs, weights = (tuple(starmap(_declared, each.items())) for each in groups)
    fields = {each.name: getattr(metadata, each.name) for each in dataclasses.fields(metadata)}
    fields["custom"] = dict(sorted(metadata.custom.items()))
    return ModelInterface(inputs, outputs, weights, fields)


def _declared(name: str, declared: ortkit.ValueType) -> Declaration:
    if isinstance(declared, ortkit.TensorType):
        return Declaration(name, str(declared), element_name(declared.dtype), declared.shape)
    return Declaration(name, str(declared))


def _contents_of(data: Data) -> Contents:
    nodes = list(outline.every(NodeProto, data))
    kinds = ((node.text(NodeProto.domain), node.text(NodeProto.op_type)) for node in nodes)
    operators = Counter(
        op if domain in ("", "ai.onnx") else f"{domain}.{op}" for domain, op in kinds
    )
    weights, (ir_version, opsets) = list(outline.every(TensorProto, data)), outline.versions(data)
    places = (outline.external_data(tensor) or {} for tensor in weights)
    owners = _owners(nodes)
    stored = [_stored(tensor, owners.get(tensor.start)) for tensor in weights]
    types: Counter[str] = Counter()
    for each in stored:
        types[each.dtype] += each.bytes
    return Contents(
        ir_version=ir_version or 0,
        opsets=opsets,
        operators=dict(sorted(operators.items(), key=lambda item: (-item[1], item[0]))),
        weight_count=sum(math.prod(each.shape) for each in stored),
        weight_bytes=types.total(),
        external_files=tuple(sorted({each["location"] for each in places if "location" in each})),
        weight_types=dict(types.most_common()),
        largest_weights=tuple(
            heapq.nsmallest(_LARGEST_SHOWN, stored, lambda t: (-t.bytes, t.name))
        ),
    )


def _owners(nodes: list[Message]) -> dict[int, str]:
    """By where it starts: the value that the tensor of each Constant becomes."""
    return {
        tensor.start: node.text(NodeProto.output)
        for node in nodes
        if node.text(NodeProto.op_type) == "Constant"
        for attribute in node.children(NodeProto.attribute)
        if (tensor := attribute.child(AttributeProto.t))
    }


def _stored(tensor: Message, name: str | None) -> StoredTensor:
    """Its size comes from the shape, since the data may be in a file that is absent."""
    element = onnx_numbered(tensor.integer(TensorProto.data_type) or 0)
    shape = tuple(tensor.integers(TensorProto.dims))
    if element.bits:
        size = element.bytes_for(math.prod(shape))
    else:
        parts = tensor.children(TensorProto.string_data, TensorProto.raw_data)
        size = sum(part.end - part.start for part in parts)
    return StoredTensor(name or tensor.text(TensorProto.name), element.name, shape, size)


def _interface_in(data: Data, graph: Message) -> ModelInterface:
    model, weights = Message.of(data), outline.weight_types(data) or {}
    inputs = list(map(_declaration, graph.children(GraphProto.input)))
    may_override = (model.integer(ModelProto.ir_version) or 0) >= 4
    return ModelInterface(
        inputs=tuple(each for each in inputs if each.name not in weights),
        outputs=tuple(map(_declaration, graph.children(GraphProto.output))),
        initializers=tuple(each for each in inputs if each.name in weights and may_override),
        metadata={
            "producer": model.text(ModelProto.producer_name),
            "graph_name": graph.text(GraphProto.name),
            "domain": model.text(ModelProto.domain),
            "description": model.text(ModelProto.doc_string),
            "version": model.integer(ModelProto.model_version) or 0,
            "custom": outline.pairs(model, ModelProto.metadata_props),
        },
    )


def _declaration(port: Message) -> Declaration:
    name, declared = (
        port.text(ValueInfoProto.name),
        outline.parse_type(port.child(ValueInfoProto.type)),
    )
    if declared is None or getattr(declared, "dtype", None) == UNKNOWN.dtype:  # newer than ortkit
        return Declaration(name, "unknown")
    return _declared(name, declared)
