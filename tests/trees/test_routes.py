"""The kernel is used however a model is loaded, and nothing that is stored depends on it."""

import json
import logging
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper
from support import forests, library, models, need, run_python, since
from support.forests import assert_exact, official, on_kernel
from typer.testing import CliRunner

import ortkit
import ortkit.compat
from ortkit import analysis
from ortkit.cli.app import app

pytestmark = pytest.mark.usefixtures("kernel")

FEED = {"x": np.float32([[0, 1], [0.5, 1], [0, 1.5], [2.5, 9]])}


def pipeline():
    """x @ w, then trees with two classes, then a ZipMap."""
    labels = {"classlabels_strings": ["no", "yes"]}
    attributes = forests.older_attributes(forests.stumps(), "class") | labels
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["turned"]),
        helper.make_node(
            "TreeEnsembleClassifier", ["turned"], ["label", "p"], "trees", **attributes
        ),
        helper.make_node("ZipMap", ["p"], ["scores"], **labels),
    ]
    nodes[1].domain = nodes[2].domain = "ai.onnx.ml"
    scores = helper.make_map_type_proto(8, helper.make_tensor_type_proto(1, None))
    scores = helper.make_value_info("scores", helper.make_sequence_type_proto(scores))
    ports = [models.tensor("x", shape=["n", 2])], [models.tensor("label", object, ["n"]), scores]
    return models.proto(
        nodes, *ports, {"w": np.float32([[0, 1], [1, 0]])}, domains={"ai.onnx.ml": 1}
    )


@pytest.fixture
def path(tmp_path):
    onnx.save(pipeline(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def check(session):
    assert on_kernel(session) == 1
    assert_exact(session, official(pipeline()), FEED)


def test_from_every_source(path, tmp_path):
    split = models.save_with_external_data(pipeline(), tmp_path / "split.onnx")
    for source in (path, path.read_bytes(), pipeline(), split):
        check(ortkit.Session(source))
    check(ortkit.Session(split.read_bytes(), external_data=tmp_path))


def test_behind_nodes_of_ones_own(path):
    since(22)
    rows = ortkit.TensorType("float32", ["n", 2])
    graph = ortkit.Graph(
        [ortkit.Node("Abs", "raw", "x")], inputs={"raw": rows}, outputs={"x": rows}
    )
    session = ortkit.Session(graph.before(path))
    assert on_kernel(session) == 1
    assert session.run({"raw": -FEED["x"]})["scores"] == official(pipeline()).run(None, FEED)[1]


def test_in_the_branch_of_an_if():
    model = forests.regressor()
    branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
    choice = helper.make_node("If", ["go"], ["y"], then_branch=branch, else_branch=branch)
    inputs = [*model.graph.input, models.tensor("go", bool, [])]
    model = models.proto([choice], inputs, [models.tensor("y")], domains={"ai.onnx.ml": 1})
    session = ortkit.Session(model)
    assert on_kernel(session) == 2
    assert_exact(session, official(model), FEED | {"go": np.array(True)})


@pytest.mark.parametrize("opset", [1, 3])
def test_in_the_body_of_a_loop_whose_rows_grow(opset):
    nodes = [
        *forests.regressor().graph.node,
        helper.make_node("Concat", ["scores", "scores"], ["new"], axis=1),
        helper.make_node("Concat", ["x", "new"], ["more"], axis=0),
    ]
    go, rows = models.tensor("go", bool, []), models.tensor("x", shape=[None, 2])
    ports = [models.tensor("turn", "int64", []), go, rows], [go, models.tensor("more")]
    body = helper.make_graph(nodes, "body", *ports)
    loop = helper.make_node("Loop", ["turns", "", "first"], ["y"], body=body)
    ports = [models.tensor("first", shape=[None, 2])], [models.tensor("y")]
    model = models.proto([loop], *ports, {"turns": np.array(3)}, domains={"ai.onnx.ml": opset})
    session = ortkit.Session(model)
    assert on_kernel(session) == 1
    assert_exact(session, official(model), {"first": FEED["x"]})


def with_a_single_label(opset):
    """As onnxmltools declares LightGBM's."""
    attributes = forests.older_attributes(forests.stumps(), "class")
    attributes["classlabels_int64s"] = [0, 1]
    model = forests.proto("TreeEnsembleClassifier", attributes, opset=opset, shape=("n", 2))
    model.graph.output[0].CopyFrom(models.tensor("label", "int64", [1]))
    return model


@pytest.mark.parametrize("opset", [1, 3])
def test_a_misdeclared_label_is_the_same_to_the_nodes_that_read_it(opset):
    model = with_a_single_label(opset)
    model.graph.node.append(helper.make_node("Shape", ["label"], ["shape"]))
    model.graph.output.append(models.tensor("shape", "int64", [1]))
    fast, plain = (ortkit.Session(model, fast_trees=each) for each in (True, False))
    assert on_kernel(fast) and fast.run(FEED)["shape"] == plain.run(FEED)["shape"]


@pytest.mark.parametrize("opset", [1, 3])
def test_a_misdeclared_label_is_described_as_by_the_engine(opset):
    since(32)
    model = with_a_single_label(opset)
    fast, plain = (ortkit.Session(model, dims={"n": 4}, fast_trees=each) for each in (True, False))
    assert on_kernel(fast) and fast.outputs == plain.outputs


def test_other_weights_are_copied_little_and_not_kept(tmp_path):
    model, weights = pipeline(), np.ones((2, 2_000_000), np.float32)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    ortkit.Session(pipeline())  # imports

    def kept_and_peak():
        tracemalloc.start()
        try:
            with ortkit.Session(tmp_path / "model.onnx") as session:
                assert on_kernel(session)
                return np.divide(tracemalloc.get_traced_memory(), weights.nbytes)
        finally:
            tracemalloc.stop()

    assert kept_and_peak()[0] < 0.1
    del model.graph.node[-1], model.graph.output[-1]  # taking a ZipMap out is one more copy
    onnx.save(model, tmp_path / "model.onnx")
    assert kept_and_peak()[1] < 2.1


def test_the_cache_serves_both_settings(path, tmp_path, caplog):
    for fast in (True, True, False, True):
        session = ortkit.Session(path, cache=tmp_path / "cache", fast_trees=fast)
        assert on_kernel(session) == fast
        assert_exact(session, official(pipeline()), FEED)
    stored = [each.read_bytes() for each in (tmp_path / "cache").rglob("*.onnx")]
    assert len(stored) == 1 and b"Ortkit" not in stored[0]
    assert not caplog.text


def test_a_saved_model_is_ordinary(path, tmp_path):
    session = ortkit.Session(path, save_optimized=tmp_path / "saved.onnx")
    check(session)
    assert_exact(session, official(onnx.load(tmp_path / "saved.onnx")), FEED)


def test_a_model_that_is_saved_over_itself_runs_on_the_right_weights(tmp_path):
    """What is saved has its constants folded, so its weights no longer suit the original."""
    since(23)
    model = pipeline()
    model.graph.node.insert(0, helper.make_node("Neg", ["w"], ["negative"]))
    model.graph.node[1].input[1] = "negative"
    reference, path = official(model), tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    config = {
        "session.optimized_model_external_initializers_file_name": "weights",
        "session.optimized_model_external_initializers_min_size_in_bytes": 1,
    }
    for session in ortkit.Session(path, save_optimized=path, config=config), ortkit.Session(path):
        assert on_kernel(session)
        assert_exact(session, reference, FEED)


def test_a_pickle_keeps_the_setting(path):
    check(pickle.loads(pickle.dumps(ortkit.Session(path))))
    assert not on_kernel(pickle.loads(pickle.dumps(ortkit.Session(path, fast_trees=False))))


@pytest.mark.posix
def test_a_forked_child_splits_a_batch_over_threads():
    run_python("""
        import os, signal, sys, warnings
        from support import forests
        warnings.simplefilter("ignore", DeprecationWarning)
        session = ortkit.Session(forests.regressor(forests.stumps(20)), threads=2)
        feed = {"x": np.random.default_rng(0).random((100_000, 2), np.float32) * 20}
        before = session.run(feed)["scores"]
        if not (child := os.fork()):
            signal.alarm(30)
            sys.exit(7 if (session.run(feed)["scores"] == before).all() else 1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    """)


@pytest.mark.device
def test_beside_another_provider(device, path):
    session = ortkit.Session(path, providers=[device])
    check(session)
    providers = {node.op: node.provider for node in session.placement}
    assert providers["MatMul"] == session.providers[0] != "CPUExecutionProvider"
    assert providers["OrtkitTreeEnsembleStringClassifier"] == "CPUExecutionProvider"


@pytest.mark.device
def test_a_model_with_compiled_code_keeps_its_path(device, tmp_path, caplog):
    model = forests.regressor()
    attributes = {"ep_cache_context": "code.bin", "embed_mode": 0, "domain": "com.microsoft"}
    model.graph.node.append(helper.make_node("EPContext", ["x"], ["y"], **attributes))
    model.graph.output.append(models.tensor("y"))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with caplog.at_level(logging.INFO, "ortkit"), pytest.raises(ortkit.Error):
        ortkit.Session(path, providers=[device])  # there is no such code
    assert "compiled code beside the model's own file" in caplog.text


def test_placement_and_the_profile_name_the_op(path):
    since(24)
    assert ("trees", "OrtkitTreeEnsembleStringClassifier", "ortkit.trees") in {
        node[:3] for node in ortkit.Session(path).placement
    }
    assert "OrtkitTreeEnsembleStringClassifier" in command("profile", path)
    assert "Ortkit" not in command("profile", path, "--no-fast-trees")


def test_compat_uses_it(path):
    ours, theirs = ortkit.compat.InferenceSession(path), official(pipeline())
    assert on_kernel(ours.ortkit_session) == 1
    assert ours.run(["scores"], FEED) == theirs.run(["scores"], FEED)


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_inspect_says_what_runs_the_trees(path, tmp_path):
    assert "1 on ortkit's kernel" in command("inspect", path)
    assert analysis.inspect_model(analysis.ModelSpec(path, fast_trees=False)).fast_trees == 0
    found = analysis.inspect_model(analysis.ModelSpec(path, runtime=library("1.16")))
    assert found.fast_trees == 0 and "needs runtime 1.17" in found.engine_trees[0]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--no-fast-trees", "--fast-trees"], [0, 1]),
        (["--threads", 1, "--threads", 2], [1, 1]),
        (["--runtime", "1.20", "--runtime", "1.23"], [0, 0]),
        (["--runtime", "1.20", "--runtime", "1.23", "--fast-trees"], [1, 1]),
    ],
)
def test_compare_leaves_two_runtimes_their_own_kernels(path, flags, expected):
    flags = [library(flag) if str(flag).startswith("1.") else flag for flag in flags]
    result = json.loads(command("compare", path, *flags, "--seconds", 0, "--json"))
    assert [result[side]["fast_trees"] for side in "ab"] == expected


def test_scoring_gives_the_same_file_either_way(path, tmp_path):
    need("pyarrow")
    (tmp_path / "rows.csv").write_text("a,b\n0,1\n2.5,9\n")
    for flag in ("--fast-trees", "--no-fast-trees"):
        command(
            "score",
            path,
            tmp_path / "rows.csv",
            "-o",
            tmp_path / f"{flag}.csv",
            flag,
            "--column",
            "x=a,b",
        )
    fast, plain = (tmp_path / f"{flag}.csv" for flag in ("--fast-trees", "--no-fast-trees"))
    assert fast.read_text() == plain.read_text() and "yes" in fast.read_text()
