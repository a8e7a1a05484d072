"""Inputs for a model that came without any: read from files, or made up."""

import math
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ortkit


def load_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Read a ``.npy`` file. Nothing is ever unpickled."""
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            if not file.peek().startswith(np.lib.format.MAGIC_PREFIX):
                raise ValueError("it is not a .npy file, such as numpy.save writes")
            array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise ortkit.InputError(f"cannot read {name!r}: {error.strerror or error}") from error
    except (ValueError, MemoryError) as error:
        raise ortkit.InputError(f"cannot read {name!r}: {error}") from error
    return array


def complete_inputs(
    session: ortkit.Session, given: Mapping[str, Any] | None = None, *, seed: int = 0
) -> dict[str, Any]:
    """A whole feed: the values given, and made-up ones for every other required input.

    Floats are uniform between 0 and 1. Integers are 1, which is valid as a token, a mask, a
    length and a divisor. A named dimension takes the size that a given value has there, and
    any other free dimension is 1.
    """
    given = given or {}
    sizes = _named_sizes(session, given)
    random = np.random.default_rng(seed)
    feed = {}
    for name, declared in session.inputs.items():
        if name in given:
            feed[name] = given[name]
        elif isinstance(declared, ortkit.TensorType):
            shape = _concrete_shape(declared, sizes)
            _require_room(name, shape, declared.dtype)
            feed[name] = _fill(shape, declared.dtype, random)
        elif not isinstance(declared, ortkit.OptionalType):
            raise ortkit.InputError(f"cannot make up a value for input {name!r}, a {declared}")
    # What is left overrides an initializer, or is a mistake that the run will name.
    return feed | dict(given)


def _named_sizes(session: ortkit.Session, given: Mapping[str, Any]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, value in given.items():
        declared = session.inputs.get(name)
        if isinstance(declared, ortkit.TensorType) and declared.shape:
            for dimension, size in zip(declared.shape, np.shape(value), strict=False):
                if isinstance(dimension, str):
                    sizes.setdefault(dimension, size)
    return sizes


def _concrete_shape(declared: ortkit.TensorType, sizes: Mapping[str, int]) -> tuple[int, ...]:
    if declared.shape is None:
        return (1,)
    return tuple(
        dimension if isinstance(dimension, int) else sizes.get(dimension or "", 1)
        for dimension in declared.shape
    )


def _require_room(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    needed, memory = math.prod(shape) * dtype.itemsize, _physical_memory()
    if needed > memory:
        raise ortkit.InputError(
            f"input {name!r} of shape {list(shape)} would take {needed // 2**20:,} MB, "
            f"and this machine has {memory // 2**20:,} MB"
        )


def _physical_memory() -> int:
    if sys.platform == "win32":
        return sys.maxsize  # Windows does not overcommit, so the allocation itself fails cleanly
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _fill(
    shape: tuple[int, ...], dtype: np.dtype[Any], random: np.random.Generator
) -> NDArray[Any]:
    if dtype.kind == "O":
        return np.full(shape, "text", dtype)
    if "float" in dtype.name:  # the kind would miss bfloat16 and most 8-bit floats
        return random.random(shape, np.float32).astype(dtype, copy=False)
    return np.ones(shape, dtype)
