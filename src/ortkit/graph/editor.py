"""Build an `OrtModel` with the model editor API.

Each of its functions takes ownership of what it is given, but only when it succeeds.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn, cast

from ortkit.capi import Api
from ortkit.capi.cdata import NULL, CData, c_strings, encode, ffi
from ortkit.capi.enums import OrtOpAttrType
from ortkit.errors import InputError, OptionError, UnsupportedError
from ortkit.formats import encode as onnx
from ortkit.formats.outline import Use
from ortkit.formats.protobuf import Data
from ortkit.graph.parts import Attribute, Node, Parts, Weight
from ortkit.loading.source import Additions, BytesSource, Request, Source
from ortkit.runtime import Environment
from ortkit.types import TensorType, ValueType, elements

EDITOR_SINCE = 22
# Fixed, so that a graph means the same on every runtime. Any other domain starts at 1.
_DEFAULT_OPSETS = {"": 21, "ai.onnx.ml": 4}
_IR_VERSION = 10


class Body(NamedTuple):
    """A graph's nodes and weights, in the form that the editor can take."""

    nodes: list[Node]
    weights: dict[str, Weight]

    def without_idle_constants(self, outputs: Collection[str]) -> "Body":
        """The editor fails on a Constant whose value nothing reads."""
        read = {*outputs, *(name for node in self.nodes for name in node.inputs)}
        nodes = [n for n in self.nodes if not n.is_standard("Constant") or n.outputs[0] in read]
        return self._replace(nodes=nodes)

    def encoded(
        self,
        opsets: Mapping[str, int],
        inputs: Mapping[str, TensorType],
        outputs: Mapping[str, TensorType],
    ) -> bytes:
        """As a ModelProto, for what the editor cannot say: an output whose type is inferred."""
        nodes = (
            onnx.node(
                node.op,
                node.inputs,
                node.outputs,
                cast("Mapping[str, onnx.Attribute]", node.attributes),  # `lower` left no tensor
                domain=node.domain,
                name=node.name,
            )
            for node in self.nodes
        )
        weights = (
            onnx.tensor(
                name,
                elements.matching(each.type.dtype),
                cast("tuple[int, ...]", each.type.shape),
                each.data,
            )
            for name, each in self.weights.items()
        )
        takes, gives = (
            [onnx.value_info(n, elements.matching(t.dtype), t.shape) for n, t in ports.items()]
            for ports in (inputs, outputs)
        )
        return onnx.model(nodes, takes, gives, weights, opsets=opsets, ir_version=_IR_VERSION)


@dataclass(frozen=True)
class GraphSource(Source):
    graph: Parts

    @property
    def label(self) -> str:
        count = len(self.graph.nodes)
        return f"<graph of {count:,} node{'s' * (count != 1)}>"

    def view(self) -> AbstractContextManager[Data]:
        """There is no file. This stands for one: a model with its opsets, and an empty graph."""
        return nullcontext(onnx.model(opsets=opsets_of(self.graph), ir_version=_IR_VERSION))

    @contextmanager
    def _built(self, env: Environment) -> Iterator[CData]:
        env.api.require(EDITOR_SINCE, "ortkit.Graph")
        graph = self.graph
        body = lower(graph).without_idle_constants(graph.outputs)
        with model_of(env, body, opsets_of(graph), graph.inputs, graph.outputs) as model:
            yield model

    def create(self, request: Request) -> None:
        env, options, prepacked, has_custom_ops, out = request
        checked = env.api.checked
        with self._built(env) as model, self.view() as empty:
            if prepacked is None and not has_custom_ops and env.api.version >= 24:
                checked.CreateSessionFromModel(env.pointer, model, options, out)
                return
            # That call takes no container, ignores custom ops, and before 1.24 saves no opsets.
            data = (ffi.from_buffer(empty), len(empty))
            checked.CreateModelEditorSessionFromArray(env.pointer, *data, options, out)
            checked.ApplyModelToModelEditorSession(out[0], model)
            checked.FinalizeModelEditorSession(out[0], options, prepacked or NULL)

    def declared_types(self) -> dict[str, ValueType]:
        return {**self.graph.inputs, **self.graph.outputs}

    @contextmanager
    def compiling(self, env: Environment, settings: CData) -> Iterator[None]:
        env.api.require(25, "Compiling a Graph")
        if (intact := self.with_axes_intact(env)) is not self:
            with intact.compiling(env, settings):
                yield
            return
        with self._built(env) as model:
            env.api.checked.ModelCompilationOptions_SetInputModel(settings, model)
            yield

    def state(self) -> dict[str, Any]:
        return {"graph": self.graph}

    def with_attributes(self, additions: Additions) -> "GraphSource":
        def extended(node: Node) -> Node:
            added = additions(node.domain, node.op, node.inputs, node.attributes)
            keywords: dict[str, Any] = {**node.attributes, **added, "domain": node.domain}
            return Node(node.op, node.inputs, node.outputs, name=node.name, **keywords)

        return GraphSource(replace(self.graph, nodes=tuple(map(extended, self.graph.nodes))))

    def flattened(self) -> Source:
        graph = self.graph
        return BytesSource(lower(graph).encoded(opsets_of(graph), graph.inputs, graph.outputs))

    def with_axes_intact(self, env: Environment) -> Source:
        env.api.require(EDITOR_SINCE, "ortkit.Graph")
        return self.flattened() if editor_misnames(self.declared_types().values()) else self

    def weight_types(self) -> NoReturn:
        """The engine would fold constants from the graph's own."""
        raise OptionError(
            "A Graph's weights cannot be replaced. Pass them to Graph(initializers=)."
        )

    def uses(self) -> tuple[list[Use], dict[str, int]]:
        nodes = [
            Use((n.domain, n.op), len(n.outputs), "" in n.inputs, _text_lists(n), [*n.attributes])
            for n in self.graph.nodes
        ]
        return nodes, {domain or "ai.onnx": each for domain, each in opsets_of(self.graph).items()}


def editor_misnames(ports: Iterable[ValueType]) -> bool:
    """The editor gives every free axis the first axis's name. The engine then takes them for one
    size, and reuses memory or folds shapes accordingly (microsoft/onnxruntime#28307)."""
    for port in ports:
        if isinstance(port, TensorType) and port.shape:
            first = port.shape[0] if isinstance(port.shape[0], str) else None
            if any(not isinstance(size, int) and size != first for size in port.shape):
                return True
    return False


def _text_lists(node: Node) -> list[str]:
    return [
        name
        for name, value in node.attributes.items()
        if isinstance(value, tuple) and value and isinstance(value[0], str | bytes)
    ]


def opsets_of(graph: Parts) -> dict[str, int]:
    domains = ["", *(node.domain for node in graph.nodes)]
    return {domain: _DEFAULT_OPSETS.get(domain, 1) for domain in domains} | dict(graph.opsets)


@contextmanager
def model_of(
    env: Environment,
    body: Body,
    opsets: Mapping[str, int],
    inputs: Mapping[str, TensorType | CData],
    outputs: Mapping[str, TensorType],
) -> Iterator[CData]:
    """An `OrtModel` that borrows nothing. An input's type may be an `OrtTypeInfo`."""
    api, checked = env.api, env.api.checked
    versions = list(opsets.values())
    with api.owning(checked.CreateModel(c_strings(opsets), versions, len(opsets))) as model:
        with _handing_over(api, checked.CreateGraph()) as graph:
            for ports, give in (inputs, checked.SetGraphInputs), (outputs, checked.SetGraphOutputs):
                infos = (_value_info(env, *port) for port in ports.items())
                with _offering(api, "OrtValueInfo", infos, len(ports)) as array:
                    if ports:
                        give(graph, array, len(ports))
            for name, weight in body.weights.items():
                _add_weight(env, graph, name, weight)
            for node in body.nodes:
                with _handing_over(api, _node(api, node)) as made:
                    checked.AddNodeToGraph(graph, made)
            checked.AddGraphToModel(model, graph)
        yield model


@contextmanager
def _handing_over(api: Api, pointer: CData) -> Iterator[CData]:
    """The block's last step gives the object away, so it is released only after an error.

    An interrupt may come just after that step: better then to leak it than to free it twice.
    """
    try:
        yield pointer
    except Exception:
        api.releaser(pointer)(pointer)
        raise


@contextmanager
def _offering(api: Api, kind: str, pointers: Iterable[CData], count: int) -> Iterator[CData]:
    """An array in which the engine clears each entry that it takes. The rest are released."""
    array = ffi.new(f"{kind}*[]", count)
    try:
        for index, pointer in enumerate(pointers):
            array[index] = pointer
        yield array
    finally:
        for pointer in filter(None, array):
            api.releaser(pointer)(pointer)


def _value_info(env: Environment, name: str, declared: TensorType | CData) -> CData:
    api, checked = env.api, env.api.checked
    if not isinstance(declared, TensorType):
        return checked.CreateValueInfo(encode(name), declared)
    shape = declared.shape or ()
    with ExitStack() as held:
        layout = held.enter_context(api.owning(checked.CreateTensorTypeAndShapeInfo()))
        checked.SetTensorElementType(layout, _number(env, declared))
        checked.SetDimensions(layout, [s if isinstance(s, int) else -1 for s in shape], len(shape))
        symbols = c_strings(size if isinstance(size, str) else "" for size in shape)
        checked.SetSymbolicDimensions(layout, symbols, len(shape))
        info = held.enter_context(api.owning(checked.CreateTensorTypeInfo(layout)))
        return checked.CreateValueInfo(encode(name), info)


def _number(env: Environment, declared: TensorType) -> int:
    return env.creation_number(elements.matching(declared.dtype))


def _add_weight(env: Environment, graph: CData, name: str, weight: Weight) -> None:
    """Always a copy: shape inference cannot read a borrowed tensor, and a small one is refused."""
    checked, shape = env.api.checked, weight.type.shape or ()
    made = checked.CreateTensorAsOrtValue(
        env.allocator, shape, len(shape), _number(env, weight.type)
    )
    with _handing_over(env.api, made) as value:
        if weight.data:
            ffi.memmove(checked.GetTensorMutableData(value), weight.data, len(weight.data))
        checked.AddInitializerToGraph(graph, encode(name), value, False)


def _node(api: Api, node: Node) -> CData:
    count = len(node.attributes)
    attributes = (_attribute(api, *pair) for pair in node.attributes.items())
    with _offering(api, "OrtOpAttr", attributes, count) as array:
        return api.checked.CreateNode(
            *map(encode, (node.op, node.domain, node.name)),
            *(c_strings(node.inputs), len(node.inputs)),
            *(c_strings(node.outputs), len(node.outputs)),
            *(array, count),
        )


def _attribute(api: Api, name: str, value: Attribute) -> CData:
    create, kinds = api.checked.CreateOpAttr, OrtOpAttrType
    if isinstance(value, bytes):
        return create(encode(name), ffi.new("char[]", value), len(value), kinds.ORT_OP_ATTR_STRING)
    items = list(value) if isinstance(value, tuple) else [value]
    if items and isinstance(items[0], bytes):
        item_type, kind, items = "char*", "STRING", [ffi.new("char[]", item) for item in items]
    elif items and isinstance(items[0], float):
        item_type, kind = "float", "FLOAT"
    else:
        item_type, kind = "int64_t", "INT"
    kind += "S" * isinstance(value, tuple)
    data = ffi.new(f"{item_type}[]", items)
    return create(encode(name), data, len(items), kinds[f"ORT_OP_ATTR_{kind}"])


def lower(graph: Parts, taken: Collection[str] = ()) -> Body:
    """The graph with no tensor attribute, and no inner name among `taken`."""
    names = {name for node in graph.nodes for name in (node.name, *node.outputs) if name}
    names |= {*graph.inputs, *graph.initializers}
    candidates = (f"ortkit_{number}" for number in itertools.count())
    fresh = (name for name in candidates if name not in names and name not in taken)
    moved = {name: next(fresh) for name in sorted(names) if name in taken}
    inner = {k: v for k, v in moved.items() if k not in graph.inputs and k not in graph.outputs}
    body = Body([], {inner.get(name, name): w for name, w in graph.initializers.items()})
    for node in graph.nodes:
        inputs, outputs = ([inner.get(n, n) for n in side] for side in (node.inputs, node.outputs))
        if node.is_standard("Split"):  # its kernel crashes on a skipped output
            outputs = [name or next(fresh) for name in outputs]
        label = moved.get(node.name, node.name)
        copy = Node(node.op, inputs, outputs, domain=node.domain, name=label, **node.attributes)
        body.nodes.append(_without_tensors(copy, body.weights, fresh))
    return body


def _without_tensors(node: Node, weights: dict[str, Weight], fresh: Iterator[str]) -> Node:
    """The C API cannot make a tensor attribute. ONNX's two uses of one have equivalents."""
    if not any(isinstance(value, Weight) for value in node.attributes.values()):
        return node
    value, name = node.attributes.get("value"), next(fresh)
    if isinstance(value, Weight) and len(node.attributes) == 1:
        if node.is_standard("Constant"):
            weights[name] = value
            return Node("Identity", name, node.outputs, name=node.name)
        if node.is_standard("ConstantOfShape"):
            if any(size != 1 for size in value.type.shape or ()):
                raise InputError(f"ConstantOfShape's value must have one item; got {value.type}.")
            weights[name] = Weight(TensorType(value.type.dtype, ()), value.data)
            return Node("Expand", [name, *node.inputs], node.outputs, name=node.name)
    raise UnsupportedError(
        f"A {node.op} node has an array as an attribute, which the model editor takes only as the "
        "value of Constant or ConstantOfShape. For a list attribute, pass array.tolist()."
    )
