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
    """The type of the elements; `object` for strings."""
    shape: tuple[Dimension, ...] | None
    """A size, a name or None for each dimension. It is () for a scalar, and None if even the rank
    is unknown. Before ONNX Runtime 1.24, a scalar output whose shape the file leaves out is
    None."""
    dim_denotations: tuple[str, ...]
    """What each dimension stands for, such as "DATA_BATCH"; empty if the model does not say."""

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
        """Whether `shape` has this rank and every fixed size."""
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
        """Only tensor types have one: this raises AttributeError."""
        raise AttributeError(f"{self} is not a tensor type, so it has no dtype.")

    @property
    def shape(self) -> NoReturn:
        """Only tensor types have one: this raises AttributeError."""
        raise AttributeError(f"{self} is not a tensor type, so it has no shape.")


@public
class TensorType(_ShapedType):
    """The type of a dense tensor, as in `TensorType("float32", ["batch", 64])`.

    The element types that numpy lacks are those of `ml_dtypes`. The float8 types need ONNX Runtime
    1.16; int4 and uint4 1.19; int2, uint2 and float4_e2m1fn 1.24; and float8_e8m0fnu 1.27. No
    runtime has complex numbers. A value that a small float cannot hold is refused, never clamped.

    A string input takes `str`, as UTF-8, or `bytes`. An output is an object array of `str`, with
    surrogate escapes for bytes that are not UTF-8. A NUL in a string needs ONNX Runtime 1.15.
    """


@public
class SparseTensorType(_ShapedType):
    """The type of a sparse tensor; `shape` is that of its dense form.

    Pass a `SparseTensor`, a SciPy sparse array or a dense array. A `SparseTensor` comes back.
    """

    def __str__(self) -> str:
        return f"sparse {super().__str__()}"


@public
@dataclass(frozen=True, repr=False)
class SequenceType(_UnshapedType):
    """The type of a list of values that share one type. Pass a list or a tuple; a list comes back.

    An array is refused: write `[array]` for one item, or `list(array)` for its rows. The items are
    tensors in host memory, or maps to float32.
    """

    element: ValueType
    """The type of each item."""

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@public
@dataclass(frozen=True, repr=False)
class MapType(_UnshapedType):
    """The type of a dictionary. One comes back with Python scalars, sorted by key.

    Keys that become equal, such as "a" and b"a", raise `InputError`.
    """

    key: np.dtype[Any]
    """The type of the keys: int64, or `object` for strings."""
    value: ValueType
    """The type of the values: int64, float32, float64 or strings."""

    def __post_init__(self) -> None:
        self.__dict__["key"] = element_of(self.key).dtype

    def __str__(self) -> str:
        return f"map<{element_of(self.key).name}, {self.value}>"


@public
@dataclass(frozen=True, repr=False)
class OptionalType(_UnshapedType):
    """The type of a value that may be absent. Pass the value, None or nothing.

    Before ONNX Runtime 1.12, a model that makes an absent tensor needs `optimize="none"`.
    """

    element: ValueType
    """The type of the value, when there is one."""

    def __str__(self) -> str:
        return f"optional<{self.element}>"


@public
@dataclass(frozen=True, repr=False)
class OpaqueType(_UnshapedType):
    """A type that only the operators of its domain understand. Its values are `OpaqueValue`s."""

    domain: str = ""
    """The domain that defines it."""
    name: str = ""
    """Its name in that domain."""

    def __str__(self) -> str:
        return printable(f"opaque<{'.'.join(filter(None, (self.domain, self.name)))}>")


ValueType: TypeAlias = (
    TensorType | SparseTensorType | SequenceType | MapType | OptionalType | OpaqueType
)
"""Any type that a model can declare. All are immutable, hashable and picklable."""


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
