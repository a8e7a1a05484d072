"""Find the node that a load fails at, and what it would take instead, by asking the engine.

The engine names no types when it lacks a kernel, many nodes have no name, and the node that it
blames may be one that it made itself. So parts of the model are loaded, without their weights: the
shortest run of nodes that fails ends in the culprit, and the run before it tells the input types.
"""

from __future__ import annotations

import bisect
import functools
import graphlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ortkit.capi import messages
from ortkit.errors import Error
from ortkit.formats import encode, outline
from ortkit.formats.onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from ortkit.formats.protobuf import Data, Field, MalformedError, Message, field
from ortkit.loading.description import describe
from ortkit.loading.job import Create, Job
from ortkit.loading.source import BytesSource
from ortkit.options.session_options import SessionOptions
from ortkit.types import TensorType, ValueType, elements

# Shape inference reads small weights, such as a Reshape's. Any other becomes an input.
_LARGEST_KEPT = 1024
_USUAL_TYPES = "float32 float64 float16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
_OPSETS = range(7, 30)  # the engine has hardly a kernel for an older one


class Culprit(NamedTuple):
    """A node of the model, and the engine's error for it."""

    node: Message
    inputs: Mapping[str, ValueType]
    """Their types; none if those cannot be learnt."""
    error: Error
    within: tuple[Message, ...] = ()
    """The nodes whose subgraphs it lies in, from the outside in."""


class _Scope(NamedTuple):
    """A flat graph: the encoded nodes in order, and the encoded inputs and weights by name."""

    nodes: Sequence[bytes] = ()
    inputs: Mapping[str, bytes] = {}
    weights: Mapping[str, bytes] = {}


class Trials:
    """Loads parts of a job's model on the CPU, unoptimised. A part fails if the engine's error has
    the `phrase`. None is loaded once `in_time` says no."""

    def __init__(
        self, job: Job, data: Data, create: Create, phrase: str, in_time: Callable[[], bool]
    ) -> None:
        self._env, self._create, self._phrase, self._in_time = job.env, create, phrase, in_time
        self._model = Message.of(data)
        self._ir_version, self.opsets = outline.versions(data)
        self._options = SessionOptions(
            ops=job.options.ops,
            op_libraries=job.options.op_libraries,
            built_in_extensions=job.options.built_in_extensions,
            dims=job.options.dims,
            threads=1,
            optimize="none",
            fast_trees=False,
            log_level="fatal",
        )

    def culprit(self, said: str) -> Culprit | None:
        """The first node that fails, if one is found. What the engine `said` tells where to look
        first."""
        graph = self._model.child(ModelProto.graph)
        with suppress(TimeoutError):
            return graph and self._search(graph, _Scope(), said)
        return None

    def other_types(self, culprit: Culprit) -> dict[str, list[str]]:
        """For the element types of its inputs: each that it loads with in that one's place."""
        got = _element_names(culprit.inputs)
        return {
            old: taken
            for old in dict.fromkeys(got.values())
            if (taken := [n for n in _USUAL_TYPES.split() if self._takes(culprit, {old: n})])
        }

    def other_opset(self, culprit: Culprit) -> int | None:
        """The nearest opset of ONNX's own domain at which it loads as it is."""
        if culprit.node.text(NodeProto.domain) not in ("", "ai.onnx"):
            return None
        nearest = sorted(_OPSETS, key=lambda each: abs(each - self.opsets.get("ai.onnx", 0)))
        return next((each for each in nearest if self._takes(culprit, {}, each)), None)

    def _search(self, graph: Message, outer: _Scope, said: str) -> Culprit | None:
        scope, nodes = _entered(graph, outer)
        encoded = [node.read() for node in nodes]

        def first(count: int) -> _Scope:
            return scope._replace(nodes=[*outer.nodes, *encoded[:count]])

        failure = functools.cache(lambda count: self._failure(first(count)))
        likely = {0, len(nodes), *(at + each for at in _suspects(nodes, said) for each in (0, 1))}
        count = _least(failure, sorted(likely))
        if not count or not (error := failure(count)):
            return None
        node, before = nodes[count - 1], first(count - 1)
        for subgraph in _subgraphs(node):
            if found := self._search(subgraph, before, said):
                return found._replace(within=(node, *found.within))
        return Culprit(node, self._types(before, _names(node, NodeProto.input)), error)

    def _failure(self, scope: _Scope) -> Error | None:
        try:
            self._load(scope)
        except Error as error:
            return error.with_traceback(None) if messages.says(error, self._phrase) else None
        return None

    def _types(self, scope: _Scope, names: Sequence[str]) -> Mapping[str, ValueType]:
        with suppress(Error, TimeoutError):
            return self._load(scope, dict.fromkeys(names))
        return {}

    def _takes(self, culprit: Culprit, swap: Mapping[str, str], opset: int | None = None) -> bool:
        """Whether the node loads by itself, with some of its types or the opset changed."""
        types = {n: swap.get(old, old) for n, old in _element_names(culprit.inputs).items()}
        inputs = {n: encode.value_info(n, elements.element_of(each)) for n, each in types.items()}
        with suppress(Error, TimeoutError):
            self._load(_Scope([culprit.node.read()], inputs), opset=opset)
            return True
        return False

    def _load(
        self, scope: _Scope, outputs: Iterable[str] = (), opset: int | None = None
    ) -> Mapping[str, ValueType]:
        """The types of the outputs."""
        if not self._in_time():
            raise TimeoutError
        opsets = self.opsets | ({"ai.onnx": opset} if opset else {})
        model = encode.model(
            scope.nodes,
            scope.inputs.values(),
            map(encode.value_info, outputs),
            scope.weights.values(),
            opsets={"" if name == "ai.onnx" else name: each for name, each in opsets.items()},
            ir_version=max(self._ir_version or 0, 4),  # before that, each weight is an input too
        )
        functions = self._model.children(ModelProto.functions)
        source = BytesSource(
            model + b"".join(field(ModelProto.functions, f.read()) for f in functions)
        )
        job = Job(self._env, source, source, self._options)
        session = self._create(job)
        try:
            return describe(job, session).outputs
        finally:
            session.handle.close()


def _suspects(nodes: Sequence[Message], said: str) -> list[int]:
    """The places of the nodes whose name, or else whose operator, is in the engine's message."""
    named = [at for at, node in enumerate(nodes) if (n := node.text(NodeProto.name)) and n in said]
    words = set(re.findall(r"\w+", said))
    return named or [at for at, node in enumerate(nodes) if node.text(NodeProto.op_type) in words]


def _least(failure: Callable[[int], Error | None], likely: Sequence[int]) -> int | None:
    """The least count that fails. The `likely` ones, from 0 to the greatest, are tried first."""

    def first_among(counts: Sequence[int]) -> int:
        return bisect.bisect(counts, False, key=lambda each: bool(each and failure(each)))

    if (at := first_among(likely)) == len(likely):
        return None
    between = range(likely[at - 1] + 1, likely[at])
    return between.start + first_among(between)


def _element_names(types: Mapping[str, ValueType]) -> dict[str, str]:
    tensors = {name: each for name, each in types.items() if isinstance(each, TensorType)}
    return {name: elements.matching(each.dtype).name for name, each in tensors.items()}


def _names(node: Message, number: Field) -> list[str]:
    return [name for each in node.children(number) if (name := each.decode())]


def _subgraphs(node: Message) -> Iterator[Message]:
    for attribute in node.children(NodeProto.attribute):
        yield from attribute.children(AttributeProto.g)


def _reads(node: Message) -> Iterator[str]:
    yield from _names(node, NodeProto.input)
    for graph in _subgraphs(node):
        inner = list(graph.children(GraphProto.node))
        own = {name for each in inner for name in _names(each, NodeProto.output)}
        yield from (name for each in inner for name in _reads(each) if name not in own)


def _in_order(nodes: list[Message]) -> list[Message]:
    """Each after those that feed it. ONNX asks for that, but the engine and some tools do not."""
    makers = {name: at for at, node in enumerate(nodes) for name in _names(node, NodeProto.output)}
    needs = {at: {makers[n] for n in _reads(node) if n in makers} for at, node in enumerate(nodes)}
    if all(maker < at for at, each in needs.items() for maker in each):
        return nodes
    try:
        return [nodes[at] for at in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise MalformedError("its nodes form a circle") from None


def _entered(graph: Message, outer: _Scope) -> tuple[_Scope, list[Message]]:
    """The scope with a graph's inputs and weights added, and the nodes that are no weights."""
    inputs, weights, nodes = dict(outer.inputs), dict(outer.weights), []
    inputs |= {v.text(ValueInfoProto.name): v.read() for v in graph.children(GraphProto.input)}
    for tensor in graph.children(GraphProto.initializer):
        name = tensor.text(TensorProto.name)
        if _is_kept(tensor):
            weights[name] = tensor.read()
            inputs.pop(name, None)
        else:
            inputs[name] = _as_input(name, tensor)
    for node in graph.children(GraphProto.node):
        if (held := _constant(node)) and not _is_kept(held):
            name = node.text(NodeProto.output)
            inputs[name] = _as_input(name, held)
        else:
            nodes.append(node)
    return outer._replace(inputs=inputs, weights=weights), _in_order(nodes)


def _constant(node: Message) -> Message | None:
    """Some exporters keep every weight in a Constant node."""
    if node.text(NodeProto.op_type) != "Constant" or node.text(NodeProto.domain):
        return None
    return next((a.child(AttributeProto.t) for a in node.children(NodeProto.attribute)), None)


def _is_kept(tensor: Message) -> bool:
    return tensor.end - tensor.start <= _LARGEST_KEPT and not outline.location_of(tensor)


def _as_input(name: str, tensor: Message) -> bytes:
    element = elements.onnx_numbered(tensor.integer(TensorProto.data_type) or 0)
    return encode.value_info(name, element, tensor.integers(TensorProto.dims))
