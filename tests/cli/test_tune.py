import json

import numpy as np
import pytest

import ortkit
from ortkit.analysis import ModelSpec, tune_model
from ortkit.analysis.commands.tune_trials import Outcome

EVERYTHING = {
    "providers": ["cpu"],
    "optimize": "all",
    "threads": 1,
    "parallel": False,
    "spin": "in_runs",
    "arena": False,
    "memory_pattern": True,
}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fixing_all_but(model, *free):
    """A tuning file that leaves the search only these options, and the dimensions."""
    options = {name: value for name, value in EVERYTHING.items() if name not in free}
    ortkit.Tuning.of(options, "latency", model, ortkit.load_runtime()).save("fixed.json")
    return "fixed.json"


@pytest.fixture
def foldable(model_file):
    """Once n is known, all but the last node is a constant."""
    return model_file("""(float[n] x) => (float[n] y) {
        size = Shape(x)
        square = Concat<axis = 0>(size, size)
        ones = ConstantOfShape<value = float[1] {1}>(square)
        product = MatMul(ones, ones)
        most = ReduceMax<keepdims = 0>(product)
        y = Add(x, most) }""")


@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_a_winner_is_confirmed_saved_and_used(command, command_json, foldable, goal):
    fixed = ("--tuning", fixing_all_but(foldable))
    # Folding saves far more than a busy machine adds, and the search ends long before its budget.
    done = command("tune", foldable, *fixed, "--shape", "x=1500", "--goal", goal, "--budget", 120)
    assert "confirmed" in done.stdout and "refuses any size but n=1500" in done.stdout
    session = ortkit.Session(foldable, tuning="model.tuning.json")
    assert session.run({"x": np.zeros(1500, np.float32)})["y"].tolist() == [1500] * 1500
    with pytest.raises(ortkit.InputError):
        session.run({"x": np.zeros(3, np.float32)})
    timed = command_json("bench", foldable, "--tuning", "model.tuning.json", "--runs", 1)
    assert (timed["points"][0]["shapes"], timed["points"][0]["threads"]) == ({"x": [1500]}, 1)


def test_a_setting_that_changes_the_outputs_is_rejected(model_file):
    # Optimised, this is x / x. As written, 1 / x overflows.
    model = model_file("""(float[1] x) => (float[1] y) {
        one = Constant<value = float {1}>()
        inverse = Div(one, x)
        product = Mul(inverse, x)
        y = Relu(product) }""")
    spec = ModelSpec(str(model), tuning=fixing_all_but(model, "optimize"))
    found = tune_model(spec, {"x": np.float32([1e-39])}, budget=120)
    verdicts = {each.change["optimize"]: each.verdict for each in found.candidates}
    assert verdicts["none"] == "changes outputs"
    assert found.tuning.options.get("optimize") != "none"


def test_a_setting_that_fails_leaves_the_defaults(command, model_file):
    model = model_file("(float[n] x) => (float[n] y) { y = Relu(x) }")

    class Fussy(ModelSpec):
        def open(self, **overrides):
            return super().open(**{"dims": {"unknown": 1}} if overrides else {})

    found = tune_model(Fussy(str(model), tuning=fixing_all_but(model)), budget=60)
    assert [each.verdict for each in found.candidates] == ["fails"]
    assert (found.improved, found.tuning.options) == (False, EVERYTHING)
    done = command("tune", model, "--tuning", "fixed.json", "--dim", "n=2")
    assert "nothing beats the defaults" in done.stdout


def test_memory_is_measured_in_fresh_processes(command_json, model_file):
    model = model_file("""(int64[1] size) => (float y) {
        table = ConstantOfShape<value = float[1] {1}>(size)
        y = ReduceMax<keepdims = 0>(table) }""")
    fixed = ("--tuning", fixing_all_but(model, "arena"), "-i", "size=[30000000]")
    found = command_json("tune", model, *fixed, "--goal", "memory", "--budget", 120)
    (arena,) = found["candidates"]
    assert min(arena["cost"], arena["reference_cost"]) > 120e6
    assert found["tuning"]["goal"] == "memory"


def test_a_win_must_be_beyond_the_noise():
    assert Outcome.of([2] * 20, [1] * 16 + [3] * 4).won
    assert not Outcome.of([2] * 20, [1] * 12 + [3] * 8).won
    assert not Outcome.of([2] * 3, [1, 1, 3]).won
    assert not Outcome.of([1.01] * 20, [1] * 20).won


def test_nothing_is_lost_to_a_short_budget_or_a_wrong_target(command, adder, tmp_path):
    before = adder.read_bytes()
    assert "not a tuning file" in command("tune", adder, "-o", adder, status=1).stderr
    assert "too short" in command("tune", adder, "--budget", 1e-9, status=1).stderr
    command("tune", adder, "--budget", "nan", status=2)
    assert list(tmp_path.iterdir()) == [adder] and adder.read_bytes() == before


def test_a_model_that_disagrees_with_itself(command, model_file):
    model = model_file("(float[9] x) => (float[9] y) { y = RandomNormalLike(x) }")
    assert "from run to run" in command("tune", model, status=1).stderr


@pytest.mark.parametrize("folder", [(), ("--cache-dir", "kept")])
def test_the_cache_is_filled_listed_and_cleared(command, adder, tmp_path, monkeypatch, folder):
    def entries():
        return json.loads(command("cache", *folder, "--json").stdout)["entries"]

    monkeypatch.setenv("ORTKIT_HOME", str(tmp_path / "home"))
    command("run", adder)
    assert entries() == []
    command("run", adder, *(folder or ["--cache"]))
    assert len(entries()) == 1 and adder.name in command("cache", *folder).stdout
    command("cache", "--cache-dir", "kept", "clear", status=2)
    command("cache", "clear", *folder)
    assert entries() == []
