"""`extra_outputs`: any value of the main graph, however the model is loaded."""

import pickle

import numpy as np
import onnx
import pytest
from support import assert_same, models, run_python, since

import ortkit
from ortkit import Graph, Node, Session, TensorType

X = np.float32([[1, -2], [-3, 4]])
W = np.float32([[1, 2], [3, 4]])
ROWS = TensorType("float32", ["n", 2])
EXPECTED = {"y": -(X @ W).clip(0), "hidden": (X @ W).clip(0), "product": X @ W}


def network():
    nodes = [
        models.node("MatMul", ["x", "w"], ["product"], name="dense"),
        models.node("Relu", ["product"], ["hidden"]),
        models.node("Neg", ["hidden"], ["y"]),
    ]
    x, y = (models.tensor(name, shape=["n", 2]) for name in "xy")
    return models.proto(nodes, [x], [y], {"w": W})


def check(session, expected=EXPECTED, **feed):
    found = session.run(feed or {"x": X})
    assert list(found) == list(session.outputs) == list(expected)
    for name, value in expected.items():
        assert_same(found[name], value)


@pytest.mark.core
def test_they_follow_the_outputs_with_their_types():
    session = Session(network(), extra_outputs=["hidden", "y", "product", "hidden"])
    check(session)
    assert session.outputs["hidden"] == ROWS
    check(pickle.loads(pickle.dumps(session)))


def test_a_weight_and_an_input_are_values_too():
    session = Session(network(), extra_outputs=["w", "x"])
    session.run({"x": X})["w"][:] = 0
    check(session, {"y": EXPECTED["y"], "w": W, "x": X})


def test_the_cache_keeps_each_choice_apart(tmp_path):
    path = models.save_with_external_data(network(), tmp_path / "model.onnx")
    cache = ortkit.Cache(tmp_path / "cache")
    for names in 2 * [[], ["hidden"], ["hidden", "product"], ["product", "hidden"]]:
        session = Session(path, cache=cache, extra_outputs=names)
        check(session, {name: EXPECTED[name] for name in ["y", *names]})
    assert len(cache.entries()) == 4


def test_saved_and_compiled_models_keep_them(tmp_path):
    names, saved = ["hidden", "product"], tmp_path / "saved.ort"
    Session(network(), extra_outputs=names, save_optimized=saved, optimize="basic")
    assert set(Session(saved).outputs) == set(EXPECTED)
    check(Session(ortkit.compile_model(network(), extra_outputs=names)))
    with pytest.raises(ortkit.OptionError, match="ORT format cannot be edited"):
        Session(saved, extra_outputs="w")


@pytest.mark.posix
def test_a_forked_child_loads_them_again(tmp_path):
    code = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        session = ortkit.Session(sys.argv[1], extra_outputs="product", parallel=True, threads=2)
        if not os.fork():
            print(session.run({"x": np.float32([[1, 0]])})["product"].tolist(), flush=True)
            os._exit(0)
        os.wait()
    """
    path = models.save_with_external_data(network(), tmp_path / "model.onnx")
    assert run_python(code, path).strip() == "[[1.0, 2.0]]"


def test_the_scores_between_trees_and_a_zipmap():
    ml = {"domain": "ai.onnx.ml", "classlabels_int64s": [3, 7]}
    tree = models.node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "scores"],
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values=[0.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        class_treeids=[0] * 4,
        class_nodeids=[1, 1, 2, 2],
        class_ids=[0, 1, 0, 1],
        class_weights=[0.75, 0.25, 0.125, 0.875],
        **ml,
    )
    nodes = [tree, models.node("ZipMap", ["scores"], ["odds"], **ml)]
    row = onnx.helper.make_map_type_proto(7, onnx.helper.make_tensor_type_proto(1, []))
    odds = onnx.helper.make_value_info("odds", onnx.helper.make_sequence_type_proto(row))
    x = models.tensor("x", shape=["n", 2])
    model = models.build(nodes, [x], [odds], domains={"ai.onnx.ml": 3})
    session = Session(model, extra_outputs="scores")
    assert session.labels == {"odds": (3, 7)}
    assert session._loaded.session.trees.fast == ortkit._native.COMPILED
    found = session.run({"x": X})
    assert found["odds"] == [{3: 0.125, 7: 0.875}, {3: 0.75, 7: 0.25}]
    assert found["scores"].tolist() == [[0.125, 0.875], [0.75, 0.25]]


def test_a_graph_with_every_kind_of_attribute():
    since(22)
    nodes = [
        Node("Add", ["leaky", "floats"], "y"),
        Node("LeakyRelu", "turned", "leaky", alpha=0.5),
        Node("Transpose", "product", "turned", perm=[1, 0]),
        Node("Einsum", ["x", "w"], "product", equation="ij,jk->ik"),
        Node("Constant", [], "floats", value_floats=[0.5, 1]),
        Node("Constant", [], "words", value_strings=["a", "é"]),
        Node("Constant", [], "array", value=W),
    ]
    graph = Graph(
        nodes,
        {"x": TensorType("float32", [None, 2])},
        {"y": TensorType("float32", [2, 2])},
        {"w": W},
    )
    session = Session(graph, extra_outputs=["turned", "words", "array"])
    turned = np.ascontiguousarray((X @ W).T)
    y = np.maximum(turned, turned / 2) + np.float32([0.5, 1])
    expected = {"y": y, "turned": turned, "words": np.array(["a", "é"], object), "array": W}
    check(session, expected)
    check(pickle.loads(pickle.dumps(session)), expected)
    assert session.inputs == graph.inputs


@pytest.mark.parametrize("names", [["hidden"], ["x"], ["half", "x", "hidden"]])
def test_either_side_of_a_joint(names, tmp_path):
    since(22)
    nodes = [Node("Neg", "raw", "hidden"), Node("Mul", ["hidden", "w"], "half")]
    front = Graph(
        [*nodes, Node("Add", ["half", "half"], "x")],
        {"raw": ROWS},
        {"x": ROWS},
        {"w": np.float32(0.5)},
    )
    path = models.save_with_external_data(network(), tmp_path / "model.onnx")
    session = Session(front.before(path), extra_outputs=names)
    every = EXPECTED | {"x": X, "half": X / 2}  # of two with one name, the model's is meant
    check(session, {name: every[name] for name in ["y", *names]}, raw=-X)
    assert session.inputs == {"raw": ROWS}


def test_a_bad_joint_is_still_refused():
    since(22)
    nodes = [Node("Neg", "raw", "minus"), Node("Neg", "minus", "z")]
    with pytest.raises(ortkit.InputError, match="no input 'z'"):
        Session(Graph(nodes, {"raw": ROWS}, {"z": ROWS}).before(network()), extra_outputs="minus")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hiden", "no value 'hiden'. Did you mean 'hidden'"),
        ("", "no value ''. Its values: 'hidden', 'product'"),
        ("dense", "'dense' is a node. Name a value that it computes: 'product'"),
        (3, "Each of extra_outputs must be a string"),
    ],
)
def test_a_name_that_is_no_value(name, message):
    with pytest.raises(ortkit.OptionError, match=message):
        Session(network(), extra_outputs=[name])


def test_a_value_of_a_subgraph_cannot_be_one():
    model = onnx.load_from_string(models.counting_loop())
    inner = next(a.g for node in model.graph.node for a in node.attribute if a.g.node)
    with pytest.raises(ortkit.OptionError, match="inside a subgraph"):
        Session(model, extra_outputs=inner.node[0].output[0])


def test_a_model_that_is_cut_short_does_not_borrow_the_new_bytes():
    data = network().SerializeToString()
    for length in range(1, len(data), 7):
        with pytest.raises(ortkit.Error):
            Session(data[:length], extra_outputs="hidden")


def test_asking_a_run_for_an_inner_value_says_how(tmp_path):
    onnx.save(network(), path := tmp_path / "model.onnx")
    session = Session(path)
    for ask in (
        lambda: session.run({"x": X}, ["hidden"]),
        lambda: session.bind({"x": X}, {"hidden": "cpu"}),
        lambda: session.stateful({"x": "hidden"}),
    ):
        with pytest.raises(ortkit.InputError, match=r"the model with extra_outputs=\['hidden'\]"):
            ask()
    with pytest.raises(ortkit.InputError, match="'dense' is a node"):
        session.function(outputs=["dense"])
    path.unlink()
    with pytest.raises(ortkit.InputError, match=r"Its outputs: 'y'\.$"):
        session.run({"x": X}, ["hidden"])
