"""The models that the suites run, each with one realistic feed."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tools import real_models

Shapes = dict[str, list[int | str]]


@dataclass(frozen=True)
class Workload:
    name: str
    model: bytes
    feed: dict[str, np.ndarray]


def relu() -> Workload:
    model = build([helper.make_node("Relu", ["x"], ["y"])], {"x": [1, 4]}, {"y": [1, 4]})
    return Workload("Relu, 1x4", model, {"x": _noise(1, 4)})


def three_layers() -> Workload:
    nodes, weights = [], {}
    for i, (width_in, width_out) in enumerate(pairwise([32, 64, 64, 8])):
        weights |= {f"w{i}": _noise(width_in, width_out), f"b{i}": _noise(width_out)}
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"h{i}"]))
        nodes.append(helper.make_node("Relu", [f"h{i}"], [f"x{i + 1}"]))
    model = build(nodes, {"x0": ["batch", 32]}, {"x3": ["batch", 8]}, weights)
    return Workload("Three layers, one row", model, {"x0": _noise(1, 32)})


def many_inputs() -> Workload:
    numbers = range(32)
    model = build(
        [helper.make_node("Relu", [f"x{i}"], [f"y{i}"]) for i in numbers],
        {f"x{i}": [1, 4] for i in numbers},
        {f"y{i}": [1, 4] for i in numbers},
    )
    return Workload("32 inputs and outputs", model, {f"x{i}": _noise(1, 4) + i for i in numbers})


def silero() -> Workload:
    feed = {
        "input": _noise(1, 576) / 10,
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": np.array(16000, np.int64),
    }
    return Workload("Silero VAD, one frame", real_models.silero_vad().read_bytes(), feed)


def minilm() -> Workload:
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 16), np.int64)
    feed = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }
    return Workload("MiniLM, 16 tokens", real_models.minilm().read_bytes(), feed)


def build(
    nodes: list[onnx.NodeProto],
    inputs: Shapes,
    outputs: Shapes,
    weights: dict[str, np.ndarray] | None = None,
) -> bytes:
    """A float32 model, in a format old enough for every supported runtime."""

    def declare(shapes: Shapes) -> list[onnx.ValueInfoProto]:
        element = onnx.TensorProto.FLOAT
        return [helper.make_tensor_value_info(n, element, shape) for n, shape in shapes.items()]

    initializers = [numpy_helper.from_array(w, name) for name, w in (weights or {}).items()]
    graph = helper.make_graph(nodes, "benchmark", declare(inputs), declare(outputs), initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)])
    return model.SerializeToString()


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
