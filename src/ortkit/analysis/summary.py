"""A value of any size, in a few numbers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit._base import checks
from ortkit.types.elements import UNKNOWN, matching


@dataclass(frozen=True)
class Ranked:
    """One of the largest values in an output."""

    index: tuple[int | str, ...]
    """Where it is. In a sequence this starts with the item's position; in a map it is the key."""
    value: float
    """The value itself."""
    label: str | None = None
    """The name of its class, if labels were given."""


@dataclass(frozen=True)
class Summary:
    """A short description of an input or an output."""

    dtype: str
    """An element type, "sparse" and one, "sequence", "map", "opaque" or "none"."""
    shape: tuple[int, ...]
    """A tensor's shape, or the length of a sequence or map."""
    first: tuple[Any, ...]
    """The first values, in row-major order: a map's pairs, or the types of a sequence's items."""
    top: tuple[Ranked, ...]
    """The largest values, NaN aside. Of equal ones, the earlier comes first."""
    nan_count: int
    """How many values are NaN."""
    infinity_count: int = 0
    """How many values are infinite."""


def summarize(value: Any, *, first: int = 5, top: int = 5, labels: Sequence[str] = ()) -> Summary:
    """Describe any value that a run returns, with its `first` and its `top` largest elements.

    A sparse tensor's stored values stand for it. `labels` name the places along the last axis that
    has as many, or the integer keys of maps.
    """
    if not isinstance(labels, Collection | None):
        checks.refuse("labels", "a list of names", labels, " `load_labels` reads a file of them.")
    summary = _of_value(value, checks.integer(0)("first", first), checks.integer(-1)("top", top))
    axis = _class_axis(value, len(labels)) if labels is not None and len(labels) else None
    if axis is None:
        return summary
    named = (replace(each, label=labels[int(each.index[axis])]) for each in summary.top)
    return replace(summary, top=tuple(named))


def _class_axis(value: Any, classes: int) -> int | None:
    if isinstance(value, np.ndarray):
        return max((axis for axis, n in enumerate(value.shape) if n == classes), default=None)
    maps, keys = value if isinstance(value, list) else [value], set(range(classes))
    return -1 if all(isinstance(each, Mapping) and set(each) == keys for each in maps) else None


def _of_value(value: Any, first: int, top: int) -> Summary:
    if value is None:
        return Summary("none", (), (None,)[:first], (), 0)
    if isinstance(value, ortkit.OpaqueValue):
        return Summary("opaque", (), (), (), 0)
    if isinstance(value, list | tuple):
        return _of_sequence([_of_value(item, 0, top) for item in value], first, top)
    if isinstance(value, Mapping):
        return _of_map(value, first, top)
    if isinstance(value, ortkit.SparseTensor):
        return _of_sparse(value.to_coo(), first, top)
    return _of_array(np.asarray(value), first, top)


def _of_sequence(items: list[Summary], first: int, top: int) -> Summary:
    ranked = [
        Ranked((position, *each.index), each.value)
        for position, item in enumerate(items)
        for each in item.top
    ]
    return Summary(
        dtype="sequence",
        shape=(len(items),),
        first=tuple(f"{item.dtype}{list(item.shape)}" for item in items[:first]),
        top=tuple(sorted(ranked, key=lambda each: each.value, reverse=True)[:top]),
        nan_count=sum(item.nan_count for item in items),
        infinity_count=sum(item.infinity_count for item in items),
    )


def _of_map(mapping: Mapping[Any, Any], first: int, top: int) -> Summary:
    keys, values = list(mapping), _of_array(np.array(list(mapping.values())), first, top)
    return replace(
        values,
        dtype="map",
        first=tuple(zip(keys, values.first, strict=False)),
        top=tuple(Ranked((keys[int(each.index[0])],), each.value) for each in values.top),
    )


def _of_sparse(entries: ortkit.SparseTensor, first: int, top: int) -> Summary:
    stored, places = _of_array(entries.values, first, top), entries.indices
    ranked = (Ranked(tuple(places[int(e.index[0])].tolist()), e.value) for e in stored.top)
    return replace(stored, dtype=f"sparse {stored.dtype}", shape=entries.shape, top=tuple(ranked))


def _of_array(array: NDArray[Any], first: int, top: int) -> Summary:
    flat = with_builtin_dtype(array.reshape(-1))
    nan_count, infinity_count = (
        int(np.count_nonzero(test(flat))) if flat.dtype.kind == "f" else 0
        for test in (np.isnan, np.isinf)
    )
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
        infinity_count=infinity_count,
    )


def with_builtin_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """Widen the types of ml_dtypes, exactly, to ones that numpy can sort."""
    if array.dtype.type.__module__ != "ml_dtypes":
        return array
    return array.astype(np.int8 if matching(array.dtype).kind == "integer" else np.float32)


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


def element_name(dtype: np.dtype[Any]) -> str:
    return dtype.name if matching(dtype) is UNKNOWN else matching(dtype).name
