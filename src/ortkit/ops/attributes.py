"""Read a node's attributes. The engine cannot list them, so each is asked for by name and type."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from ortkit.capi.cdata import NULL, CData, encode, ffi
from ortkit.capi.generated.enums import OrtOpAttrType
from ortkit.errors import FailError, InvalidArgumentError, OpError, UnsupportedError
from ortkit.ops.parameters import REQUIRED, Attribute
from ortkit.runtime import Environment
from ortkit.values import dense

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
            if "no attribute" in (error.detail or "").lower():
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


def inference_reader(env: Environment, context: CData) -> Reader:
    """For a shape function, which the engine gives other calls."""
    api = env.api

    def read_as(kind: OrtOpAttrType, found: CData) -> Any:
        size = ffi.new("size_t*")
        with suppress(*MISMATCH):  # it fails, but tells the size
            api.checked.ReadOpAttr(found, kind, NULL, 0, size)
        buffer = ffi.new("char[]", size[0] + 8)
        api.checked.ReadOpAttr(found, kind, buffer, len(buffer), size)
        data, name = bytes(ffi.buffer(buffer, size[0])), kind.name.removeprefix("ORT_OP_ATTR_")
        if name.startswith("STRING"):
            return data.split(b"\0")[:-1] if name == "STRINGS" else data.removesuffix(b"\0")
        values = np.frombuffer(data, np.int64 if name.startswith("INT") else np.float32).tolist()
        return values if name.endswith("S") else values[0]

    def read(attribute: Attribute) -> Any:
        if attribute.item is np.ndarray:
            raise UnsupportedError("A shape function cannot read a tensor attribute.")
        try:
            found = api.checked.ShapeInferContext_GetAttribute(context, encode(attribute.name))
        except MISMATCH:
            return None
        kinds = [kind for kind in OrtOpAttrType if 0 < kind <= OrtOpAttrType.ORT_OP_ATTR_STRINGS]
        return _first_found(
            [lambda found, kind=kind: read_as(kind, found) for kind in kinds], found
        )

    return read


def _first_found(readers: Iterable[Callable[[Any], Any]], key: Any) -> Any:
    for reader in readers:
        with suppress(*MISMATCH, UnsupportedError):  # an older library lacks some readers
            value = reader(key)
            if not isinstance(value, list) or value:
                return value
    return []
