"""Small models as bytes. IR version and opset are pinned, so that 1.10 loads them by default."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.helper import make_node as node


def tensor(name, dtype="float32", shape=None):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def proto(nodes, inputs, outputs, weights=None, *, opset=15, ir=8, domains=None):
    initializers = [numpy_helper.from_array(np.asarray(w), n) for n, w in (weights or {}).items()]
    opsets = [helper.make_opsetid(*pair) for pair in {"": opset, **(domains or {})}.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir)


def build(*arguments, **keywords):
    return proto(*arguments, **keywords).SerializeToString()


def unary(op, dtype="float32", shape=None, **keywords):
    """y = op(x)"""
    x, y = tensor("x", dtype, shape), tensor("y", dtype, shape)
    return build([node(op, ["x"], ["y"])], [x], [y], **keywords)


def identity(dtype="float32", shape=None, **keywords):
    return unary("Identity", dtype, shape, **keywords)


def relu(shape=("batch", 4), **keywords):
    return unary("Relu", "float32", shape, **keywords)


def passthrough(type_proto, **keywords):
    """No node at all: the input `x` is the output, so it works for any type."""
    value = helper.make_value_info("x", type_proto)
    return build([], [value], [value], **keywords)


def sum_and_difference(shape=("n",)):
    nodes = [node("Add", ["a", "b"], ["sum"]), node("Sub", ["a", "b"], ["difference"])]
    a, b, total, difference = (tensor(n, shape=shape) for n in ("a", "b", "sum", "difference"))
    return build(nodes, [a, b], [total, difference])


def matmul(weights, *, overridable=False):
    """y = x @ w, as a ModelProto."""
    inputs = [tensor("x", shape=["batch", weights.shape[0]])]
    inputs += [tensor("w", shape=weights.shape)] * overridable
    y = tensor("y", shape=["batch", weights.shape[1]])
    return proto([node("MatMul", ["x", "w"], ["y"])], inputs, [y], {"w": weights})


def save_with_external_data(model, path, location="weights.bin"):
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return path


def gather():
    """y = [10, 20, 30][i]: an index out of range fails inside the kernel."""
    table = {"table": np.float32([10, 20, 30])}
    i, y = tensor("i", "int64", ["n"]), tensor("y", shape=["n"])
    return build([node("Gather", ["table", "i"], ["y"])], [i], [y], table)


def counting_loop():
    """y = x + steps, one at a time: it runs for as long as it is told to, and can be stopped."""
    body = helper.make_graph(
        [node("Identity", ["go"], ["again"]), node("Add", ["before", "one"], ["after"])],
        "body",
        [tensor("step", "int64", []), tensor("go", "bool", []), tensor("before", "float64", [1])],
        [tensor("again", "bool", []), tensor("after", "float64", [1])],
    )
    return build(
        [node("Loop", ["steps", "true", "x"], ["y"], body=body)],
        [tensor("x", "float64", [1]), tensor("steps", "int64", [])],
        [tensor("y", "float64", [1])],
        {"one": np.ones(1), "true": np.array(True)},
    )
