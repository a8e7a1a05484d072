"""Values on their way into the engine and out of it."""

from abc import ABC, abstractmethod

from ortkit.handle import Handle, Resource
from ortkit.runtime import Environment
from ortkit.types import Array, ValueType


class Value(Resource, ABC):
    """The base of the public objects that already are values of the engine."""

    @abstractmethod
    def _feed(self, env: Environment, declared: ValueType, strict: bool) -> Array | Handle:
        """What `convert.to_feed` returns for this object. `env` may be of another library."""
