"""Element types, and immutable descriptions of the types of values."""

from ortkit.types.descriptions import (
    Dimension,
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    ValueType,
)
from ortkit.types.elements import Array, Element

__all__ = [
    "Array",
    "Dimension",
    "Element",
    "MapType",
    "OpaqueType",
    "OptionalType",
    "SequenceType",
    "SparseTensorType",
    "TensorType",
    "ValueType",
]
