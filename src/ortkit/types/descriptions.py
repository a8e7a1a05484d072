"""What a model declares about a value."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ortkit._base.pickles import public
from ortkit._base.wording import printable
from ortkit.types.elements import element_of

Dimension: TypeAlias = int | str | None
"""A fixed size, the name of a free one, or None for a free one without a name."""
PLACEHOLDERS = ("", "?", "-1", "None")
"""What exporters write for any free size. Two axes of such a name need not be alike."""


def format_shape(shape: Iterable[Dimension] | None) -> str:
    sizes = ["..."] if shape is None else ["?" if size is None else str(size) for size in shape]
    return printable(f"[{', '.join(sizes)}]")


@dataclass(frozen=True, repr=False)
class _Type:
    """What every type has."""

    denotation: str = field(default="", kw_only=True)
    """What the value stands for, such as "IMAGE"; usually empty."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


@dataclass(frozen=True, init=False, repr=False)
class _ShapedType(_Type):
    """What dense and sparse tensors have."""

    dtype: np.dtype[Any]
    """`object` for strings."""
    shape: tuple[Dimension, ...] | None
    """None if even the rank is unknown."""
    dim_denotations: tuple[str, ...]
    """One for each dimension, such as "DATA_BATCH"; empty if no dimension has one."""

    def __init__(
        self,
        dtype: DTypeLike,
        shape: Iterable[Dimension] | None = None,
        *,
        denotation: str = "",
        dim_denotations: Iterable[str] = (),
    ) -> None:
        if shape is not None:
            shape = tuple(
                s if s is None or isinstance(s, str) else operator.index(s) for s in shape
            )
        meanings = tuple(dim_denotations)
        self.__dict__.update(
            dtype=element_of(dtype).dtype,
            shape=shape,
            denotation=denotation,
            dim_denotations=meanings if any(meanings) else (),
        )

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        """Whether the rank and every fixed size agree."""
        if self.shape is None or self.shape == shape:
            return True
        return len(shape) == len(self.shape) and all(
            want == got or not isinstance(want, int)
            for want, got in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        return element_of(self.dtype).name + format_shape(self.shape)


class _UnshapedType(_Type):
    """With these, a type checker lets `.dtype` and `.shape` be read from any `ValueType`."""

    @property
    def dtype(self) -> NoReturn:
        raise AttributeError(f"{self} is not a tensor type, so it has no dtype.")

    @property
    def shape(self) -> NoReturn:
        raise AttributeError(f"{self} is not a tensor type, so it has no shape.")


@public
class TensorType(_ShapedType):
    """A dense tensor."""


@public
class SparseTensorType(_ShapedType):
    """A sparse tensor; `shape` is that of its dense form."""

    def __str__(self) -> str:
        return f"sparse {super().__str__()}"


@public
@dataclass(frozen=True, repr=False)
class SequenceType(_UnshapedType):
    """A list of values of one type."""

    element: ValueType

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@public
@dataclass(frozen=True, repr=False)
class MapType(_UnshapedType):
    """A dictionary with string or integer keys."""

    key: np.dtype[Any]
    value: ValueType

    def __post_init__(self) -> None:
        self.__dict__["key"] = element_of(self.key).dtype

    def __str__(self) -> str:
        return f"map<{element_of(self.key).name}, {self.value}>"


@public
@dataclass(frozen=True, repr=False)
class OptionalType(_UnshapedType):
    """A value, or None."""

    element: ValueType

    def __str__(self) -> str:
        return f"optional<{self.element}>"


@public
@dataclass(frozen=True, repr=False)
class OpaqueType(_UnshapedType):
    """A type that only the operators of its domain understand."""

    domain: str = ""
    name: str = ""

    def __str__(self) -> str:
        return printable(f"opaque<{'.'.join(filter(None, (self.domain, self.name)))}>")


ValueType: TypeAlias = (
    TensorType | SparseTensorType | SequenceType | MapType | OptionalType | OpaqueType
)


def may_feed(given: ValueType, taken: ValueType | None) -> bool:
    """Whether some value has both types, so that an output of one can be an input of the other."""
    if isinstance(given, SequenceType | OptionalType) and isinstance(taken, type(given)):
        return may_feed(given.element, taken.element)
    if not (isinstance(given, TensorType) and isinstance(taken, TensorType)):
        return given == taken
    if given.dtype != taken.dtype or given.shape is None or taken.shape is None:
        return given.dtype == taken.dtype
    return len(given.shape) == len(taken.shape) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(given.shape, taken.shape, strict=True)
    )
