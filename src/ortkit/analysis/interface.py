"""What a model takes and gives."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import ortkit


@dataclass(frozen=True)
class Declaration:
    name: str
    type: str
    """The whole type, such as ``float32[batch, 64]``."""
    dtype: str | None = None
    """None for anything but a tensor."""
    shape: tuple[int | str | None, ...] | None = None
    """None for anything but a tensor of known rank."""


@dataclass(frozen=True)
class ModelInterface:
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    initializers: tuple[Declaration, ...]
    """The weights that a feed may override."""
    metadata: dict[str, Any]


def describe_model(session: ortkit.Session) -> ModelInterface:
    metadata = session.metadata
    fields = {field.name: getattr(metadata, field.name) for field in dataclasses.fields(metadata)}
    return ModelInterface(
        inputs=_declarations(session.inputs),
        outputs=_declarations(session.outputs),
        initializers=_declarations(session.initializers),
        metadata=fields | {"custom": dict(sorted(metadata.custom.items()))},
    )


def element_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSTU" else dtype.name


def _declarations(types: Mapping[str, object]) -> tuple[Declaration, ...]:
    return tuple(
        Declaration(name, str(declared), element_name(declared.dtype), declared.shape)
        if isinstance(declared, ortkit.TensorType)
        else Declaration(name, str(declared))
        for name, declared in types.items()
    )
