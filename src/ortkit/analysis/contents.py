"""What a model's file holds, read with the ``onnx`` package and no runtime."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ortkit._base.wording import import_extra

_BITS_BELOW_A_BYTE = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4}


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
