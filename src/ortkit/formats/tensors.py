"""Edits of a tensor's data, and of where it lies. Whatever else the tensor has stays as it is."""

import math

from ortkit.formats.onnx import TensorProto
from ortkit.formats.protobuf import Message, field
from ortkit.types import Element, elements

_LISTS = {
    "float32": TensorProto.float_data,
    "complex64": TensorProto.float_data,
    "float64": TensorProto.double_data,
    "complex128": TensorProto.double_data,
    "int64": TensorProto.int64_data,
    "uint32": TensorProto.uint64_data,
    "uint64": TensorProto.uint64_data,
}
_DATA = (*_LISTS.values(), TensorProto.int32_data, TensorProto.string_data, TensorProto.raw_data)


def _element_and_count(tensor: Message) -> tuple[Element, int]:
    element = elements.onnx_numbered(tensor.integer(TensorProto.data_type) or 0)
    return element, math.prod(tensor.integers(TensorProto.dims))


def fits_its_shape(tensor: Message) -> bool:
    """Whether a tensor of numbers has as many as its shape says, or else no data at all."""
    element, count = _element_and_count(tensor)
    own = _LISTS.get(element.name, TensorProto.int32_data)
    if (raw := tensor.child(TensorProto.raw_data)) is not None:
        return raw.end - raw.start in (0, element.bytes_for(count))
    if element.packed:
        count = element.bytes_for(count)
    expected = 2 * count if element.kind == "complex" else count
    return tensor.array(own).size == expected or not tensor.has(*_DATA)


def with_raw_data(tensor: Message, raw: bytes) -> bytes:
    """A tensor of numbers with other data."""
    own = _LISTS.get(_element_and_count(tensor)[0].name, TensorProto.int32_data)
    tensor.array(own)  # the engine will not get to find it malformed
    return tensor.without(own, TensorProto.raw_data) + field(TensorProto.raw_data, raw)
