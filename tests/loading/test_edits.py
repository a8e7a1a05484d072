"""An edited model fares as the original does in the engine, however it is written or broken."""

import os
from collections import Counter
from random import Random

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import models, need
from support.encodings import Writer, damaged

import ortkit

ROUNDS = int(os.environ.get("ORTKIT_FUZZ_ROUNDS", "250"))
FEED = {"x": np.float32([[0.25, 0.75]])}
OLD, NEW = np.float32([1, 2]), np.float32([10, 20])


def classifier(labels):
    text = isinstance(labels[0], str)
    attribute = {"classlabels_strings" if text else "classlabels_int64s": labels}
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    row = helper.make_map_type_proto(TensorProto.STRING if text else TensorProto.INT64, score)
    y = helper.make_value_info("y", helper.make_sequence_type_proto(row))
    node = models.node("ZipMap", ["x"], ["y"], "n", "about", domain="ai.onnx.ml", **attribute)
    model = models.proto(
        [node], [models.tensor("x", shape=["n", 2])], [y], domains={node.domain: 1}
    )
    model.graph.value_info.append(y)
    return model


def adder(raw):
    x, y = (models.tensor(name, shape=["n", 2]) for name in "xy")
    model = models.proto([models.node("Add", "xw", "y")], [x], [y])
    values = OLD.tobytes() if raw else OLD
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [2], values, raw))
    model.graph.initializer[0].metadata_props.add(key="k", value="v")
    return model


def by_the_engine(data):
    official = need("onnxruntime")
    options = official.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = official.InferenceSession(data, options, enable_fallback=False)
        names = [each.name for each in session.get_outputs()]  # a model may list one twice
        return list(dict(zip(names, session.run(None, FEED), strict=True)).values())
    except UnicodeDecodeError:
        return "unreadable"
    except Exception:
        return None


def by_ortkit(data, **options):
    try:
        return list(
            ortkit.Session(data, threads=1, log_level="fatal", **options).run(FEED).values()
        )
    except ortkit.Error:
        return None


def broken(model):
    for seed in range(ROUNDS):
        random = Random(seed)
        yield seed, damaged(random, Writer(random, odd=0.1 * (seed % 3 == 0)).write(model))


@pytest.mark.parametrize("labels", [(7, -3), ("b", "a")])
def test_zipmap_is_taken_out_of_every_encoding(labels):
    for seed in range(40):
        data = Writer(Random(seed)).write(classifier(labels))
        session = ortkit.Session(data, threads=1)
        assert session.labels == {"y": labels}, seed
        assert (
            [session.run(FEED)["y"]]
            == by_the_engine(data)
            == [[dict(zip(labels, [0.25, 0.75], strict=True))]]
        )


@pytest.mark.parametrize("labels", [(7, -3), ("b", "a")])
def test_a_damaged_classifier_fares_as_in_the_engine(labels):
    ran = Counter()
    for seed, data in broken(classifier(labels)):
        expected, actual = by_the_engine(data), by_ortkit(data)
        if expected != "unreadable":
            np.testing.assert_equal(actual, expected, f"seed {seed}")
        ran[actual is not None] += 1
    assert min(ran[True], ran[False]) > ROUNDS / 20


@pytest.mark.parametrize("raw", [True, False])
def test_a_weight_is_replaced_in_every_encoding(raw):
    for seed in range(40):
        [y] = by_ortkit(Writer(Random(seed)).write(adder(raw)), initializers={"w": NEW})
        assert y.tolist() == (FEED["x"] + NEW).tolist(), seed


@pytest.mark.parametrize("raw", [True, False])
def test_replacing_a_weight_mends_no_damage(raw):
    ran = 0
    for seed, data in broken(adder(raw)):
        if by_ortkit(data, initializers={"w": NEW}) is not None:
            assert by_the_engine(data) is not None, seed
            ran += 1
    assert ran > ROUNDS / 20


def test_a_weight_that_has_no_data_can_be_given_some():
    model = adder(raw=True)
    model.graph.initializer[0].ClearField("raw_data")
    [y] = by_ortkit(model, initializers={"w": NEW})
    assert y.tolist() == (FEED["x"] + NEW).tolist()
