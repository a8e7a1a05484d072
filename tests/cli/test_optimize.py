"""`ortkit optimize`."""

import os

import numpy as np
import onnx
import pytest
import support
from support import models

import ortkit
from ortkit.analysis import proof

WEIGHTS = np.arange(4096, dtype=np.float32).reshape(64, 64)
X = np.ones((1, 64), np.float32)


def layer():
    """y = relu(x @ w + 1), with an Identity for the optimiser to remove."""
    nodes = [
        models.node("Identity", ["x"], ["same"]),
        models.node("Gemm", ["same", "w", "b"], ["product"]),
        models.node("Relu", ["product"], ["y"]),
    ]
    x, y = (models.tensor(name, shape=["n", 64]) for name in "xy")
    return models.proto(nodes, [x], [y], {"w": WEIGHTS, "b": X[0]})


@pytest.fixture(autouse=True)
def _short_races(monkeypatch):
    monkeypatch.setattr(proof, "_RACE_SECONDS", 0)


@pytest.fixture
def model(tmp_path):
    onnx.save(layer(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def assert_computes_the_layer(path):
    with ortkit.Session(path) as session:
        np.testing.assert_array_equal(session.run({"x": X})["y"], X @ WEIGHTS + 1)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_the_default_level_keeps_to_standard_operators(command, command_json, model, tmp_path):
    result = command_json("optimize", model, "-o", saved := tmp_path / "saved.onnx")
    assert (result["level"], result["bytes_after"]) == ("basic", saved.stat().st_size)
    assert result["check"]["outputs"]["y"]["count"] == 64
    assert operators(saved) == ["Gemm", "Relu"]
    assert_computes_the_layer(saved)
    command("optimize", model, "-o", saved, "--optimize", "extended", "--dim", "n=1")
    assert operators(saved) == ["FusedGemm"]
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "saved.onnx"]


def test_ort_format(command, model, tmp_path):
    command("optimize", model, "-o", saved := tmp_path / "saved.ort")
    assert saved.read_bytes()[4:8] == b"ORTM"
    assert_computes_the_layer(saved)
    assert "an optimised .ort already" in command("optimize", saved, "-o", model, status=1).stderr


@pytest.mark.parametrize("name", ["saved.onnx", "saved.ort"])
def test_external_data_moves_with_the_model(command, tmp_path, name):
    source = models.save_with_external_data(layer(), tmp_path / "model.onnx", "w" * 200)
    (tmp_path / "out").mkdir()
    command("optimize", source, "-o", tmp_path / "out" / name)
    (tmp_path / ("w" * 200)).unlink()
    assert_computes_the_layer(tmp_path / "out" / name)


def test_external_data_on_older_runtimes(command, tmp_path):
    source = models.save_with_external_data(layer(), tmp_path / "model.onnx")
    arguments = "optimize", source, "-o", tmp_path / "saved.onnx", "--runtime"
    assert (
        "needs ONNX Runtime 1.18" in command(*arguments, support.library("1.16"), status=1).stderr
    )
    command(*arguments, support.library("1.20"))
    (tmp_path / "weights.bin").unlink()
    assert_computes_the_layer(tmp_path / "saved.onnx")


@pytest.mark.posix
def test_the_original_is_never_overwritten(command, command_json, tmp_path):
    source = models.save_with_external_data(layer(), tmp_path / "model.onnx", "saved.onnx.data")
    (tmp_path / "link.onnx").symlink_to(source)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for target in before:
        assert "overwrite" in command("optimize", source, "-o", target, status=1).stderr
    result = command_json("optimize", source, "-o", tmp_path / "saved.onnx")
    assert result["weights"] == str(tmp_path / "saved.onnx.2.data")
    assert {path: path.read_bytes() for path in before} == before
    assert_computes_the_layer(tmp_path / "saved.onnx")


DRIFT = """
import ortkit
steps = iter([0, 0, 1])  # the original runs twice
@ortkit.op("test", inputs=["float32"], outputs=["float32"])
def Drift(x):
    return x + next(steps)
"""


def test_a_file_that_gives_other_results_is_not_kept(command, tmp_path):
    (ops := tmp_path / "drift.py").write_text(DRIFT)
    x, y = (models.tensor(name, shape=[1]) for name in "xy")
    nodes = [models.node("Drift", ["x"], ["y"], domain="test")]
    onnx.save(models.proto(nodes, [x], [y], domains={"test": 1}), source := tmp_path / "model.onnx")
    (saved := tmp_path / "saved.onnx").write_text("earlier")
    failure = command("optimize", source, "-o", saved, "--ops", ops, status=1).stderr
    assert "not kept: its output 'y' differs" in failure
    assert saved.read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))


def test_random_outputs_are_left_out_of_the_check(command_json, model_file, tmp_path):
    model = model_file(
        "(float[99] x) => (float[99] noise, float[99] y) { noise = RandomNormalLike(x) y = Neg(x) }"
    )
    result = command_json("optimize", model, "-o", tmp_path / "saved.onnx")
    assert (result["random_outputs"], list(result["check"]["outputs"])) == (["noise"], ["y"])


def test_a_model_that_refuses_its_inputs_can_be_saved_without_a_run(command, tmp_path):
    (source := tmp_path / "model.onnx").write_bytes(models.gather())
    arguments = "optimize", source, "-o", tmp_path / "saved.onnx", "-i", "i=[7]"
    assert "--no-run" in command(*arguments, status=1).stderr
    assert os.listdir(tmp_path) == ["model.onnx"]
    assert "not run" in command(*arguments[:4], "--no-run").stdout


@pytest.mark.parametrize(
    ("target", "message"), [("saved.pb", ".onnx or .ort"), ("absent/a.onnx", "no folder")]
)
def test_a_bad_target(command, model, tmp_path, target, message):
    assert message in command("optimize", model, "-o", tmp_path / target, status=1).stderr


def test_a_shape_is_fixed_only_on_request(command, command_json, model, tmp_path):
    arguments = "optimize", model, "-o", (saved := tmp_path / "saved.onnx"), "--shape", "x=1,64"
    assert "--specialize" in command(*arguments).stdout
    assert ortkit.Session(saved).inputs["x"].shape == ("n", 64)
    result = command_json(*arguments, "--specialize")
    assert result["inputs"] == {"x": "float32[1, 64]"}
    assert result["speedup"] == result["seconds_before"] / result["seconds_after"]
    assert_computes_the_layer(saved)


def test_a_constant_is_read_as_an_input_is(command, adder, tmp_path):
    np.save(file := tmp_path / "b.npy", np.float32([[1, 2, 3]]))
    for text in ("1,2,3", file):
        arguments = "optimize", adder, "-o", (saved := tmp_path / "saved.onnx")
        assert "float32[1, 3]" in command(*arguments, "--constant", f"b={text}").stdout
        assert ortkit.Session(saved).run({"a": [[1, 1, 1]]})["sum"].tolist() == [[2, 3, 4]]
    assert "no input 'c'" in command(*arguments, "--constant", "c=1", status=1).stderr
    for flags in (["--no-run"], ["--optimize", "all"]):
        assert "specialised" in command(*arguments, "--specialize", *flags, status=2).stderr


@pytest.mark.parametrize(
    ("dtype", "size", "points"), [("f4", 1024, True), ("f4", 64, False), ("f2", 1024, False)]
)
def test_it_points_to_quantize_for_large_float32_layers(
    command, tmp_path, monkeypatch, dtype, size, points
):
    monkeypatch.setattr(proof, "gain", lambda *_: proof.Gain(1, 1, False))
    x, y = (models.tensor(name, dtype, [32, size]) for name in "xy")
    nodes, weights = [models.node("MatMul", ["x", "w"], ["y"])], {"w": np.ones((size, size), dtype)}
    onnx.save(models.proto(nodes, [x], [y], weights), source := tmp_path / "model.onnx")
    printed = command("optimize", source, "-o", tmp_path / "saved.onnx").stdout
    assert "no gain" in printed and ("ortkit quantize" in printed) == points
