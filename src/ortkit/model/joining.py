"""A graph in front of a stored model. The engine joins the two by name, and checks little."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ortkit._base.wording import listing, suggestion
from ortkit._protobuf import Data, MalformedError
from ortkit.capi.cdata import CData, c_path, encode, ffi
from ortkit.errors import FailError, InputError
from ortkit.model import outline
from ortkit.model.editor import EDITOR_SINCE, GraphSource, finalizing, model_of, opsets_of
from ortkit.model.lowering import lower
from ortkit.model.source import Assembled, BytesSource, FileSource, Source
from ortkit.runtime import Environment
from ortkit.types import TensorType, ValueType

if TYPE_CHECKING:
    from ortkit.model.graph import Graph

_NODE_NAMES, _PORTS, _TENSOR_NAME = (1, 2, 3), (11, 12, 13), 8


@dataclass(frozen=True)
class JoinedSource(Assembled):
    graph: Graph
    model: FileSource | BytesSource

    @classmethod
    def of(cls, graph: Graph, model: Source) -> JoinedSource:
        if not isinstance(model, FileSource | BytesSource):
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
    def path(self) -> Path | None:
        return self.model.path if isinstance(self.model, FileSource) else None

    def view(self) -> AbstractContextManager[Data]:
        return self.model.view()

    def create(self, env: Environment, options: CData, prepacked: CData | None) -> CData:
        env.api.require(EDITOR_SINCE, "ortkit.Graph")
        session = self._open(env, options)
        with finalizing(env.api, session, options, prepacked):
            self._apply(env, session)
        return session

    def declared_types(self) -> dict[str, ValueType]:
        return {**(self.model.declared_types() or {}), **self.graph.inputs}

    def check_unchanged(self) -> None:
        self.model.check_unchanged()

    def with_data(self, data: bytes) -> Source:
        return JoinedSource(self.graph, BytesSource(data, self.folder))

    def _source(self) -> Source:
        return self

    def _open(self, env: Environment, options: CData) -> CData:
        checked, model = env.api.checked, self.model
        if isinstance(model, FileSource):
            return checked.CreateModelEditorSession(env.pointer, c_path(model.path), options)
        data = (ffi.from_buffer(model.data), len(model.data))
        return checked.CreateModelEditorSessionFromArray(env.pointer, *data, options)

    def _apply(self, env: Environment, session: CData) -> None:
        graph = self.graph
        with self.view() as data:
            taken = _names_in(data)
        with _inputs_of(env, session, "Input") as inputs:
            _check_joint(graph, self.model.declared_types() or {}, list(inputs), taken)
            with _inputs_of(env, session, "OverridableInitializer") as overridable:
                kept = {n: t for n, t in (inputs | overridable).items() if n not in graph.outputs}
                added = _added_opsets(env, session, graph)
                ports = {**graph.inputs, **kept}
                with model_of(env, lower(graph, taken), added, ports, {}) as model:
                    env.api.checked.ApplyModelToModelEditorSession(session, model)


@contextmanager
def _inputs_of(env: Environment, session: CData, kind: str) -> Iterator[dict[str, CData]]:
    count, name_of, type_of = (
        getattr(env.api.checked, f"SessionGet{kind}{part}")
        for part in ("Count", "Name", "TypeInfo")
    )
    with ExitStack() as held:
        yield {
            env.take_string(name_of(session, index, env.allocator)): held.enter_context(
                env.api.owning(type_of(session, index))
            )
            for index in range(count(session))
        }


def _names_in(data: Data) -> set[str]:
    """Of every value and node, those of subgraphs too."""
    names: set[str] = set()
    try:
        for kind, message in outline.walk(data):
            if kind == "node":
                names.update(name.decode() for name in message.children(*_NODE_NAMES))
            elif kind == "graph":
                names.update(port.text(1) for port in message.children(*_PORTS))
            elif kind == "tensor":
                names.add(message.text(_TENSOR_NAME))
    except MalformedError as error:
        raise InputError(f"The model's names cannot be read: {error}.") from None
    return names


def _check_joint(
    graph: Graph, declared: Mapping[str, ValueType], inputs: list[str], taken: set[str]
) -> None:
    for name in graph.outputs:
        if name not in inputs:
            raise InputError(
                f"The graph's output {name!r} is not an input of the model."
                f"{suggestion(name, inputs)} Its inputs: {listing(inputs)}."
            )
    for name, ours in {**graph.inputs, **graph.outputs}.items():
        if name not in inputs and name in taken:
            raise InputError(f"The model already uses the name {name!r}. Rename the graph's input.")
        if name in inputs and not _agree(ours, declared.get(name)):
            raise InputError(
                f"{name!r} is {ours} in the graph, but {declared.get(name)} in the model."
            )


def _agree(ours: TensorType, theirs: ValueType | None) -> bool:
    if not isinstance(theirs, TensorType) or ours.dtype != theirs.dtype:
        return False
    if ours.shape is None or theirs.shape is None:
        return True
    return len(ours.shape) == len(theirs.shape) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(ours.shape, theirs.shape, strict=True)
    )


def _added_opsets(env: Environment, session: CData, graph: Graph) -> dict[str, int]:
    """A model has one version of a domain, so the graph's nodes must follow it."""
    opsets = opsets_of(graph)
    for domain in opsets:
        try:
            opsets[domain] = env.api.checked.SessionGetOpsetForDomain(session, encode(domain))
        except FailError as error:
            if "not used" not in (error.detail or ""):
                raise
            continue
        if graph.opsets.get(domain, opsets[domain]) != opsets[domain]:
            raise InputError(
                f"The graph asks for opset {graph.opsets[domain]} of {domain or 'ai.onnx'!r}, but "
                f"the model is loaded with {opsets[domain]}. Write the graph for that one."
            )
    return opsets
