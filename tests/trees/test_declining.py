"""What stays with the engine, and that what it refuses is still refused."""

import logging

import numpy as np
import pytest
from onnx import helper
from support import forests, models, run_python, since
from support.forests import Leaf, Split, on_kernel

import ortkit

pytestmark = pytest.mark.core

ROWS = {"x": np.float32([[0, 1], [0.5, 1], [2.5, 9]])}


def with_attributes(**changes):
    attributes = {"n_targets": 1, **forests.older_attributes(forests.stumps()), **changes}
    return forests.proto("TreeEnsembleRegressor", attributes, opset=1)


def in_a_function():
    model = forests.regressor()
    opsets, body = list(model.opset_import), [model.graph.node.pop()]
    model.functions.append(helper.make_function("own", "F", ["x"], ["scores"], body, opsets))
    model.graph.node.append(helper.make_node("F", ["x"], ["scores"], domain="own"))
    model.opset_import.append(helper.make_opsetid("own", 1))
    return model


def sharing_a_leaf():
    shared = Leaf([(0, 1)])
    return forests.regressor(
        [Split("LEQ", 0, 0, shared, Split("LEQ", 1, 1, shared, Leaf([(0, 7)])))]
    )


@pytest.mark.parametrize(
    ("model", "keywords", "reason"),
    [
        (in_a_function(), {}, "it is in a function"),
        (sharing_a_leaf(), {}, "its trees share a node"),
        (with_attributes(nodes_values=[np.nan] + [0.0] * 8), {}, "a threshold is NaN"),
        (forests.regressor(), {"config": {"session.set_denormal_as_zero": "1"}}, "denormals"),
    ],
    ids=["function", "shared", "NaN", "denormals"],
)
def test_the_log_says_why_a_node_stays(kernel, model, keywords, reason):
    code = """
        import logging, json, sys
        logging.basicConfig(level=logging.INFO, stream=sys.stdout)
        model, keywords = bytes.fromhex(sys.argv[1]), json.loads(sys.argv[2])
        rows = {"x": np.float32([[0, 1], [0.5, 1], [2.5, 9]])}
        ours = ortkit.Session(model, **keywords).run(rows)["scores"]
        assert (ours == ortkit.Session(model, fast_trees=False).run(rows)["scores"]).all()
    """  # apart, since flushing denormals changes the calling thread for good
    arguments = model.SerializeToString().hex(), str(keywords).replace("'", '"')
    (line,) = (each for each in run_python(code, *arguments).splitlines() if "stays" in each)
    assert "stays with the engine" in line and reason in line


def test_every_runtime_and_the_twin_run_trees_or_say_why_not(caplog):
    with caplog.at_level(logging.INFO, "ortkit"):
        session = ortkit.Session(forests.regressor())
    assert session.run(ROWS)["scores"].ravel().tolist() == [0, 1, 7]
    usable = session.runtime.compiled and int(session.runtime.version.split(".")[1]) >= 17
    assert on_kernel(session) == usable
    assert ("stays with the engine" in caplog.text) != usable


def test_a_forest_that_the_kernel_would_not_speed_up(kernel):
    """A row meets 11 of these features, and the kernel would look at them all."""
    assert not on_kernel(ortkit.Session(forests.regressor([balanced(range(2047))])))


def test_declining_once_the_engine_has_told_the_type_logs_no_error(kernel, caplog):
    """It would pay for floats, but the keys of doubles cost more."""
    model = forests.regressor([balanced(range(31))], dtype="float64", inner=True)
    with caplog.at_level(logging.INFO, "ortkit"):
        session = ortkit.Session(model)
    (record,) = caplog.records
    assert record.levelname == "INFO" and "one of them, it has so many features" in record.message
    assert session.run({"x": np.zeros((1, 31))})["scores"] == 1


def test_a_compiled_model_would_not_name_the_kernel(kernel, tmp_path):
    config = {"ep.context_enable": "1", "ep.context_file_path": str(tmp_path / "compiled.onnx")}
    assert not on_kernel(ortkit.Session(forests.regressor(), config=config))


def balanced(columns):
    if not columns:
        return Leaf([(0, 1)])
    half = len(columns) // 2
    return Split("LEQ", columns[half], 0, balanced(columns[:half]), balanced(columns[half + 1 :]))


def outcome(model, feed=None, **keywords):
    try:
        session = ortkit.Session(model, log_level="fatal", **keywords)
    except ortkit.Error as error:
        return "load", type(error)
    try:
        return [(each.shape, each.tobytes()) for each in session.run(feed or ROWS).values()]
    except ortkit.Error as error:
        return "run", type(error)


@pytest.mark.parametrize(
    "model",
    [
        with_attributes(unknown=1),
        with_attributes(post_transform=3),
        with_attributes(aggregate_function="MEDIAN"),
        with_attributes(nodes_truenodeids=[7] * 9),
        with_attributes(nodes_featureids=[0] * 8),
        forests.regressor(dtype="int64"),
        forests.regressor(dtype="float16", inner=True),
        forests.regressor(opset=5),
        forests.regressor(opset=3, shape=(2, 3, 2), inner=True),
    ],
    ids=range(9),
)
def test_what_the_engine_refuses_is_refused(model):
    since(26)
    assert outcome(model) == outcome(model, fast_trees=False)
    assert outcome(model)[0] in ("load", "run")


@pytest.mark.parametrize("opset", [1, 3])
@pytest.mark.parametrize("shape", [(), (1,), (2,), (0, 2), (3, 0), (3, 1), (3, 5), (2, 2, 2)])
@pytest.mark.parametrize("trees", [1, 3])
def test_inputs_of_any_shape_fare_as_in_the_engine(shape, opset, trees):
    since(32)
    model = forests.regressor(forests.stumps(trees), opset=opset, shape=None)
    feed = {"x": np.ones(shape, np.float32)}
    assert outcome(model, feed) == outcome(model, feed, fast_trees=False)


def test_an_empty_vector_is_refused_although_the_engine_reads_past_it(kernel):
    model, feed = forests.regressor(forests.stumps(1), shape=None), {"x": np.float32([])}
    assert outcome(model, feed) == ("run", ortkit.FailError)


def test_a_model_may_use_the_kernels_names(kernel):
    forged = helper.make_node("OrtkitTreeEnsembleRegressor", ["x"], ["y"], forest=0)
    forged.domain = "ortkit.trees"
    model = forests.regressor()
    model.graph.node.append(forged)
    model.graph.output.append(models.tensor("y"))
    assert outcome(model) == outcome(model, fast_trees=False) == ("load", ortkit.FailError)


@pytest.mark.posix
def test_damaged_forests_never_crash_the_planner_or_get_past_the_engine(kernel):
    since(32)
    taken = run_python("from trees import damaging; damaging.main(range(1200))", timeout=280)
    assert 100 < int(taken) < 1000
