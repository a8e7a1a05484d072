"""Watch every value of a model as it is computed, and note when each first stops being finite.

Each result passes through a Python op on its way to its readers. `extra_outputs` would not do: it
holds all values until the run ends, and cannot reach into subgraphs.
"""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

import ortkit
from ortkit.analysis.summary import with_builtin_dtype
from ortkit.formats import encode, functions, outline, protobuf
from ortkit.formats.onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from ortkit.formats.protobuf import Data, Field, Message
from ortkit.types import Array, TensorType, elements

Kind: TypeAlias = Literal["nan", "+inf", "-inf"]
Range: TypeAlias = tuple[float, float]
Scope: TypeAlias = "ChainMap[str, Value]"

_DOMAIN = "ortkit.watching"
# These compute nothing themselves, and may give what is no tensor, which an op cannot take.
_CONTROL_FLOW = {"If", "Loop", "Scan", "SequenceMap"}
_PASSING = _CONTROL_FLOW | {"Identity", "Optional", "OptionalGetElement", "ZipMap"}
_PASSING |= {"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"}
_PASSING |= {"SplitToSequence"}


class Maker(NamedTuple):
    name: str
    op: str
    position: int
    inside: tuple[str, ...]


class Sighting(NamedTuple):
    """The first time that a value held one kind of thing."""

    time: int
    """Inputs and weights have 0."""
    type: TensorType
    found: int
    operands: dict[str, Range]
    """What the node had been given, as far as that had been seen."""


@dataclass(eq=False)
class Value:
    name: str
    role: Literal["node", "weight", "input", "passed"] = "passed"
    """A value that is only passed on is not watched: it holds what its sources do."""
    maker: Maker | None = None
    sources: list[Value] = field(default_factory=list, repr=False)
    range: Range | None = None
    """When it was last computed, NaN aside."""
    sightings: dict[Kind, Sighting] = field(default_factory=dict)


class Watched:
    """A copy of a `model` to load with these `ops`. One run of it fills in the values.

    A result that nothing reads is watched only if it is one of the main graph's `outputs`.
    """

    def __init__(self, data: Data, outputs: Collection[str]) -> None:
        self._values: list[Value] = []
        self._clock = itertools.count(1)
        model = Message.of(data)
        self._names = outline.names(data)
        self.main: Scope = ChainMap()
        edited = model.rewritten(ModelProto.graph, lambda g: self._graph(g, self.main, (), outputs))
        self.model = edited + encode.opset_imports({_DOMAIN: 1})

    def ops(self) -> list[ortkit.Op]:
        @ortkit.op(_DOMAIN, name="Pass", inputs=["T"], outputs=["T"])
        def through(array: Array, *, number: int) -> Array:
            self._see(self._values[number], array, next(self._clock))
            return array

        # Inputs and weights are there for the whole run anyway, so they need no copy.
        @ortkit.op(_DOMAIN, name="Look", inputs=["any"], outputs=["bool"])
        def beside(array: Array, *, number: int) -> Array:
            if self._values[number].range is None:
                self._see(self._values[number], array, 0)
            return np.ones(1, bool)

        return [through, beside]

    def _see(self, value: Value, array: Array, time: int) -> None:
        if not array.size or elements.matching(array.dtype).kind != "float":
            return
        numbers = with_builtin_dtype(array)
        low, high = float(numbers.min()), float(numbers.max())
        if has_nan := math.isnan(low):
            low, high = (float(each.reduce(numbers, axis=None)) for each in (np.fmin, np.fmax))
        holds: dict[Kind, bool] = {
            "nan": has_nan,
            "+inf": high == math.inf,
            "-inf": low == -math.inf,
        }
        for kind, is_there in holds.items():
            if is_there and kind not in value.sightings:
                found = np.isnan(numbers) if kind == "nan" else numbers == float(kind)
                operands = {each.name: each.range for each in value.sources if each.range}
                described = TensorType(array.dtype, array.shape)
                value.sightings[kind] = Sighting(time, described, int(found.sum()), operands)
        value.range = low, high

    def _graph(
        self, graph: Message, scope: Scope, inside: tuple[str, ...], outputs: Collection[str] = ()
    ) -> bytes:
        looks = {}
        for port in graph.children(GraphProto.input):
            value = _named(scope, port.text(ValueInfoProto.name))
            declared = outline.parse_type(port.child(ValueInfoProto.type))
            if not inside and isinstance(declared, TensorType):
                value.role = "input"
                looks[value] = elements.matching(declared.dtype)
        for tensor in graph.children(GraphProto.initializer):
            value = _named(scope, tensor.text(TensorProto.name))
            value.role, looks[value] = "weight", _element_of(tensor)
        nodes = [self._watch("Look", v) for v, each in looks.items() if _is_watchable(each)]
        old, used = list(graph.children(GraphProto.node)), {*_read_in(graph), *outputs}
        for node in old:  # they need not be in order
            for name in filter(None, _texts(node, NodeProto.output)):
                _named(scope, name)
        for position, node in enumerate(old):
            maker = Maker(node.text(NodeProto.name), node.text(NodeProto.op_type), position, inside)
            nodes += self._node(node, maker, scope, used)
        fields = (protobuf.field(GraphProto.node, each) for each in nodes)
        return b"".join([*fields, graph.without(GraphProto.node)])

    def _node(self, node: Message, maker: Maker, scope: Scope, used: set[str]) -> list[bytes]:
        """The node, and those that watch its results."""
        inputs, results = (
            [scope.get(name) or Value(name) for name in _texts(node, side)]
            for side in (NodeProto.input, NodeProto.output)
        )
        domain, op, _ = functions.called_by(node)
        is_standard = domain in ("", "ai.onnx.ml")
        if is_standard and op in _CONTROL_FLOW:
            return [self._with_bodies(node, maker, scope, inputs, results)]
        for value in results:
            value.sources += inputs
        watched = [value for value in results if value.name and value.name in used]
        if not watched or (is_standard and op in _PASSING):
            return [node.read()]
        if is_standard and op == "Constant":
            watched[0].role = "weight"
            return [node.read(), *([self._watch("Look", watched[0])] if _is_real(node) else [])]
        for value in watched:
            value.role, value.maker = "node", maker
        names = (self._fresh(v.name) if v in watched else v.name for v in results)
        renamed = b"".join(protobuf.field(NodeProto.output, name) for name in names)
        return [
            node.without(NodeProto.output) + renamed,
            *(self._watch("Pass", v) for v in watched),
        ]

    def _with_bodies(
        self, node: Message, maker: Maker, outer: Scope, inputs: list[Value], results: list[Value]
    ) -> bytes:
        def body(graph: Message) -> bytes:
            scope = outer.new_child()
            edited = self._graph(graph, scope, (*maker.inside, maker.name or maker.op))
            takes, gives = (
                [scope.get(name) or Value(name) for name in _ports(graph, side)]
                for side in (GraphProto.input, GraphProto.output)
            )
            links = [*zip(reversed(takes), reversed(inputs), strict=False)]
            if maker.op == "Loop":  # it counts and decides first, and may not run at all
                takes, gives = takes[2:], gives[1:]
                links += zip(results, inputs[2:], strict=False)
            if maker.op in ("Loop", "Scan"):
                links += zip(takes, gives, strict=False)
            for value, source in [*links, *zip(results, gives, strict=False)]:
                value.sources.append(source)
            return edited

        return node.rewritten(NodeProto.attribute, lambda a: a.rewritten(AttributeProto.g, body))

    def _watch(self, op: str, value: Value) -> bytes:
        self._values.append(value)
        number, name = len(self._values) - 1, value.name
        ends = (
            (self._fresh(name), name) if op == "Pass" else (name, self._fresh(f"{name}:{number}"))
        )
        return encode.node(op, ends[:1], ends[1:], {"number": number}, domain=_DOMAIN)

    def _fresh(self, name: str) -> str:
        name += ":watched"
        return self._fresh(name) if name in self._names else name


def _named(scope: Scope, name: str) -> Value:
    """The value of this very graph, which hides any outer one."""
    return scope.maps[0].setdefault(name, Value(name))


def _texts(message: Message, number: Field) -> list[str]:
    return [each.decode() for each in message.children(number)]


def _ports(graph: Message, side: Field) -> list[str]:
    return [each.text(ValueInfoProto.name) for each in graph.children(side)]


def _read_in(graph: Message) -> Iterator[str]:
    """Its outputs, and what its nodes and their subgraphs read."""
    yield from _ports(graph, GraphProto.output)
    for node in graph.children(GraphProto.node):
        yield from _texts(node, NodeProto.input)
        for attribute in node.children(NodeProto.attribute):
            if inner := attribute.child(AttributeProto.g):
                yield from _read_in(inner)


def _element_of(tensor: Message) -> elements.Element:
    return elements.onnx_numbered(tensor.integer(TensorProto.data_type) or 0)


def _is_watchable(element: elements.Element) -> bool:
    """A custom op cannot take the scales of microscaled weights."""
    return element.kind == "float" and element.name != "float8_e8m0fnu"


def _is_real(constant: Message) -> bool:
    for attribute in constant.children(NodeProto.attribute):
        if tensor := attribute.child(AttributeProto.t):
            return _is_watchable(_element_of(tensor))
        return attribute.has(AttributeProto.f, AttributeProto.floats)
    return False
