"""Small networks with random weights, of each kind that can be quantized, and samples for them."""

import numpy as np
from onnx import helper
from onnx.helper import make_node as node

from support import models


def weights(seed=0, **shapes):
    """Scaled so that values keep their size from layer to layer."""
    random = np.random.default_rng(seed)
    return {
        name: np.float32(random.normal(size=shape) / np.sqrt(_inputs_of(shape)))
        for name, shape in shapes.items()
    }


def _inputs_of(shape):
    return np.prod(shape[1:]) if len(shape) > 2 else shape[0]


def feeds(shape, count=32, seed=0):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(count)]


def network(nodes, tensors, shape, *, dtype="float32", more=(), **keywords):
    inputs = [models.tensor("x", dtype, shape), *more]
    return models.proto(nodes, inputs, [models.tensor("y")], tensors, **keywords)


def perceptron(width=128, **keywords):
    nodes = [
        node("MatMul", ["x", "a"], ["p"], "first"),
        node("Relu", ["p"], ["q"]),
        node("Gemm", ["q", "b", "c"], ["r"], "second", transB=1, alpha=0.5, beta=2.0),
        node("Tanh", ["r"], ["s"]),
        node("MatMul", ["s", "d"], ["y"], "third"),
    ]
    tensors = weights(a=(65, width), b=(width, width), c=(width,), d=(width, 40))
    return network(nodes, tensors, ["n", 65], **keywords)


def residual(**keywords):
    """With every operator that stays in bytes, and one that does not."""
    nodes = [
        node("Conv", ["x", "stem", "bias"], ["a"], "stem", pads=[1] * 4),
        node("Relu", ["a"], ["b"]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["c", "inner"], ["d"], "inner", pads=[1] * 4),
        node("Add", ["c", "d"], ["e"]),
        node("Relu", ["e"], ["f"]),
        node("Conv", ["f", "depthwise"], ["g"], "depthwise", group=32),
        node("Clip", ["g", "low", "high"], ["h"]),
        node("Conv", ["h", "grouped", "bias"], ["i"], "grouped", group=2),
        node("Tanh", ["i"], ["j"]),
        node("Conv", ["j", "last"], ["y"], "last"),
    ]
    tensors = weights(
        stem=(32, 3, 3, 3),
        bias=(32,),
        inner=(32, 32, 3, 3),
        depthwise=(32, 1, 3, 3),
        grouped=(32, 16, 1, 1),
        last=(64, 32, 3, 3),
    )
    tensors["stem"] *= np.float32(np.geomspace(0.3, 3, 32))[:, None, None, None]
    bounds = {"low": np.float32(0), "high": np.float32(1.5)}
    return network(nodes, tensors | bounds, ["n", 3, "h", "w"], **keywords)


def embedder():
    nodes = [node("Gather", ["table", "x"], ["e"], "table"), node("MatMul", ["e", "w"], ["y"], "w")]
    return network(nodes, weights(table=(500, 64), w=(64, 64)), ["n", "t"], dtype="int64")


def branching():
    """One branch has its own weights, and the other uses the outer graph's, in a loop."""
    tensors = weights(own=(64, 64), outer=(64, 64))
    own = models.proto([node("MatMul", ["x", "own"], ["p"], "then")], [], [models.tensor("p")])
    own.graph.initializer.extend(
        models.proto([], [], [], {"own": tensors.pop("own")}).graph.initializer
    )
    steps = [
        node("MatMul", ["v", "outer"], ["next"], "looped"),
        node("Identity", ["on"], ["still"]),
    ]
    flags = [models.tensor(name, bool, []) for name in ("on", "still")]
    inputs = [models.tensor("i", "int64", []), flags[0], models.tensor("v")]
    body = helper.make_graph(steps, "body", inputs, [flags[1], models.tensor("next")])
    loop = [node("Loop", ["twice", "", "x"], ["q"], body=body)]
    looping = helper.make_graph(loop, "else", [], [models.tensor("q")])
    choice = node("If", ["go"], ["y"], then_branch=own.graph, else_branch=looping)
    more = [models.tensor("go", bool, [])]
    return network([choice], tensors | {"twice": np.int64(2)}, ["n", 64], more=more)
