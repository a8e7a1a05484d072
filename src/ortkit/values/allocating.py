"""Memory that the engine owns: new tensors in it, and numpy views of it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ortkit import lifecycle
from ortkit.capi.cdata import address, ffi
from ortkit.errors import Error, InputError
from ortkit.handle import Handle
from ortkit.memory import Allocator
from ortkit.runtime import Environment
from ortkit.types import Array, Element, elements
from ortkit.types.descriptions import format_shape
from ortkit.values import dense
from ortkit.values.sources import MOST_DIMENSIONS, brief

# More than any address space, and few enough that no count of bytes overflows.
_MOST_ITEMS = 2**56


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


class _Loan:
    """The base of a view: one count of the value. The cycle collector cannot see through an array,
    so it never finalizes this while the view lives."""

    _handle: Handle | None = None

    def __init__(self, handle: Handle, interface: dict[str, Any]) -> None:
        handle.acquire()
        self._handle = handle
        self.__array_interface__ = interface

    def __del__(self, _may_release: Callable[[], bool] = lifecycle.may_release) -> None:
        if self._handle is not None and _may_release():
            self._handle.drop()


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
        data = dense.pack_bits(array, element) if element.packed else array
        ffi.memmove(
            env.api.checked.GetTensorMutableData(value), dense.data_pointer(data), data.nbytes
        )
