"""`rewrite.extract` and `rewrite.join`."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import models

import ortkit
from ortkit import Graph, Node, TensorType, rewrite
from ortkit.rewrite import joining, workshop

RANDOM = np.random.default_rng(0)
X, MASK = RANDOM.standard_normal((2, 5, 32), np.float32)
W, V = RANDOM.standard_normal((2, 32, 32), np.float32)
ROWS = TensorType("float32", ["n", 32])


def network(opset=15):
    """y = (relu(x @ w) * mask) @ v"""
    nodes = [
        models.node("MatMul", ["x", "w"], ["product"], name="first"),
        models.node("Relu", ["product"], ["hidden"]),
        models.node("Mul", ["hidden", "mask"], ["masked"]),
        models.node("MatMul", ["masked", "v"], ["y"]),
    ]
    x, mask, y = (models.tensor(name, shape=["n", 32]) for name in ("x", "mask", "y"))
    return models.proto(nodes, [x, mask], [y], {"w": W, "v": V}, opset=opset)


def graph(op, source, target, declared=ROWS, opsets=None, **attributes):
    nodes = [Node(op, source, "hidden", name="first", **attributes), Node("Neg", "hidden", target)]
    return Graph(nodes, {source: declared}, {target: declared}, opsets=opsets)


def assert_gives(report, feed, **expected):
    """In the official package, and from bytes, which can reach no other file."""
    onnx.checker.check_model(report.path, full_check=True)
    session = onnxruntime.InferenceSession(Path(report.path).read_bytes())
    assert (list(report.inputs), list(report.outputs)) == (list(feed), list(expected))
    for actual, wanted in zip(session.run(None, feed), expected.values(), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


@pytest.fixture
def stored(tmp_path):
    return models.save_with_external_data(network(), tmp_path / "model.onnx")


@pytest.fixture
def target(tmp_path):
    return tmp_path / "new.onnx"


HIDDEN = np.maximum(X @ W, 0)
Y = (HIDDEN * MASK) @ V


def test_two_halves_and_their_join(stored, target, tmp_path):
    head = rewrite.extract(stored, tmp_path / "head.onnx", outputs=["hidden", "product"])
    tail = rewrite.extract(stored, tmp_path / "tail.onnx", inputs=["hidden", "mask"])
    assert_gives(head, {"x": X}, hidden=HIDDEN, product=X @ W)
    assert_gives(tail, {"hidden": HIDDEN, "mask": MASK}, y=Y)
    assert tail.inputs["hidden"] == ROWS
    assert W.nbytes < head.bytes_after < 2 * W.nbytes and head.check.outputs["hidden"].count
    assert_gives(
        rewrite.join([head.path, tail.path], target), {"x": X, "mask": MASK}, product=X @ W, y=Y
    )


def test_made_up_inputs_that_do_not_suit_point_to_samples(model_file, target):
    model = model_file("""(float[1] table, int64[1] i) => (float[1] y) {
        found = Gather(table, i)
        y = Neg(found)
    }""")
    with pytest.raises(ortkit.Error, match="samples="):
        rewrite.extract(model, target, inputs="found")
    report = rewrite.extract(model, target, inputs="found", samples={"i": [0]})
    assert_gives(report, {"found": np.float32([3])}, y=[-3])


def test_a_cut_inside_functions(target):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 15, "own" : 1]>
        main (float[n] x) => (float[n] y) { half = own.Square(x) y = own.Square(half) }
        <domain: "own", opset_import: ["" : 15]> Square (a) => (b) { b = Mul(a, a) }""")
    assert_gives(rewrite.extract(model, target, inputs="half"), {"half": X[0]}, y=X[0] ** 2)


def test_a_cut_at_a_weight(stored, target):
    report = rewrite.extract(stored, target, inputs=["w", "x"], outputs="product")
    assert_gives(report, {"w": V, "x": X}, product=X @ V)
    assert report.bytes_after < 1000


def test_a_cut_at_one_output_of_a_node_and_at_a_sequence(model_file, target):
    model = model_file("""(float[4] x) => (float[4] y) {
        a, b = Split(x)
        pair = SequenceConstruct(b, a)
        y = ConcatFromSequence<axis = 0>(pair)
    }""")
    x, a = np.float32([1, 2, 3, 4]), np.float32([8, 9])
    assert_gives(
        rewrite.extract(model, target, inputs=["a", "x"]), {"a": a, "x": x}, y=[3, 4, 8, 9]
    )
    assert_gives(rewrite.extract(model, target, inputs="pair"), {"pair": [a, -a]}, y=[8, 9, -8, -9])


BRANCHING = """(float[2] x, bool flag) => (float[2] y, float[2] z) {
    a = Neg(x)
    z = Abs(x)
    y = If(flag) <
        then_branch = yes () => (float[2] inner) { inner = Relu(a) },
        else_branch = no () => (float[2] other) { other = Exp(a) }
    >
}"""


def test_what_a_branch_reads_goes_with_it(model_file, target):
    model, x = model_file(BRANCHING), np.float32([-1, 2])
    report = rewrite.extract(model, target, inputs=["a", "flag"], outputs="y")
    assert_gives(report, {"a": x, "flag": np.array(True)}, y=[0, 2])
    assert rewrite.extract(model, target, outputs="z").nodes == 1
    with pytest.raises(ortkit.InputError, match="inside an If"):
        rewrite.extract(model, target, outputs="inner")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"outputs": "hiden"}, "Did you mean 'hidden'"),
        ({"outputs": "first"}, "is a node.*'product'"),
        ({"inputs": "hidden"}, "also needs 'mask'"),
        ({"outputs": []}, "one name or more"),
        ({"outputs": ["y", "y"]}, "names that differ"),
    ],
)
def test_cuts_that_cannot_be_made(stored, target, keywords, message):
    with pytest.raises(ortkit.Error, match=message):
        rewrite.extract(stored, target, **keywords)
    assert not target.exists()


def test_a_noted_size_does_not_narrow_the_part(model_file, target):
    model = model_file("""(float[n, 32] x) => (float[n, 32] y) <float[1, 32] a, float[1, 32] b> {
        a = Relu(x)
        b = Neg(a)
        y = Abs(b)
    }""")
    assert_gives(rewrite.extract(model, target, inputs="b"), {"b": X}, y=np.abs(X))
    assert rewrite.extract(model, target, outputs="b").outputs == {"b": ROWS}


@pytest.mark.parametrize("rows", [1, 5])
def test_the_whole_takes_only_what_a_later_part_does(target, rows):
    fixed = TensorType("float32", [rows, 32])
    report = rewrite.join([graph("Neg", "x", "y"), graph("Abs", "y", "z", fixed)], target)
    assert report.inputs == {"x": fixed}
    assert_gives(report, {"x": X[:rows]}, z=-np.abs(X[:rows]))


def test_sizes_are_one_by_a_joint_and_not_by_their_name(target):
    keys, scores = TensorType("float32", ["m", 32]), TensorType("float32", ["n", "m"])
    nodes = [Node("Add", ["y", "bias"], "keys"), Node("Gemm", ["q", "keys"], "z", transB=1)]
    after = Graph(nodes, {"y": keys, "bias": keys, "q": ROWS}, {"z": scores})
    report = rewrite.join([graph("Neg", "x", "y"), after], target)
    assert [each.shape[0] for each in report.inputs.values()] == ["n", "n", "n_2"]
    assert report.outputs["z"].shape == ("n_2", "n")
    assert_gives(report, {"x": X, "bias": MASK, "q": X[:2]}, z=X[:2] @ (X + MASK).T)


@pytest.mark.parametrize("shape", [("batch", "tokens"), (1, "tokens"), ("batch", None)])
def test_a_graph_s_sizes_keep_their_names(target, shape):
    kind = TensorType("float32", shape)
    report = rewrite.join([graph("Neg", "x", "y", kind), graph("Abs", "y", "z", kind)], target)
    assert (report.inputs, report.outputs) == ({"x": kind}, {"z": kind})


def test_graphs_around_a_model_whose_names_they_repeat(stored, target):
    after = Graph([Node("Add", ["y", "mask"], "z")], {"y": ROWS, "mask": ROWS}, {"z": ROWS})
    parts = [graph("Neg", "raw", "x"), stored, after]
    assert_gives(rewrite.join(parts, target), {"raw": X, "mask": MASK}, z=Y + MASK)
    report = rewrite.join(parts, target, outputs=["y", "x"])
    assert_gives(report, {"raw": X, "mask": MASK}, y=Y, x=X)


def test_a_model_after_itself(stored, target):
    report = rewrite.join([stored, stored], target, connect={"x": "y"})
    assert_gives(report, {"x": X, "mask": MASK}, y=(np.maximum(Y @ W, 0) * MASK) @ V)


def test_an_output_with_the_name_of_an_input_gets_a_number(target):
    report = rewrite.join([graph("Neg", "x", "y"), graph("Abs", "y", "x")], target)
    assert_gives(report, {"x": X}, x_2=-np.abs(X))


def test_each_part_keeps_the_meaning_of_its_opset(target):
    """Before opset 13, Softmax took all axes after the first together."""
    cube, x = TensorType("float32", [2, 2, 40]), X.reshape(2, 2, 40)
    old = models.unary("Softmax", shape=cube.shape, opset=11)
    first = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    report = rewrite.join([old, graph("Softmax", "y", "z", cube)], target)
    assert_gives(report, {"x": x}, z=-np.exp(first) / np.exp(first).sum(2, keepdims=True))


def test_a_graph_may_be_written_for_the_model_s_opset(target):
    mean = Node("ReduceMean", "y", "z", axes=[1], keepdims=0)  # an input since opset 18
    after = Graph([mean], {"y": ROWS}, {"z": TensorType("float32", ["n"])})
    report = rewrite.join([network(11), after], target)
    assert_gives(report, {"x": X, "mask": MASK}, z=Y.mean(1))


def test_metadata_and_maps_are_kept(target):
    model = network()
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    node = models.node("ZipMap", ["y"], ["z"], domain="ai.onnx.ml", classlabels_int64s=range(32))
    entry = onnx.helper.make_map_type_proto(7, onnx.helper.make_tensor_type_proto(1, []))
    z = onnx.helper.make_value_info("z", onnx.helper.make_sequence_type_proto(entry))
    labels = models.build(
        [node], [models.tensor("y", shape=["n", 32])], [z], domains={"ai.onnx.ml": 1}
    )
    session = onnxruntime.InferenceSession(rewrite.join([model, labels], target).path)
    assert session.get_modelmeta().custom_metadata_map == {"licence": "MIT"}
    assert session.run(None, {"x": X, "mask": MASK})[0][4][7] == pytest.approx(Y[4, 7], 1e-4)


def test_a_large_result_gets_its_own_file_of_weights(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(workshop, "_ONE_FILE_BYTES", 1000)
    (folder := tmp_path / "out").mkdir()
    report = rewrite.join(
        [graph("Neg", "raw", "x").before(stored), graph("Neg", "y", "z")], folder / "a.onnx"
    )
    assert report.weights == str(folder / "a.onnx.data")
    (tmp_path / "weights.bin").unlink()
    moved = folder.rename(tmp_path / "moved")
    [z] = onnxruntime.InferenceSession(moved / "a.onnx").run(None, {"raw": X, "mask": MASK})
    np.testing.assert_allclose(z, Y, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("after", "keywords", "message"),
    [
        (graph("Neg", "yy", "z"), {}, r"joined to no other.*connect=\{'yy': 'y'\}"),
        (
            graph("Neg", "y", "z", TensorType("int32", ["n", 32])),
            {},
            r"int32\[n, 32\] in models\[1\]",
        ),
        (graph("Neg", "y", "z", TensorType("float32", ["n", 3])), {}, "converts it"),
        (graph("Neg", "y", "z"), {"connect": {"q": "y"}}, "no input 'q'"),
        (graph("Neg", "y", "z"), {"connect": {"y": "q"}}, "no value 'q'"),
        (graph("Neg", "y", "z"), {"outputs": "hidden"}, "no output 'hidden'"),
        (graph("Nag", "y", "z"), {}, r"(?s)Nag.*models\[1\]"),
    ],
)
def test_joints_that_do_not_fit(stored, target, after, keywords, message):
    with pytest.raises(ortkit.Error, match=message):
        rewrite.join([stored, after], target, **keywords)
    assert sorted(each.name for each in target.parent.iterdir()) == ["model.onnx", "weights.bin"]


def test_no_part_is_overwritten(stored):
    with pytest.raises(ortkit.OptionError, match="overwrite"):
        rewrite.join([graph("Neg", "raw", "x"), stored], stored)


def test_a_join_that_gives_other_results_is_not_kept(stored, target, monkeypatch):
    one_opset = joining._one_opset

    def faulty(parts):
        parts[1].graph[0].op_type = "Relu"
        return one_opset(parts)

    monkeypatch.setattr(joining, "_one_opset", faulty)
    with pytest.raises(ortkit.FailError, match="not kept: its output 'z' differs"):
        rewrite.join([stored, graph("Neg", "y", "z")], target)
    assert not target.exists()
