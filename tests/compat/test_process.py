"""What is set for a whole process: the log, the seed and the threads. Each runs in its own."""

import re
import subprocess
import sys

import pytest
from support import need, run_python

need("onnxruntime")

NOISY = """
import logging, sys, numpy as np, onnx.parser, {package} as ort
logging.basicConfig(level="DEBUG")
model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 15]>
    g (int64[1] i) => (float[1] y) <float[2] w = {{1, 2}}, float unused = {{0}}>
    {{y = Gather(w, i)}}''')
options, run = ort.SessionOptions(), ort.RunOptions()
options.log_severity_level, options.logid, run.logid = {severity}, "mine", "this-run"
session = ort.InferenceSession(model.SerializeToString(), options)
try:
    session.run(None, {{"i": np.array([9])}}, run)
except Exception:
    print("failed")
"""


def log_of(package, severity):
    """Each line's severity, id and place in the engine's source."""
    code = NOISY.format(package=package, severity=severity)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stdout == "failed\n", done.stderr
    assert done.stderr.count("Removing initializer 'unused'") == (severity <= 2)
    return re.findall(r"[\d-]+ [\d:.]+ \[(\w:onnxruntime:mine.*?)\] ", done.stderr)


@pytest.mark.parametrize("severity", [2, 3])
def test_the_engine_s_warnings_and_errors_reach_stderr(severity):
    assert log_of("ortkit.compat", severity) == log_of("onnxruntime", severity) != []


def test_the_verbose_log_is_whole():
    assert set(log_of("onnxruntime", 0)) <= set(log_of("ortkit.compat", 0))


def test_a_session_of_ortkit_s_own_stays_quiet():
    run_python(
        """
        import ortkit.compat, pytest
        ortkit.compat.InferenceSession(models.relu())
        with pytest.raises(ortkit.Error):
            ortkit.Session(models.gather()).run({"i": [9]})
        """
    )


@pytest.mark.parametrize("package", ["onnxruntime", "ortkit.compat"])
def test_set_seed(package, tmp_path):
    run_python(
        f"""
        import onnx, {package} as ort

        def draw(seed, options=None):
            ort.set_seed(seed)
            session = ort.InferenceSession(models.unary("RandomUniformLike"), options)
            return [session.run(None, {{"x": np.ones(8, "f")}})[0].tolist() for _ in range(2)]

        saving = ort.SessionOptions()
        saving.optimized_model_filepath, saving.log_severity_level = "saved.onnx", 3
        first = draw(3)
        assert first == draw(3, saving) != draw(-3) and first[0] != first[1]
        assert "seed" not in str(onnx.load("saved.onnx"))
        """,
        cwd=tmp_path,
    )


def test_set_seed_warns_of_a_model_that_it_cannot_reach(tmp_path):
    run_python(
        """
        import ortkit.compat as ort, pytest
        ortkit.Session(models.unary("RandomUniformLike"), save_optimized="a.ort", optimize="basic")
        ort.set_seed(1)
        with pytest.warns(UserWarning, match="no effect on RandomUniformLike"):
            assert ort.InferenceSession("a.ort").run(None, {"x": np.ones(2, "f")})[0].shape == (2,)
        """,
        cwd=tmp_path,
    )


def test_pool_sizes_that_come_after_the_library_has_loaded():
    run_python(
        """
        import ortkit.compat as ort
        ort.get_available_providers()
        ort.set_global_thread_pool_sizes(3, 1)
        options = ort.SessionOptions()
        options.use_per_session_threads = False
        assert ort.InferenceSession(models.relu(), options).ortkit_session.threads == 3
        """
    )
