"""The OpenVINO provider of onnxruntime-openvino, on the processor."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import TESTS, assert_same, models, run_python

from ortkit import Provider, ProviderError, Session, Tensor, compat

pytestmark = pytest.mark.skipif(
    not os.environ.get("ORTKIT_TEST_OPENVINO"), reason="needs scripts/platform openvino"
)

OPENVINO = "OpenVINOExecutionProvider"
EXACT = Provider("openvino", device_type="CPU", precision="FP32")
DIGITS = TESTS.parent / "examples/digits/digits.onnx"
X = np.float32([[-1, 2, -3, 4]])
Y = np.maximum(X, 0)


def load(model, **options):
    return Session(model, providers=EXACT, cpu_fallback=False, **options)


def assert_agrees_with_the_cpu(session, model, feed, tolerance):
    actual = session.run(feed)
    for name, expected in Session(model).run(feed).items():
        np.testing.assert_allclose(actual[name], expected, atol=tolerance)


def test_the_package_is_found(runtime):
    assert runtime.origin == "onnxruntime-openvino package"


@pytest.mark.parametrize("providers", ["openvino", "auto", [OPENVINO, "cpu"], EXACT], ids=str)
def test_ways_to_ask_for_it(providers):
    session = Session(models.relu(), providers=providers)
    assert [node.provider for node in session.placement] == [OPENVINO]
    assert_same(session.run({"x": X})["y"], Y)


@pytest.mark.parametrize("value", [True, False])
def test_a_boolean_option(value):
    provider = Provider("openvino", optional=True, device_type="CPU", disable_dynamic_shapes=value)
    session = Session(models.relu(), providers=provider)
    assert session.providers[0] == OPENVINO
    assert_same(session.run({"x": X})["y"], Y)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"device_type": "GPU.9"}, "GPU.9 is not available"),
        ({"disable_dynamic_shapes": "maybe"}, "disable_dynamic_shapes should be a boolean"),
        ({"nonsense": 1}, "an option or its device was refused"),
    ],
)
def test_a_refusal_gives_its_reason_and_no_advice_to_install(options, reason):
    with pytest.raises(ProviderError, match=reason) as raised:
        Session(models.relu(), providers=("openvino", options))
    assert "onnxruntime-openvino" not in str(raised.value)


def test_changing_and_empty_shapes_by_every_route():
    session = load(models.relu())
    function, binding = session.function(), session.bind()
    routes = [
        lambda x: session.run({"x": x})["y"],
        lambda x: asyncio.run(session.run_async({"x": x}))["y"],
        lambda x: function(x, out=np.empty_like(x)),
        lambda x: binding.bind({"x": x}).run()["y"].numpy(),
        function,
    ]
    inputs = [step * np.tile(X, (rows, 1)) for step, rows in enumerate([2, 2, 0, 5000, 5000], 1)]
    results = [(route(x), x) for route in routes for x in inputs]
    for result, x in results:  # no later run has overwritten one
        assert_same(result, np.maximum(x, 0))


def test_a_stream():
    stream = load(models.sum_and_difference()).stateful({"a": "sum"}, {"a": [1, 2]})
    assert [stream.run({"b": [1, 1]})["difference"][0] for _ in range(4)] == [0, 1, 2, 3]


def test_threads():
    inputs = [step * np.tile(X, (step % 7 + 1, 1)) for step in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(load(models.relu()).function(), inputs), strict=True):
            assert_same(result, np.maximum(x, 0))


def test_a_pickle_and_the_cache(tmp_path):
    (tmp_path / "relu.onnx").write_bytes(models.relu())
    for _ in range(2):
        session = pickle.loads(pickle.dumps(load(tmp_path / "relu.onnx", cache=tmp_path / "cache")))
        assert session.providers[0] == OPENVINO
        assert_same(session.run({"x": X})["y"], Y)


def test_it_has_no_memory_of_its_own():
    with pytest.raises(ProviderError, match="computes in host memory"):
        Tensor(X, device="openvino")


def test_a_forked_child_is_refused_and_the_parent_exits():
    code = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        session = ortkit.Session(models.relu(), providers="openvino")
        feed = {"x": np.float32([[-1, 2, -3, 4]])}
        session.run(feed)
        if not os.fork():
            try:
                session.run(feed)
            except ortkit.ProviderError as error:
                os._exit("spawn" not in str(error))
            os._exit(2)
        print(os.wait()[1], session.run(feed)["y"].sum())
    """
    assert run_python(code) == "0 6.0\n"


def test_the_official_interface():
    options = {"device_type": "CPU", "disable_dynamic_shapes": True}
    session = compat.InferenceSession(models.relu(), providers=[(OPENVINO, options)])
    assert session.get_providers()[0] == OPENVINO
    assert_same(session.run(None, {"x": X})[0], Y)


def test_the_digits_model():
    session = Session(DIGITS, providers=EXACT)
    assert {node.provider for node in session.placement} == {OPENVINO}
    ((name, declared),) = session.inputs.items()
    pixels = np.random.default_rng(0).uniform(0, 16, (10, *declared.shape[1:])).astype("f")
    assert_agrees_with_the_cpu(session, DIGITS, {name: pixels}, 1e-5)


def test_the_command():
    provider = "openvino:device_type=CPU,precision=FP32"
    command = [sys.executable, "-m", "ortkit", "compare", DIGITS, "--json"]
    sides = ["--provider", "cpu", "--provider", provider]
    report = json.loads(subprocess.check_output([*command, *sides], timeout=120))
    assert report["b"]["providers"][0] == OPENVINO


@pytest.mark.slow
def test_minilm(real_model):
    model, ids = real_model("minilm"), np.int64([[101, 7592, 2088, 102]])  # "hello world"
    session = Session(model, providers=EXACT)
    assert {node.provider for node in session.placement if "MatMul" in node.op} == {OPENVINO}
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    assert_agrees_with_the_cpu(session, model, feed, 1e-3)
