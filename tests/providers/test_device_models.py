"""Whole models give the CPU's results on each device, and their heavy nodes do run there."""

import json

import numpy as np
import pytest
from support import missing, models
from support.devices import provider_of
from support.models import node, tensor

import ortkit
from tools import real_models

pytestmark = pytest.mark.device


def run_on_both(device, model, feed, tmp_path, **options):
    """The device's outputs, the CPU's, and the (op, provider) of each kernel in the trace."""
    with ortkit.Session(model, providers=device, profile=tmp_path / "trace", **options) as session:
        actual = session.run(feed)
        events = json.loads(session.end_profiling().read_text())
    details = [event.get("args", {}) for event in events]
    ran = {(each["op_name"], each["provider"]) for each in details if "provider" in each}
    with ortkit.Session(model) as host:
        return actual, host.run(feed), ran


def test_a_convolutional_model(device, tmp_path):
    random = np.random.default_rng(0)
    shapes = {"k1": (8, 3, 3, 3), "b1": (8,), "k2": (16, 8, 3, 3), "w": (16, 10)}
    weights = {name: random.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    nodes = [
        node("Conv", ["x", "k1", "b1"], ["a"], pads=[1] * 4),
        node("Relu", ["a"], ["b"]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["c", "k2"], ["d"]),
        node("GlobalAveragePool", ["d"], ["e"]),
        node("Flatten", ["e"], ["f"]),
        node("MatMul", ["f", "w"], ["y"]),
    ]
    x, y = tensor("x", shape=[2, 3, 16, 16]), tensor("y", shape=[2, 10])
    feed = {"x": random.normal(size=(2, 3, 16, 16)).astype("f")}
    model = models.build(nodes, [x], [y], weights)
    actual, expected, ran = run_on_both(device, model, feed, tmp_path, cpu_fallback=False)
    np.testing.assert_allclose(actual["y"], expected["y"], atol=1e-4)
    assert {("Conv", provider_of(device)), ("MaxPool", provider_of(device))} <= ran


def test_minilm(device, tmp_path):
    try:
        model = real_models.minilm()
    except real_models.FetchError as error:
        missing(f"A model ({error})")
    ids = np.int64([[101, 7592, 2088, 102]])  # "hello world"
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    actual, expected, ran = run_on_both(device, model, feed, tmp_path)
    name = "last_hidden_state"
    np.testing.assert_allclose(actual[name], expected[name], atol=1e-3)
    assert {provider for op, provider in ran if "MatMul" in op} == {provider_of(device)}
