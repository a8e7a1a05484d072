"""Edits of a tensor's data, and of where it lies. Whatever else the tensor has stays as it is."""

import math
import re
from collections.abc import Callable
from functools import partial

from ortkit.formats import outline
from ortkit.formats.onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    StringStringEntryProto,
    TensorProto,
)
from ortkit.formats.protobuf import Data, MalformedError, Message, field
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
_KEY = re.compile("location|offset|length|checksum|prepacked.*")
_PREPACKED_EXTENT = re.compile(r"\|(\d+);(\d+);")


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


def extent(tensor: Message) -> tuple[int, int]:
    """Where in its file an external tensor's data starts and ends."""
    place, (element, count) = outline.external_data(tensor) or {}, _element_and_count(tensor)
    size, numbers = element.bytes_for(count), [place.get(key, "0") for key in ("offset", "length")]
    if (
        not all(re.fullmatch("[0-9]{1,19}", number) for number in numbers)
        or not all(map(_is_entry, tensor.children(TensorProto.external_data)))
        or not element.bits
        or min(tensor.integers(TensorProto.dims), default=0) < 0
        or int(numbers[1]) not in (0, size)
    ):
        name = tensor.text(TensorProto.name)
        raise MalformedError(f"the external data of the tensor {name!r} is described wrongly")
    return int(numbers[0]), int(numbers[0]) + size


def _is_entry(entry: Message) -> bool:
    key, value = outline.pair(entry)
    return bool(value and _KEY.fullmatch(key))


def last_byte(tensor: Message) -> int:
    """How long an external tensor's file must be, with any pre-packed forms of the tensor."""
    place = outline.external_data(tensor) or {}
    extents = [(place.get("offset", "0"), place.get("length", "0"))]
    extents += _PREPACKED_EXTENT.findall("".join(place.values()))
    return max(int(offset) + int(length) for offset, length in extents)


def with_location(tensor: Message, name: str) -> bytes:
    """An external tensor, with another name for its file."""

    def entry(old: Message) -> bytes:
        key, value = outline.pair(old)
        is_location = key == "location" and value
        return old.read() + (field(StringStringEntryProto.value, name) if is_location else b"")

    return tensor.rewritten(TensorProto.external_data, entry)


def with_place(tensor: Message, name: str, offset: int) -> bytes:
    """An external tensor whose data was copied to there."""
    start, end = extent(tensor)
    place = {"location": name, "offset": str(offset), "length": str(end - start)}
    entries = (
        field(StringStringEntryProto.key, key) + field(StringStringEntryProto.value, value)
        for key, value in place.items()
    )
    described = b"".join(field(TensorProto.external_data, entry) for entry in entries)
    return tensor.without(TensorProto.external_data) + described


def with_data_inside(tensor: Message, raw: bytes) -> bytes:
    """An external tensor, made an ordinary one."""
    if any(part.end > part.start for part in tensor.parts(TensorProto.raw_data)):
        raise MalformedError(f"the tensor {tensor.text(TensorProto.name)!r} has its data twice")
    rest = tensor.without(TensorProto.external_data, TensorProto.data_location)
    return rest + field(TensorProto.raw_data, raw)


def edit_external(data: Data, edit: Callable[[Message, bool], bytes | None]) -> bytes:
    """A model with each external tensor replaced by `edit` of it, unless that is None.

    `edit` is also told whether the tensor is an initializer of the main graph.
    """

    def edited(kinds: tuple[type, ...], tensor: Message) -> bytes | None:
        is_main = kinds == (ModelProto, GraphProto, TensorProto)
        return edit(tensor, is_main) if outline.location_of(tensor) else None

    return _edit_every(TensorProto, edited, b"location", (ModelProto,), Message.of(data))


def edit_nodes(data: Data, needle: bytes, edit: Callable[[Message], bytes | None]) -> bytes:
    """A model with each node that holds `needle` replaced by `edit` of it, unless that is None."""
    return _edit_every(NodeProto, lambda _, n: edit(n), needle, (ModelProto,), Message.of(data))


def without_repeats(data: Data) -> bytes | None:
    """A model that keeps only the last of a graph's initializers with one name; None if it has no
    such. Runtimes 1.23 to 1.26 may save those of a subgraph twice."""

    def edited(_: object, graph: Message) -> bytes | None:
        tensors = list(graph.children(GraphProto.initializer))
        kept = set({each.text(TensorProto.name): each.start for each in tensors}.values())
        if len(kept) == len(tensors):
            return None
        return graph.rewritten(
            GraphProto.initializer, lambda t: t.read() if t.start in kept else None
        )

    if not any(edited((), graph) for graph in outline.every(GraphProto, data)):
        return None
    return _edit_every(GraphProto, edited, b"", (ModelProto,), Message.of(data))


def _edit_every(
    wanted: type,
    edit: Callable[[tuple[type, ...], Message], bytes | None],
    needle: bytes,
    kinds: tuple[type, ...],
    message: Message,
) -> bytes:
    """Edit the messages of one kind that hold `needle`. `kinds` is the way down to here."""
    if not message.holds(needle):
        return message.read()
    for number, kind in outline.CONTAINS.get(kinds[-1], {}).items():
        if message.has(number):
            inner = partial(_edit_every, wanted, edit, needle, (*kinds, kind))
            message = Message.of(message.rewritten(number, inner, merging=kind is not GraphProto))
    return (edit(kinds, message) if kinds[-1] is wanted else None) or message.read()
