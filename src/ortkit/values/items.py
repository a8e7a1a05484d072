"""Single elements of a tensor in host memory."""

import operator
from typing import Any

import numpy as np

from ortkit.capi.cdata import CData, ffi
from ortkit.runtime import Environment
from ortkit.types import Array, Element, elements
from ortkit.values import dense, policy

Shape = tuple[int, ...]


def locate(key: object, shape: Shape) -> Shape:
    """One index for each dimension, in range and not negative."""
    parts: tuple[Any, ...] = key if isinstance(key, tuple) else (key,)
    try:
        if any(isinstance(part, bool) for part in parts):
            raise TypeError
        index = [operator.index(part) for part in parts]
    except TypeError:
        raise TypeError("A tensor's indices are integers. To slice it, use .numpy().") from None
    if len(index) != len(shape):
        raise IndexError(f"A tensor of rank {len(shape)} takes as many indices; got {len(index)}.")
    for axis, (place, size) in enumerate(zip(index, shape, strict=True)):
        if not -size <= place < size:
            raise IndexError(f"Index {place} is out of range for axis {axis} of size {size}.")
    return tuple(place % size for place, size in zip(index, shape, strict=True))


def read(env: Environment, value: CData, element: Element, shape: Shape, index: Shape) -> Any:
    checked = env.api.checked
    if element is elements.STRING:
        position = _flat(index, shape)
        text = ffi.new("char[]", checked.GetStringTensorElementLength(value, position))
        checked.GetStringTensorElement(value, len(text), position, text)
        return ffi.buffer(text)[:].decode("utf-8", "surrogateescape")
    if element.packed:
        byte, shift = _packed_place(env, value, element, _flat(index, shape))
        return np.array((byte[0] >> shift) & _mask(element), np.uint8).view(element.dtype)[()]
    return dense.copy_from_memory(checked.TensorAt(value, index, len(index)), element, ())[()]


def write(env: Environment, value: CData, shape: Shape, index: Shape, item: Array) -> None:
    """`item` is an array of rank 0 that the policy has passed."""
    element = elements.matching(item.dtype)
    if element is elements.STRING:
        _write_string(env, value, _flat(index, shape), item)
    elif element.packed:
        byte, shift = _packed_place(env, value, element, _flat(index, shape))
        bits = int(item.view(np.uint8)) & _mask(element)
        byte[0] = byte[0] & ~(_mask(element) << shift) | bits << shift
    else:
        ffi.memmove(env.api.checked.TensorAt(value, index, len(index)), item.tobytes(), item.nbytes)


def _write_string(env: Environment, value: CData, position: int, item: Array) -> None:
    api, text = env.api, item[()]
    try:
        data = text.encode("utf-8", "surrogateescape") if isinstance(text, str) else text
    except UnicodeEncodeError:
        data = None
    keeps_nul = hasattr(api, "GetResizedStringTensorElementBuffer")
    if not isinstance(data, bytes) or (b"\0" in data and not keeps_nul):
        policy.refuse_string(api, item, 0)
    if keeps_nul:
        buffer = api.checked.GetResizedStringTensorElementBuffer(value, position, len(data))
        ffi.memmove(buffer, data, len(data))
    else:
        api.checked.FillStringTensorElement(value, data, position)


def _flat(index: Shape, shape: Shape) -> int:
    position = 0
    for place, size in zip(index, shape, strict=True):
        position = position * size + place
    return position


def _mask(element: Element) -> int:
    return (1 << element.bits) - 1


def _packed_place(env: Environment, value: CData, element: Element, at: int) -> tuple[CData, int]:
    """The byte and the bit in it. `TensorAt` would count a whole byte for each item."""
    offset, shift = divmod(at * element.bits, 8)
    return ffi.cast("uint8_t*", env.api.checked.GetTensorMutableData(value)) + offset, shift
