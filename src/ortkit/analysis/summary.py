"""A value of any size, in a few numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortkit.analysis.interface import element_name


@dataclass(frozen=True)
class Ranked:
    index: tuple[int, ...]
    value: float


@dataclass(frozen=True)
class Summary:
    dtype: str
    shape: tuple[int, ...]
    first: tuple[Any, ...]
    """The first values, in row-major order."""
    top: tuple[Ranked, ...]
    """The largest values, NaN aside. Of equal ones, the earlier comes first."""
    nan_count: int


def summarize(array: NDArray[Any], *, first: int = 5, top: int = 5) -> Summary:
    flat = _with_builtin_dtype(array.reshape(-1))
    nan_count = int(np.count_nonzero(np.isnan(flat))) if flat.dtype.kind == "f" else 0
    positions = _largest(flat, top, nan_count) if flat.dtype.kind in "fiu" else []
    return Summary(
        dtype=element_name(array.dtype),
        shape=array.shape,
        first=tuple(flat[:first].tolist()),
        top=tuple(
            Ranked(tuple(map(int, np.unravel_index(position, array.shape))), flat.item(position))
            for position in positions
        ),
        nan_count=nan_count,
    )


def _with_builtin_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """Widen the types of ml_dtypes, exactly, to ones that numpy can sort."""
    if array.dtype.type.__module__ != "ml_dtypes":
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)


def _largest(flat: NDArray[Any], count: int, nan_count: int) -> list[int]:
    """Positions of the largest values, found in linear time."""
    count = min(count, flat.size - nan_count)
    if count <= 0:
        return []
    rank = flat.size - nan_count - count  # NaN sorts last
    threshold = np.partition(flat, rank)[rank]
    above: list[int] = np.flatnonzero(flat > threshold).tolist()
    ties: list[int] = np.flatnonzero(flat == threshold)[: count - len(above)].tolist()
    return sorted(above, key=flat.item, reverse=True) + ties
