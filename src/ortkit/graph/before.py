"""A graph in front of a stored model. The engine joins the two by name, and checks little."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ortkit._base.pickles import public
from ortkit._base.wording import no_such
from ortkit.capi import messages
from ortkit.capi.cdata import CData, c_path, encode, ffi
from ortkit.errors import FailError, InputError, UnsupportedError
from ortkit.formats import outline
from ortkit.formats.onnx import GraphProto, ModelProto, ValueInfoProto
from ortkit.formats.protobuf import Data, MalformedError, Message
from ortkit.graph.editor import (
    EDITOR_SINCE,
    GraphSource,
    editor_misnames,
    lower,
    model_of,
    opsets_of,
)
from ortkit.graph.parts import Parts
from ortkit.loading.description import ports
from ortkit.loading.source import Additions, BytesSource, Request, Source, Stored
from ortkit.runtime import Environment
from ortkit.types import ValueType
from ortkit.types.descriptions import may_feed


@public
@dataclass(frozen=True)
class JoinedSource(Source):
    graph: Parts
    model: Stored

    @classmethod
    def of(cls, graph: Parts, model: Source) -> JoinedSource:
        if not isinstance(model, Stored):
            raise InputError("A Graph goes before a stored model. Merge two graphs' nodes instead.")
        with model.view() as data:
            if outline.is_ort_format(data):
                raise InputError(f"{model.label} is in the ORT format, which cannot be edited.")
        return cls(graph, model)

    @property
    def label(self) -> str:
        return f"{GraphSource(self.graph).label} before {self.model.label}"

    @property
    def folder(self) -> Path | None:
        return self.model.folder

    @property
    def path(self) -> Path | None:  # type: ignore[override]
        return self.model.path

    def view(self) -> AbstractContextManager[Data]:
        return self.model.view()

    def create(self, request: Request) -> None:
        env, options, prepacked, _, out = request
        env.api.require(EDITOR_SINCE, "ortkit.Graph")
        self._open(env, options, out)
        self._apply(env, out[0])
        env.api.checked.FinalizeModelEditorSession(out[0], options, prepacked or ffi.NULL)

    def declared_types(self) -> dict[str, ValueType]:
        return {**(self.model.declared_types() or {}), **self.graph.inputs}

    def check_unchanged(self) -> None:
        self.model.check_unchanged()

    def with_data(self, data: bytes) -> Source:
        return JoinedSource(self.graph, BytesSource(data, self.folder))

    def with_attributes(self, additions: Additions) -> Source:
        return JoinedSource(GraphSource(self.graph).with_attributes(additions).graph, self.model)

    def flattened(self) -> Source:
        """The graph comes first, so that the model's own header wins as the two merge."""
        graph = self.graph
        replaced = {*graph.inputs, *graph.outputs}

        def kept(port: Message) -> bytes | None:
            return None if port.text(ValueInfoProto.name) in replaced else port.read()

        with self.view() as data:
            taken, weights = outline.names(data), outline.weight_types(data) or {}
            listed = outline.in_main_graph(data, GraphProto.input)
            inputs = [n for each in listed if (n := each.text(ValueInfoProto.name)) not in weights]
            _check_joint(graph, self.model.declared_types() or {}, inputs, taken)
            own = {"" if d == "ai.onnx" else d: v for d, v in outline.opsets(data).items()}
            _check_opsets(graph, own)
            rest = Message.of(data).rewritten(
                ModelProto.graph, lambda old: old.rewritten(GraphProto.input, kept), merging=False
            )
        added = {domain: each for domain, each in opsets_of(graph).items() if domain not in own}
        front = lower(graph, taken).encoded(added, graph.inputs, {})
        return BytesSource(front + rest, self.folder)

    def with_axes_intact(self, env: Environment) -> Source:
        env.api.require(EDITOR_SINCE, "ortkit.Graph")
        return self.flattened() if editor_misnames(self.declared_types().values()) else self

    def compiling(self, env: Environment, settings: CData) -> NoReturn:
        raise UnsupportedError(
            "The engine cannot compile a graph joined to a model. Store the two as one with "
            "Session(..., save_optimized=path), and compile that."
        )

    def state(self) -> dict[str, Any]:
        return {"graph": self.graph, **self.model.state()}

    def uses(self) -> tuple[list[outline.Use], dict[str, int]] | None:
        (nodes, opsets), stored = GraphSource(self.graph).uses(), self.model.uses()
        return stored and (nodes + stored[0], opsets | stored[1])

    def _open(self, env: Environment, options: CData, out: CData) -> None:
        checked = env.api.checked
        if self.path:
            checked.CreateModelEditorSession(env.pointer, c_path(self.path), options, out)
            return
        with self.view() as data:
            buffer = (ffi.from_buffer(data), len(data))
            checked.CreateModelEditorSessionFromArray(env.pointer, *buffer, options, out)

    def _apply(self, env: Environment, session: CData) -> None:
        graph = self.graph
        try:
            with self.view() as data:
                taken = outline.names(data)
        except MalformedError as error:
            raise InputError(f"The model's names cannot be read: {error}.") from None
        with ExitStack() as held:
            inputs, overridable = (
                {
                    name: held.enter_context(env.api.owning(info()))
                    for name, info in ports(env, session, kind)
                }
                for kind in ("Input", "OverridableInitializer")
            )
            _check_joint(graph, self.model.declared_types() or {}, list(inputs), taken)
            kept = {n: t for n, t in (inputs | overridable).items() if n not in graph.outputs}
            opsets, joined = _added_opsets(env, session, graph), {**graph.inputs, **kept}
            body = lower(graph, taken).without_idle_constants(graph.outputs)
            with model_of(env, body, opsets, joined, {}) as model:
                env.api.checked.ApplyModelToModelEditorSession(session, model)


def _check_joint(
    graph: Parts, declared: Mapping[str, ValueType], inputs: list[str], taken: set[str]
) -> None:
    for name in graph.outputs:
        if name not in inputs:
            raise InputError(
                f"The graph's outputs feed the model. {no_such('input', name, inputs)}"
            )
    for name, ours in {**graph.inputs, **graph.outputs}.items():
        if name not in inputs and name in taken:
            raise InputError(f"The model already uses the name {name!r}. Rename the graph's input.")
        if name in inputs and not may_feed(ours, declared.get(name)):
            raise InputError(
                f"{name!r} is {ours} in the graph, but {declared.get(name)} in the model."
            )


def _added_opsets(env: Environment, session: CData, graph: Parts) -> dict[str, int]:
    """A model has one version of a domain, so the graph's nodes must follow it."""
    opsets = opsets_of(graph)
    for domain in opsets:
        try:
            opsets[domain] = env.api.checked.SessionGetOpsetForDomain(session, encode(domain))
        except FailError as error:
            if not messages.says(error, messages.DOMAIN_UNUSED):
                raise
    _check_opsets(graph, opsets)
    return opsets


def _check_opsets(graph: Parts, loaded: Mapping[str, int]) -> None:
    for domain, version in graph.opsets.items():
        if loaded.get(domain, version) != version:
            raise InputError(
                f"The graph asks for opset {version} of {domain or 'ai.onnx'!r}, but "
                f"the model is loaded with {loaded[domain]}. Write the graph for that one."
            )
