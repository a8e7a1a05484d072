"""Ctrl-C at any moment raises KeyboardInterrupt, and leaves no thread, lock or session behind."""

import json
import sys

import pytest
from support import run_python

import ortkit

pytestmark = [
    pytest.mark.posix,
    pytest.mark.skipif(
        sys.version_info[:2] == (3, 14), reason="Ctrl-C can leave any `with lock:` locked"
    ),
]

LOADS = ["loads", "special_loads", "ops", "compat"]
CALLS = [
    "runs",
    "timeouts",
    "bindings",
    "streams",
    "streams_in_place",
    "rows",
    "maps",
    "endless_maps",
    "tensors",
]
SERVING = ["services", "endless_batches", "awaited_batches", "awaited_runs"]
TOOLS = ["python_providers", "compat_callbacks", "scoring", "callers", "analysis"]


@pytest.mark.parametrize(
    ("handler", "uses"),
    [
        ("default", [*LOADS, *CALLS, *TOOLS, *SERVING, "endless_runs"]),
        ("own", [*LOADS, *CALLS]),
        ("chained", ["loads", "runs", "endless_runs"]),
    ],
    ids=["default", "own", "chained"],
)
def test_ctrl_c_at_random_moments(handler, uses, tmp_path):
    if not ortkit.load_runtime().compiled:
        pytest.skip("the twin promises less")
    interrupt(tmp_path, handler, uses)


def test_the_twin_loses_no_ctrl_c(tmp_path):
    uses = ["loads", "runs", "bindings", "streams", "tensors", "ops"]
    interrupt(tmp_path, "default", uses, ORTKIT_PURE_PYTHON=1)


def interrupt(folder, handler, uses, **env):
    program = "import sys; from safety import interrupting; interrupting.main(*sys.argv[1:])"
    report = json.loads(run_python(program, folder, handler, 0.5, *uses, timeout=200, env=env))
    print(sum(report["interrupts"].values()), "interrupts")
    assert list(report["interrupts"]) == uses
    assert not report["problems"], "\n".join(report["problems"][:10])
