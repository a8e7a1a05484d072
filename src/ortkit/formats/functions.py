"""A model's own functions, and the calls between them."""

from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from ortkit.formats import outline
from ortkit.formats.onnx import FunctionProto, ModelProto, NodeProto
from ortkit.formats.protobuf import Field, Message, field

Key: TypeAlias = tuple[str, str, str]
"""A domain, a name and an overload."""


def defined_in(model: Message) -> dict[Key, Message]:
    return {
        _key(each, FunctionProto.domain, FunctionProto.name, FunctionProto.overload): each
        for each in model.children(ModelProto.functions)
    }


def called_by(node: Message) -> Key:
    return _key(node, NodeProto.domain, NodeProto.op_type, NodeProto.overload)


def recursive(model: Message) -> Key | None:
    """A function that calls itself, directly or through others."""
    functions = defined_in(model)
    calls = {
        key: map(called_by, outline.every(NodeProto, field(ModelProto.functions, function.read())))
        for key, function in functions.items()
    }
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as error:
        cycle: list[Key] = error.args[1]
        return cycle[0]
    return None


def _key(message: Message, domain: Field, name: Field, overload: Field) -> Key:
    written = message.text(domain)
    return "" if written == "ai.onnx" else written, message.text(name), message.text(overload)
