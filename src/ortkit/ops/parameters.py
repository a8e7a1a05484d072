"""What an op's Python signature says: its attributes, and whether it wants the context."""

from __future__ import annotations

import collections.abc
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ortkit.errors import OpError
from ortkit.ops.context import OpContext

REQUIRED = inspect.Parameter.empty

_SCALARS = (bool, int, float, str, bytes)
_LISTS = (list, tuple, collections.abc.Sequence)


class Attribute(NamedTuple):
    name: str
    item: type
    """One of bool, int, float, str, bytes and ndarray."""
    container: type | None
    default: Any

    def __str__(self) -> str:
        return f"a list of {self.item.__name__}" if self.container else self.item.__name__


class Parameters(NamedTuple):
    attributes: tuple[Attribute, ...]
    context: str | None
    """The keyword that takes the OpContext."""
    defaults: tuple[Any, ...]
    """Of the positional parameters; None where there is none."""


def read_parameters(function: Callable[..., Any], *, constructor: bool = False) -> Parameters:
    """Attributes are the keyword-only parameters, and all of a constructor's."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in that does not say
        parameters = []
    attributes, context, defaults = [], None, []
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        if each.kind is not each.KEYWORD_ONLY and not constructor:
            defaults.append(None if each.default is REQUIRED else each.default)
        elif (annotation := _annotation(each, function)) is OpContext:
            context = each.name
        elif not isinstance(inspect.unwrap(function), np.ufunc):
            attributes.append(_attribute(each, annotation))
    return Parameters(tuple(attributes), context, tuple(defaults))


def _annotation(parameter: inspect.Parameter, function: Any) -> Any:
    """Only this one is evaluated: the others may name things imported just for type checkers."""
    if parameter.annotation is REQUIRED:
        default = parameter.default
        listed = isinstance(default, list | tuple) and default
        return types.GenericAlias(type(default), type(default[0])) if listed else type(default)
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(inspect.unwrap(function), "__globals__", None) or getattr(
        module, "__dict__", {}
    )
    holder = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        annotation = typing.get_type_hints(holder, dict(names))["value"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise OpError(f"Cannot read the annotation of {parameter.name!r}: {error}") from error
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        members = [each for each in typing.get_args(annotation) if each is not types.NoneType]
        return members[0] if len(members) == 1 else annotation
    return annotation


def _attribute(parameter: inspect.Parameter, annotation: Any) -> Attribute:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in _SCALARS or origin is np.ndarray:
        return Attribute(parameter.name, origin, None, parameter.default)
    if getattr(origin, "__name__", "") == "NDArray":
        return Attribute(parameter.name, np.ndarray, None, parameter.default)
    if origin in _LISTS and arguments and arguments[0] in _SCALARS:
        container = tuple if origin is tuple else list
        return Attribute(parameter.name, arguments[0], container, parameter.default)
    raise OpError(
        f"The attribute {parameter.name!r} needs one of these annotations: int, bool, float, str, "
        "bytes, a list of one of them, or numpy.ndarray."
    )
