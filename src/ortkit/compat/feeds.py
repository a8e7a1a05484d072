"""Inputs that the official package takes, and `Session.run` does not take as they are."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import ortkit
from ortkit.compat.values import OrtValue, SparseTensor
from ortkit.types.descriptions import format_shape
from ortkit.types.retyped import Retyped


def refuse_missing(session: ortkit.Session, feed: Mapping[str, Any]) -> None:
    given = list(feed.keys())
    missing = [
        name
        for name, declared in session.inputs.items()
        if name not in given and not isinstance(declared, ortkit.OptionalType)
    ]
    if missing:
        raise ValueError(f"Required inputs ({missing}) are missing from input feed ({given}).")


def plain_feed(session: ortkit.Session, feed: Mapping[str, Any]) -> dict[str, Any]:
    refuse_missing(session, feed)
    return {
        name: plain_value(session, name, value)
        for name, value in feed.items()
        if value is not None or name in session.inputs
    }


def plain_value(session: ortkit.Session, name: str, value: Any) -> Any:
    """Only the engine judges its shape. It passes any for a scalar, or inside a sequence."""
    declared = _declared(session, name)
    if isinstance(value, OrtValue | SparseTensor):
        value = value._value
    if isinstance(declared, ortkit.MapType):
        _refuse_text_keys(value, declared)
    if declared is None or value is None:
        return value
    if isinstance(declared, ortkit.TensorType):
        value = _as_text(value) if declared.dtype.kind == "O" else value
        if _fits(value, declared):
            return value
    return Retyped(value, _shapeless(declared))


def misfits(session: ortkit.Session, feed: Mapping[str, Any]) -> Iterator[str]:
    """What ortkit would have said of the shapes in a plain feed that the engine has refused."""
    for name, given in feed.items():
        declared = _declared(session, name)
        if isinstance(given, Retyped) and isinstance(declared, ortkit.TensorType):
            shape = getattr(given.value, "shape", None)
            if declared.shape and isinstance(shape, tuple) and not declared.accepts_shape(shape):
                yield f"Input {name!r}: expected {declared}, got shape {format_shape(shape)}."


def _declared(session: ortkit.Session, name: str) -> ortkit.ValueType | None:
    return session.inputs.get(name) or session.initializers.get(name)


def _fits(value: Any, declared: ortkit.TensorType) -> bool:
    """Whether that shows without a conversion."""
    shape = () if isinstance(value, int | float | str) else getattr(value, "shape", None)
    return isinstance(shape, tuple) and declared.accepts_shape(shape)


def _shapeless(declared: ortkit.ValueType) -> ortkit.ValueType:
    match declared:
        case ortkit.TensorType():
            return ortkit.TensorType(declared.dtype)
        case ortkit.SequenceType() | ortkit.OptionalType():
            return replace(declared, element=_shapeless(declared.element))
    return declared


def _as_text(value: Any) -> Any:
    """Raw bytes are a string each, and any other object but None stands for its `str`."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "OV" or value.dtype.names:
        return value
    items = value.ravel().tolist()
    if value.dtype.kind == "O" and {str, bytes}.issuperset(map(type, items)):
        return value
    kept = (str, bytes, list, np.ndarray, type(None))
    texts = (item if isinstance(item, kept) else str(item) for item in items)
    return np.fromiter(texts, object, value.size).reshape(value.shape)


def _refuse_text_keys(value: Any, declared: ortkit.MapType) -> None:
    numbered = isinstance(value, Mapping) and declared.key.kind == "i"
    if numbered and any(isinstance(key, str) for key in value):
        raise RuntimeError(f"Unexpected key type  {str}, it cannot be linked to C type int64_t")
