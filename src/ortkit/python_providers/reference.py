"""The provider "reference". It uses nothing that a provider of your own could not."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ortkit._base.wording import import_extra
from ortkit.python_providers.parts import ProviderGraph, ProviderNode
from ortkit.python_providers.provider import PythonProvider

_SEEDS = 2**24  # as many as an attribute of float32 tells apart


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
        model, (node,) = self._onnx.load_from_string(graph.to_onnx()), graph.nodes
        if node.op == "CastLike":
            self._make_cast(model.graph.node[0], node.types[node.inputs[1]].dtype)
        first, calls = self._reference.ReferenceEvaluator(model), itertools.count()
        names, dtypes = list(graph.inputs), [each.dtype for each in graph.outputs.values()]

        def compute(*arrays: Any) -> tuple[Any, ...]:
            call = next(calls) if "seed" in node.attributes else 0
            evaluator = self._reseeded(model, call) if call else first
            with np.errstate(all="ignore"):  # the engine, too, overflows in silence
                results = evaluator.run(None, dict(zip(names, arrays, strict=True)))
                return tuple(map(np.asarray, results, dtypes))

        return compute

    def _make_cast(self, cast_like: Any, dtype: np.dtype[Any]) -> None:
        """The evaluator's CastLike fails on an attribute that its Cast takes."""
        helper = self._onnx.helper
        cast_like.op_type = "Cast"
        cast_like.attribute.append(
            helper.make_attribute("to", helper.np_dtype_to_tensor_dtype(dtype))
        )
        del cast_like.input[1]

    def _reseeded(self, original: Any, call: int) -> Any:
        """An evaluator starts from its seed at every call, and so would draw the same again."""
        model = copy.deepcopy(original)
        (seed,) = (each for each in model.graph.node[0].attribute if each.name == "seed")
        number = np.random.default_rng([abs(seed.i or int(seed.f)), call]).integers(_SEEDS)
        setattr(seed, "i" if seed.HasField("i") else "f", number)
        return self._reference.ReferenceEvaluator(model)
