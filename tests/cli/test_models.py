"""The model options: custom operators, providers and the hub."""

import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import models

import ortkit
from ortkit import analysis
from ortkit.cli import options

OPS = """
import ortkit

@ortkit.op("mine", inputs=["float32"], outputs=["float32"], name="Twice")
def twice(x):
    return x * 2
"""


@pytest.fixture
def custom(model_file):
    return model_file(
        "(float[n] x) => (float[n] y) <float[2] k = {1, 2}> { t = mine.Twice(x) y = Add(t, k) }",
        lambda model: model.opset_import.append(onnx.helper.make_opsetid("mine", 1)),
    )


@pytest.mark.parametrize("reference", ["twice_ops", "twice_ops.py", "twice_ops.py:twice"])
def test_ops(reference, command, command_json, custom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice_ops.py").write_text(OPS)
    report = command_json("run", custom, "--ops", reference, "-i", "x=3,4")
    assert report["outputs"]["y"]["first"] == [7, 10]
    assert "absent" in command("run", custom, "--ops", f"absent{reference}", status=1).stderr


def test_inspect_a_model_that_does_not_load(command, command_json, custom):
    report = command_json("inspect", custom)
    assert "Twice" in report["load_error"] and report["inputs"][0]["type"] == "float32[n]"
    assert report["contents"] == {
        "ir_version": 8,
        "opsets": {"ai.onnx": 15, "mine": 1},
        "operators": {"Add": 1, "mine.Twice": 1},
        "weight_count": 2,
        "weight_bytes": 8,
        "weight_types": {"float32": 8},
        "largest_weights": [{"name": "k", "dtype": "float32", "shape": [2], "bytes": 8}],
        "external_files": [],
    }
    assert "cannot load" in command("inspect", custom).stderr


def test_inspect_without_the_onnx_extra(command, command_json, adder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    report = command_json("inspect", adder)
    assert report["contents"]["operators"] == {"Add": 1} and len(report["inputs"]) == 2


def test_provider_options_and_pickling():
    provider = options.provider("openvino:device_type=AUTO:GPU,CPU,num_streams=2")
    assert provider == ortkit.Provider("openvino", device_type="AUTO:GPU,CPU", num_streams=2)
    specs = analysis.ModelSpec("m.onnx", providers=(provider,)), analysis.FeedSpec({"x": "1"})
    assert pickle.loads(pickle.dumps(specs)) == specs


@pytest.mark.device
def test_a_device_goes_through_a_binding(device, command_json, adder):
    report = command_json("run", adder, "--provider", device, "-i", "a=1,2,3", "--fill", "ones")
    assert report["device"].startswith(device)
    assert report["outputs"]["sum"]["first"] == [2, 3, 4]
    phases = ["create_tensors", "upload", "run", "synchronize", "download"]
    assert list(report["seconds"]) == ["load_runtime", "create_session", *phases]


def test_a_hub_model_comes_with_its_weights(model_file, tmp_path):
    def add_weight(model):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([41, 6]), "k"))

    model = onnx.load(model_file("(float[2] x) => (float[2] y) { y = Add(x, k) }", add_weight))
    repository, commit = tmp_path / "models--owner--repo", "a" * 40
    (folder := repository / "snapshots" / commit / "onnx").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)

    def run():
        return subprocess.run(
            [sys.executable, "-m", "ortkit", "run", "hf://owner/repo/onnx/m.onnx", "--fill=ones"],
            env=os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"},
            capture_output=True,
            text=True,
            timeout=60,
        )

    assert "first  42 7" in run().stdout
    (folder / "w").unlink()
    assert "Cannot fetch 'onnx/w' of owner/repo" in run().stderr


@pytest.mark.parametrize(
    ("words", "offered"),
    [("ins", "inspect"), ("run m --fi", "--fill"), ("run m --provider web", "webgpu")],
)
def test_completion(words, offered):
    asked = {
        "_ORTKIT_COMPLETE": "complete_bash",
        "COMP_WORDS": f"ortkit {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    command = [sys.executable, "-m", "ortkit"]
    output = subprocess.check_output(command, env=os.environ | asked, text=True, timeout=60)
    assert output.split() == [offered]


@pytest.mark.parametrize("domains", [{}, {"ai.onnx.contrib": 1}])
def test_contrib_ops_come_by_themselves(command_json, tmp_path, domains):
    node = models.node("NegPos", ["x"], ["a", "b"], domain="ai.onnx.contrib")
    x, a, b = (models.tensor(name, shape=[2]) for name in "xab")
    (path := tmp_path / "model.onnx").write_bytes(
        models.build([node], [x], [a, b], domains=domains)
    )
    assert list(command_json("run", path)["outputs"]) == ["a", "b"]
