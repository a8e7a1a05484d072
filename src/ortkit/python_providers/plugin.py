"""One provider in Python as the engine's plug-in, for one session.

No library is registered. The engine takes any `OrtEpDevice`, so each session gets its own factory
and device, and neither `runtime.devices` nor a device policy ever sees them. The engine calls most
fields without a test for NULL; all but the two that need Python are in `_native/provider.c`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ortkit._base.wording import printable
from ortkit._native import native
from ortkit.capi.cdata import NULL, CData, address, c_path, decode, encode, ffi
from ortkit.capi.enums import OrtLoggingLevel
from ortkit.handle import Handle
from ortkit.ops.kernel import annotate
from ortkit.ops.structs import fail_the_load
from ortkit.python_providers import traces
from ortkit.python_providers.fallback import KernelSearch
from ortkit.python_providers.grouping import groups
from ortkit.python_providers.kernel import kernel_for
from ortkit.python_providers.parts import ProviderGraph, ProviderNode
from ortkit.python_providers.provider import PythonProvider
from ortkit.python_providers.reading import GraphReader
from ortkit.runtime import Environment
from ortkit.types import elements

# The words of a `Struct` of provider.c.
_NAME, _NEXT, _LOGGER = range(128, 131)
_NATIVE_FIELDS = {
    "OrtEpFactory": {
        "GetName": "name",
        "GetVendor": "name",
        "GetVersion": "version",
        "CreateEp": "create_ep",
        "CreateDataTransfer": "create_no_transfer",
        "ReleaseEp": "release",
    },
    "OrtEp": {"GetName": "name", "ReleaseNodeComputeInfos": "release"},
    "OrtNodeComputeInfo": {
        "CreateState": "create_state",
        "Compute": "compute",
        "ReleaseState": "release",
    },
}
# Not a WeakValueDictionary: its callback is Python code, in which a Ctrl-C would be lost.
_by_address: dict[int, weakref.ref[Plugin]] = {}


class Plugin:
    """A provider that comes `after_cpu` is offered only what the engine has no way to run.

    `labels` is given what a trace should show for each name that the engine makes up.
    """

    def __init__(
        self, env: Environment, provider: PythonProvider, labels: dict[str, str], *, after_cpu: bool
    ) -> None:
        self._env, self._provider, self._labels = env, provider, labels
        self._search = KernelSearch(env) if after_cpu else None
        self._name = ffi.new("char[]", encode(provider.name))
        self._kept: list[object] = []
        self._failed = False
        self._ep = self._struct("OrtEp", 0)
        self._ep.GetCapability, self._ep.Compile = _CALLBACKS
        key = address(self._ep)
        _by_address[key] = weakref.ref(self, functools.partial(_by_address.pop, key))

    def device(self, hardware: CData) -> Handle:
        """Its `OrtEpDevice`, which must outlive the session, and keeps all the rest alive."""
        api, factory = self._env.api, self._struct("OrtEpFactory", address(self._ep))
        pointer = api.checked.CreateEpDevice(factory, hardware, NULL, NULL)
        return Handle(api, pointer, "provider", keep=self)

    def _struct(self, kind: str, following: int) -> CData:
        words = ffi.new("uintptr_t[]", _LOGGER + 1)
        words[_NAME], words[_NEXT] = address(self._name), following
        self._kept.append(words)
        struct = ffi.cast(f"{kind}*", words)
        struct.ort_version_supported = self._env.api.version
        for field, function in _NATIVE_FIELDS[kind].items():
            signature = ffi.typeof(getattr(struct, field))
            setattr(struct, field, ffi.cast(signature, native.PROVIDER_FUNCTIONS[function]))
        return struct

    def _claim(self, graph: CData, claims: CData) -> None:
        reader, api = GraphReader(self._env, graph), self._env.api
        if not reader.is_settled:
            return
        supported = {n for n, node in enumerate(reader.nodes) if self._takes(reader, node)}
        if supported and self._provider.fuse:
            makers = {name: n for n, node in enumerate(reader.nodes) for name in reader.makes(node)}
            reads = map(reader.reads, reader.nodes)
            claimed = groups(
                [{makers[n] for n in each if n in makers} for each in reads], supported
            )
        else:
            claimed = [[number] for number in sorted(supported)]
        without_weights = ffi.new("OrtNodeFusionOptions*", [api.version, True])
        for group in claimed:
            nodes = [reader.nodes[number] for number in group]
            api.checked.EpGraphSupportInfo_AddNodesToFuse(
                claims, nodes, len(nodes), without_weights
            )

    def _takes(self, reader: GraphReader, pointer: CData) -> bool:
        if reader.is_taken(pointer) or not (node := reader.node(pointer)):
            return False
        if self._search and not self._search.lacks(node, reader.ir_version):
            return False
        with _noting(f"the provider {self._provider.name!r}, asked about {node}"):
            return bool(self._provider.supports(node))

    def _compile(self, graphs: CData, fused: CData, count: int, infos: CData, _: CData) -> None:
        for index in range(count):
            graph = GraphReader(self._env, graphs[index]).group(fused[index])
            self._label(fused[index], graph)
            subject = f"the provider {self._provider.name!r}, in {_described(graph)}"
            with _noting(subject):
                # Without optimisations, the engine keeps nodes whose results nothing reads.
                made = self._provider.compile(graph) if graph.outputs else lambda *_: ()
                check = self._provider.check_shapes
                kernel = kernel_for(self._env, graph, made, subject, check_shapes=check)
            self._kept += made, kernel
            infos[index] = self._struct("OrtNodeComputeInfo", id(kernel))
            for node in graph.nodes if self._search else ():
                self._log_fallback(node)

    def _label(self, fused: CData, graph: ProviderGraph) -> None:
        api = self._env.api
        name = decode(api.checked.Node_GetName(fused))
        op = decode(api.checked.Node_GetOperatorType(fused))
        # 1.23 numbers the groups of each subgraph from 0, and then fails on their equal names.
        if op in self._labels:
            api.require(24, f"Running nodes of several subgraphs on {self._provider.name}")
        self._labels[name], self._labels[op] = traces.labels(graph)

    def _log_fallback(self, node: ProviderNode) -> None:
        """Through the engine, so that it follows the session's level and carries its id."""
        types = dict.fromkeys(elements.matching(each.dtype).name for each in node.types.values())
        message = printable(
            f"The CPU has no kernel for {node} ({', '.join(types)}), so it runs in Python, on "
            f"{self._provider.name}."
        )
        logger = ffi.cast("OrtLogger**", self._ep)[_LOGGER]
        warning, where = OrtLoggingLevel.ORT_LOGGING_LEVEL_WARNING, (c_path(__file__), 0, b"")
        self._env.api.checked.Logger_LogMessage(logger, warning, message.encode(), *where)


def _described(graph: ProviderGraph) -> str:
    others = len(graph.nodes) - 1
    return f"{graph.nodes[0]}" + (f" and {others} more" if others else "")


@contextmanager
def _noting(subject: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        annotate(error, subject)
        raise


def _callback(field: str, method: Callable[..., None]) -> CData:
    """It returns no status: given one for a claim, the engine would run the nodes elsewhere. An
    exception fails the load instead, and the provider is asked nothing more."""

    def call(ep: CData, *arguments: Any) -> CData:
        plugin = _by_address[address(ep)]()
        if plugin and not plugin._failed:
            plugin._failed = True
            method(plugin, *arguments)
            plugin._failed = False
        return NULL

    return ffi.callback(dict(ffi.typeof("OrtEp").fields)[field].type, call, onerror=fail_the_load)


_CALLBACKS = _callback("GetCapability", Plugin._claim), _callback("Compile", Plugin._compile)
