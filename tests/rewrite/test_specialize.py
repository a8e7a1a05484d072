"""`rewrite.specialize`."""

import io
import pickle

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from support import models

import ortkit
from ortkit import rewrite
from ortkit.analysis import proof
from ortkit.rewrite.specializing import folding

BEATS = "ortkit.rewrite.specializing.specialize._beats"
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 3), np.float32)

# Squeeze is wrong for an x of two rows, and the engine checks a branch before it drops it.
BRANCHING = """(float[n, 3] x, int64 mode, float[n, 3] other) => (float[?, ?] y, float[n, 3] z) {
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    is_first = Equal(mode, one)
    z = Neg(other)
    y = If(is_first) <
        then_branch = first () => (float[?, ?] a) {
            shape = Shape(x)
            rows = Gather(shape, zero)
            is_single = Equal(rows, one)
            a = If(is_single) <
                then_branch = single () => (float[?, ?] b) {
                    axes = Constant<value_ints = [0]>()
                    flat = Squeeze(x, axes)
                    b = Unsqueeze(flat, axes)
                },
                else_branch = several () => (float[?, ?] b) { b = Exp(x) }
            >
        },
        else_branch = second () => (float[?, ?] a) { a = Abs(x) }
    >
}"""


@pytest.fixture
def specialize(tmp_path):
    def call(model, **keywords):
        report = rewrite.specialize(model, tmp_path / "fitted.onnx", threads=1, **keywords)
        onnx.checker.check_model(report.path, full_check=True)
        return report

    return call


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Decide whether each race in turn is clearly won. Any later one is not."""

    def decide(*wins):
        verdicts = iter(wins)
        monkeypatch.setattr(proof, "gain", lambda *_: proof.Gain(2, 1, next(verdicts, False)))

    monkeypatch.setattr("ortkit.rewrite.specializing.specialize._BUSY_NODE", np.inf)
    decide()
    return decide


def operators(report):
    return [node.op_type for node in onnx.load(report.path).graph.node]


def official(model, feed):
    return onnxruntime.InferenceSession(model).run(None, feed)


@pytest.mark.parametrize(
    ("mode", "shape", "op", "branches"),
    [(1, (2, 3), "Exp", 2), (1, (2, None), "Exp", 2), (0, (None, 3), "Abs", 1)],
)
def test_decided_branches_are_spliced_in(specialize, model_file, mode, shape, op, branches):
    report = specialize(model_file(BRANCHING), constants={"mode": mode}, shapes={"x": shape})
    assert (sorted(operators(report)), report.branches) == ([op, "Neg"], branches)
    rows = ortkit.TensorType("float32", [shape[0] or "n", 3])
    assert report.inputs == {"x": rows, "other": rows} and report.outputs["z"] == rows
    y, _ = official(report.path, {"x": X, "other": X})
    np.testing.assert_allclose(y, getattr(np, op.lower())(X), rtol=1e-6)
    assert pickle.loads(pickle.dumps(report)) == report


def test_an_open_branch_stays_and_is_folded_inside(specialize, model_file):
    report = specialize(model_file(BRANCHING), shapes={"x": (2, 3)})
    assert (report.branches, operators(report).count("If")) == (1, 1)
    for mode, expected in enumerate([np.abs(X), np.exp(X)]):
        y, _ = official(report.path, {"x": X, "other": X, "mode": np.array(mode)})
        np.testing.assert_allclose(y, expected, rtol=1e-6)


def test_a_shape_that_the_values_decide_is_not_fixed(specialize, model_file):
    """Not even where the exporter noted its example's."""
    model = model_file("""(float[n] x) => (int64[2] y) <int64[1, 4] found> {
        found = NonZero(x)
        y = Shape(found)
    }""")
    report = specialize(model, shapes={"x": (4,)})
    assert official(report.path, {"x": np.float32([0, 1, 0, 1])})[0].tolist() == [1, 2]


def test_a_loop_may_change_its_state_s_shape(specialize, model_file):
    model = model_file("""(float[n] x, int64 times) => (float[?] y, int64[?, 1] sizes) {
        y, sizes = Loop(times, , x) <
            body = grow (int64 i, bool go, float[?] old) => (bool on, float[?] new, int64[1] size) {
                on = Identity(go)
                size = Shape(old)
                new = Concat<axis = 0>(old, x)
            }
        >
    }""")
    report = specialize(model, constants={"times": 3}, shapes={"x": (2,)})
    assert official(report.path, {"x": np.float32([1, 2])})[1].ravel().tolist() == [2, 4, 6]


def test_chance_is_not_frozen_and_the_file_does_not_grow(specialize, model_file):
    model = model_file("""(float[n, m] x) => (float[n, m] noise, float[n, m] y) {
        shape = Shape(x)
        zeros = ConstantOfShape(shape)
        seed = Constant<value = float[1, 4] {0, 0, 0, 0}>()
        noise = RandomUniformLike(seed)
        y = Add(x, zeros)
    }""")
    report = specialize(model, shapes={"x": (500, 500)})
    assert sorted(operators(report)) == ["Add", "ConstantOfShape", "RandomUniformLike"]
    assert report.random_outputs == ("noise",) and report.bytes_after < 1000


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float16", [1, 2], np.float16([1, 2])),
        ("O", ["é", ""], np.array(["é", ""], object)),
        ("bool", [True], np.array([True])),
        ("float32", np.arange(1000), np.arange(1000, dtype=np.float32)),
    ],
)
def test_a_constant_is_converted_as_an_input_is(specialize, dtype, value, expected):
    report = specialize(models.identity(dtype, ["n"]), constants={"x": value})
    np.testing.assert_array_equal(official(report.path, {})[0], expected, strict=True)


def test_a_weight_that_is_an_input_stays_one_unless_it_is_named(specialize):
    model = models.matmul(X.T.copy(), overridable=True)
    free = ortkit.Session(specialize(model, shapes={"x": (2, 3)}).path)
    np.testing.assert_allclose(free.run({"x": X, "w": -X.T})["y"], -X @ X.T, rtol=1e-6)
    fixed = ortkit.Session(specialize(model, constants={"w": 2 * X.T}).path)
    assert not fixed.initializers
    np.testing.assert_allclose(fixed.run({"x": X})["y"], 2 * X @ X.T, rtol=1e-6)


def test_float16_nodes_stay_so(specialize):
    report = specialize(models.unary("Erf", "float16", ["n"]), shapes={"x": (3,)})
    assert operators(report) == ["Erf"]


@pytest.mark.parametrize("form", ["file", "external", "folder", "arrays", "ort", "session"])
def test_it_takes_what_a_session_takes(specialize, tmp_path, form):
    """With packed weights, whose size in a file is not that of their array."""
    weights = (np.arange(4096) % 15 - 7).reshape(4, 1024)
    nodes = [
        models.node("DequantizeLinear", ["q", "s"], ["w"]),
        models.node("Add", ["x", "w"], ["y"]),
    ]
    x, y = (models.tensor(name, shape=[size, 1024]) for name, size in (("x", "n"), ("y", 4)))
    stored = {"q": weights.astype("int8" if form == "ort" else ml_dtypes.int4), "s": np.float32(2)}
    data = models.build(nodes, [x], [y], stored, opset=21, ir=10)
    (old := tmp_path / "old").mkdir()
    path = models.save_with_external_data(onnx.load_model_from_string(data), old / "model.onnx")
    ortkit.Session(data, optimize="none", save_optimized=old / "model.ort").close()
    arrays = {"weights.bin": np.fromfile(old / "weights.bin", np.uint8)}
    model, options = {
        "file": (io.BytesIO(data), {}),
        "external": (path, {}),
        "folder": (path.read_bytes(), {"external_data": old}),
        "arrays": (path.read_bytes(), {"external_data": arrays}),
        "ort": (old / "model.ort", {}),
        "session": (ortkit.Session(path), {}),
    }[form]
    report = specialize(model, **options, dims={} if form == "ort" else {"n": 1})
    assert report.inputs["x"].shape == ("n" if form == "ort" else 1, 1024)
    alone = (tmp_path / "fitted.onnx").read_bytes()
    [result] = official(alone, {"x": np.ones((1, 1024), np.float32)})
    np.testing.assert_array_equal(result, 2 * weights + 1)


def convolution(shape, kernel, opset=15, has_bias=True, **attributes):
    weights = {"w": RANDOM.standard_normal((3, shape[1] // attributes.get("group", 1), *kernel))}
    weights |= {"b": RANDOM.standard_normal(3)} if has_bias else {}
    node = models.node("Conv", ["x", *weights], ["y"], name="conv", **attributes)
    x, y = (models.tensor(name, shape=[None] * len(shape)) for name in "xy")
    weights = {name: each.astype(np.float32) for name, each in weights.items()}
    return models.build([node], [x], [y], weights, opset=opset)


@pytest.mark.parametrize(
    ("shape", "kernel", "keywords"),
    [
        ((1, 1, 40), (16,), {"strides": [8], "has_bias": False}),
        ((1, 1, 41), (16,), {"strides": [8], "has_bias": False, "opset": 9}),
        ((1, 5, 4), (3,), {"pads": [1, 1]}),
        ((2, 5, 1), (3,), {"pads": [1, 1]}),
        ((2, 2, 8), (2,), {"pads": [4, 2], "strides": [2]}),
        ((1, 2, 9), (3,), {"dilations": [3], "pads": [0, 2]}),
        ((1, 2, 2), (1,), {"pads": [2, 2], "strides": [5]}),
        ((3, 4, 1, 1), (1, 1), {}),
        ((1, 4, 2, 3), (2, 3), {}),
        ((2, 2, 3, 4), (2, 3), {"pads": [1, 0, 0, 2], "strides": [2, 1]}),
        ((1, 2, 5, 4), (2, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((1, 2, 5, 4), (2, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ((1, 2, 3, 3, 3), (2, 2, 3), {"auto_pad": "VALID"}),
    ],
)
def test_a_small_convolution_as_a_product(specialize, monkeypatch, shape, kernel, keywords):
    monkeypatch.setattr(BEATS, lambda *_: True)
    model = convolution(shape, kernel, **keywords)
    report = specialize(model, shapes={"x": shape})
    assert report.convolutions == ("conv",) and "Conv" not in operators(report)
    feed = {"x": RANDOM.standard_normal(shape, np.float32)}
    np.testing.assert_allclose(official(report.path, feed), official(model, feed), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "group", "wins"),
    [((1, 3, 4), 1, False), ((1, 3, 4), 3, True), ((1, 3, 99), 1, True), ((None, 3, 4), 1, True)],
)
def test_a_convolution_stays_if_it_is_faster_or_not_plain(specialize, clock, shape, group, wins):
    clock(True, wins)
    report = specialize(convolution((1, 3, 4), (3,), group=group), shapes={"x": shape})
    assert (report.convolutions, operators(report)) == ((), ["Conv"])


def test_shapes_stay_free_if_fixed_ones_are_slower_in_three_races(specialize, clock):
    clock(False, True, True, False)
    assert specialize(models.relu(), shapes={"x": (1, 4)}).inputs["x"].shape == (1, 4)
    clock(False, True, True, True)
    with pytest.warns(UserWarning, match="left free.*slower"):
        assert specialize(models.relu(), shapes={"x": (1, 4)}).inputs["x"].shape == ("batch", 4)


def test_a_steady_loss_of_a_microsecond_does_not_count(specialize, monkeypatch):
    monkeypatch.setattr(proof, "gain", lambda *_: proof.Gain(4e-6, 3e-6, True))
    assert specialize(models.relu(), shapes={"x": (1, 4)}).inputs["x"].shape == (1, 4)


@pytest.mark.parametrize(
    ("dtype", "root", "op"), [("float", "Sqrt", "Sum"), ("int32", "Abs", "Add")]
)
def test_only_a_normalised_residual_becomes_a_sum(specialize, model_file, dtype, root, op):
    rows = f"{dtype}[n, 2, 3]"
    model = model_file(f"""({rows} x, {rows} skip, int64[n] kinds) => ({rows} y) {{
        both = Add(x, skip)
        mean = ReduceMean(both)
        centred = Sub(both, mean)
        spread = {root}(skip)
        y = Div(centred, spread)
    }}""")
    skip = {"skip": np.ones((1, 2, 3), int)}
    assert operators(specialize(model, shapes={"x": (1, 2, 3)}, samples=skip))[0] == op
    assert operators(specialize(model, constants={"kinds": [0]}, samples=skip))[0] == op


def test_shapes_stay_free_if_fixed_ones_change_the_results(specialize, monkeypatch):
    def fusing(model, _):
        model.graph[0].op_type = "Neg"

    monkeypatch.setattr("ortkit.rewrite.specializing.specialize._keep_residuals_apart", fusing)
    with pytest.warns(UserWarning, match="left free.*results change"):
        report = specialize(models.relu(), shapes={"x": (1, 4)})
    assert (report.inputs["x"].shape, operators(report)) == (("batch", 4), ["Relu"])


def shuffling(seed):
    """Random nodes that move numbers about, and some that compute, with every value's shape."""
    random, nodes, weights = np.random.default_rng(seed), [], {}
    values = {"x": np.empty((2, 1, 3, 2))}

    def add(result, op, *inputs, **attributes):
        names = [
            each if isinstance(each, str) else f"w{len(nodes)}_{n}" for n, each in enumerate(inputs)
        ]
        weights.update({n: v for n, v in zip(names, inputs, strict=True) if not isinstance(v, str)})
        nodes.append(models.node(op, names, [f"v{len(nodes)}"], **attributes))
        values[nodes[-1].output[0]] = result

    for _ in range(25):
        name, value = list(values.items())[-int(random.integers(1, min(len(values), 2) + 1))]
        twin = random.choice([other for other, each in values.items() if each.shape == value.shape])
        axis, order = int(random.integers(-value.ndim, value.ndim)), random.permutation(value.ndim)
        step = random.integers(9)
        if step == 0:
            shape = np.int64(value.shape)[order]
            add(value.reshape(shape), "Reshape", name, shape)
        elif step in (1, 2):
            add(value.transpose(order), "Transpose", name, perm=order.tolist())
        elif step == 3 and value.ndim < 5:
            add(np.expand_dims(value, axis), "Unsqueeze", name, np.int64([axis]))
        elif step == 4 and value.ndim > 1:
            for index in range(min(value.shape[axis], 2)):
                add(value.take(index, axis), "Gather", name, np.int64(index), axis=axis)
        elif step == 5:
            add(value, "Slice", name, *np.int64([[-1], [-999], [axis], [-1]]))
        elif step == 6 and value.size < 99:
            add(np.concatenate([value, value], axis), "Concat", name, str(twin), axis=axis)
        elif step == 7:
            add(value, "Sub", name, str(twin) if twin != name else np.float32(0.5))
        else:
            add(value, "Pow", name, np.float32(2))
            add(value, "Tanh", list(values)[-1])
    ends = [models.tensor(name, shape=values[name].shape) for name in list(values)[:-12:-5]]
    return models.build(nodes, [models.tensor("x", shape=values["x"].shape)], ends, weights)


@pytest.mark.parametrize("seed", range(20))
def test_merged_reshapes_give_the_same_numbers(specialize, monkeypatch, seed):
    monkeypatch.setattr(BEATS, lambda *_: True)
    model, feed = shuffling(seed), {"x": RANDOM.standard_normal((2, 1, 3, 2), np.float32)}
    results = official(specialize(model).path, feed), official(model, feed)
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_wrong_result_is_not_kept(specialize, model_file, monkeypatch, tmp_path):
    fold = folding.fold

    def faulty(shop, editor):
        editor.nodes["y"].op_type = "Abs"
        return fold(shop, editor)

    monkeypatch.setattr(folding, "fold", faulty)
    model = model_file("(float[n] x) => (float[n] y) { y = Relu(x) }")
    (tmp_path / "fitted.onnx").write_text("earlier")
    with pytest.raises(ortkit.FailError, match="not kept: its output 'y' differs"):
        specialize(model, samples=[{"x": [1, 2]}, {"x": [-1]}])
    assert (tmp_path / "fitted.onnx").read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"constants": {"mood": 1}}, "Did you mean 'mode'"),
        ({"constants": {"mode": 1.5}}, "'mode'"),
        ({"constants": {"mode": [1, 2]}}, "'mode'"),
        ({"shapes": {"y": (1, 3)}}, "no input 'y'"),
        ({"shapes": {"x": (1, 4)}}, r"cannot be \[1, 4\]"),
        ({"shapes": {"x": (3,)}}, r"cannot be \[3\]"),
        ({"shapes": {"x": (-1, 3)}}, "an integer"),
        ({"shapes": {"x": (1, 3)}, "samples": {"x": X}}, "'x'"),
        ({"samples": []}, "samples must be"),
    ],
)
def test_mistakes(specialize, model_file, tmp_path, keywords, message):
    with pytest.raises(ortkit.Error, match=message):
        specialize(model_file(BRANCHING), **keywords)
    assert [each.name for each in tmp_path.iterdir()] == ["model.onnx"]
