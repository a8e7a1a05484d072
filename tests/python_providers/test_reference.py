"""The provider "reference", as a fallback and alone, and the example of a provider."""

import logging
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import TESTS, assert_same, models, need, op_models, since
from support.python_providers import Nested

import ortkit

FALLBACK = ["cpu", "reference"]
REFERENCE = "ReferenceExecutionProvider"
DIGITS = TESTS.parent / "examples" / "digits"
MIXED = onnx.parser.parse_model(
    """<ir_version: 9, opset_import: ["": 20]>
    test (double[1, 1, 3] x, int16[2] i, float16[2] h, float[2] f)
        => (double[1, 1, 2] y, int16[2] j, float16[2] k, float[2] g, float[2] m)
        <double[1, 1, 2] w = {1, 10}> {
        [wide] c = Conv(x, w) y = Neg(c) j = Relu(i) k = Sin(h) g = Relu(f) m = Mish(f)}"""
).SerializeToString()
FEED = {"x": [[[1, 2, 3]]], "i": [-4, 5], "h": [0.5, 1], "f": [-1, 1]}


def test_only_what_the_engine_cannot_run_falls_back(caplog):
    with pytest.raises(ortkit.UnimplementedError, match=r"With providers=\['cpu', 'reference'\]"):
        ortkit.Session(MIXED)
    caplog.clear()
    with caplog.at_level(logging.WARNING, "ortkit"):
        session = ortkit.Session(MIXED, providers=FALLBACK)
        ortkit.Session(MIXED, providers=FALLBACK, log_level="error")
    assert sorted(caplog.messages) == [
        f"The CPU has no kernel for {node}, so it runs in Python, on {REFERENCE}."
        for node in ("the Conv node 'wide' (float64)", "the Relu node that makes 'j' (int16)")
    ]
    assert session.providers == ("CPUExecutionProvider", REFERENCE)
    for each in (session, pickle.loads(pickle.dumps(session))):
        results = each.run(FEED)
        assert_same(results["y"], np.float64([[[-21, -32]]]))
        assert_same(results["j"], np.int16([0, 5]))


def test_any_provider_after_the_cpu_is_offered_just_those():
    """The engine computes Sin of float16 in float32, and builds Mish from other operators."""
    provider = Nested(lambda node: False)
    ortkit.Session(MIXED, providers=["cpu", provider, "reference"])
    assert {node.outputs[0] for node in provider.nodes} == {"c", "j"}


def test_custom_ops_and_the_models_functions_stay_with_the_cpu():
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 20, "test": 1, "own": 1]>
        test (float[3] x) => (float[3] y) {a = test.F(x) y = own.G(a)}
        <domain: "own", opset_import: ["": 20]> G(p) => (q) {q = Neg(p)}"""
    ).SerializeToString()
    provider = Nested()
    session = ortkit.Session(model, providers=["cpu", provider], ops=op_models.AddOne)
    assert_same(session.run({"x": op_models.X})["y"], -(op_models.X + 1))
    assert provider.nodes == []


@pytest.mark.parametrize("op", ["Bernoulli", "Dropout"])
def test_a_seeded_node_draws_anew_in_each_run_and_repeats_after_a_load(op):
    weights = {"ratio": np.float32(0.5), "training": True} if op == "Dropout" else {}
    node, values = models.node(op, ["x", *weights], ["y"]), ([models.tensor(n)] for n in "xy")
    model = models.build([node], *values, weights)

    def draws():
        function = ortkit.Session(model, providers="reference", seed=1).function()
        return [function(np.full(64, 0.5, "f")).tobytes() for _ in range(3)]

    assert draws() == draws() and len(set(draws())) == 3


def test_casting_like_another_value():
    x, like, y = models.tensor("x"), models.tensor("like", "int8"), models.tensor("y", "int8")
    node = models.node("CastLike", ["x", "like"], ["y"])
    session = ortkit.Session(models.build([node], [x, like], [y], opset=23), providers="reference")
    assert_same(session.run({"x": [2.5], "like": [0]})["y"], np.int8([2]))


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, "Softmax(x)"),
        (12, "LogSoftmax<axis = 2>(x)"),
        (11, "Hardmax(x)"),
        (11, "BatchNormalization(x, w, w, w, w)"),
        (13, "DequantizeLinear(q, w)"),
        (9, "Upsample(x, scales)"),
    ],
)
def test_a_node_keeps_the_meaning_of_its_opset(opset, node):
    model = onnx.parser.parse_model(
        f"""<ir_version: 7, opset_import: ["": {opset}]>
        test (float[1, 2, 3, 4] x, int8[1, 2] q) => (float[] y)
            <float[2] w = {{1, 2}}, float[4] scales = {{1, 1, 2, 2}}> {{y = {node}}}"""
    ).SerializeToString()
    feed = {"x": np.random.default_rng(0).random((1, 2, 3, 4), "f"), "q": [[3, -4]]}
    result = ortkit.Session(model, providers="reference", cpu_fallback=False).run(feed)["y"]
    np.testing.assert_allclose(result, ortkit.Session(model).run(feed)["y"], atol=1e-6)


@pytest.mark.parametrize(
    "padding",
    [{"pads": [0, 0, 1, 1]}, {"pads": [1] * 4}, {"auto_pad": "SAME_LOWER", "strides": [2, 2]}],
)
def test_a_padded_max_pool_is_right(padding):
    node = models.node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2], **padding)
    model = models.build([node], [models.tensor("x")], [models.tensor("y")])
    feed = {"x": np.random.default_rng(0).random((1, 1, 5, 5), "f")}
    result = ortkit.Session(model, providers="reference").run(feed)["y"]
    assert_same(result, ortkit.Session(model).run(feed)["y"])


@pytest.mark.parametrize("declared", ["n, 1, width", "1, 1, 2"])
def test_it_runs_a_model_that_declares_a_wrong_shape_as_the_engine_would(declared):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 20]>
        test (double[n, 1, width] x) => (double[{declared}] y) <double[1, 1, 2] w = {{1, 10}}> {{
        y = Conv(x, w)}}"""
    ).SerializeToString()
    result = ortkit.Session(model, providers=FALLBACK).run({"x": [[[1, 2, 3]]] * 2})["y"]
    assert_same(result, np.float64([[[21, 32]]] * 2))


def test_alone_it_runs_the_whole_model():
    feed = {"pixels": np.load(DIGITS / "samples.npy")}
    session = ortkit.Session(DIGITS / "digits.onnx", providers="reference", cpu_fallback=False)
    expected = ortkit.Session(DIGITS / "digits.onnx").run(feed)
    for name, result in session.run(feed).items():
        np.testing.assert_allclose(result, expected[name], rtol=1e-4, atol=1e-6)


def test_alone_it_gets_tree_ensembles_and_leaves_what_it_lacks():
    since(24)
    trees = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 15, "ai.onnx.ml": 1, "com.microsoft": 1]>
        test (float[n, 1] x) => (float[n, 1] y) {
        t = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
            nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0], nodes_values = [0.5, 0.0, 0.0],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
            nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
            target_ids = [0, 0], target_weights = [0.0, 20.0]>(x)
        y = com.microsoft.Gelu(t)}"""
    ).SerializeToString()
    session = ortkit.Session(trees, providers="reference")
    assert_same(session.run({"x": [[0], [1]]})["y"], np.float32([[0], [20]]))
    assert {each.op: each.provider[:3] for each in session.placement} == {
        "TreeEnsembleRegressor": "Ref",
        "Gelu": "CPU",
    }


def test_the_command_compares_the_engine_with_it():
    flags = ["--provider", "reference", "--provider", "cpu"]
    command = [sys.executable, "-m", "ortkit", "compare", DIGITS / "digits.onnx", *flags]
    assert "Reference+CPU" in subprocess.check_output(command, text=True, timeout=120)


def test_the_example_fuses_a_chain(monkeypatch):
    need("numba")
    monkeypatch.syspath_prepend(TESTS.parent / "examples")
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 20]>
        test (float[n, 1] x) => (float[n, 1] a, float[n, 2] y)
            <float two = {2}, float[2] w = {1, -15}> {
            a = Mul(x, two) b = Sub(a, w) c = Abs(b) y = Sqrt(c)}"""
    ).SerializeToString()
    providers = [need("fuse_with_numba").Fusing()]
    session = ortkit.Session(model, providers=providers, cpu_fallback=False)
    a, y = session.run({"x": [[5]]}).values()
    assert_same(a, np.float32([[10]]))
    assert_same(y, np.float32([[3, 5]]))
