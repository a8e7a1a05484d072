"""The benchmarks run and can fail. Their figures are not judged here."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import ortkit
from benchmarks import __main__ as command, chart, page, suites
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


def test_the_page_gets_figures_without_their_targets(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("<!-- machine --><!-- /machine --><!-- calls --><!-- /calls -->", "utf-8")
    rows = {"relu": {"Ratio": Figure(1.5, at_least=2, samples=[1.5, 2, 3])}}
    page.update(path, "calls", [Table("A", "Model", rows), Table("B", "Model", rows, False)])
    assert path.read_text("utf-8").count("| relu | 1.50 (2.00) |") == 1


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
    times, *_ = json.loads(saved.read_text())["suites"]["calls"]
    counts = [[len(figure["samples"]) for figure in row.values()] for row in times["rows"].values()]
    assert counts == [[2] * 6] * 5


def test_the_page_has_a_place_for_every_suite():
    text = page.PAGE.read_text("utf-8")
    for name in [*suites.NAMES, "machine"]:
        assert "new figures" in page.with_part(text, name, "new figures")
    with pytest.raises(ValueError, match="<!-- absent -->"):
        page.with_part(text, "absent", "")


def test_writing_goes_on_after_a_suite_fails(tmp_path, monkeypatch, capsys):
    row = {column: Figure(8 / 2**place) for place, column in enumerate(chart.SERIES)}
    table = Table("Title", "Model", {"a < b": row})

    def measure(_, name, effort):
        if name == "cache":
            raise SystemExit("no model")
        return [table]

    path = tmp_path / "page.md"
    parts = (f"<!-- {name} -->old<!-- /{name} -->" for name in ("machine", "cache", "trees"))
    path.write_text("\nprose\n".join(parts), "utf-8")
    monkeypatch.setattr(page, "PAGE", path)
    monkeypatch.setattr(command, "in_fresh_process", measure)
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--write", "cache", "trees"])
    assert command.main() == 1
    assert "no model" in capsys.readouterr().err
    machine, cache, trees = path.read_text("utf-8").split("\nprose\n")
    assert np.__version__ in machine
    assert cache == "<!-- cache -->old<!-- /cache -->"
    assert trees == f"<!-- trees -->\n\n{table.markdown()}\n\n<!-- /trees -->"
    bars = ElementTree.parse(tmp_path / "page.svg").findall("{*}rect")[-3:]
    assert [int(bar.get("width")) for bar in bars] == [chart.LONGEST_BAR >> n for n in range(3)]
