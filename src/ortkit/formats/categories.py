"""The categories that a model's encoders know, traced back to the features of its inputs.

Only nodes that hand values on unchanged are followed. Past any other, nothing is claimed.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ortkit.formats import outline
from ortkit.formats.onnx import AttributeProto, GraphProto, NodeProto, TensorProto
from ortkit.formats.protobuf import Data, Message
from ortkit.types import elements

Category = str | int | float
Feature = tuple[str, int | None]
"""An input, and a place in its row, or None for all of the row."""

_ML = "ai.onnx.ml"
_ENCODERS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")
_KEYS = (
    *("cats_strings", "cats_int64s", "classes_strings"),
    *("keys_strings", "keys_int64s", "keys_floats", "keys_tensor"),
)
_RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_MOST_LANES = 1 << 16
_CASTS = ("string", "int32", "int64", "float32", "float64")


class _Lane(NamedTuple):
    feature: Feature
    replaced: frozenset[Category] = frozenset()
    """The values that an imputer has taken out on the way."""


def categories(data: Data, widths: Mapping[str, int | None]) -> dict[Feature, set[Category]]:
    """What each feature that reaches an encoder may hold.

    `widths` has the inputs of interest, each with the length of its row if that is its last axis.
    """
    if outline.is_ort_format(data) or _ML not in outline.opsets(data):
        return {}
    nodes = list(map(_Node, outline.in_main_graph(data, GraphProto.node)))
    if not any(node.op in _ENCODERS for node in nodes):
        return {}
    trace = _Trace(data, nodes, widths)
    for node in nodes:
        with suppress(LookupError, ValueError):  # a node that is not understood ends the trail
            trace.step(node)
    return trace.found


class _Node:
    def __init__(self, message: Message) -> None:
        self._message = message
        self.op = message.text(NodeProto.op_type)
        self.is_standard = message.text(NodeProto.domain) in ("", "ai.onnx", _ML)
        self.inputs = [name.decode() for name in message.children(NodeProto.input)]
        self.output = next((name.decode() for name in message.children(NodeProto.output)), "")

    def values(self, name: str) -> list[Any]:
        """An attribute of any kind, as a list; empty if it is absent."""
        for each in self._message.children(NodeProto.attribute):
            if each.text(AttributeProto.name) == name:
                return _attribute(each)
        return []

    def value(self, name: str, default: int) -> Any:
        return next(iter(self.values(name)), default)


def _attribute(each: Message) -> list[Any]:
    match each.integer(AttributeProto.type):
        case AttributeProto.INT:
            return [each.integer(AttributeProto.i) or 0]
        case AttributeProto.FLOAT if number := each.child(AttributeProto.f):
            return list(np.frombuffer(number.read(), "<f4").tolist())
        case AttributeProto.INTS:
            return each.integers(AttributeProto.ints)
        case AttributeProto.FLOATS:
            return list(each.array(AttributeProto.floats).tolist())
        case AttributeProto.STRINGS:
            return [text.decode() for text in each.children(AttributeProto.strings)]
        case AttributeProto.TENSOR if tensor := each.child(AttributeProto.t):
            return _tensor(tensor)
    return []


def _tensor(tensor: Message) -> list[Any]:
    if raw := tensor.child(TensorProto.raw_data):
        dtype = elements.onnx_numbered(tensor.integer(TensorProto.data_type) or 0).dtype
        return list(np.frombuffer(raw.read(), dtype).tolist())
    lists = TensorProto.int64_data, TensorProto.int32_data, TensorProto.float_data
    numbers = (n for each in (*lists, TensorProto.double_data) for n in tensor.array(each).tolist())
    return [*numbers, *(text.decode() for text in tensor.children(TensorProto.string_data))]


class _Trace:
    def __init__(self, data: Data, nodes: list[_Node], widths: Mapping[str, int | None]) -> None:
        self.found: dict[Feature, set[Category]] = {}
        self._lanes = {
            name: [_Lane((name, at)) for at in ([None] if width is None else range(width))]
            for name, width in widths.items()
            if (width or 0) <= _MOST_LANES
        }
        """For a value, the feature at each place of its last axis."""
        weights = outline.in_main_graph(data, GraphProto.initializer)
        self._weights = {each.text(TensorProto.name): each for each in weights}
        self._writers = {node.output: node for node in nodes}
        self._truths = {
            node.inputs[0] for node in nodes if node.op == "Cast" and _to(node) == "bool"
        }

    def step(self, node: _Node) -> None:
        if not node.is_standard:
            return
        if node.op not in _ENCODERS:
            if len(lanes := self._passed_on(node)) <= _MOST_LANES:
                self._lanes[node.output] = lanes
        elif node.output not in self._truths:  # or else it only tests for a missing value
            lanes, keys = self._lanes[node.inputs[0]], _keys(node)
            for lane in lanes if keys else ():
                self.found.setdefault(lane.feature, set()).update(keys, lane.replaced)

    def _passed_on(self, node: _Node) -> list[_Lane]:
        if node.op == "Where":
            return self._imputed(node)
        lanes = self._lanes[node.inputs[0]]
        if node.op == "Identity" or (node.op == "Cast" and _to(node) in _CASTS):
            return lanes
        if node.op == "Imputer":
            kind = "float" if node.values("imputed_value_floats") else "int64"
            return _without(lanes, [node.value(f"replaced_value_{kind}", 0)])
        if node.op in _RESHAPING and len(lanes) == 1:
            return lanes
        if node.op == "Reshape" and self._constant(node.inputs[1])[1:] == [len(lanes)]:
            return lanes
        if node.op == "Concat" and node.value("axis", 0) in (1, -1):
            return [lane for name in node.inputs for lane in self._placed(name)]
        if node.op == "ArrayFeatureExtractor" or (
            node.op == "Gather" and node.value("axis", 0) in (1, -1)
        ):
            lanes = self._placed(node.inputs[0])
            return [lanes[at] for at in self._constant(node.inputs[1])]
        if node.op == "Slice":
            (start,), (end,), (axis,), *step = map(self._constant, node.inputs[1:])
            if axis in (1, -1) and step in ([], [[1]]):
                return self._placed(node.inputs[0])[start:end]
        raise LookupError

    def _imputed(self, node: _Node) -> list[_Lane]:
        """skl2onnx fills in text with Where(Cast(LabelEncoder(x)), filler, x)."""
        condition, _, source = node.inputs
        cast = self._writers[condition]
        test = self._writers[cast.inputs[0]]
        if (cast.op, test.op, test.inputs) != ("Cast", "LabelEncoder", [source]):
            raise LookupError
        return _without(self._lanes[source], _keys(test))

    def _placed(self, name: str) -> list[_Lane]:
        if any(lane.feature[1] is None for lane in self._lanes[name]):
            raise LookupError
        return self._lanes[name]

    def _constant(self, name: str) -> list[Any]:
        if name in self._weights:
            return _tensor(self._weights[name])
        if (node := self._writers[name]).op != "Constant":
            raise LookupError
        return node.values("value") or node.values("value_ints") or node.values("value_int")


def _to(cast: _Node) -> str:
    return elements.onnx_numbered(cast.value("to", 0)).name


def _keys(encoder: _Node) -> list[Category]:
    """A CategoryMapper has texts and numbers, and looks up the kind that it is given."""
    return [key for name in _KEYS for key in encoder.values(name)]


def _without(lanes: list[_Lane], replaced: list[Category]) -> list[_Lane]:
    return [lane._replace(replaced=lane.replaced.union(replaced)) for lane in lanes]
