"""Weights that come from outside the model's file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ortkit._base import checks
from ortkit._base.frozen import FrozenMap
from ortkit.handle import Handle
from ortkit.runtime import Environment
from ortkit.types import Array
from ortkit.values import policy


class Arrays(FrozenMap[str, Array]):
    """Compares and prints without numpy's elementwise `==`, or the weights themselves."""

    __hash__ = FrozenMap.__hash__

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mapping)
            and self.keys() == other.keys()
            and all(np.array_equal(array, other[name]) for name, array in self.items())
        )

    def __repr__(self) -> str:
        return repr({name: f"{array.dtype}{list(array.shape)}" for name, array in self.items()})


def check_arrays(name: str, value: Any) -> Arrays:
    def as_array(subject: str, item: Any) -> Array:
        with policy.naming(subject):
            return policy.to_array(item)

    return Arrays(checks.mapping_of(as_array)(name, value))


def check_external_data(name: str, value: Any) -> Path | Arrays | None:
    def as_bytes(subject: str, item: Any) -> Array:
        try:
            return np.frombuffer(item, np.uint8)
        except (TypeError, ValueError, BufferError):
            checks.refuse(subject, "bytes or another contiguous buffer", type(item))

    if isinstance(value, Mapping):
        return Arrays(checks.mapping_of(as_bytes)(name, value))
    return checks.optional(checks.path)(name, value)


class PrepackedWeights:
    """Lets sessions share the rearranged copies that kernels make of their `initializers`.

    Give one to each session as `prepacked=`. It lives as long as the last of them.
    """

    def __init__(self) -> None:
        self._containers: dict[Environment, Handle] = {}

    def _container(self, env: Environment) -> Handle:
        if env not in self._containers or self._containers[env].inherited:
            pointer = env.api.checked.CreatePrepackedWeightsContainer()
            self._containers[env] = Handle(env.api, pointer, "container of pre-packed weights")
        return self._containers[env]

    def __reduce__(self) -> tuple[object, ...]:
        return PrepackedWeights, ()  # only a cache: it fills again

    def __repr__(self) -> str:
        return "PrepackedWeights()"
