"""`install()` and `python -m ortkit.compat`, each in a process of its own."""

import os
import subprocess
import sys

import pytest
from support import need, run_python

need("onnxruntime")


def test_install_stands_in_for_the_official_package(tmp_path):
    run_python(
        """
        import importlib.util, sys, onnx
        import ortkit.compat

        def mapped(word):
            return sys.platform == "linux" and word in open("/proc/self/maps").read()

        ortkit.compat.install()
        ortkit.compat.install()
        assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
        import onnxruntime
        assert not mapped("libonnxruntime")
        assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
        assert onnxruntime.InferenceSession is ortkit.compat.InferenceSession
        assert onnxruntime.__version__ == ortkit.load_runtime().version

        fail = onnxruntime.capi.onnxruntime_pybind11_state.Fail
        from onnxruntime.capi import _pybind_state, build_and_package_info
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, SessionOptions
        from onnxruntime import *
        assert fail is Fail is _pybind_state.Fail is ortkit.compat.exceptions.Fail
        assert build_and_package_info.__version__ == get_version_string()

        import onnxruntime.tools.onnx_model_utils, onnxruntime.transformers.float16
        from onnxruntime.quantization import quantize_dynamic
        weights = np.random.default_rng(0).normal(size=(64, 8)).astype("f")
        onnx.save(models.matmul(weights), "model.onnx")
        quantize_dynamic("model.onnx", "small.onnx", reduce_range=True)  # or AVX2 saturates
        assert "MatMulInteger" in [node.op_type for node in onnx.load("small.onnx").graph.node]
        x = np.ones((1, 64), "f")
        [y] = InferenceSession("small.onnx").run(None, {"x": x})
        np.testing.assert_allclose(y, x @ weights, atol=0.5)
        assert not mapped("pybind11_state") and not hasattr(ortkit.compat, "quantization")
        """,
        cwd=tmp_path,
        quiet=False,
    )


def test_install_comes_too_late():
    run_python(
        """
        import onnxruntime, ortkit.compat, pytest
        with pytest.raises(RuntimeError, match="already imported"):
            ortkit.compat.install()
        """
    )


PROGRAM = """
import multiprocessing, sys
import onnxruntime

def whose():
    return onnxruntime.InferenceSession.__module__.split(".")[0]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(whose(), pool.apply(whose), sys.argv[1:], sys.flags.optimize, sys.customized)
    sys.exit(7)
"""


def launch(folder, *arguments):
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize(
    "command", ["-O -m ortkit.compat program.py", "-Om ortkit.compat -m program"]
)
def test_a_whole_program_and_its_children(tmp_path, command):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    done = launch(tmp_path, *command.split(), "--help")
    assert (done.returncode, done.stdout) == (7, "ortkit ortkit ['--help'] 1 True\n"), done.stderr


@pytest.mark.posix
@pytest.mark.parametrize(
    "script",
    [
        "#!/elsewhere/bin/python\nimport sys, onnxruntime\n{code}",
        f"#!/bin/sh\nexec '{sys.executable}' -c 'import sys, onnxruntime; {{code}}' \"$@\"",
    ],
    ids=["python", "shell"],
)
def test_a_command_is_found_by_name(tmp_path, monkeypatch, script):
    (command := tmp_path / "bin" / "serve-it").parent.mkdir()
    command.write_text(script.format(code="print(onnxruntime.OrtValue.__module__, sys.argv[1:])"))
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(command.parent), os.pathsep)
    done = launch(tmp_path, "-m", "ortkit.compat", "serve-it", "--port", "1")
    assert done.stdout == "ortkit.compat ['--port', '1']\n", done.stderr


def test_an_unknown_command_is_named(tmp_path):
    done = launch(tmp_path, "-m", "ortkit.compat", "no-such-command")
    assert done.returncode == 2 and "no-such-command" in done.stderr


def test_no_program_is_a_usage_error(tmp_path):
    done = launch(tmp_path, "-m", "ortkit.compat")
    assert done.returncode == 2 and "usage" in done.stderr
