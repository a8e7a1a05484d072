"""The compiled path, its twin and the official package give the same bits, call for call."""

import json

import pytest
from support import missing, need, run_python

import ortkit
from ortkit._native import COMPILED


def outcomes(route, **env):
    code = f"""
        import json
        from support import differential
        print(json.dumps(list(differential.outcomes(differential.{route}))))
    """
    return json.loads(run_python(code, env=env, timeout=200))


@pytest.fixture(scope="module")
def official():
    if need("onnxruntime").__version__ != ortkit.load_runtime().version:
        missing("the official package of the same version as the library under test")
    return outcomes("official")


@pytest.mark.parametrize("path", ["compiled", "twin"])
def test_every_call_agrees_with_the_official_package(official, path):
    if path == "compiled" and not COMPILED:
        missing("the compiled path")
    ours = outcomes("ours", ORTKIT_PURE_PYTHON=int(path == "twin"))
    expected = [[call, result, int(result == "failed")] for call, result, _ in official]
    assert [each for each, right in zip(ours, expected, strict=True) if each != right] == []


def test_the_calls_both_fail_and_succeed(official):
    failed = sum(result == "failed" for _, result, _ in official)
    assert 100 < failed < len(official) / 4
