"""The policy for rows: the input policy, and beyond it what tables and JSON do to values.

A row's value may be missing, be a whole number held as a float, or be written as text.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from ortkit.errors import InputError
from ortkit.rows import cells
from ortkit.types import Array, Element, elements
from ortkit.values import array_like, policy


def to_array(value: Any, element: Element, *, strict: bool = False) -> Array:
    """One row's value for an input, in whatever shape it has."""
    if strict and element is not elements.STRING:
        return policy.to_array(value, element, strict=True)
    with suppress(InputError):
        return at_once(value, element)
    return _from_plain(cells.read(value, element.kind), element)


def from_cells(column: Iterable[Any], element: Element) -> Array:
    """A column whose cells have one shape, each read alone."""
    return _from_plain([cells.read(cell, element.kind) for cell in column], element)


def _from_plain(plain: Any, element: Element) -> Array:
    array = np.array(plain, object)
    if list in map(type, array.reshape(-1)):
        raise InputError("its inner lists differ in length.")
    return policy.to_array(array, element)


def at_once(value: Any, element: Element) -> Array:
    """The short way, for a row or a whole column. It raises if any cell needs to be read alone."""
    if element is elements.STRING:
        array = policy.to_array(value, element)
        if not all(issubclass(kind, str | bytes) for kind in set(map(type, array.reshape(-1)))):
            raise InputError("not every item is text.")
        return array
    array = array_like.as_array(value, element)
    if element.kind == "float" and array.dtype.kind in "iu" and array.itemsize == 8:
        array = array.astype(np.float64)  # as the integers of a column with gaps have gone
    elif element.kind != "float" and array.dtype.kind == "f" and _are_whole(array):
        array = array.astype(np.int64)
    return policy.to_array(array, element)


def _are_whole(array: Array) -> bool:
    limit = np.float64(cells.EXACT_IN_A_FLOAT)
    return bool(((np.abs(array) <= limit) & (np.floor(array) == array)).all())
