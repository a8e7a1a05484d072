"""The sizes of inputs: those that share a name, and so should agree, and those of the batch."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

from ortkit._base.wording import flags
from ortkit.errors import InputError
from ortkit.types import PLACEHOLDERS, OptionalType, TensorType, ValueType

Uses = dict[str, list[tuple[str, int]]]
"""For the name of a dimension: each input that has it, and on which axis."""


def shared_dimensions(inputs: Iterable[tuple[str, ValueType]]) -> Uses:
    """The names that more than one input has."""
    uses: Uses = {}
    for name, declared in inputs:
        present = declared.element if isinstance(declared, OptionalType) else declared
        for axis, dim in enumerate(getattr(present, "shape", None) or ()):
            if isinstance(dim, str) and dim not in PLACEHOLDERS:
                uses.setdefault(dim, []).append((name, axis))
    return {dim: each for dim, each in uses.items() if each[0][0] != each[-1][0]}


def shape_of(value: Any) -> tuple[int, ...]:
    """As far as it shows without a conversion."""
    if (shape := getattr(value, "shape", None)) is not None:
        return tuple(shape)
    if isinstance(value, list | tuple):
        return len(value), *(shape_of(value[0]) if value else ())
    return (len(value),) if isinstance(value, Sized) and not isinstance(value, str | bytes) else ()


def batching_hint(name: str, declared: ValueType, value: Any) -> str:
    """A sentence to append, where `map` takes rows that do not fit an input all at once."""
    if flags or not isinstance(declared, TensorType) or len(declared.shape or ()) < 2:
        return ""
    size, *row = declared.shape or ()
    if isinstance(value, list | tuple) and len(shapes := set(map(shape_of, value))) > 1:
        fit = all(map(TensorType(declared.dtype, row).accepts_shape, shapes))
        return f" For rows of several lengths, use session.map(rows, pad={{{name!r}: 0}})." * fit
    shape = shape_of(value)
    if isinstance(size, int) and shape and shape[0] != size:
        fit = declared.accepts_shape((size, *shape[1:]))
        return " For any number of rows, use session.map(rows)." * fit
    return ""


def refuse_disagreement(shared: Uses, feed: Mapping[str, Any]) -> None:
    if fault := disagreement(shared, feed):
        raise InputError(fault)


def disagreement(shared: Uses, feed: Mapping[str, Any]) -> str | None:
    """A sentence about the first dimension of two sizes. Each value must suit its own input."""
    for dim, uses in shared.items():
        sizes: dict[str, int] = {}
        for name, axis in uses:
            shape = shape_of(feed.get(name))
            if axis < len(shape) and sizes.setdefault(name, shape[axis]) != shape[axis]:
                break  # two sizes within one input: the name stands for any size
        else:
            if len(set(sizes.values())) > 1:
                first, size = next(iter(sizes.items()))
                other = next(name for name in sizes if sizes[name] != size)
                return (
                    f"The inputs disagree on the dimension {dim!r}: it is {size} in {first!r}, "
                    f"and {sizes[other]} in {other!r}."
                )
    return None
