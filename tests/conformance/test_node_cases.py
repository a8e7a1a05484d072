"""ONNX's own node cases. One may fail only where the official package fails in the same way."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import TESTS, missing, models, need, node_cases

PASSING = 1747  # of 2,228, with the onnx and the runtime that the `test` extra pins
PASSING_WITH_FALLBACK = 1832


@pytest.mark.slow
def test_no_case_fails_because_of_the_binding_or_the_fallback(runtime):
    if need("onnxruntime").__version__ != runtime.version:
        missing("the official package of the runtime under test")
    command = [sys.executable, "-m", "support.node_cases"]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [result for result in results if result[1] == "binding"] == []
    passed = {name for name, verdict, *_ in results if verdict == "passed"}
    with_fallback = {name for name, *_, passes in results if passes}
    assert len(passed) >= PASSING and len(with_fallback) >= PASSING_WITH_FALLBACK
    assert passed - with_fallback == set()


@pytest.mark.parametrize("fault", [np.negative, np.ravel, np.float64, list, np.linalg.inv])
def test_a_faulty_binding_is_blamed(monkeypatch, fault):
    x = np.float32([[1, 2]])
    model = models.proto([models.node("Abs", ["x"], ["y"])], *([models.tensor(n)] for n in "xy"))
    case = SimpleNamespace(model=model, data_sets=[([x], [x])], rtol=1e-3, atol=1e-7)
    assert node_cases.judge(case)[0] == "passed"

    def faulty(case):
        yield
        yield [fault(x)]

    monkeypatch.setattr(node_cases, "with_ortkit", faulty)
    assert node_cases.judge(case)[0] == "binding"


def test_a_crash_costs_only_its_case():
    code = (
        "import os; from support import node_cases;"
        "print(*node_cases.in_children(lambda n: n or os._exit(1), [1, 0, 0, 2]))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=TESTS, timeout=60, text=True
    )
    assert printed == "1 None None 2\n"
