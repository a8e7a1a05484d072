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
_RECENT_OPSET = 23


class Reference(PythonProvider):
    """Runs ONNX's own operators in `onnx.reference`, which is the specification in numpy."""

    name = "ReferenceExecutionProvider"
    # The evaluator's results often have numpy's choice of type, which its next node would refuse.
    fuse = False
    check_shapes = False  # it must run what the engine would

    def __init__(self) -> None:
        self._onnx, self._reference = (
            import_extra(module, extra="onnx", purpose="The provider 'reference'")
            for module in ("onnx", "onnx.reference")
        )
        self._converted: dict[bytes, Any] = {}

    def supports(self, node: ProviderNode) -> bool:
        if node.op == "MaxPool" and not _is_padded_plainly(node):
            return False
        try:
            self._reference.ReferenceEvaluator(self._model(node))
        except Exception:  # onnx has no one class for what it lacks
            return False
        return True

    def compile(self, graph: ProviderGraph) -> Callable[..., Any]:
        (node,) = graph.nodes
        model, calls = self._model(node), itertools.count()
        first = self._reference.ReferenceEvaluator(model)
        names = _numbered(node)
        inputs, outputs = ([names[n] for n in side] for side in (graph.inputs, graph.outputs))
        weights = {names[name]: each for name, each in graph.initializers.items()}
        dtypes = [each.dtype for each in graph.outputs.values()]

        def compute(*arrays: Any) -> tuple[Any, ...]:
            call = next(calls) if "seed" in node.attributes else 0
            evaluator = self._reseeded(model, call) if call else first
            feed = weights | dict(zip(inputs, arrays, strict=True))
            with np.errstate(all="ignore"):  # the engine, too, overflows in silence
                return tuple(map(np.asarray, evaluator.run(outputs, feed), dtypes))

        return compute

    def _model(self, node: ProviderNode) -> Any:
        """The node by itself, with its weights as inputs, and in a recent opset.

        For most operators the evaluator has only the latest meaning. It would take one axis where
        a Softmax of opset 12 takes all the later ones, and train a BatchNormalization of opset 13.
        """
        helper, names = self._onnx.helper, _numbered(node)
        inputs, outputs = (
            [
                helper.make_tensor_value_info(number, self._element(node.types[name].dtype), None)
                for name, number in names.items()
                if name in side
            ]
            for side in (node.inputs, node.outputs)
        )
        graph = helper.make_graph([self._node(node)], node.op, inputs, outputs)
        opset = helper.make_opsetid(node.domain, node.opset)
        model = helper.make_model(graph, opset_imports=[opset])
        if node.domain or node.opset >= _RECENT_OPSET:
            return model
        if (key := model.SerializeToString()) not in self._converted:
            convert = self._onnx.version_converter.convert_version
            self._converted[key] = convert(model, _RECENT_OPSET)
        return self._converted[key]

    def _node(self, node: ProviderNode) -> Any:
        helper, names = self._onnx.helper, _numbered(node)
        op, attributes = node.op, {**node.attributes}
        inputs, outputs = ([names.get(n, "") for n in side] for side in (node.inputs, node.outputs))
        if op == "CastLike":  # the evaluator's fails on an attribute that its Cast takes
            attributes["to"] = self._element(node.types[node.inputs[1]].dtype)
            op, inputs = "Cast", inputs[:1]
        made = helper.make_node(op, inputs, outputs, domain=node.domain)
        formals = self._onnx.defs.get_schema(op, node.opset, node.domain).attributes
        for name, value in attributes.items():
            if isinstance(value, np.ndarray):
                value = self._onnx.numpy_helper.from_array(value)
            made.attribute.append(helper.make_attribute(name, value, None, int(formals[name].type)))
        return made

    def _element(self, dtype: np.dtype[Any]) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(dtype))

    def _reseeded(self, original: Any, call: int) -> Any:
        """An evaluator starts from its seed at every call, and so would draw the same again."""
        model = copy.deepcopy(original)
        (seed,) = (a for node in model.graph.node for a in node.attribute if a.name == "seed")
        number = np.random.default_rng([abs(seed.i or int(seed.f)), call]).integers(_SEEDS)
        setattr(seed, "i" if seed.HasField("i") else "f", number)
        return self._reference.ReferenceEvaluator(model)


def _numbered(node: ProviderNode) -> dict[str, str]:
    """New names for its values, so that like nodes share one conversion, which is slow."""
    names = dict.fromkeys(filter(None, (*node.inputs, *node.outputs)))
    return {name: f"value_{number}" for number, name in enumerate(names)}


def _is_padded_plainly(pool: ProviderNode) -> bool:
    """Not at all, or alike on four sides. The evaluator gets other padding of a MaxPool wrong."""
    pads, automatic = pool.attributes.get("pads", ()), pool.attributes.get("auto_pad", "")
    return not automatic.startswith("SAME") and (not any(pads) or pads == pads[:1] * 4)
