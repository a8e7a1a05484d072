"""Dense tensors in host memory: to and from numpy arrays, new ones, and views of them."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ortkit._native import native
from ortkit.capi.cdata import CData, address, data_pointer, ffi
from ortkit.errors import Error, InputError, UnsupportedError
from ortkit.handle import Handle
from ortkit.runtime import Environment
from ortkit.runtime.memory import Allocator
from ortkit.types import Array, Element, elements
from ortkit.types.descriptions import format_shape
from ortkit.types.from_engine import read_layout
from ortkit.values import policy
from ortkit.values.array_like import MOST_DIMENSIONS, brief

# More than any address space, and few enough that no count of bytes overflows.
_MOST_ITEMS = 2**56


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


def engine_bytes(array: Array) -> bytes:
    """An array of numbers as the engine, or a model's file, lays it out."""
    element = elements.matching(array.dtype)
    return (pack_bits(array, element) if element.packed else array).tobytes()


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


def checked_shape(shape: Any) -> tuple[int, ...]:
    try:
        parts = shape if isinstance(shape, Iterable) else [shape]
        sizes = tuple(map(operator.index, parts))
    except TypeError:
        raise InputError(f"A shape is made of integers; got {brief(shape)}.") from None
    if len(sizes) > MOST_DIMENSIONS:
        raise InputError(f"A shape has at most {MOST_DIMENSIONS} sizes; got {len(sizes)}.")
    if min(sizes, default=0) < 0:
        raise InputError(f"A shape has no negative sizes; got {brief(sizes)}.")
    if math.prod(filter(None, sizes)) > _MOST_ITEMS:
        raise InputError(f"The shape {brief(sizes)} is too large for any memory.")
    return sizes


def zeroed(allocator: Allocator, element: Element, shape: tuple[int, ...]) -> Handle:
    """A new value in host memory, with every byte zero, or every string empty."""
    env, number = allocator._env, allocator._env.creation_number(element)
    checked = env.api.checked
    with allocator._handle as source:
        try:
            value = checked.CreateTensorAsOrtValue(source, shape, len(shape), number)
        except Error as error:
            wanted = element.name + format_shape(shape)
            raise InputError(f"Cannot allocate {wanted}: {error}").caused_by(error) from None
        handle = Handle(env.api, value, "tensor", parents=[allocator._handle])
    if element is not elements.STRING and (size := element.bytes_for(math.prod(shape))):
        np.frombuffer(ffi.buffer(checked.GetTensorMutableData(value), size), np.uint8).fill(0)
    return handle


class _Loan(native.Counter):
    """The base of a view: one count of the value. The cycle collector cannot see through an array,
    so it never finalizes this while the view lives."""

    def __init__(self, handle: Handle, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface
        super().__init__(0, (handle,))

    def _destroy(self) -> None:
        """The count of the value is all that it holds."""


def view_of(handle: Handle, data: Any, element: Element, shape: tuple[int, ...]) -> Array:
    """A value's host memory as an array, which keeps the value alive."""
    if not math.prod(shape):  # its data is NULL
        return np.empty(shape, element.dtype)
    layout = {"shape": shape, "typestr": f"u{element.bits // 8}", "version": 3}
    loan = _Loan(handle, {**layout, "data": (address(data), False)})
    return np.asarray(loan).view(element.dtype)


def overwrite(env: Environment, value: Any, array: Array) -> None:
    """Fill a tensor in host memory from an array of its type and shape."""
    element = elements.matching(array.dtype)
    if element is elements.STRING:
        env.engine.fill_strings(address(value), array)
    elif array.size:
        data = pack_bits(array, element) if element.packed else array
        ffi.memmove(env.api.checked.GetTensorMutableData(value), data_pointer(data), data.nbytes)
