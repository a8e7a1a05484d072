"""An op's attributes: those that its Python signature asks for, and their values in a node.

The engine cannot list a node's attributes, so each is asked for by name and type.
"""

import collections.abc
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ortkit.capi import Api, messages
from ortkit.capi.cdata import NULL, CData, encode, ffi
from ortkit.capi.enums import OrtOpAttrType
from ortkit.errors import FailError, InvalidArgumentError, OpError, UnsupportedError
from ortkit.ops.context import OpContext
from ortkit.runtime import Environment
from ortkit.values import dense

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


# How the engine says that an attribute is absent or of another type. Other errors are real.
MISMATCH = (FailError, InvalidArgumentError)

Reader = Callable[[Attribute], Any]
"""Returns an attribute in the type that the model gives it; None if the node lacks it."""


def read_attributes(declared: Iterable[Attribute], read: Reader) -> dict[str, Any]:
    """The keywords for a call. Those left out take the function's own defaults."""
    keywords = {}
    for attribute in declared:
        value = read(attribute)
        if value is not None:
            keywords[attribute.name] = _converted(attribute, value)
        elif attribute.default is REQUIRED:
            raise OpError(f"it needs the attribute {attribute.name!r} ({attribute}).")
    return keywords


def _converted(attribute: Attribute, value: Any) -> Any:
    item, items = attribute.item, value if isinstance(value, list) else [value]
    accepted: Any = {bool: int, str: bytes, float: (int, float)}.get(item, item)
    if isinstance(value, list) != bool(attribute.container) or not all(
        isinstance(each, accepted) for each in items
    ):
        given = (
            f"a list of {type(items[0]).__name__}"
            if value is items and items
            else type(value).__name__
        )
        given = given.replace("bytes", "string").replace("object", "another type")
        raise OpError(f"its attribute {attribute.name!r} must be {attribute}, but is {given}.")
    if item is str:
        items = [each.decode("utf-8", "surrogateescape") for each in items]
    elif item in (bool, float):
        items = list(map(item, items))
    return attribute.container(items) if attribute.container else items[0]


def kernel_reader(env: Environment, info: CData) -> Reader:
    """A missing and a mistyped attribute get the same code, and a list of the wrong type reads as
    empty. So every type is tried, lest a default silently stand in for what the model says."""
    checked = env.api.checked

    def string(name: bytes) -> bytes:
        size = ffi.new("size_t*")
        checked.KernelInfoGetAttribute_string(info, name, NULL, size)
        buffer = ffi.new("char[]", size[0])
        checked.KernelInfoGetAttribute_string(info, name, buffer, size)
        return bytes(ffi.buffer(buffer, size[0] - 1))

    def tensor(name: bytes) -> Any:
        with env.api.owning(
            checked.KernelInfoGetAttribute_tensor(info, name, env.allocator)
        ) as value:
            array = dense.array_from_tensor(env, value)
        array.flags.writeable = False  # every call gets this one
        return array

    def numbers(get: Any, ctype: str, name: bytes) -> list[Any]:
        size = ffi.new("size_t*")
        get(info, name, NULL, size)
        buffer = ffi.new(f"{ctype}[]", size[0])
        get(info, name, buffer, size)
        return list(buffer)

    def strings(name: bytes) -> list[bytes]:
        array, count = checked.KernelInfoGetAttributeArray_string(info, name, env.allocator)
        texts = [env.take_string(array[index]) for index in range(count)]
        env.free(array)
        return [text.encode("utf-8", "surrogateescape") for text in texts]

    def read(attribute: Attribute) -> Any:
        name = encode(attribute.name)
        try:
            return checked.KernelInfoGetAttribute_float(info, name)
        except MISMATCH as error:
            if messages.says(error, messages.NO_SUCH_ATTRIBUTE):
                return None
        if attribute.item is np.ndarray:
            env.api.require(14, "A tensor attribute")
        if attribute.container and attribute.item in (str, bytes):
            env.api.require(25, "An attribute that is a list of strings")
        readers: list[Callable[[bytes], Any]] = [
            lambda name: checked.KernelInfoGetAttribute_int64(info, name),
            string,
            tensor,
            lambda name: numbers(checked.KernelInfoGetAttributeArray_int64, "int64_t", name),
            lambda name: numbers(checked.KernelInfoGetAttributeArray_float, "float", name),
            strings,
        ]
        return _first_found(readers, name)

    return read


def read_as(api: Api, kind: OrtOpAttrType, found: CData) -> Any:
    """An `OrtOpAttr` that holds a number, a string, or a list of one of them."""
    size = ffi.new("size_t*")
    with suppress(*MISMATCH):  # it fails, but tells the size
        api.checked.ReadOpAttr(found, kind, NULL, 0, size)
    buffer = ffi.new("char[]", size[0] + 8)
    api.checked.ReadOpAttr(found, kind, buffer, len(buffer), size)
    data, name = bytes(ffi.buffer(buffer, size[0])), kind.name.removeprefix("ORT_OP_ATTR_")
    if name == "STRINGS":
        return data.split(b"\0")[:-1]
    if name == "STRING":  # older engines count a closing NUL
        return data.removesuffix(b"\0") if api.version < 23 else data
    values = np.frombuffer(data, np.int64 if name.startswith("INT") else np.float32).tolist()
    return values if name.endswith("S") else values[0]


def inference_reader(env: Environment, context: CData) -> Reader:
    """For a shape function, which the engine gives other calls."""
    api = env.api

    def read(attribute: Attribute) -> Any:
        if attribute.item is np.ndarray:
            raise UnsupportedError("A shape function cannot read a tensor attribute.")
        try:
            found = api.checked.ShapeInferContext_GetAttribute(context, encode(attribute.name))
        except MISMATCH:
            return None
        kinds = [kind for kind in OrtOpAttrType if 0 < kind <= OrtOpAttrType.ORT_OP_ATTR_STRINGS]
        return _first_found(
            [lambda found, kind=kind: read_as(api, kind, found) for kind in kinds], found
        )

    return read


def _first_found(readers: Iterable[Callable[[Any], Any]], key: Any) -> Any:
    for reader in readers:
        with suppress(*MISMATCH, UnsupportedError):  # an older library lacks some readers
            value = reader(key)
            if not isinstance(value, list) or value:
                return value
    return []
