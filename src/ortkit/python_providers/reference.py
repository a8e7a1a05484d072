"""The provider "reference". It uses nothing that a provider of your own could not."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ortkit._base.wording import import_extra
from ortkit.python_providers.parts import ProviderGraph, ProviderNode
from ortkit.python_providers.provider import PythonProvider


class Reference(PythonProvider):
    """Runs ONNX's own operators in `onnx.reference`, which is the specification in numpy."""

    name = "ReferenceExecutionProvider"
    # The evaluator's results often have numpy's choice of type, which its next node would refuse.
    fuse = False

    def __init__(self) -> None:
        self._onnx, self._reference = (
            import_extra(module, extra="onnx", purpose="The provider 'reference'")
            for module in ("onnx", "onnx.reference")
        )

    def supports(self, node: ProviderNode) -> bool:
        bare = self._onnx.helper.make_node(node.op, node.inputs, node.outputs, domain=node.domain)
        try:
            self._reference.ReferenceEvaluator(bare, opsets={node.domain: node.opset})
        except NotImplementedError:
            return False
        except Exception:  # it has the operator, and asks for the attributes that are left out here
            return True
        return True

    def compile(self, graph: ProviderGraph) -> Callable[..., Any]:
        model = self._onnx.load_from_string(graph.to_onnx())
        (node,) = model.graph.node
        if node.op_type == "CastLike":  # its own lacks the attributes that Cast has gained
            to = self._onnx.helper.np_dtype_to_tensor_dtype(
                graph.nodes[0].types[node.input[1]].dtype
            )
            node.op_type = "Cast"
            node.attribute.append(self._onnx.helper.make_attribute("to", to))
            del node.input[1]
        evaluator = self._reference.ReferenceEvaluator(model)
        names, dtypes = list(graph.inputs), [each.dtype for each in graph.outputs.values()]

        def compute(*arrays: Any) -> tuple[Any, ...]:
            with np.errstate(all="ignore"):  # the engine, too, overflows in silence
                results = evaluator.run(None, dict(zip(names, arrays, strict=True)))
                return tuple(map(np.asarray, results, dtypes))

        return compute
