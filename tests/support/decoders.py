"""Attention over a cache, in each of the forms that exporters write, and numpy's answer."""

import numpy as np

from support import models
from support.models import node, tensor

HEADS, SIZE, LAYERS = 2, 8, 2
FEEDBACK = {
    f"past_key_values.{layer}.{part}": f"present.{layer}.{part}"
    for layer in range(LAYERS)
    for part in ("key", "value")
}
TABLE = np.random.default_rng(0).normal(size=(10, HEADS * SIZE)).astype(np.float32)


def _ports(inputs=(), outputs=()):
    ids, mask = tensor("ids", "int64", ["batch", "new"]), tensor("mask", "int64", ["batch", "all"])
    past = [tensor(name, shape=["batch", HEADS, "past", SIZE]) for name in FEEDBACK]
    present = [tensor(name, shape=["batch", HEADS, "all", SIZE]) for name in FEEDBACK.values()]
    y = tensor("y", shape=["batch", "new", HEADS * SIZE])
    return [ids, mask, *past, *inputs], [y, *present, *outputs]


def _layers():
    """For each: its input, its output, and the names of its past and of its present."""
    for layer in range(LAYERS):
        past = [name for name in FEEDBACK if f".{layer}." in name]
        result = "y" if layer == LAYERS - 1 else f"x{layer + 1}"
        yield f"x{layer}", result, past, [FEEDBACK[name] for name in past]


def grouped(nodes=(), inputs=(), outputs=(), **attributes):
    """With GroupQueryAttention, as onnxruntime-genai's builder writes it. It needs runtime 1.20."""
    graph = [
        node("Gather", ["table", "ids"], ["x0"]),
        node("ReduceSum", ["mask", "axis"], ["counts"], keepdims=0),
        node("Sub", ["counts", "one"], ["last64"]),
        node("Cast", ["last64"], ["last"], to=6),
        node("Shape", ["mask"], ["shape"]),
        node("Gather", ["shape", "one"], ["total64"]),
        node("Cast", ["total64"], ["total"], to=6),
    ]
    attributes |= {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": HEADS}
    for x, result, past, present in _layers():
        reads = [x, x, "x0", *past, "last", "total"]
        graph.append(node("GroupQueryAttention", reads, [result, *present], **attributes))
    weights = {"table": TABLE, "axis": np.int64([1]), "one": np.int64(1)}
    ports = _ports(inputs, outputs)
    return models.build([*graph, *nodes], *ports, weights, domains={"com.microsoft": 1})


def concatenating():
    """With Concat, as optimum writes it. It takes one token a step, and ignores the mask."""
    graph = [node("Gather", ["table", "ids"], ["x0"]), node("Reshape", ["x0", "split"], ["v"])]
    for x, result, past, present in _layers():
        graph += [
            node("Reshape", [x, "split"], [f"{x}q"]),
            node("Concat", [past[0], f"{x}q"], [present[0]], axis=2),
            node("Concat", [past[1], "v"], [present[1]], axis=2),
            node("Transpose", [present[0]], [f"{x}k"], perm=[0, 1, 3, 2]),
            node("MatMul", [f"{x}q", f"{x}k"], [f"{x}dots"]),
            node("Mul", [f"{x}dots", "scale"], [f"{x}scores"]),
            node("Softmax", [f"{x}scores"], [f"{x}weights"]),
            node("MatMul", [f"{x}weights", present[1]], [f"{x}heads"]),
            node("Reshape", [f"{x}heads", "join"], [result]),
        ]
    shapes = {"split": np.int64([0, HEADS, 1, SIZE]), "join": np.int64([0, 1, HEADS * SIZE])}
    weights = {"table": TABLE, "scale": np.float32(SIZE**-0.5), **shapes}
    return models.build(graph, *_ports(), weights)


def scattering(nodes=(), outputs=(), *, rows=4, opset=15, **attributes):
    """next = cache with `row` at `at`, and y = the sum of its rows, picked out by `pick`."""
    graph = [
        node("ScatterND", ["cache", "at", "row"], ["next"], **attributes),
        node("ReduceSum", ["next", "axis"], ["sums"], keepdims=0),
        node("Gather", ["sums", "pick"], ["y"]),
    ]
    cache, after = (tensor(name, shape=[rows, 2]) for name in ("cache", "next"))
    inputs = [cache, tensor("at", "int64", [1]), tensor("row", shape=[2])]
    inputs.append(tensor("pick", "int64", ["n"]))
    ports = inputs, [tensor("y", shape=["n"]), after, *outputs]
    return models.build([*graph, *nodes], *ports, {"axis": np.int64([0])}, opset=opset)


def step(tokens, start):
    """The feed for `tokens[start:]`, when those before are in the cache."""
    return {"ids": np.int64([tokens[start:]]), "mask": np.ones((1, len(tokens)), np.int64)}


def expected(tokens):
    """y for the last of the tokens."""
    x = values = TABLE[list(tokens)].reshape(-1, HEADS, SIZE).swapaxes(0, 1)
    for _ in range(LAYERS):
        weights = np.tril(np.exp(x @ x.swapaxes(1, 2) / np.sqrt(SIZE)))
        x = weights / weights.sum(-1, keepdims=True) @ values
    return x[:, -1].ravel()


def assert_decoded(y, tokens):
    np.testing.assert_allclose(np.asarray(y)[0, -1], expected(tokens), atol=1e-4)
