"""An input that brings its own type."""

from dataclasses import dataclass
from typing import Any

from ortkit.types.descriptions import ValueType


@dataclass(frozen=True)
class Retyped:
    """A value to convert and check as `declared`, in place of the type that the model gives it.

    The engine then checks it against the model. That is how `compat` leaves shapes to the engine.
    """

    value: Any
    declared: ValueType
