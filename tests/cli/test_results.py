"""What info, inspect and run print."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortkit

ROOT = Path(__file__).parents[2]


def rows(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def test_info(command, command_json):
    runtime = ortkit.load_runtime()
    report = command_json("info")
    assert report["runtime"]["version"] == runtime.version
    assert report["compiled"] is runtime.compiled
    assert "CPUExecutionProvider" in report["providers"]
    assert str(runtime.path) in [library["path"] for library in report["libraries"]]
    assert ["path", str(runtime.path)] in rows(command("info", "--runtime", runtime.path).stdout)


def test_inspect(command, command_json, model_file):
    def describe(model):
        model.producer_name = "a test"
        onnx.helper.set_model_props(model, {"labels": "cat,dog"})

    path = model_file(
        "(float[n, ?, 3] x, float[1] k = {2.0}, seq(int64[2]) s) => (float[n, ?, 3] y, int64 count)"
        "{ y = Mul(x, k) count = SequenceLength(s) }",
        describe,
    )
    report = command_json("inspect", path)
    x, s = report["inputs"]
    assert (x["name"], x["dtype"], x["shape"]) == ("x", "float32", ["n", None, 3])
    assert (s["name"], s["dtype"]) == ("s", None) and "int64[2]" in s["type"]
    assert [each["name"] for each in report["outputs"]] == ["y", "count"]
    assert [each["name"] for each in report["initializers"]] == ["k"]
    assert report["metadata"]["custom"] == {"labels": "cat,dog"}
    printed = rows(command("inspect", path).stdout)
    for row in (["k", "float32[1]"], ["producer", "a test"], ["labels", "cat,dog"]):
        assert row in printed


def test_run_on_files(command, command_json, adder, tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 9, 3], [4, 5, 6]], ">f8"))
    np.save(tmp_path / "b=.npy", np.full((2, 3), 0.5, np.float32))
    arguments = [
        "run",
        adder,
        "-i",
        f"a={tmp_path}/a.npy",
        "-i",
        f"b={tmp_path}/b=.npy",
        "--top",
        2,
    ]
    assert command_json(*arguments)["outputs"] == {
        "sum": {
            "dtype": "float32",
            "shape": [2, 3],
            "first": [1.5, 9.5, 3.5, 4.5, 5.5],
            "top": [
                {"index": [0, 1], "value": 9.5, "label": None},
                {"index": [1, 2], "value": 6.5, "label": None},
            ],
            "nan_count": 0,
            "infinity_count": 0,
        }
    }
    printed = rows(command(*arguments).stdout)
    assert ["first", "1.5 9.5 3.5 4.5 5.5 ..."] in printed
    assert ["top 2", "6.5 at [1, 2]"] in printed


def test_made_up_inputs_are_repeatable_and_are_what_ran(command_json, adder):
    report = command_json("run", adder, "--threads", 1, "--optimize", "none")
    assert report["generated"] == ["a", "b"]
    a, b = (np.float32(report["inputs"][name]["first"]) for name in "ab")
    assert report["outputs"]["sum"]["first"] == (a + b).tolist()
    assert command_json("run", adder)["inputs"] == report["inputs"]


def test_dim_sizes_the_inputs(command_json, adder):
    assert command_json("run", adder, "--dim", "n=4")["outputs"]["sum"]["shape"] == [4, 3]
    assert command_json("inspect", adder, "--dim", "n=4")["inputs"][0]["shape"] == [4, 3]


def test_made_up_inputs_match_the_sizes_of_given_ones(command_json, adder, tmp_path):
    np.save(tmp_path / "b.npy", np.zeros((7, 3), np.float32))
    report = command_json("run", adder, "-i", f"b={tmp_path}/b.npy")
    assert (report["generated"], report["inputs"]["a"]["shape"]) == (["a"], [7, 3])


@pytest.mark.parametrize("element", ["bool", "uint8", "int64", "float16", "double"])
@pytest.mark.parametrize("shape", ["", "[0]", "[?, 2]"])
def test_every_kind_of_tensor_is_made_up(element, shape, command, command_json, model_file):
    path = model_file(f"({element}{shape} x) => ({element}{shape} y) {{ y = Identity(x) }}")
    report = command_json("run", path)
    assert report["outputs"]["y"]["first"] == report["inputs"]["x"]["first"]
    assert report["outputs"]["y"]["shape"] == {"": [], "[0]": [0], "[?, 2]": [1, 2]}[shape]
    assert "Output y" in command("run", path).stdout


def test_json_spells_out_nan_and_infinity(command_json, model_file, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([-1, 0, np.inf, 1]))
    path = model_file("(float[4] x) => (float[4] y) { y = Log(x) }")
    y = command_json("run", path, "-i", f"x={tmp_path}/x.npy")["outputs"]["y"]
    assert y["first"] == ["NaN", "-Infinity", "Infinity", 0]
    assert [each["value"] for each in y["top"]] == ["Infinity", 0, "-Infinity"]
    assert (y["nan_count"], y["infinity_count"]) == (1, 2)


def test_run_names_the_node_that_makes_nan(command, command_json, model_file, tmp_path):
    path = model_file("(float[2] x) => (float[2] y) { [grow] a = Exp(x) [less] y = Sub(a, a) }")
    arguments = ["run", path, "-i", "x=1,100"]
    printed = rows(command(*arguments).stdout)
    assert ["node", "less (Sub, node 1 of the graph)"] in printed
    assert ["given", "x, from 1 to 100"] in printed
    assert command_json(*arguments)["nan_origin"]["cause"]["node"] == "grow"
    assert command_json(*arguments, "--no-locate")["nan_origin"] is None
    assert "starts" not in command("run", path, "-i", "x=1,2").stdout
    ortkit.Session(path, save_optimized=tmp_path / "model.ort", optimize="basic")
    assert "in ORT format" in command("run", tmp_path / "model.ort", *arguments[2:]).stdout


def test_run_shows_and_saves_an_inner_value(command, model_file, tmp_path):
    path = model_file("(float[2] x) => (float[2] y) { minus = Neg(x) y = Relu(minus) }")
    arguments = ["run", path, "-i", "x=1,-2", "--extra-output"]
    assert "Output minus" in command(*arguments, "minus", "-o", tmp_path / "out.npz").stdout
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["minus"].tolist() == [-1, 2]
    message = "--extra-output: The model has no value 'minu'. Did you mean 'minus'?"
    assert message in command(*arguments, "minu", status=1).stderr


def test_inspect_ranks_the_weights(command, command_json, model_file):
    path = model_file("""(float[2] x) => (float[2] y) <float[2] w = {1, 2}, int8[3] few = {1, 2, 3}>
        { steps = Constant<value = int64[2, 1] {1, 2}>()  y = Mul(x, w) }""")
    contents = command_json("inspect", path)["contents"]
    assert list(contents["weight_types"].items()) == [("int64", 16), ("float32", 8), ("int8", 3)]
    assert [each["name"] for each in contents["largest_weights"]] == ["steps", "w", "few"]
    assert ["steps", "int64[2, 1]", "16 bytes", "59.3%"] in rows(command("inspect", path).stdout)
