"""Dense tensors in host memory, to and from numpy arrays."""

from __future__ import annotations

import math

import numpy as np

from ortkit.capi.cdata import CData, address, ffi
from ortkit.errors import UnsupportedError
from ortkit.handle import Handle
from ortkit.runtime import Environment
from ortkit.types import Array, Element, elements
from ortkit.types.reading import read_layout
from ortkit.values import policy
from ortkit.values.sources import MOST_DIMENSIONS


def data_pointer(array: Array) -> CData:
    return ffi.cast("void*", array.__array_interface__["data"][0])


def layout_of(env: Environment, value: CData) -> tuple[Element, tuple[int, ...]]:
    with env.api.owning(env.api.checked.GetTensorTypeAndShape(value)) as info:
        return read_layout(env.api, info)


def pack_bits(array: Array, element: Element) -> Array:
    """Several items to a byte, the first in the lowest bits."""
    per_byte = 8 // element.bits
    items = np.zeros(element.bytes_for(array.size) * per_byte, np.uint8)
    items[: array.size] = array.reshape(-1).view(np.uint8) & ((1 << element.bits) - 1)
    packed = items[::per_byte].copy()
    for place in range(1, per_byte):
        packed |= items[place::per_byte] << (place * element.bits)
    return packed


def unpack_bits(packed: Array, element: Element, shape: tuple[int, ...]) -> Array:
    shifts = np.arange(0, 8, element.bits, dtype=np.uint8)
    items = (packed.reshape(-1, 1) >> shifts) & np.uint8((1 << element.bits) - 1)
    return items.reshape(-1)[: math.prod(shape)].view(element.dtype).reshape(shape)


def tensor_from_array(env: Environment, array: Array, label: str = "tensor") -> Handle:
    """A value for an array that the policy has passed. It shares the array's memory, except for
    strings and packed types."""
    api, element = env.api, elements.matching(array.dtype)
    layout = (array.shape, array.ndim, env.creation_number(element))
    if element is elements.STRING:
        handle = Handle(api, api.checked.CreateTensorAsOrtValue(env.allocator, *layout), label)
        with handle as value:
            refused = env.engine.fill_strings(address(value), array)
        if refused >= 0:
            handle.close()
            policy.refuse_string(api, array, refused)
        return handle
    # A view, so that the caller's array cannot be resized or reshaped from under the engine.
    data = pack_bits(array, element) if element.packed else array.view()
    wrap = api.checked.CreateTensorWithDataAsOrtValue
    value = wrap(env.cpu_memory, data_pointer(data), data.nbytes, *layout)
    return Handle(api, value, label, keep=data)


def copy_from_memory(data: CData, element: Element, shape: tuple[int, ...]) -> Array:
    """A new array from numbers in host memory."""
    elements.refuse_unusable(element)
    size = element.bytes_for(math.prod(shape))
    array = np.empty(size, np.uint8) if element.packed else np.empty(shape, element.dtype)
    if size:
        ffi.memmove(data_pointer(array), data, size)
    return unpack_bits(array, element, shape) if element.packed else array


def array_from_tensor(env: Environment, value: CData) -> Array:
    """A copy of a tensor that lies in host memory."""
    element, shape = layout_of(env, value)
    if len(shape) > MOST_DIMENSIONS:
        raise UnsupportedError(f"numpy cannot hold a tensor of rank {len(shape)}.")
    if element is elements.STRING:
        return env.engine.read_strings(address(value))
    return copy_from_memory(env.api.checked.GetTensorMutableData(value), element, shape)
