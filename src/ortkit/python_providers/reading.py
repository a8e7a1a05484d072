"""Copy nodes out of an `OrtGraph`, which lives only as long as the call that it is given to."""

from collections.abc import Callable
from typing import Any

from ortkit._base.frozen import FrozenMap
from ortkit.capi.cdata import CData, decode, ffi
from ortkit.capi.enums import OrtOpAttrType
from ortkit.errors import FailError, InvalidArgumentError, UnimplementedError
from ortkit.formats.onnx import AttributeProto
from ortkit.ops import attributes
from ortkit.python_providers.parts import ProviderGraph, ProviderNode
from ortkit.runtime import Environment
from ortkit.types import Array, TensorType, elements
from ortkit.types.from_engine import read_type
from ortkit.values import dense

_CONTROL_FLOW = ("If", "Loop", "Scan")
# The C API numbers the types of attributes in its own way.
_KINDS = {
    kind: getattr(AttributeProto, name)
    for kind in OrtOpAttrType
    if hasattr(AttributeProto, name := kind.name.removeprefix("ORT_OP_ATTR_"))
}


class GraphReader:
    """Reads one graph. `nodes` are its `OrtNode`s, each after those that feed it."""

    def __init__(self, env: Environment, graph: CData) -> None:
        self._env, self._checked, self._graph = env, env.api.checked, graph
        checked = self._checked
        self.nodes = _listed(checked.Graph_GetNumNodes, checked.Graph_GetNodes, graph, "OrtNode")
        self.ir_version: int = checked.Graph_GetOnnxIRVersion(graph)
        count = checked.Graph_GetNumOperatorSets(graph)
        domains, versions = ffi.new("char*[]", count), ffi.new("int64_t[]", count)
        checked.Graph_GetOperatorSets(graph, domains, versions, count)
        self._opsets = dict(zip(map(decode, domains), versions, strict=True))

    @property
    def is_settled(self) -> bool:
        """False for the body of a node such as SequenceMap. The engine copies that into a Loop,
        which it then offers, and cannot copy a fused node."""
        parent = self._checked.Graph_GetParentNode(self._graph)
        return not parent or decode(self._checked.Node_GetOperatorType(parent)) in _CONTROL_FLOW

    def is_taken(self, node: CData) -> bool:
        """Whether a provider that comes earlier has it."""
        return bool(decode(self._checked.Node_GetEpName(node)))

    def reads(self, node: CData) -> list[str]:
        """The names of its inputs, and of the outer values that its subgraphs use."""
        checked = self._checked
        outer = _listed(checked.Node_GetNumImplicitInputs, checked.Node_GetImplicitInputs, node)
        return [self._name(value) for value in (*self._inputs(node), *outer) if value]

    def makes(self, node: CData) -> list[str]:
        return [self._name(value) for value in self._outputs(node) if value]

    def node(self, node: CData) -> ProviderNode | None:
        """None for one that arrays cannot serve: it has a subgraph, or a value or an attribute of
        another kind, such as a sequence."""
        checked = self._checked
        inputs, outputs = self._inputs(node), self._outputs(node)
        types = self._types([*inputs, *outputs])
        found = _listed(
            checked.Node_GetNumAttributes, checked.Node_GetAttributes, node, "OrtOpAttr"
        )
        named = {decode(checked.OpAttr_GetName(each)): each for each in found}
        kinds = {name: self._kind(each) for name, each in named.items()}
        if types is None or not all(kind in _KINDS for kind in kinds.values()):
            return None
        domain = decode(checked.Node_GetDomain(node))
        return ProviderNode(
            op=decode(checked.Node_GetOperatorType(node)),
            domain=domain,
            opset=self._opsets.get(domain, checked.Node_GetSinceVersion(node)),
            name=decode(checked.Node_GetName(node)),
            inputs=tuple(map(self._name, inputs)),
            outputs=tuple(map(self._name, outputs)),
            attributes=FrozenMap((n, self._attribute(named[n], kinds[n])) for n in sorted(named)),
            types=FrozenMap(types),
            constants=frozenset(map(self._name, self._weights(node))),
            _kinds=FrozenMap((name, _KINDS[kind]) for name, kind in kinds.items()),
        )

    def group(self, fused: CData) -> ProviderGraph:
        """The whole graph, given the node that stands for it: that has the order of the values."""
        nodes = tuple(filter(None, map(self.node, self.nodes)))
        assert len(nodes) == len(self.nodes)  # only such nodes were claimed
        types = {name: each for node in nodes for name, each in node.types.items()}
        weights = {self._name(value): value for node in self.nodes for value in self._weights(node)}
        read = self._checked.ValueInfo_GetInitializerValue
        return ProviderGraph(
            nodes=nodes,
            inputs=FrozenMap((name, types[name]) for name in map(self._name, self._inputs(fused))),
            outputs=FrozenMap((name, types[name]) for name in self.makes(fused)),
            initializers=FrozenMap((n, self._array(read(value))) for n, value in weights.items()),
            _ir_version=self.ir_version,
        )

    def _inputs(self, node: CData) -> list[CData]:
        return _listed(self._checked.Node_GetNumInputs, self._checked.Node_GetInputs, node)

    def _outputs(self, node: CData) -> list[CData]:
        return _listed(self._checked.Node_GetNumOutputs, self._checked.Node_GetOutputs, node)

    def _weights(self, node: CData) -> list[CData]:
        is_constant = self._checked.ValueInfo_IsConstantInitializer
        return [value for value in self._inputs(node) if value and is_constant(value)]

    def _name(self, value: CData) -> str:
        return decode(self._checked.GetValueInfoName(value)) if value else ""

    def _types(self, values: list[CData]) -> dict[str, TensorType] | None:
        types = {}
        for value in filter(None, values):
            try:
                declared = read_type(self._env.api, self._checked.GetValueInfoTypeInfo(value))
            except FailError:  # nothing is known of its type
                return None
            if not isinstance(declared, TensorType):
                return None
            if elements.matching(declared.dtype).kind in ("complex", "unknown"):
                return None
            types[self._name(value)] = declared
        return types

    def _kind(self, attribute: CData) -> OrtOpAttrType:
        try:
            return OrtOpAttrType(self._checked.OpAttr_GetType(attribute))
        except (FailError, InvalidArgumentError, UnimplementedError, ValueError):
            # One that the C API, or this version of it, has no number for.
            return OrtOpAttrType.ORT_OP_ATTR_UNDEFINED

    def _attribute(self, attribute: CData, kind: OrtOpAttrType) -> Any:
        api = self._env.api
        if kind == OrtOpAttrType.ORT_OP_ATTR_TENSOR:
            with api.owning(api.checked.OpAttr_GetTensorAttributeAsOrtValue(attribute)) as value:
                return self._array(value)
        value = attributes.read_as(api, kind, attribute)
        return tuple(map(_as_text, value)) if isinstance(value, list) else _as_text(value)

    def _array(self, value: CData) -> Array:
        array = dense.array_from_tensor(self._env, value)
        array.flags.writeable = False
        return array


def _as_text(value: Any) -> Any:
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


def _listed(
    count: Callable[..., int], fill: Callable[..., None], owner: CData, kind: str = "OrtValueInfo"
) -> list[CData]:
    items = ffi.new(f"{kind}*[]", count(owner))
    fill(owner, items, len(items))
    return list(items)
