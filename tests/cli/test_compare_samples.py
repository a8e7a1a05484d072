"""`ortkit compare --samples`, and the function behind it."""

import json
import weakref
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from support import models, need
from typer.testing import CliRunner

import ortkit
from ortkit import analysis
from ortkit.cli.app import app

RANDOM = np.random.default_rng(0)
WEIGHTS = [RANDOM.normal(size=(8, 8)).astype("f") for _ in range(3)]
ROWS = RANDOM.normal(size=(12, 8)).astype("f")
FEEDS = [{"x": row[None]} for row in ROWS]
SPOILT = [WEIGHTS[0] * 1.02, WEIGHTS[1] + RANDOM.normal(0, 0.4, (8, 8)).astype("f"), WEIGHTS[2]]


@pytest.fixture(autouse=True)
def two_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chain("a.onnx", WEIGHTS)
    chain("b.onnx", SPOILT)
    for number, part in enumerate(np.split(ROWS, 3)):
        np.savez(f"{number}.npz", x=part)


def chain(path, weights, names=("first", "second", "third")):
    values = ["x", "h1", "h2", "y"]
    nodes = [make_node("MatMul", [values[i], f"w{i}"], [values[i + 1]], names[i]) for i in range(3)]
    x, y = (models.tensor(name, shape=["batch", 8]) for name in "xy")
    onnx.save(models.proto(nodes, [x], [y], {f"w{i}": w for i, w in enumerate(weights)}), path)


def forward(weights, x=ROWS):
    return x @ weights[0] @ weights[1] @ weights[2]


def compare(*arguments, status=0):
    done = CliRunner().invoke(app, ["compare", *arguments, "--seconds", "0"])
    assert done.exit_code == status, done.output
    return done


def test_a_reference_of_zeros_is_not_taken_for_another_shape():
    chain("a.onnx", [each * 0 for each in WEIGHTS])
    assert analysis.compare_samples("a.onnx", "b.onnx", FEEDS).agree
    (failure,) = analysis.compare_samples("a.onnx", "b.onnx", FEEDS, max_error=1).failures
    assert failure.startswith("the error of 'y' is inf")


def test_the_figures_are_numpy_s():
    found = analysis.compare_samples("a.onnx", "b.onnx", iter(FEEDS))
    a, b, y = forward(WEIGHTS), forward(SPOILT), found.outputs["y"]
    norm = np.linalg.norm
    assert (found.agree, found.samples) == (True, 12)
    assert y.agreement == np.mean(a.argmax(1) == b.argmax(1))
    assert y.sqnr == pytest.approx(20 * np.log10(norm(a) / norm(b - a)), rel=1e-4)
    assert y.min_cosine == pytest.approx(min((a * b).sum(1) / norm(a, axis=1) / norm(b, axis=1)))
    hidden = ROWS @ SPOILT[0]
    added = norm(hidden @ (SPOILT[1] - WEIGHTS[1])) / norm(hidden @ WEIGHTS[1])
    assert [each.node for each in found.layers] == ["second", "first", "third"]
    assert [each.error for each in found.layers] == pytest.approx([added, 0.02, 0], abs=1e-5)


def test_samples_are_not_kept():
    alive = []

    def feeds():
        for row in ROWS:
            assert sum(each() is not None for each in alive) <= 3
            alive.append(weakref.ref(x := row[None].copy()))
            yield {"x": x}

    assert analysis.compare_samples("a.onnx", "b.onnx", feeds()).samples == 12


@pytest.mark.parametrize("wrap", [lambda y: y, lambda y: (y,), lambda y: [y], lambda y: {"y": y}])
def test_the_reference_may_be_a_function(wrap):
    def reference(feed):
        return wrap(forward(WEIGHTS, feed["x"]))

    assert analysis.compare_samples(reference, "a.onnx", FEEDS, max_error=1e-5).agree
    assert not analysis.compare_samples(reference, "b.onnx", FEEDS, max_error=0.1).agree


def test_a_nan_fails_without_a_limit_and_is_blamed_on_its_layer():
    chain("b.onnx", [WEIGHTS[0], WEIGHTS[1] * np.nan, WEIGHTS[2]])
    found = analysis.compare_samples("a.onnx", "b.onnx", FEEDS)
    assert not found.agree
    assert [each.node for each in found.layers if each.error > 1e-5] == ["second"]


@pytest.mark.parametrize(
    ("reference", "feeds", "message"),
    [
        ("a.onnx", [], "no samples"),
        ("a.onnx", FEEDS[0], "an iterable of feeds"),
        ("a.onnx", [FEEDS[0], {"x": ROWS[:1, :3]}], "those of sample 1"),
        (lambda feed: {"z": 1}, FEEDS, "no output 'z'"),
        (lambda feed: None, FEEDS, "gives no output"),
        (lambda feed: (1, 2), FEEDS, "gives 2 outputs"),
        (lambda feed: feed["x"].argmax(1), FEEDS, "No output has floats for .*max_error"),
    ],
)
def test_what_cannot_be_judged_is_refused(reference, feeds, message):
    with pytest.raises(ortkit.Error, match=message):
        analysis.compare_samples(reference, "b.onnx", feeds, max_error=1)


@pytest.mark.parametrize(
    ("flag", "loose", "tight"),
    [
        ("--max-error", "2", "0.1"),
        ("--min-cosine", "0", "0.999"),
        ("--min-sqnr", "0", "30"),
        ("--min-agreement", "0.1", "1"),
    ],
)
def test_each_limit_sets_the_status(flag, loose, tight):
    both = "a.onnx", "b.onnx", "--samples", "*.npz", "--no-locate"
    assert "met" in compare(*both, flag, loose).stdout
    assert f"against a limit of {tight}" in compare(*both, flag, tight, status=1).stdout
    assert "needs --samples" in compare("a.onnx", "b.onnx", flag, loose, status=2).output


@pytest.mark.parametrize(
    "line",
    [
        "a.onnx b.onnx --samples 0.npz 1.npz 2.npz",
        "--samples=0.npz 1.npz --samples 2.npz a.onnx b.onnx",
        "a.onnx --samples 0.npz 1.npz 2.npz --optimize none --optimize all",
    ],
)
def test_one_flag_takes_all_of_a_shell_s_glob(line):
    assert json.loads(compare(*line.split(), "--json").stdout)["samples"] == 12


def test_a_table_s_columns_can_be_named():
    np.savetxt("in.csv", ROWS, delimiter=";", header="a;b;c;d;e;f;g;h", comments="")
    flags = "--column", "x=a,b,c,d,e,f,g,h", "--delimiter", ";"
    table = compare("a.onnx", "b.onnx", "--samples", "in.csv", *flags)
    assert table.stdout == compare("a.onnx", "b.onnx", "--samples", "*.npz").stdout


def test_the_report_draws_each_layer_and_keeps_names_as_text(tmp_path):
    chain("a.onnx", WEIGHTS, ("first", "</title><script>", "third"))
    compare("a.onnx", "b.onnx", "--samples", "*.npz", "--html", "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    picture = ElementTree.fromstring(page[page.index("<svg") : page.index("</svg>") + 6])
    assert [round(float(each.get("height"))) for each in picture] == [0, 1, 0]
    assert picture[1][0].text.startswith("</title><script>")
    assert "<script" not in page
    before = (tmp_path / "0.npz").read_bytes()
    compare("a.onnx", "b.onnx", "--samples", "*.npz", "--html", "0.npz", status=1)
    assert (tmp_path / "0.npz").read_bytes() == before


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_the_official_quantiser_s_files_are_understood(form):
    """One huge weight, on a channel that is always zero, ruins the second layer's others."""
    official = need("onnxruntime.quantization")
    random = np.random.default_rng(1)
    weights = {f"w{i}": random.normal(size=(8, 8, 1, 1)).astype("f") for i in range(3)}
    weights["w0"][0], weights["w1"][0, 0] = 0, 100
    nodes = [
        make_node("Conv", ["x", "w0"], ["c0"], "conv0"),
        make_node("Relu", ["c0"], ["r0"], "relu0"),
        make_node("MaxPool", ["r0"], ["p"], "pool", kernel_shape=[2, 2]),
        make_node("Conv", ["p", "w1"], ["c1"], "conv1"),
        make_node("Relu", ["c1"], ["r1"], "relu1"),
        make_node("Conv", ["r1", "w2"], ["c2"], "conv2"),
        make_node("Relu", ["c2"], ["y"], "relu2"),
    ]
    x, y = models.tensor("x", shape=[1, 8, 4, 4]), models.tensor("y", shape=[1, 8, 3, 3])
    onnx.save(models.proto(nodes, [x], [y], weights), "a.onnx")
    feeds = [{"x": random.normal(size=(1, 8, 4, 4)).astype("f")} for _ in range(8)]

    class Reader(official.CalibrationDataReader):
        rest = iter(feeds)

        def get_next(self):
            return next(self.rest, None)

    unsigned = official.QuantType.QUInt8
    official.quantize_static(
        *("a.onnx", "b.onnx", Reader(), official.QuantFormat[form]),
        activation_type=unsigned,
        weight_type=unsigned,
    )
    assert "Relu" not in {node.op_type for node in onnx.load("b.onnx").graph.node}
    layers = analysis.compare_samples("a.onnx", "b.onnx", feeds).layers
    errors = {each.node: each.error for each in layers}
    assert errors.keys() == {"conv0", "pool", "conv1", "conv2"}
    assert errors.pop("conv1") > 0.1 > 0.02 > max(errors.values())
    assert errors["pool"] == 0
    assert analysis.find_divergence("a.onnx", "b.onnx", feeds[0]).node == "conv0"
    assert analysis.find_divergence("a.onnx", "b.onnx", feeds[0], atol=0.5).node == "conv1"


def test_a_run_of_nodes_without_a_shared_value_goes_by_its_first(model_file):
    ends = "(float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 0, 0, 1}>"
    model_file(f"{ends} {{ a = MatMul(x, w) b = MatMul(a, w) y = Relu(b) }}").rename("a.onnx")
    copy, feed = model_file(f"{ends} {{ y = Add(x, x) }}"), {"x": np.ones((1, 2), "f")}
    [layer] = analysis.compare_samples("a.onnx", copy, [feed]).layers
    assert (layer.position, layer.label, layer.error) == (0, "MatMul and 2 more", 1)
    assert analysis.find_divergence("a.onnx", copy, feed).position == 0


def test_a_subgraph_reads_the_copy_s_value_too(model_file):
    graph = """(float[n, 2] x) => (float[n, 2] y) <bool c = {1}> {
        h = OP(x)
        y = If(c) <then_branch = t () => (float[n, 2] u) { u = Exp(h) },
                   else_branch = e () => (float[n, 2] v) { v = Neg(h) }>
    }"""
    model_file(graph.replace("OP", "Abs")).rename("a.onnx")
    copy = model_file(graph.replace("OP", "Neg"))
    layers = analysis.compare_samples("a.onnx", copy, [{"x": np.ones((1, 2), "f")}]).layers
    assert [(each.op, each.error) for each in layers] == [("Abs", 2), ("If", 0)]


def test_the_comparison_stands_where_layers_cannot_be_ranked():
    with ortkit.Session(onnx.load("b.onnx")) as session:
        found = analysis.compare_samples("a.onnx", session, FEEDS)
    assert (found.samples, found.layers) == (12, ())
    assert "not loaded from" in found.no_layers
