import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_same, models, need

import ortkit

pytestmark = pytest.mark.core

SCORES = np.float32([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]])


def classifier(labels, *, also=()):
    text = isinstance(labels[0], str)
    attribute = {"classlabels_strings" if text else "classlabels_int64s": labels}
    key = TensorProto.STRING if text else TensorProto.INT64
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    rows = helper.make_sequence_type_proto(helper.make_map_type_proto(key, score))
    nodes = [
        models.node("Abs", ["x"], ["scores"]),
        models.node("ZipMap", ["scores"], ["p"], domain="ai.onnx.ml", **attribute),
    ]
    outputs = [helper.make_value_info("p", rows), *map(models.tensor, also)]
    return models.build(nodes, [models.tensor("x")], outputs, domains={"ai.onnx.ml": 1})


@pytest.mark.parametrize("labels", [[0, 1, 2], [7, -1, 3], ["b", "ä", "a"], ["a", "b", "a"]])
@pytest.mark.parametrize("x", [SCORES, SCORES[0], SCORES[:1]])
def test_the_same_dictionaries_as_the_official_package(labels, x):
    model = classifier(labels, also=["scores"])
    expected = need("onnxruntime").InferenceSession(model).run(["p"], {"x": x})[0]
    session = ortkit.Session(model)
    assert session.labels == {"p": tuple(labels)}
    assert isinstance(session.outputs["p"].element, ortkit.MapType)
    bound = session.bind({"x": x}).run()["p"]
    for rows in (session.run({"x": x})["p"], session.function()(x)[0], bound):
        assert [list(row.items()) for row in rows] == [list(row.items()) for row in expected]
        assert {type(value) for row in rows for value in row.values()} == {float}


def test_the_tensor_and_its_labels():
    session = pickle.loads(pickle.dumps(ortkit.Session(classifier(["x", "y", "z"]), zipmap=False)))
    assert session.outputs["p"] == ortkit.TensorType("float32", [None, 3])
    assert session.labels["p"] == ("x", "y", "z")
    assert_same(session.run({"x": SCORES})["p"], SCORES)


def test_no_rows_and_too_few_columns():
    function = ortkit.Session(classifier([0, 1, 2])).function()
    assert function(SCORES[:0]) == []
    with pytest.raises(ortkit.InvalidArgumentError, match="3 labels"):
        function(SCORES[:, :2])


def test_a_saved_model_keeps_its_zipmap(tmp_path):
    for name in ("saved.onnx", "saved.ort"):
        ortkit.Session(classifier([0, 1, 2]), save_optimized=tmp_path / name)
        rows = ortkit.Session(tmp_path / name).run({"x": SCORES})["p"]
        assert rows[1] == {0: 0.5, 1: 0.25, 2: 0.25}
    with pytest.raises(ortkit.OptionError, match="zipmap=False cannot apply to 'p'"):
        ortkit.Session(tmp_path / "saved.ort", zipmap=False)
