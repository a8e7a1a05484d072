"""Graphs built with the model editor."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, minor_version, models, run_python

import ortkit
from ortkit import Graph, Node, TensorType

pytestmark = pytest.mark.core

ROWS = TensorType("float32", ["batch", 4])
X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)
W = np.arange(400, dtype=np.float32).reshape(4, 100)


def load(model, **keywords):
    """On a runtime without the editor, the refusal is all there is to test."""
    if minor_version() >= 22:
        return ortkit.Session(model, **keywords)
    with pytest.raises(ortkit.UnsupportedError, match=r"1\.22"):
        ortkit.Session(model, **keywords)
    return pytest.skip("refused, as it should be")


def unary(*nodes, **keywords):
    return Graph(nodes, {"x": ROWS}, {"y": ROWS}, **keywords)


def doubling(source="raw", target="x", inner="t", declared=ROWS, **keywords):
    nodes = [Node("Neg", source, inner, name="n"), Node("Mul", [inner, "w"], target)]
    return Graph(nodes, {source: declared}, {target: declared}, {"w": np.float32(-2)}, **keywords)


def test_a_graph_runs_with_its_nodes_in_any_order():
    weights = W.copy()
    nodes = [Node("LeakyRelu", "t", "y", alpha=0.5), Node("MatMul", ["x", "w"], "t")]
    result = TensorType("float32", ["batch", 100])
    graph = Graph(nodes, {"x": ROWS}, {"y": result}, {"w": weights})
    weights[:] = 0
    copy = pickle.loads(pickle.dumps(graph))
    assert (copy, hash(copy)) == (graph, hash(graph))
    session = load(copy)
    del graph, copy
    gc.collect()
    assert (session.inputs["x"], session.outputs["y"]) == (ROWS, result)
    assert_same(session.run({"x": X})["y"], np.maximum(X @ W, X @ W / 2))


@pytest.mark.parametrize("size", [0, 1, 127, 128, 100_001])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", ">f4", ml_dtypes.bfloat16])
def test_initializers_of_any_size(size, dtype):
    weight = (np.arange(2 * size) % 7).astype(dtype)[::2]
    outputs = {"y": TensorType("float32", [size])}
    graph = Graph([Node("Cast", "w", "y", to=1)], {}, outputs, {"w": weight})
    assert_same(load(graph).run({})["y"], weight.astype(np.float32))


def test_packed_initializers():
    weight = np.array([-8, 7, 3], ml_dtypes.int4)
    node, outputs = Node("DequantizeLinear", ["w", "s"], "y"), {"y": TensorType("float32", [3])}
    graph = Graph([node], {}, outputs, {"w": weight, "s": np.float32(2)})
    assert_same(load(graph).run({})["y"], np.float32([-16, 14, 6]))


@pytest.mark.parametrize(
    ("attribute", "value", "expected"),
    [
        ("value_int", -(2**63), np.array(-(2**63))),
        ("value_ints", [1, 2], np.array([1, 2])),
        ("value_ints", [], np.zeros(0, np.int64)),
        ("value_float", 0.5, np.array(0.5, np.float32)),
        ("value_floats", [1, 0.5], np.float32([1, 0.5])),
        ("value_string", "é\0b", np.array("é\0b", object)),
        ("value_string", "", np.array("", object)),
        ("value_strings", ["a", b"", "é"], np.array(["a", "", "é"], object)),
        ("value", W, W),
    ],
)
def test_every_kind_of_attribute(attribute, value, expected):
    outputs = {"y": TensorType(expected.dtype, expected.shape)}
    graph = Graph([Node("Constant", [], "y", **{attribute: value})], {}, outputs)
    assert_same(load(graph).run({})["y"], expected)


@pytest.mark.parametrize("value", [{"value_string": "a"}, {"value_ints": [1]}, {"value": X}])
def test_a_constant_that_nothing_reads(value):
    nodes = [Node("Constant", [], "idle", **value), Node("Neg", "raw", "x")]
    graph = Graph(nodes, {"raw": ROWS}, {"x": ROWS})
    assert_same(load(graph).run({"raw": X})["x"], -X)
    joined = graph.before(models.unary("Neg", shape=ROWS.shape))
    assert_same(load(joined).run({"raw": X})["y"], X)


def test_split_may_skip_an_output():
    load(doubling())
    code = """
        half, whole = (ortkit.TensorType("float32", [size]) for size in (1, 2))
        node = ortkit.Node("Split", "x", ["", "y"], num_outputs=2)
        graph = ortkit.Graph([node], {"x": whole}, {"y": half})
        print(ortkit.Session(graph).run({"x": [1, 2]})["y"])
    """
    assert run_python(code) == "[2.]\n"


def test_constant_of_shape_and_skipped_inputs():
    graph = unary(
        Node("Shape", "x", "shape"),
        Node("ConstantOfShape", "shape", "c", value=np.float32([3])),
        Node("Add", ["x", "c"], "sum"),
        Node("Clip", ["sum", "", "top"], "y"),
        initializers={"top": np.float32(4)},
    )
    assert_same(load(graph).run({"x": X})["y"], np.minimum(X + 3, 4))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (unary, "one or more"),
        (lambda: unary(Node("Relu", "xx", "y")), "reads 'xx'"),
        (lambda: unary(Node("Relu", "x", "z")), "no node computes"),
        (lambda: unary(Node("Relu", "x", "y"), Node("Neg", "x", "y")), "more than once"),
        (lambda: unary(Node("Relu", "t", "y"), Node("Neg", "y", "t")), "cycle"),
        (lambda: unary(Node("Relu", "x", "y"), initializers={"s": ["a"]}), "strings"),
        (lambda: unary(Node("Relu", "x", "y"), opsets=0), "opset"),
        (lambda: doubling(declared=TensorType("float32")), "rank"),
        (lambda: doubling(declared=TensorType("float32", [-1])), "not a size"),
        (lambda: doubling(declared=ortkit.SequenceType(ROWS)), "only a TensorType"),
        (lambda: Node("Sum", ["x", ""], "y"), "optional"),
        (lambda: Node("Relu", "x", []), "no output"),
        (lambda: Node("Constant", [], "y"), "one attribute"),
        (lambda: Node("Relu", "x\0", "y"), "NUL"),
        (lambda: Node("Op", "x", "y", a=None), "attribute 'a'"),
        (lambda: Node("Op", "x", "y", a=2**63), "out of range"),
        (lambda: Node("Op", "x", "y", a=1e300), "attribute 'a'"),
        (lambda: Node("Op", "x", "y", a=[1, "b"]), "mixes"),
        (lambda: Node("Op", "x", "y", a=["b\0"]), "NUL"),
    ],
)
def test_mistakes_are_refused_at_once(make, message):
    with pytest.raises(ortkit.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Rellu", "x", "y"), "Rellu"),
        (Node("Add", "x", "y"), "input"),
        (Node("Add", ["x", ""], "y"), "input"),
        (Node("LeakyRelu", "x", "y", alpha=1), "alpha"),
        (Node("LeakyRelu", "x", "y", alfa=0.5), "alfa"),
        (Node("Cast", "x", "y", to=7), "int64"),
        (Node("Transpose", "x", "y", perm=np.array([1, 0])), "tolist"),
    ],
)
def test_nodes_that_do_not_fit_their_operator(node, message):
    load(doubling())
    with pytest.raises(ortkit.Error, match=message):
        ortkit.Session(unary(node))


@pytest.mark.parametrize("stored", ["bytes", "path", "external"])
def test_before_a_model_that_uses_the_same_inner_names(stored, tmp_path):
    model = models.matmul(W)
    if stored == "external":
        model = models.save_with_external_data(model, tmp_path / "m.onnx")
    elif stored == "path":
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        model = tmp_path / "m.onnx"
    session = load(pickle.loads(pickle.dumps(doubling(inner="y").before(model))))
    assert (list(session.inputs), list(session.outputs)) == (["raw"], ["y"])
    assert_same(session.run({"raw": X})["y"], 2 * X @ W)


@pytest.mark.parametrize("shape", [("batch", 4), None])
def test_other_inputs_are_kept_and_may_be_shared(shape):
    model = models.sum_and_difference(shape)
    session = load(doubling(target="a").before(model))
    assert list(session.inputs) == ["raw", "b"]
    assert session.inputs["b"].shape == shape
    assert_same(session.run({"raw": X, "b": X + 1})["difference"], X - 1)
    assert_same(load(doubling("b", "a").before(model)).run({"b": X})["sum"], 3 * X)


def test_overridable_initializers_stay_so():
    session = load(doubling().before(models.matmul(W, overridable=True)))
    assert_same(session.run({"raw": X})["y"], 2 * X @ W)
    assert_same(session.run({"raw": X, "w": -W})["y"], -2 * X @ W)


def test_a_domain_that_the_model_lacks():
    node = Node("Scaler", "raw", "x", domain="ai.onnx.ml", offset=[1.0], scale=[2.0])
    session = load(Graph([node], {"raw": ROWS}, {"x": ROWS}).before(models.relu()))
    assert_same(session.run({"raw": X})["y"], np.maximum(2 * X - 2, 0))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (doubling(target="xx"), "has no input 'xx'"),
        (doubling(source="y"), "already uses"),
        (doubling(declared=TensorType("float32", [2, 5])), "in the graph, but"),
        (doubling(opsets=13), "opset 13"),
    ],
)
def test_joints_that_do_not_fit(graph, message):
    load(doubling())
    with pytest.raises(ortkit.InputError, match=message):
        ortkit.Session(graph.before(models.relu()))


def column_peaks(shape):
    """Its inner values have either axis's size, so they must not share memory."""
    nodes = [
        Node("ReduceMax", "raw", "rows", axes=[1], keepdims=0),
        Node("Neg", "rows", "negated"),
        Node("ReduceMin", "negated", "least", keepdims=0),
        Node("Add", ["raw", "least"], "x"),
        Node("ReduceMax", "x", "columns", axes=[0], keepdims=0),
        Node("Neg", "columns", "flipped"),
        Node("Abs", "flipped", "y"),
    ]
    outputs = {"y": TensorType("float32", shape[1:])}
    return Graph(nodes, {"raw": TensorType("float32", shape)}, outputs, opsets=17)


@pytest.mark.parametrize("shape", [("batch", "time"), ("batch", None), (2, "time")])
def test_each_free_axis_keeps_its_own_name(shape):
    graph = column_peaks(shape)
    sessions = [load(graph)]
    if minor_version() >= 25:
        sessions.append(ortkit.Session(ortkit.compile_model(graph)))
    for session in sessions:
        assert session.inputs["raw"].shape == shape
        assert_same(session.run({"raw": X})["y"], X.max() - X.max(axis=0))


def test_free_axes_keep_their_names_before_a_model_with_external_data(tmp_path):
    series = TensorType("float32", ["batch", "width"])
    model = models.save_with_external_data(models.matmul(W), tmp_path / "m.onnx")
    session = load(doubling(declared=series).before(model))
    assert session.inputs["raw"] == series
    assert_same(session.run({"raw": X})["y"], 2 * X @ W)


def test_saving_what_was_built(tmp_path):
    nodes, outputs = [Node("MatMul", ["raw", "w"], "y")], {"y": TensorType("float32", [None, 100])}
    whole = Graph(nodes, {"raw": ROWS}, outputs, {"w": 2 * W})
    for index, model in enumerate([whole, doubling().before(models.matmul(W))]):
        path = tmp_path / f"{index}.onnx"
        load(model, optimize="basic", save_optimized=path).close()
        assert_same(ortkit.Session(path).run({"raw": X})["y"], 2 * X @ W)
