"""`ortkit compare`, and the functions behind it."""

import json
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
import support
from support import models
from typer.testing import CliRunner

import ortkit
from ortkit import analysis
from ortkit.analysis.commands.compare import Comparison, Side, with_times
from ortkit.analysis.tables.compare import verdict
from ortkit.cli.app import app

NAN, INF = float("nan"), float("inf")
f32 = np.float32


def difference(actual, expected, **tolerances):
    return analysis.compare_outputs({"y": actual}, {"y": expected}, **tolerances).outputs["y"]


def sparse(*values):
    return ortkit.SparseTensor.coo(f32(values), [[0, 1], [7, 9]][: len(values)], (10**6, 10**6))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (f32([1.00001, 1e-5]), f32([1, 0])),
        (f32([1e4, 1e4, 1e-2]), f32([10000.01, 10000.01, 0])),
        (f32([6e-8]), f32([0])),
        (f32([NAN, INF, -INF, 0.0]), f32([NAN, INF, -INF, -0.0])),
        (np.float16([1.002]), f32([1])),
        (np.array([1.01], ml_dtypes.bfloat16), f32([1])),
        (np.array([1.125], ml_dtypes.float8_e4m3fn), np.array([1], ml_dtypes.float8_e4m3fn)),
        (np.array([-3], ml_dtypes.int4), np.int64([-3])),
        (np.complex64([1 + 1.00001j]), np.complex64([1 + 1j])),
        (np.array(["é"], object), np.array(["é"])),
        (np.zeros((0, 3)), np.zeros((0, 3))),
        ([{"a": float(f32(0.300001))}], [{"a": float(f32(0.3))}]),
        (sparse(1, 0), sparse(1)),
        ([], []),
        ({}, {}),
        (None, None),
    ],
)
def test_these_agree(actual, expected):
    assert difference(actual, expected).agree


@pytest.mark.parametrize(
    ("actual", "expected", "worst", "error"),
    [
        (f32([[1, 2.5], [3, 4.25]]), f32([[1, 2], [3, 4]]), (0, 1), 0.5),
        (f32([2e-5]), f32([1e-5]), (0,), 1e-5),
        (f32([-1e9, -1e9, 1.5]), f32([-1e9, -1e9, 1]), (2,), 0.5),
        (np.float64([1.000001]), np.float64([1]), (0,), 1e-6),
        (f32([1, NAN]), f32([1, 1]), (1,), INF),
        (f32([1]), f32([NAN]), (0,), INF),
        (f32([3e38]), f32([INF]), (0,), INF),
        (f32([-INF]), f32([INF]), (0,), INF),
        (np.int64([2**62 + 1]), np.int64([2**62]), (0,), 1),
        (np.int64([-1]), np.uint64([2**64 - 1]), (0,), 2**64),
        (np.array(np.uint8(0)), np.array(np.uint8(255)), (), 255),
        (np.array([True]), np.array([False]), (0,), 1),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), (1,), INF),
        ([f32([1.5]), f32([0, 3])], [f32([1]), f32([0, 1])], (1, 1), 2),
        ([{"a": 0.5, "b": 0.25}], [{"b": 0.5, "a": 0.5}], (0, "b"), 0.25),
        (sparse(1, 2), sparse(1), (7, 9), 2),
    ],
)
def test_these_differ(actual, expected, worst, error):
    found = difference(actual, expected)
    assert (found.agree, found.worst, found.max_error) == (False, worst, pytest.approx(error))


@pytest.mark.parametrize(
    ("actual", "expected", "problem"),
    [
        (f32([[1]]), f32([1]), "shape [1, 1], not [1]"),
        (np.int64([1]), f32([1]), "int64, not float32"),
        ([f32([1])], f32([[1]]), "a sequence, not a tensor"),
        ([f32([1])], [], "length 1, not 0"),
        ([{"a": 1}], [{"b": 1}], "item 0: only one side has the key 'a'"),
        (None, f32([1]), "absent, not a tensor"),
    ],
)
def test_these_cannot_be_set_side_by_side(actual, expected, problem):
    found = difference(actual, expected)
    assert (found.agree, found.problem) == (False, problem)


def test_an_output_on_one_side_only_is_a_difference():
    found = analysis.compare_outputs({"a": f32(1), "b": f32(1)}, {"a": f32(1), "c": f32(1)})
    assert not found
    problems = {name: each.problem for name, each in found.outputs.items()}
    assert problems == {"a": None, "b": "unexpected", "c": "missing"}


def test_tolerances_can_be_chosen():
    assert difference(f32([110]), f32([100]), rtol=0.11).agree
    assert not difference(f32([1.00001]), f32([1]), rtol=0, atol=0).agree
    assert difference(np.uint8([3]), np.uint8([4]), atol=1).agree
    assert not difference(np.int64([1001]), np.int64([1000]), rtol=0.5).agree
    with pytest.raises(ortkit.OptionError, match="atol must be a finite"):
        difference(f32([1]), f32([2]), atol=NAN)


def compare(*arguments, status):
    """A difference is a result, so unlike a failure it comes with output."""
    words = ["compare", "--seconds", "0.02", *map(str, arguments)]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert (done.exit_code, done.stderr) == (status, ""), done.output
    return json.loads(done.stdout) if "--json" in words else done.stdout


@pytest.fixture
def chain(tmp_path):
    """y = -(relu(x) * factor), with the factor in a file of its own."""

    def save(name, factor, node_name="scale"):
        nodes = [
            models.node("Relu", ["x"], ["r"]),
            models.node("Mul", ["r", "factor"], ["m"], name=node_name),
            models.node("Neg", ["m"], ["y"]),
        ]
        x, y = (models.tensor(each, shape=["n", 2]) for each in "xy")
        model = models.proto(nodes, [x], [y], {"factor": f32([factor] * 2)})
        return models.save_with_external_data(model, tmp_path / f"{name}.onnx", f"{name}.bin")

    return save


def test_the_speedup_is_that_of_a_typical_round_when_the_load_changes():
    # The machine slows down in the fourth round, between A's turn and B's.
    rounds = {"a": [2, 2, 2, 2, 20, 20, 20], "b": [1, 1, 1, 10, 10, 10, 10]}
    timed = with_times(Comparison(True, Side("a"), Side("b"), (), {}), rounds)
    assert (timed.speedup, timed.speedup_quartiles) == (2, (2, 2))


def test_two_levels(chain):
    found = compare(chain("a", 2), "--optimize", "none", "--optimize", "all", "--json", status=0)
    assert (found["a"]["optimize"], found["b"]["optimize"]) == ("none", "all")
    assert found["agree"] and found["outputs"]["y"]["max_error"] == 0
    low, high = found["speedup_quartiles"]
    assert 0 < low <= found["speedup"] <= high


def test_two_runtimes(chain):
    old, new = support.library("1.20"), support.library("1.24")
    found = compare(chain("a", 2), "--runtime", old, "--runtime", new, "--json", status=0)
    assert [found[side]["runtime"]["version"] for side in "ab"] == ["1.20.1", "1.24.4"]


@pytest.mark.device
def test_two_providers(device, adder):
    found = compare(adder, "--provider", "cpu", "--provider", device, "--json", status=0)
    assert [len(found[side]["providers"]) for side in "ab"] == [1, 2]


def test_two_models_part_at_a_node(chain):
    pair = chain("a", 2, "[red]\x1b[2J"), chain("b", 3)
    found = compare(*pair, "-i", "x=[[1,4]]", "--json", status=1)
    y = found["outputs"]["y"]
    assert (y["max_error"], y["mean_error"], y["worst_values"]) == (4, 2.5, [-12, -8])
    assert (found["divergence"]["position"], found["divergence"]["value"]) == (1, "m")
    assert r"[red]\x1b[2J" in compare(*pair, status=1)
    compare(*pair, "--rtol", 0.6, status=0)


def test_nan_is_valid_json(chain):
    found = compare(chain("a", 2), chain("b", NAN), "--json", status=1)["outputs"]["y"]
    assert (found["max_error"], found["worst_values"][0]) == ("Infinity", "NaN")


def test_without_onnx_the_result_says_how_to_find_the_node(chain, monkeypatch):
    pair = chain("a", 2), chain("b", 3)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "ortkit[onnx]" in compare(*pair, status=1)


def test_a_difference_that_only_a_fusion_makes(model_file):
    """The convolution overflows, unless the scale is folded into its weight."""
    path = model_file("""(float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y)
        <float[1, 1, 1, 1] huge = {1e30}, float[1, 1, 1] tiny = {1e-30}>
        { a = Abs(x)  product = Conv(a, huge)  scaled = Mul(product, tiny)  y = Neg(scaled) }""")
    plain, fused = (analysis.ModelSpec(str(path), optimize=level) for level in ("none", "all"))
    feed = {"x": f32([[[[1e30]]]])}
    found = analysis.find_divergence(plain, fused, feed)
    assert (found.value, found.difference) == ("product", None)
    assert analysis.find_divergence(plain, plain, feed) is None


def test_a_test_data_folder_holds_both_inputs_and_outputs(chain, tmp_path):
    for name, value in {"input_0": [[1, -1]], "output_0": [[-2, 0]]}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(f32(value)), tmp_path / f"{name}.pb")
    compare(chain("a", 2), "--test-data", tmp_path, status=0)
    assert "at [0, 0] A has -2 and B -3" in compare(
        chain("b", 3), "--test-data", tmp_path, status=1
    )


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "json"])
def test_against_saved_outputs(command, chain, tmp_path, suffix):
    saved = tmp_path / f"saved.{suffix}"
    command("run", chain("a", 2), "-o", saved)
    assert compare(chain("a", 2), "--expect", saved, "--json", status=0)["speedup"] is None
    shown = compare(other := chain("b", 3), "--expect", saved, status=1)
    a, b = (line.split() for line in shown.splitlines()[1:3])
    assert a == ["A", str(saved)] and b[:2] == ["B", str(other)] and "threads" in b
    assert "differ" in shown


def test_saved_json_is_read_as_the_types_of_the_model(command, tmp_path):
    nodes = [
        models.node("Cast", ["x"], ["half"], to=onnx.TensorProto.FLOAT16),
        models.node("Log", ["x"], ["log"]),
        models.node("SequenceConstruct", ["x", "x"], ["both"]),
        models.node("ZipMap", ["x"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=[4, 5, 6]),
    ]
    outputs = [onnx.ValueInfoProto(name=each.output[0]) for each in nodes]
    model = models.proto(
        nodes, [models.tensor("x", shape=[1, 3])], outputs, domains={"ai.onnx.ml": 1}
    )
    onnx.save(model, path := tmp_path / "model.onnx")
    command("run", path, "-i", "x=[[0,-1,0.3]]", "-o", saved := tmp_path / "saved.json")
    compare(path, "-i", "x=[[0,-1,0.300001]]", "--expect", saved, status=0)
    found = compare(path, "-i", "x=[[0,-1,0.4]]", "--expect", saved, "--json", status=1)["outputs"]
    assert [each["worst"] for each in found.values()] == [[0, 2], [0, 2], [0, 0, 2], [0, 6]]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "nothing to compare"),
        (["--optimize", "none"] * 3, 2, "twice at most"),
        (["--expect", "a.npz", "--threads", 1, "--threads", 2], 2, "one way to run"),
        (["--expect", "absent.npz"], 1, "absent.npz"),
        (["absent.onnx"], 1, "absent.onnx"),
        (["--threads", 1, "--threads", 2, "--atol", "nan"], 1, "--atol must be a finite"),
        (["--threads", 1, "--threads", 2, "--seconds", "inf"], 1, "--seconds must be a finite"),
    ],
)
def test_bad_input(command, adder, arguments, status, message):
    assert message in command("compare", adder, *arguments, status=status).stderr


def test_a_npy_file_needs_no_name_where_there_is_only_one(tmp_path):
    for name, values in {"x": [-1, 2, -3, 4], "y": [0, 2, 0, 4]}.items():
        np.save(tmp_path / f"{name}.npy", f32([values]))
    two = models.proto(
        [models.node("Add", "ab", "y")], [*map(models.tensor, "ab")], [models.tensor("y")]
    )
    (tmp_path / "one.onnx").write_bytes(models.relu())
    (tmp_path / "two.onnx").write_bytes(two.SerializeToString())

    def compared(model, expected):
        model, given, expected = (str(tmp_path / each) for each in (model, "x.npy", expected))
        return CliRunner().invoke(app, ["compare", model, "-i", given, "--expect", expected])

    assert compared("one.onnx", "y.npy").exit_code == 0
    assert "differ" in compared("one.onnx", "x.npy").output
    assert "which of" in compared("two.onnx", "y.npy").output


def test_texts_that_differ_have_no_size_of_error():
    found = difference(np.array(["a", "c"], object), np.array(["a", "b"], object))
    assert verdict(found) == ("differs", "in 1 of 2 values; at [1] A has 'b' and B 'c'")
