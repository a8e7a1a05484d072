"""What a graph is made of, in plain forms: `Node` and `Weight`."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit.errors import InputError
from ortkit.formats import protobuf
from ortkit.types import TensorType, elements
from ortkit.values import array_like, dense, policy

# The engine does not check these for skipped inputs, and their kernels read every one.
_VARIADIC = ("Concat", "Einsum", "Max", "Mean", "Min", "SequenceConstruct", "Sum")


@public
@dataclass(frozen=True)
class Weight:
    """A tensor as a value that compares, hashes and cannot change."""

    type: TensorType
    data: bytes = field(repr=False)
    """In the engine's layout."""

    @classmethod
    def of(cls, value: Any) -> Weight:
        if isinstance(value, cls):
            return value
        array = policy.to_array(value)
        element = elements.matching(array.dtype)
        if element is elements.STRING:
            # The editor copies a tensor's raw memory, which for strings is pointers.
            raise InputError(
                "the model editor takes no tensor of strings. Use a Constant node with "
                "value_string or value_strings."
            )
        elements.refuse_unusable(element)
        if element.bytes_for(array.size) > protobuf.LARGEST:
            raise InputError("it is over 2 GB, protobuf's limit.")
        return cls(TensorType(array.dtype, array.shape), dense.engine_bytes(array))


Scalar: TypeAlias = int | float | bytes
Attribute: TypeAlias = Scalar | tuple[Scalar, ...] | Weight


@public
@dataclass(frozen=True, init=False)
class Node:
    """One use of an operator in a `Graph`. Any other keyword is an attribute of the node.

    For `inputs` and `outputs`, one name may stand for a list of one. An empty name skips an
    optional input or output.

    An attribute has the type that you write: an integer, a float, a string, bytes, or a flat list
    of them. An empty list is one of integers. An array can only be the `value` of `Constant` or
    `ConstantOfShape`.
    """

    op: str
    """The operator's name, such as "Add"."""
    inputs: tuple[str, ...]
    """The names of the values that it reads."""
    outputs: tuple[str, ...]
    """The names of the values that it makes."""
    domain: str
    """The operator's domain. ONNX's own is the empty string."""
    name: str
    """The node's name, for messages and profiles. It may be empty."""
    attributes: Mapping[str, Attribute]
    """The operator's settings, by name."""

    def __init__(
        self,
        op: str,
        inputs: str | Iterable[str],
        outputs: str | Iterable[str],
        *,
        domain: str = "",
        name: str = "",
        **attributes: Any,
    ) -> None:
        with policy.naming(f"Node {op!r}"):
            self.__dict__.update(
                op=plain_name(op),
                inputs=_names(inputs),
                outputs=_names(outputs),
                domain=plain_domain(domain),
                name=plain_name(name, may_be_empty=True),
                attributes=FrozenMap(
                    (plain_name(key), _attribute(key, value)) for key, value in attributes.items()
                ),
            )
            if not any(self.outputs):
                raise InputError("it has no output.")
            if "" in self.inputs and any(map(self.is_standard, _VARIADIC)):
                raise InputError("none of its inputs is optional, so no name may be empty.")
            if self.is_standard("Constant") and (
                self.inputs or len(self.outputs) != 1 or len(attributes) != 1
            ):
                raise InputError("it takes no input, one output and one attribute.")

    def is_standard(self, op: str) -> bool:
        """Whether this is ONNX's own operator of that name."""
        return self.op == op and not self.domain


@dataclass(frozen=True, init=False)
class Parts:
    """The content of a `Graph`."""

    nodes: tuple[Node, ...]
    """The nodes."""
    inputs: Mapping[str, TensorType]
    """The type of each input, by name."""
    outputs: Mapping[str, TensorType]
    """The type of each output, by name."""
    initializers: Mapping[str, Weight]
    """The weights, by name."""
    opsets: Mapping[str, int]
    """The version of each operator domain."""


def plain_name(name: object, *, may_be_empty: bool = False) -> str:
    if not isinstance(name, str) or "\0" in name:
        raise InputError(f"a name must be a string without NUL; got {array_like.brief(name)}.")
    if not name and not may_be_empty:
        raise InputError("a name is empty.")
    return str(name)


def plain_domain(domain: object) -> str:
    name = plain_name(domain, may_be_empty=True)
    return "" if name == "ai.onnx" else name


def _names(given: object) -> tuple[str, ...]:
    if isinstance(given, set | frozenset):
        raise InputError("inputs and outputs have an order, so they cannot be a set.")
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(plain_name(name, may_be_empty=True) for name in several)


def _attribute(name: str, value: Any) -> Attribute:
    with policy.naming(f"attribute {name!r}"):
        if isinstance(value, list | tuple | range):
            return _alike(tuple(map(_scalar, value)))
        is_array = hasattr(value, "__array__") and not isinstance(value, np.generic)
        return Weight.of(value) if is_array or isinstance(value, Weight) else _scalar(value)


def _scalar(value: object) -> Scalar:
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, numbers.Integral | np.bool_):
        return int(policy.to_array(int(value), elements.element_of("int64")))
    if isinstance(value, numbers.Real):
        policy.to_array(float(value), elements.element_of("float32"))  # refuses an overflow
        return float(value)
    raise InputError(
        "expected a number, str or bytes, a flat list of one of those, or an array; "
        f"got {array_like.brief(value)}."
    )


def _alike(items: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    kinds = set(map(type, items))
    if bytes not in kinds:
        return tuple(map(float, items)) if float in kinds else items
    if len(kinds) > 1:
        raise InputError("the list mixes strings and numbers.")
    if any(b"\0" in item for item in items if isinstance(item, bytes)):
        raise InputError("the C API cannot take a NUL in a list of strings.")
    return items
