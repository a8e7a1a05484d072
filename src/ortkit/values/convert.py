"""Any declared type, from Python to the engine and back."""

from collections.abc import Sequence
from typing import Any

from ortkit.capi.cdata import CData
from ortkit.capi.enums import ONNXType
from ortkit.errors import InputError, UnsupportedError
from ortkit.handle import Handle
from ortkit.runtime import Environment
from ortkit.types import (
    Array,
    MapType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    ValueType,
    elements,
)
from ortkit.values import Value, containers, dense, policy, sparse


def to_feed(
    env: Environment, value: Any, declared: ValueType, strict: bool
) -> Array | Handle | None:
    """What a run is fed: an array where the hot path can take one, else a value's handle.

    None is an absent optional, which is fed by leaving it out. Never close the handle: it may
    belong to the caller's own object.
    """
    if isinstance(declared, OptionalType):
        return None if value is None else to_value(env, value, declared.element, strict)
    if isinstance(value, Value):
        return value._feed(env, declared, strict)
    if isinstance(declared, TensorType):
        array = policy.conform(value, declared, strict=strict)
        packed = elements.matching(declared.dtype).packed
        return dense.tensor_from_array(env, array) if packed else array
    if isinstance(declared, SequenceType):
        return _to_sequence(env, value, declared, strict)
    if isinstance(declared, MapType):
        return containers.map_from(env, value, declared)
    if isinstance(declared, SparseTensorType):
        return sparse.to_engine(env, value, declared, strict)
    raise InputError(f"expected an OpaqueValue for {declared}, got {type(value).__name__}.")


def to_value(env: Environment, value: Any, declared: ValueType, strict: bool) -> Handle:
    """As `to_feed`, but always a handle."""
    fed = to_feed(env, value, declared, strict)
    if fed is None:
        raise UnsupportedError("The C API cannot put None inside another value.")
    return fed if isinstance(fed, Handle) else dense.tensor_from_array(env, fed)


def to_python(env: Environment, value: CData) -> Any:
    """A copy of a borrowed value, which owes nothing to the engine."""
    checked = env.api.checked
    # An empty optional says that it is a tensor, and crashes every other query.
    if not value or not checked.HasValue(value):
        return None
    if checked.IsTensor(value):
        return dense.array_from_tensor(env, value)
    if checked.IsSparseTensor(value):
        return sparse.from_engine(env, value)
    kind = checked.GetValueType(value)
    if kind == ONNXType.ONNX_TYPE_SEQUENCE:
        return _from_sequence(env, value)
    if kind == ONNXType.ONNX_TYPE_MAP:
        return containers.MapReader(env).read(value)
    return containers.share_opaque(env, value)


def _to_sequence(env: Environment, value: Any, declared: SequenceType, strict: bool) -> Handle:
    containers.refuse_unbuildable(declared.element)
    # An array could as well be meant as the one item as be split into its rows.
    if not isinstance(value, Sequence) or isinstance(value, str | bytes | bytearray | memoryview):
        raise InputError(f"expected a list for {declared}, got {type(value).__name__}.")
    items = []
    for index, item in enumerate(value):
        with policy.naming(f"item {index}"):
            items.append(to_value(env, item, declared.element, strict))
            if isinstance(item, Value):
                containers.refuse_device_memory(env, items[-1])
    return containers.sequence_of(env, items, declared.element)


def _from_sequence(env: Environment, sequence: CData) -> list[Any]:
    api, items = env.api, []
    count = api.checked.GetValueCount(sequence)
    for index in range(count):
        with api.owning(api.checked.GetValue(sequence, index, env.allocator)) as item:
            if not api.checked.IsTensor(item):
                return containers.MapReader(env).read_all(sequence, count)
            items.append(dense.array_from_tensor(env, item))
    return items
