"""Element types, and immutable descriptions of the types of values."""

from ortkit.types.descriptions import (
    PLACEHOLDERS as PLACEHOLDERS,
    Dimension as Dimension,
    MapType as MapType,
    OpaqueType as OpaqueType,
    OptionalType as OptionalType,
    SequenceType as SequenceType,
    SparseTensorType as SparseTensorType,
    TensorType as TensorType,
    ValueType as ValueType,
)
from ortkit.types.elements import Array as Array, Element as Element
