"""`Graph`: a small model written in Python, checked as it is made."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ortkit._base import checks
from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit._base.wording import listing, suggestion
from ortkit.errors import InputError, OptionError
from ortkit.graph.before import JoinedSource
from ortkit.graph.editor import GraphSource
from ortkit.graph.parts import Node, Parts, Weight, plain_domain, plain_name
from ortkit.loading.source import Assembled, Source, open_source
from ortkit.types import TensorType, elements
from ortkit.values import policy

_version = checks.integer(1, 2**31 - 1)


@public
@dataclass(frozen=True, init=False)
class Graph(Parts, Assembled):
    """A small model written in Python, which `Session` takes in place of a file.

    The nodes may come in any order. `opsets` maps a domain to its version; a bare number is the
    version of ONNX's own domain. Loading one needs ONNX Runtime 1.22.

    The default versions are 21 for ONNX's own domain, 4 for `ai.onnx.ml` and 1 for any other. An
    unknown name, a name defined twice or a cycle raises `InputError` at once, and operators are
    checked by the load. An output's declared shape is not enforced. Initializers are copied, and
    keep their dtype. A graph is immutable, and can be pickled.

    The engine's editor has limits: inputs and outputs are dense tensors of known rank, and there
    are no subgraphs and no initializers of strings.
    """

    def __init__(
        self,
        nodes: Iterable[Node],
        inputs: Mapping[str, TensorType],
        outputs: Mapping[str, TensorType],
        initializers: Mapping[str, Any] | None = None,
        opsets: int | Mapping[str, int] | None = None,
    ) -> None:
        with policy.naming("Graph"):
            self.__dict__.update(
                nodes=_nodes(nodes),
                inputs=_each("input", inputs, _port),
                outputs=_each("output", outputs, _port),
                initializers=_each("initializer", initializers, Weight.of),
                opsets=_opsets(opsets),
            )
            _check_names(self)
            _refuse_cycles(self.nodes)

    def before(self, model: Any) -> Source:
        """Put this graph in front of `model`, and return the joined model for `Session`.

        This graph's outputs feed `model`'s inputs of the same names. The result's inputs are this
        graph's, then those of `model` that are left.

        The inputs that are left must be tensors. This graph's nodes follow the model's opset.
        """
        return JoinedSource.of(self, open_source(model))

    def _source(self) -> Source:
        return GraphSource(self)


def _nodes(given: object) -> tuple[Node, ...]:
    nodes = tuple(given) if isinstance(given, Iterable) else (given,)
    if not nodes or not all(isinstance(node, Node) for node in nodes):
        raise InputError("nodes must be a list of one or more ortkit.Node.")
    return nodes


def _each(kind: str, given: object, convert: Any) -> FrozenMap[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{kind}s must be a dictionary by name; got {type(given).__name__}.")
    converted = {}
    for name, value in (given or {}).items():
        with policy.naming(f"{kind} {name!r}"):
            converted[plain_name(name)] = convert(value)
    return FrozenMap(converted)


def _port(declared: object) -> TensorType:
    if not isinstance(declared, TensorType):
        raise InputError(f"the model editor takes only a TensorType here; got {declared!r}.")
    elements.refuse_unusable(elements.matching(declared.dtype))
    # The editor would declare a scalar, and the optimiser would then fold shapes to match.
    if declared.shape is None:
        raise InputError("the model editor needs a rank. Give a shape, with None for a free size.")
    for size in declared.shape:
        if isinstance(size, str):
            plain_name(size)
        elif size is not None and not 0 <= size < 2**63:
            raise InputError(f"{size} is not a size. Use None or a name for a free one.")
    return declared


def _opsets(given: object) -> FrozenMap[str, int]:
    versions: Mapping[Any, Any]
    versions = given if isinstance(given, Mapping) else {} if given is None else {"": given}
    try:
        return FrozenMap(
            (plain_domain(d), _version("an opset version", v)) for d, v in versions.items()
        )
    except OptionError as error:
        raise InputError(str(error)) from None


def _check_names(graph: Graph) -> None:
    computed = [name for node in graph.nodes for name in node.outputs if name]
    defined = Counter([*graph.inputs, *graph.initializers, *computed])
    if twice := [name for name, count in defined.items() if count > 1]:
        raise InputError(
            f"{listing(twice)} is defined more than once. A name belongs to one input, "
            "initializer or node output."
        )
    labels = Counter(node.name for node in graph.nodes if node.name)
    if twice := [name for name, count in labels.items() if count > 1]:
        raise InputError(f"more than one node is named {listing(twice)}.")
    for node in graph.nodes:
        for name in node.inputs:
            if name and name not in defined:
                raise InputError(
                    f"a {node.op} node reads {name!r}, which is no input, initializer or node "
                    f"output.{suggestion(name, defined)}"
                )
    if not graph.outputs:
        raise InputError("it has no output.")
    for name in sorted(graph.outputs.keys() - set(computed)):
        hint = " Pass it through an Identity node." if name in defined else ""
        raise InputError(
            f"no node computes the output {name!r}.{hint or suggestion(name, computed)}"
        )


def _refuse_cycles(nodes: Iterable[Node]) -> None:
    needs = {name: node.inputs for node in nodes for name in node.outputs if name}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise InputError(f"the nodes form a cycle: {listing(error.args[1])}.") from None
