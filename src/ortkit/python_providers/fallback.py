"""Whether the engine can run a node that the CPU provider has passed over.

It may yet replace the node by the body of its function, or compute in float32 what has no kernel
for float16. Neither can be foreseen through the C API, so the node is loaded by itself.
"""

from collections.abc import Hashable

from ortkit._base.frozen import FrozenMap
from ortkit.capi import messages
from ortkit.capi.enums import GraphOptimizationLevel, OrtLoggingLevel
from ortkit.errors import Error, ProviderFailError
from ortkit.python_providers.parts import ProviderGraph, ProviderNode
from ortkit.runtime import Environment


class KernelSearch:
    """For one load. Nodes that differ only in names and sizes share an answer."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._lacking: dict[Hashable, bool] = {}

    def lacks(self, node: ProviderNode, ir_version: int) -> bool:
        dtypes = (name and node.types[name].dtype for name in (*node.inputs, *node.outputs))
        key = (node.op, node.domain, len(node.inputs), *map(str, dtypes), repr(node.attributes))
        if key not in self._lacking:
            self._lacking[key] = not self._loads(_alone(node, ir_version).to_onnx())
        return self._lacking[key]

    def _loads(self, model: bytes) -> bool:
        api, checked = self._env.api, self._env.api.checked
        with api.owning(checked.CreateSessionOptions()) as options:
            checked.SetIntraOpNumThreads(options, 1)
            checked.SetSessionGraphOptimizationLevel(
                options, GraphOptimizationLevel.ORT_DISABLE_ALL
            )
            checked.SetSessionLogSeverityLevel(options, OrtLoggingLevel.ORT_LOGGING_LEVEL_FATAL)
            try:
                create = checked.CreateSessionFromArray
                with api.owning(create(self._env.pointer, model, len(model), options)):
                    return True
            except ProviderFailError:  # the CPU's provider itself, which says nothing of the node
                raise
            except Error as error:
                # A custom op, or a function of the model's own: the session has those.
                return bool(messages.says(error, messages.OP_UNKNOWN))


def _alone(node: ProviderNode, ir_version: int) -> ProviderGraph:
    return ProviderGraph(
        nodes=(node,),
        inputs=FrozenMap((name, node.types[name]) for name in node.inputs if name),
        outputs=FrozenMap((name, node.types[name]) for name in node.outputs if name),
        initializers=FrozenMap(),
        _ir_version=ir_version,
    )
