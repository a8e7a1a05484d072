"""The benchmarks run and can fail. Their figures are not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ortkit
from benchmarks.harness import interleave
from benchmarks.report import Figure, Table
from benchmarks.suites.calls import require_identical


def test_contenders_take_turns_at_going_first():
    clock = iter(range(6))
    samples = interleave({"a": lambda: next(clock), "b": lambda: next(clock)}, rounds=3)
    assert samples == {"a": [0, 3, 4], "b": [1, 2, 5]}


def test_a_missed_target_is_reported():
    row = {
        "met": Figure(2, at_least=2),
        "low": Figure(1.9, at_least=2),
        "high": Figure(9, at_most=8),
    }
    table = Table("Title", "Model", {"relu": row})
    assert [miss.partition(":")[0] for miss in table.misses()] == ["relu, low", "relu, high"]
    assert table.markdown().count("missed") == 2


def test_a_different_result_stops_the_race():
    one = np.ones(1, np.float32)
    with pytest.raises(AssertionError, match="cheat"):
        require_identical([one], {"honest": [one], "cheat": [np.nextafter(one, 2)]})


def test_calls_suite_times_every_contender(real_model, tmp_path):
    if not ortkit.load_runtime().compiled:
        pytest.skip("the benchmarks refuse to time the Python twin")
    real_model("minilm"), real_model("silero_vad")
    saved = tmp_path / "results.json"
    arguments = ["calls", "--rounds", "2", "--seconds", "0.0001", "--json", saved]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *arguments],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    times, _ = json.loads(saved.read_text())["suites"]["calls"]
    counts = [[len(figure["samples"]) for figure in row.values()] for row in times["rows"].values()]
    assert counts == [[2] * 5] * 5
