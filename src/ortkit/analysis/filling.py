"""Made-up tensors, of every element type."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ortkit

FILLS = ("auto", "zeros", "ones", "sequence", "ramp", "random")

_RANDOM_INTEGERS = 100
_BYTES_PER_STRING = 100  # the Python object, and the engine's copy
_CHUNK = 2**20
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def filled(
    shape: tuple[int, ...], dtype: np.dtype[Any], fill: str, random: np.random.Generator
) -> NDArray[Any]:
    if fill not in FILLS:
        raise ortkit.OptionError(f"fill must be one of {', '.join(FILLS)}; got {fill!r}")
    if fill == "auto" and dtype.kind == "O":
        return np.full(shape, "text", dtype)
    if fill == "auto":
        fill = "random" if _is_real(dtype) else "ones"
    flat = np.empty(math.prod(shape), dtype)
    for positions in _chunks(flat.size):  # so that the wide numbers take little memory
        numbers = _numbers(positions, flat.size, dtype, fill, random)
        flat[positions[0] : positions[-1] + 1] = _as_elements(numbers, dtype)
    return flat.reshape(shape)


def bytes_needed(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * (_BYTES_PER_STRING if dtype.kind == "O" else dtype.itemsize)


def require_room(what: str, needed: int) -> None:
    if needed > (memory := _memory()):
        raise ortkit.InputError(
            f"{what} would take {needed // 2**20:,} MB, and this machine has {memory // 2**20:,} MB"
        )


def _memory() -> int:
    if sys.platform == "win32":
        return sys.maxsize  # Windows does not overcommit, so the allocation itself fails cleanly
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(physical, int(_CGROUP_LIMIT.read_text()))
    except (OSError, ValueError):  # not in a container, or "max"
        return physical


def _chunks(size: int) -> Iterator[NDArray[np.int64]]:
    for start in range(0, size, _CHUNK):
        yield np.arange(start, min(start + _CHUNK, size))


def _is_real(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"  # the kind would miss ml_dtypes' floats


def _numbers(
    positions: NDArray[Any], size: int, dtype: np.dtype[Any], fill: str, random: np.random.Generator
) -> NDArray[Any]:
    if fill == "ramp":
        return np.asarray(positions / (size + 1))
    if fill == "sequence":
        return np.asarray(positions % min(_largest(dtype) + 1, size))
    if fill != "random":
        return np.full(positions.size, int(fill == "ones"))
    if _is_real(dtype):
        return random.random(positions.size, np.float32)
    return random.integers(min(_largest(dtype) + 1, _RANDOM_INTEGERS), size=positions.size)


def _largest(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "bO":
        return 1 if dtype.kind == "b" else sys.maxsize
    return int(_limits(dtype).max)


def _limits(dtype: np.dtype[Any]) -> Any:
    import ml_dtypes  # slow to import

    describe: Any = ml_dtypes.finfo if _is_real(dtype) else ml_dtypes.iinfo
    return describe(dtype)


def _as_elements(numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "O":
        return numbers.astype(str)
    if not _is_real(dtype):
        return numbers.astype(np.int64).astype(dtype)
    # One 8-bit type has no zero, and would give NaN.
    return np.asarray(np.maximum(numbers, float(_limits(dtype).min), dtype=np.float64), dtype)
