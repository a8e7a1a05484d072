"""Build an `OrtModel` with the model editor API.

Each of its functions takes ownership of what it is given, but only when it succeeds.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ortkit._protobuf import Data, field
from ortkit.capi import Api
from ortkit.capi.cdata import NULL, CData, c_strings, encode, ffi
from ortkit.capi.generated.enums import OrtOpAttrType
from ortkit.model.lowering import Body, lower
from ortkit.model.node import Attribute, Node, Weight
from ortkit.runtime import Environment
from ortkit.types import TensorType, ValueType, elements

if TYPE_CHECKING:
    from ortkit.model.graph import Graph

EDITOR_SINCE = 22
# Fixed, so that a graph means the same on every runtime. Any other domain starts at 1.
_DEFAULT_OPSETS = {"": 21, "ai.onnx.ml": 4}
_IR_VERSION = 10


@dataclass(frozen=True)
class GraphSource:
    graph: Graph
    custom_ops: bool = False
    folder = None

    @property
    def label(self) -> str:
        count = len(self.graph.nodes)
        return f"<graph of {count:,} node{'s' * (count != 1)}>"

    @contextmanager
    def view(self) -> Iterator[Data]:
        """There is no file. This stands for one: a model with its opsets, and an empty graph."""
        opsets = (field(8, field(1, d), field(2, v)) for d, v in opsets_of(self.graph).items())
        yield b"".join([field(1, _IR_VERSION), field(7, b""), *opsets])

    @contextmanager
    def built(self, env: Environment) -> Iterator[CData]:
        env.api.require(EDITOR_SINCE, "ortkit.Graph")
        graph = self.graph
        with model_of(env, lower(graph), opsets_of(graph), graph.inputs, graph.outputs) as model:
            yield model

    def create(self, env: Environment, options: CData, prepacked: CData | None) -> CData:
        checked = env.api.checked
        with self.built(env) as model, self.view() as empty:
            if prepacked is None and not self.custom_ops and env.api.version >= 24:
                return checked.CreateSessionFromModel(env.pointer, model, options)
            # That call takes no container, ignores custom ops, and before 1.24 saves no opsets.
            data = (ffi.from_buffer(empty), len(empty))
            session = checked.CreateModelEditorSessionFromArray(env.pointer, *data, options)
            with finalizing(env.api, session, options, prepacked):
                checked.ApplyModelToModelEditorSession(session, model)
            return session

    def declared_types(self) -> dict[str, ValueType]:
        return {**self.graph.inputs, **self.graph.outputs}

    def check_unchanged(self) -> None:
        """A graph cannot change."""


@contextmanager
def finalizing(api: Api, session: CData, options: CData, prepacked: CData | None) -> Iterator[None]:
    """Make a session ready to run after the block's edits, or else release it."""
    with _handing_over(api, session):
        yield
        api.checked.FinalizeModelEditorSession(session, options, prepacked or NULL)


def opsets_of(graph: Graph) -> dict[str, int]:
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
