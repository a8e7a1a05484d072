"""Apply the options that depend on what the model holds."""

from __future__ import annotations

from typing import NamedTuple

from ortkit._protobuf import MalformedError, Message
from ortkit.model import external, outline
from ortkit.model.editor import GraphSource, opsets_of
from ortkit.model.joining import JoinedSource
from ortkit.model.node import Node
from ortkit.model.source import Source
from ortkit.ops import registration
from ortkit.ops.registration import Key, Needs
from ortkit.options.applying import EngineOptions

_READABLE = (None, 1, 2, 3, 6, 7)  # of AttributeProto's types: scalars, and lists of numbers


class _Use(NamedTuple):
    """What registration must know of one node."""

    op: Key
    outputs: int
    skips: bool
    not_numbers: list[str]


def attach_all(engine: EngineOptions, source: Source) -> Source:
    """Returns the source to load."""
    env, options = engine.env, engine.options
    if options.ops:
        needs = _needs(source)
        engine.parents += registration.add_ops(
            env, engine.pointer, options.ops, needs, engine.failures
        )
    registration.add_libraries(env, engine.pointer, options.op_libraries)
    if isinstance(source, GraphSource) and (options.ops or options.op_libraries):
        source = GraphSource(source.graph, custom_ops=True)
    source = external.attach_initializers(engine, source)
    external.attach_external_data(engine, source)
    return source


def _needs(source: Source) -> Needs | None:
    """None where the model cannot be read here."""
    nodes: list[_Use] = []
    opsets: dict[str, int] = {}
    if isinstance(source, GraphSource | JoinedSource):
        graph = source.graph
        nodes = [
            _Use((n.domain, n.op), len(n.outputs), "" in n.inputs, _text_lists(n))
            for n in graph.nodes
        ]
        opsets = {domain or "ai.onnx": version for domain, version in opsets_of(graph).items()}
    if not isinstance(source, GraphSource):
        with source.view() as data:
            if outline.is_ort_format(data):
                return None
            try:
                nodes += [_stored(node) for kind, node in outline.walk(data) if kind == "node"]
                opsets |= outline.versions(data)[1]
            except MalformedError:
                return None
    return Needs(
        {node.op: node.outputs for node in sorted(nodes, key=lambda node: -node.outputs)},
        opsets,
        frozenset(node.op for node in nodes if node.skips),
        frozenset((node.op, name) for node in nodes for name in node.not_numbers),
    )


def _text_lists(node: Node) -> list[str]:
    return [
        name
        for name, value in node.attributes.items()
        if isinstance(value, tuple) and value and isinstance(value[0], str | bytes)
    ]


def _stored(node: Message) -> _Use:
    """The numbers are those of the fields of NodeProto and AttributeProto."""
    op = node.text(7), node.text(4)
    skips = not all(name.read() for name in node.children(1))
    # The engine's own domains are left out: a tree ensemble's lists run to millions.
    attributes = () if op[0] in ("", "ai.onnx.ml") else node.children(5)
    return _Use(
        op,
        len(list(node.children(2))),
        skips,
        [a.text(1) for a in attributes if a.integer(20) not in _READABLE],
    )
