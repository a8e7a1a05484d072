"""A damaged model loads or raises an ortkit.Error, unless it takes the engine's loader down."""

import collections
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import library, models, run_python

import ortkit

pytestmark = pytest.mark.slow

SEEDS = 400
WORKER = Path(__file__).with_name("corrupting.py")
# The innermost Python frames while the engine loads.
IN_THE_LOADER = re.compile(
    r'first\):\n.*api\.py", line \d+ in call\n.*source\.py", line \d+ in create\n'
)


def classifier():
    node = models.node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", classlabels_strings=["a", "b"])
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    rows = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, score))
    ports = [models.tensor("x", shape=["n", 2])], [helper.make_value_info("y", rows)]
    model = models.proto([node], *ports, domains={"ai.onnx.ml": 1})
    helper.set_model_props(model, {"author": "nobody"})
    return model.SerializeToString()


MODELS = {
    "matmul": lambda: models.matmul(np.ones((2, 2), "f"), overridable=True).SerializeToString(),
    "gather": models.gather,
    "loop": models.counting_loop,
    "classifier": classifier,
}


def outcomes(path):
    """One for each seed. After a crash or a hang, a new worker goes on with the next."""
    found = []
    while len(found) < SEEDS:
        command = [sys.executable, WORKER, path, str(len(found)), str(SEEDS)]
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=200)
        found += done.stdout.splitlines()
        if done.returncode:
            assert IN_THE_LOADER.search(done.stderr), f"seed {len(found)}: {done.stderr}"
            print(f"{path.name}, seed {len(found)}: status {done.returncode}, {done.stderr[:40]!r}")
            found.append("engine")
    return found


@pytest.mark.posix
@pytest.mark.parametrize("suffix", [".onnx", ".ort"])
@pytest.mark.parametrize("name", MODELS)
def test_corruptions_load_or_raise(tmp_path, name, suffix):
    path = tmp_path / (name + suffix)
    if suffix == ".ort":
        ortkit.Session(MODELS[name](), optimize="basic", save_optimized=path)
    else:
        path.write_bytes(MODELS[name]())
    found = outcomes(path)
    expected = ("loaded", "refused", "engine")
    assert {seed: each for seed, each in enumerate(found) if each not in expected} == {}
    counts = collections.Counter(found)
    print(counts)
    assert counts["loaded"] > 0
    assert counts["refused"] > SEEDS / 4
    assert counts["engine"] < SEEDS / 20


@pytest.mark.parametrize("version", ["1.16", "1.26", None])
def test_functions_that_call_each_other_are_refused(version):
    code = """
        import sys, onnx.parser
        header = '<ir_version: 8, opset_import: ["" : 15, "own" : 1]> g (float x) => (float y)'
        function = '<domain: "own", opset_import: ["own" : 1]> {} (a) => (b) {{b = own.{}(a)}}'
        text = header + "{y = own.f(x)}" + function.format("f", "h") + function.format("h", "f")
        try:
            ortkit.Session(onnx.parser.parse_model(text), runtime=[*sys.argv[1:], None][0])
        except ortkit.Error:
            print("refused")
    """
    assert run_python(code, *([library(version)] if version else [])) == "refused\n"
