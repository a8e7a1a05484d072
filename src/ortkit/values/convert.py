"""Any declared type, from Python to the engine and back."""

from __future__ import annotations

from typing import Any

from ortkit.capi.cdata import CData
from ortkit.errors import UnsupportedError
from ortkit.handle import Handle
from ortkit.runtime import Environment
from ortkit.types import Array, OptionalType, TensorType, ValueType, elements
from ortkit.values import dense, policy
from ortkit.values.value import Value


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
    raise UnsupportedError(f"ortkit cannot pass a value of type {declared}.")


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
    raise UnsupportedError("ortkit cannot read a value of this type.")
