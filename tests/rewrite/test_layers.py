"""Each kind of layer is converted, stays near the original, and is ordinary ONNX."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node as node
from support import assert_same, models, need, networks
from support.networks import feeds, network, weights

import ortkit
from ortkit.rewrite import workshop
from ortkit.rewrite.quantization import rounding

PICTURE = (1, 3, 16, 16)


def official(model):
    data = model if isinstance(model, str) else model.SerializeToString()
    options = need("onnxruntime").SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return need("onnxruntime").InferenceSession(data, options)


def worst_error(model, report, unseen):
    """By the official package, which must also give the bits that ortkit gives."""
    original, copy, ours = (
        official(model),
        official(report.path),
        ortkit.Session(report.path, threads=1),
    )
    errors = []
    for feed in unseen:
        (expected,), (actual,) = original.run(None, feed), copy.run(None, feed)
        assert_same(ours.run(feed)["y"], actual)
        errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return max(errors)


def ops(report):
    return [each.op_type for each in onnx.load(report.path).graph.node]


@pytest.mark.parametrize(
    ("to", "limit", "size"), [("int8", 0.03, 0.35), ("int4", 0.25, 0.25), ("float16", 0.002, 0.55)]
)
@pytest.mark.parametrize("opset", [9, 13, 18])
def test_a_perceptron(quantize, to, limit, size, opset):
    model = networks.perceptron(opset=opset)
    report = quantize(model, feeds((4, 65)), to=to, max_error=0.3)
    assert {"first", "second", "third"} <= set(report.converted) and not report.left_in_float
    assert report.bytes_after < size * model.ByteSize()
    assert 0 < worst_error(model, report, feeds((4, 65), seed=1)) < limit
    assert ortkit.Session(report.path).inputs == ortkit.Session(model).inputs


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_a_row_does_not_depend_on_its_batch(quantize, to):
    session = ortkit.Session(
        quantize(networks.perceptron(), feeds((4, 65)), to=to, max_error=1).path
    )
    rows = feeds((50, 65), seed=1)[0]["x"] * np.float32(np.geomspace(1e-3, 1e3, 50))[:, None]
    rows[7] = 0
    alone = np.concatenate([session.run({"x": row[None]})["y"] for row in rows])
    np.testing.assert_allclose(session.run({"x": rows})["y"], alone, atol=1e-5)
    assert session.run({"x": rows[:0]})["y"].shape == (0, 40)


def test_channels_that_stand_far_out_cost_little(quantize):
    model = network([node("MatMul", ["x", "w"], ["y"])], weights(w=(256, 64)), ["n", 256])
    offset = np.float32([3000] * 2 + [0] * 254)
    samples, unseen = ([{"x": f["x"] + offset} for f in feeds((8, 256), seed=n)] for n in (0, 1))
    copy, original = ortkit.Session(quantize(model, samples).path), ortkit.Session(model)
    error = copy.run(unseen[0])["y"] - original.run(unseen[0])["y"]
    assert error.std() < 0.03  # the other channels give values of size 1


@pytest.mark.parametrize("opset", [11, 13])
def test_convolutions(quantize, opset):
    model = networks.residual(opset=opset)
    report = quantize(model, feeds(PICTURE))
    assert report.converted == ("stem", "inner", "depthwise", "grouped", "last")
    assert worst_error(model, report, feeds((2, 3, 20, 12), 8, seed=1)) < 0.08
    if opset == 13:  # in and out at the two ends, and around Tanh
        assert ops(report).count("QuantizeLinear") == ops(report).count("DequantizeLinear") == 2
        assert not {"Relu", "Clip", "Add", "Conv"} & set(ops(report))


def test_a_convolution_over_one_axis_whose_value_has_two_readers(quantize):
    nodes = [
        node("Conv", ["x", "k"], ["a"]),
        node("Relu", ["a"], ["b"]),
        node("Conv", ["b", "k"], ["c"], strides=[1], pads=[1, 1]),
        node("Sub", ["c", "a"], ["y"]),
    ]
    model = network(nodes, weights(k=(32, 32, 3)), ["n", 32, "t"])
    assert worst_error(model, quantize(model, feeds((1, 32, 50))), feeds((1, 32, 9), 8, 1)) < 0.05


def test_no_pair_of_weights_can_saturate_a_processor_without_vnni(quantize):
    matrices = []
    for model, shape in ((networks.perceptron(), (4, 65)), (networks.residual(), PICTURE)):
        tensors = map(
            numpy_helper.to_array, onnx.load(quantize(model, feeds(shape)).path).graph.initializer
        )
        for each in (each.astype(int) for each in tensors if each.dtype == np.int8 and each.ndim):
            matrices.append(
                each if each.ndim == 2 else each.transpose(2, 3, 1, 0).reshape(-1, len(each))
            )
    assert len(matrices) == 8
    for each in matrices:
        assert np.abs(each[: len(each) // 2 * 2 : 2] + each[1::2]).max() > 120 or each.max() <= 64
        assert np.abs(each[: len(each) // 2 * 2 : 2] + each[1::2]).max() * 255 < 2**15


def test_rounding_that_makes_up_for_its_errors_beats_the_nearest():
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 20)) @ random.normal(size=(20, 100))
    rows += random.normal(0, 0.5, rows.shape)
    matrix = random.normal(size=(100, 30))
    steps = rounding.pair_safe_steps(matrix)
    whole = rounding.rounded(matrix, steps[None], [rows.T @ rows], (-127, 127), paired=True)
    ours, nearest = (
        np.linalg.norm(rows @ (each * steps - matrix)) for each in (whole, np.rint(matrix / steps))
    )
    assert ours < 0.6 * nearest


@pytest.mark.parametrize("to", ["int8", "float16"])
def test_an_embedding_table(quantize, to):
    ids = [{"x": np.random.default_rng(n).integers(-500, 500, (2, 9))} for n in range(40)]
    report = quantize(model := networks.embedder(), ids[:32], to=to)
    assert report.converted[0] == "table" and len(report.converted) == 2
    assert worst_error(model, report, ids[32:]) < 0.03


@pytest.mark.parametrize("to", ["int8", "int4", "float16"])
def test_subgraphs(quantize, to):
    model = networks.branching()
    samples = [each | {"go": np.array(n % 2 == 0)} for n, each in enumerate(feeds((4, 64), 40))]
    report = quantize(model, samples[:32], to=to, max_error=0.3)
    assert set(report.converted) == {"then", "looped"}
    assert report.bytes_after < 0.65 * model.ByteSize()
    assert 0 < worst_error(model, report, samples[32:]) < (0.2 if to == "int4" else 0.03)


def test_a_branch_that_no_sample_takes_stays_exact(quantize):
    model = networks.branching()
    report = quantize(model, [each | {"go": np.array(True)} for each in feeds((4, 64))])
    assert report.left_in_float == {"looped": "no sample reaches it"}
    assert worst_error(model, report, [feeds((4, 64))[0] | {"go": np.array(False)}]) == 0


def test_float16_leaves_what_would_overflow_or_vanish(quantize):
    nodes = [
        node("MatMul", ["x", "a"], ["p"], "fine"),
        node("Mul", ["p", "p"], ["q"], "overflows"),
        node("Sqrt", ["q"], ["r"], "reads it"),
        node("Add", ["r", "tiny"], ["s"], "vanishes"),
        node("MatMul", ["s", "a"], ["y"], "fine again"),
    ]
    model = network(nodes, weights(a=(64, 64)) | {"tiny": np.float32(1e-12)}, ["n", 64])
    samples = [{"x": each["x"] * 300} for each in feeds((4, 64), 40)]
    report = quantize(model, samples[:32], to="float16")
    assert report.converted == ("fine", "fine again")
    assert "65,504" in report.left_in_float["overflows"]
    assert "too small" in report.left_in_float["vanishes"]
    assert worst_error(model, report, samples[32:]) < 0.002


def test_float16_leaves_arithmetic_on_sizes(quantize):
    nodes = [
        node("MatMul", ["x", "a"], ["p"]),
        node("Size", ["x"], ["count"]),
        node("Cast", ["count"], ["float"], to=1),
        node("Add", ["float", "one"], ["more"]),
        node("Sub", ["more", "float"], ["still one"]),
        node("Mul", ["p", "still one"], ["y"]),
    ]
    model = network(nodes, weights(a=(64, 64)) | {"one": np.float32(1)}, ["n", 64])
    report = quantize(model, feeds((1, 64)), to="float16")
    assert worst_error(model, report, feeds((500, 64), 1)) < 0.002


def test_weights_however_they_were_written(quantize, tmp_path):
    """As inputs that may be overridden, in Constant nodes, and in a file of their own."""
    listed, constant = networks.perceptron(), networks.perceptron()
    listed.graph.input.extend(models.tensor(t.name, shape=t.dims) for t in listed.graph.initializer)
    for tensor in constant.graph.initializer:
        constant.graph.node.insert(0, node("Constant", [], [tensor.name], value=tensor))
    constant.graph.ClearField("initializer")
    split = models.save_with_external_data(networks.perceptron(), tmp_path / "split.onnx")
    for source in (listed, constant.SerializeToString(), split, ortkit.Session(split)):
        report = quantize(source, feeds((4, 65)))
        assert len(report.converted) == 3 and not ortkit.read_header(report.path).external_files
        assert worst_error(networks.perceptron(), report, feeds((4, 65), 4, seed=1)) < 0.03


def test_a_large_result_gets_a_file_of_weights(quantize, tmp_path, monkeypatch):
    monkeypatch.setattr(workshop, "_ONE_FILE_BYTES", 1000)
    (tmp_path / "small.onnx.data").write_text("another model's")
    report = quantize(model := networks.perceptron(), feeds((4, 65)))
    assert report.weights == str(tmp_path / "small.onnx.2.data")
    assert len(list(tmp_path.iterdir())) == 3
    assert worst_error(model, report, feeds((4, 65), 4, seed=1)) < 0.03


def test_a_model_with_an_op_of_ones_own(quantize):
    @ortkit.op("own", inputs=["float32"], outputs=["float32"])
    def Twice(x):
        return 2 * x

    nodes = [node("Twice", ["x"], ["a"], domain="own"), node("MatMul", ["a", "w"], ["y"])]
    model = network(nodes, tensors := weights(w=(64, 64)), ["n", 64], domains={"own": 1})
    (feed, *samples) = feeds((4, 64), 33)
    session = ortkit.Session(quantize(model, samples, ops=[Twice]).path, ops=[Twice])
    np.testing.assert_allclose(session.run(feed)["y"], 2 * feed["x"] @ tensors["w"], atol=0.15)


@pytest.mark.parametrize("to", ["int8", "float16"])
@pytest.mark.parametrize("taken", [True, False])
def test_branches_that_use_the_same_names_are_told_apart(quantize, to, taken):
    def branch(seed):
        nodes = [node("MatMul", ["x", "w"], ["p"], "product")]
        return models.proto(nodes, [], [models.tensor("p")], weights(seed, w=(64, 64))).graph

    choice = node("If", ["go"], ["y"], then_branch=branch(1), else_branch=branch(2))
    model = network([choice], {}, ["n", 64], more=[models.tensor("go", bool, [])])
    seen, unseen = ([f | {"go": np.array(go)} for f in feeds((4, 64))] for go in (taken, not taken))
    report = quantize(model, seen, to=to)
    assert {*report.converted, *report.left_in_float} == {"product", "product_2"}
    assert 0 < worst_error(model, report, seen[:1]) < 0.03
    assert worst_error(model, report, unseen[:1]) == 0


@pytest.mark.parametrize(("to", "opset"), [("int8", 9), ("int8", 17), ("float16", 17)])
def test_a_classifier_that_takes_and_gives_maps(quantize, to, opset):
    ml, keys, helper = {"domain": "ai.onnx.ml"}, list(range(64)), onnx.helper
    nodes = [
        node("DictVectorizer", ["x"], ["row"], int64_vocabulary=keys, **ml),
        node("MatMul", ["row", "w"], ["scores"]),
        node("ZipMap", ["scores"], ["y"], classlabels_int64s=keys, **ml),
    ]
    one = helper.make_map_type_proto(onnx.TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    ends = {"x": one, "y": helper.make_sequence_type_proto(one)}
    x, y = ([helper.make_value_info(*each)] for each in ends.items())
    model = models.proto(nodes, x, y, weights(w=(64, 64)), opset=opset, domains={"ai.onnx.ml": 1})
    samples = [{"x": dict(enumerate(each["x"].tolist()))} for each in feeds((64,))]
    report = quantize(model, samples, to=to)
    onnx.checker.check_model(report.path, full_check=True)
    (a,), (b,) = (official(each).run(None, samples[0])[0] for each in (model, report.path))
    assert a != b and a == pytest.approx(b, abs=0.1)


def test_a_convolution_with_an_infinite_weight_spoils_no_other(quantize):
    nodes = [node("Conv", ["x", "k"], ["y"], "fine"), node("Conv", ["y", "j"], ["z"], "infinite")]
    tensors = weights(k=(32, 32, 3), j=(4, 32, 1))
    tensors["j"][0, 0] = np.inf
    model = network(nodes, tensors, ["n", 32, "t"])
    model.graph.output.append(models.tensor("z"))
    report = quantize(model, feeds((1, 32, 50)), outputs="y")
    assert report.converted == ("fine",) and "finite" in report.left_in_float["infinite"]


def test_a_model_in_ort_format_gives_valid_onnx(quantize, tmp_path):
    ortkit.Session(networks.perceptron(), save_optimized=tmp_path / "m.ort", optimize="basic")
    onnx.checker.check_model(quantize(tmp_path / "m.ort", feeds((4, 65))).path, full_check=True)
