"""Every function takes each kind of model and of inputs, and names the option that it refuses."""

import math
import os
import pickle
import typing
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import support
from support import models

import ortkit
import ortkit.contrib
from ortkit import analysis
from ortkit.analysis import FeedSpec, ImageSpec, ModelSpec, hub, model_spec

W = np.arange(6, dtype=np.float32).reshape(3, 2)
X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.matmul(W), "model.onnx")
    np.save("x.npy", X)


@pytest.fixture(params=["str", "Path", "hub", "ModelSpec", "ModelSpec of Path", "Session"])
def model(request, tmp_path, monkeypatch):
    if request.param == "Session":
        with ortkit.Session("model.onnx") as session:
            yield session
            support.assert_same(session.run({"x": X})["y"], X @ W)  # still open
    elif request.param == "hub":
        settings = support.need("huggingface_hub.constants")
        repository, commit = tmp_path / "models--owner--repo", "a" * 40
        (folder := repository / "snapshots" / commit).mkdir(parents=True)
        onnx.save(models.matmul(W), folder / "m.onnx")
        monkeypatch.setattr(settings, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(settings, "HF_HUB_OFFLINE", True)
        hub.fetch.cache_clear()
        yield f"hf://owner/repo@{commit}/m.onnx"
    else:
        path = Path("model.onnx") if "Path" in request.param else "model.onnx"
        yield ModelSpec(path) if "ModelSpec" in request.param else path


INPUTS = {
    "arrays": {"x": X},
    "file": FeedSpec({"x": Path("x.npy")}),
    "arrays in a spec": FeedSpec({"x": X}),
    "none": None,
}


def tries(model, inputs, rows):
    trial = analysis.try_model(model, inputs)
    assert trial.outputs["y"].shape == (rows, 2)
    assert inputs is None or np.array_equal(trial.values["y"], X @ W)


def benchmarks(model, inputs, rows):
    (point,) = analysis.benchmark_model(model, inputs, runs=3).points
    assert (point.runs, point.shapes) == (3, {"x": (rows, 3)})


def sweeps(model, inputs, rows):
    points = analysis.benchmark_model(model, inputs, runs=2, sweep={"threads": [1, 2]}).points
    assert [(each.threads, each.shapes["x"][0]) for each in points] == [(1, rows), (2, rows)]


def profiles(model, inputs, rows):
    profile = analysis.profile_model(model, inputs, runs=1)
    assert (profile.nodes[0].op, profile.shapes) == ("MatMul", {"x": (rows, 3)})


def compares(model, inputs, rows):
    onnx.save(models.matmul(W + 1), "other.onnx")
    assert analysis.compare_models(model, model, inputs, seconds=0).agree
    found = analysis.compare_models(model, "other.onnx", inputs, seconds=0)
    assert (found.outputs["y"].mismatches, found.divergence.value) == (rows * 2, "y")
    assert analysis.find_divergence("other.onnx", model, inputs).difference.count == rows * 2


def compares_with_saved(model, inputs, rows):
    analysis.save_values("y.npz", {"y": X @ W})
    assert analysis.compare_with_saved(model, "y.npz", inputs).agree == (rows == 2)


def optimizes(model, inputs, rows):
    saved = analysis.optimize_model(model, "saved.onnx", inputs)
    assert (saved.level, saved.check.outputs["y"].count) == ("basic", rows * 2)


def tunes(model, inputs, rows):
    assert analysis.tune_model(model, inputs, budget=0.01).shapes == {"x": (rows, 3)}


JOBS = [tries, benchmarks, sweeps, profiles, compares, compares_with_saved, optimizes, tunes]


@pytest.mark.parametrize("inputs", INPUTS.values(), ids=INPUTS)
@pytest.mark.parametrize("job", JOBS)
def test_each_job_takes_each_model_and_inputs(job, model, inputs):
    job(model, inputs, rows=1 if inputs is None else 2)


def test_each_model_is_described_and_fed(model):
    assert analysis.describe_model(model).inputs[0].shape == ("batch", 3)
    assert analysis.inspect_model(model).contents.operators == {"MatMul": 1}
    assert analysis.complete_inputs(model, fill="ones").values["x"].tolist() == [[1, 1, 1]]
    support.assert_same(FeedSpec({"x": "x.npy"}).make(model).values["x"], X)


@pytest.mark.parametrize("job", JOBS)
def test_what_is_no_model_or_no_inputs_is_refused(job):
    with pytest.raises(ortkit.OptionError, match="a path, a ModelSpec or a Session; got b'"):
        job(b"bytes", None, 1)
    with pytest.raises(ortkit.NoSuchFileError):
        job("absent.onnx", None, 1)
    with pytest.raises(ortkit.OptionError, match="inputs must be a dictionary"):
        job("model.onnx", X, 2)
    with pytest.raises(ortkit.InputError, match="'z'"):
        job("model.onnx", {"x": X, "z": X}, 2)
    with ortkit.Session("model.onnx") as closed:
        pass
    with pytest.raises(ortkit.ClosedError):
        job(closed, None, 1)


@pytest.mark.parametrize("source", ["bytes", "a file that changed"])
def test_a_session_without_its_file(source):
    session = ortkit.Session(Path("model.onnx").read_bytes() if source == "bytes" else "model.onnx")
    onnx.save(models.relu(), "draft.onnx")
    os.replace("draft.onnx", "model.onnx")
    for job in (tries, benchmarks, compares_with_saved):
        job(session, {"x": X}, 2)
    for job in (sweeps, profiles, optimizes, tunes):
        with pytest.raises(ortkit.UnsupportedError, match="Pass the model's path"):
            job(session, {"x": X}, 2)
    found = analysis.inspect_model(session)
    assert found.contents is None and found.outputs[0].shape == ("batch", 2)
    found = analysis.compare_models(session, ortkit.Session(models.matmul(-W)), seconds=0)
    assert not found.agree and "Pass the model's path" in found.no_divergence


def test_a_session_with_nodes_in_front_is_not_taken_for_its_file():
    rows = ortkit.TensorType("float32", ["batch", 3])
    front = ortkit.Graph(
        [ortkit.Node("Neg", "raw", "x")], inputs={"raw": rows}, outputs={"x": rows}
    )
    session = ortkit.Session(front.before("model.onnx"))
    support.assert_same(analysis.try_model(session, {"raw": X}).values["y"], -X @ W)
    assert analysis.inspect_model(session).contents is None
    with pytest.raises(ortkit.UnsupportedError, match="Pass the model's path"):
        analysis.profile_model(session)


def test_a_session_is_timed_as_it_is():
    session = ortkit.Session("model.onnx")
    result = analysis.benchmark_model(session, runs=4, sweep={"concurrency": [1, 2]})
    assert [(p.concurrency, p.load_seconds) for p in result.points] == [(1, None), (2, None)]
    assert list(analysis.try_model(session).seconds) == ["create_tensors", "run"]


@pytest.mark.parametrize("job", JOBS)
def test_a_sessions_options_hold(job):
    with pytest.raises(ortkit.InputError, match="strict"):
        job(ortkit.Session("model.onnx", strict=True), {"x": X.astype(np.float64)}, 2)
    with pytest.raises(ortkit.Error, match="'x'|x for the following"):
        job(ortkit.Session("model.onnx", dims={"batch": 5}), {"x": X}, 2)


def test_a_sessions_operators_and_settings_hold(model_file):
    @ortkit.op("mine", inputs=["float32"], outputs=["float32"], name="Twice")
    def twice(x):
        return x * 2

    path = model_file(
        "(float[n] x) => (float[n] y) { y = mine.Twice(x) }",
        lambda model: model.opset_import.append(onnx.helper.make_opsetid("mine", 1)),
    )
    session = ortkit.Session(path, ops=twice, threads=1, spin="never", optimize="extended")
    profile = analysis.profile_model(session, runs=1)
    assert (profile.nodes[0].op, profile.threads) == ("Twice", 1)
    assert analysis.optimize_model(session, "saved.onnx").level == "extended"
    search = analysis.tune_model(session, budget=0.01)
    assert search.tuning.options == {"threads": 1, "spin": "never", "optimize": "extended"}
    assert all(each.change.keys().isdisjoint(search.tuning.options) for each in search.candidates)
    with pytest.raises(ortkit.UnsupportedError, match="goal='memory' .* other processes"):
        analysis.tune_model(session, goal="memory")


def test_a_sessions_weights_hold_or_are_refused():
    session = ortkit.Session("model.onnx", initializers={"w": -W})
    node = analysis.find_divergence("model.onnx", session, {"x": X})
    assert node.difference.max_error == 2 * (X @ W).max()
    with pytest.raises(ortkit.UnsupportedError, match="initializers="):
        analysis.optimize_model(session, "saved.onnx")


def test_a_sessions_own_files_are_not_written_again():
    session = ortkit.Session("model.onnx", save_optimized="mine.onnx", profile="trace")
    os.remove("mine.onnx")
    before = sorted(os.listdir())
    profiles(session, None, 1)
    sweeps(session, None, 1)
    assert sorted(os.listdir()) == before
    session.close()


def test_a_spec_holds_paths_as_text():
    texts = ModelSpec("m.onnx", ops=("a.py",), op_libraries=("b.so",), tuning="t", cache="c")
    paths = ModelSpec(
        Path("m.onnx"),
        ops=Path("a.py"),
        op_libraries=[Path("b.so")],
        tuning=Path("t"),
        cache=Path("c"),
    )
    assert paths == texts == pickle.loads(pickle.dumps(paths))
    assert repr(paths) == (
        "ModelSpec(model='m.onnx', runtime=None, providers=(), threads=None, optimize=None, "
        "dims={}, ops=('a.py',), op_libraries=('b.so',), tuning='t', cache='c')"
    )


def test_a_spec_knows_the_domains_of_contrib():
    def domains(op):
        return {op.domain} | (domains(op._inner) if op._inner else set())

    assert set().union(*map(domains, ortkit.contrib.OPS)) == model_spec._CONTRIB_DOMAINS


def bench(**options):
    return analysis.benchmark_model("model.onnx", **{"runs": 2} | options)


NUMBERS = [
    *((bench, name) for name in ("seconds", "runs", "warmup", "concurrency")),
    *((lambda **k: analysis.profile_model("model.onnx", **k), n) for n in ("runs", "warmup")),
    *((lambda **k: analysis.compare_outputs({}, {}, **k), n) for n in ("rtol", "atol")),
    *((lambda **k: analysis.summarize(X, **k), n) for n in ("first", "top")),
    (lambda **k: analysis.compare_models("model.onnx", "model.onnx", **k), "seconds"),
    (lambda **k: analysis.tune_model(ModelSpec("model.onnx"), **k), "budget"),
    (lambda **k: analysis.try_model("model.onnx", **k), "top"),
    (lambda **k: analysis.complete_inputs("model.onnx", **k), "seed"),
    (lambda sweep: bench(sweep={"threads": [sweep]}), "sweep"),
    (lambda shapes: FeedSpec(shapes={"x": [shapes]}), "shapes"),
    *((ImageSpec, name) for name in ("scale", "mean", "std")),
]


@pytest.mark.parametrize(("call", "name"), NUMBERS, ids=[name for _, name in NUMBERS])
def test_numbers(call, name):
    call(**{name: np.int64(1)})
    for wrong in (math.nan, "1", -math.inf, *([] if name == "seed" else [True])):
        with pytest.raises(ortkit.OptionError, match=rf"{name}\S* must be .*; got .*\.$"):
            call(**{name: wrong})


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: ModelSpec(x), "model"),
        (lambda x: ModelSpec("m", ops=[x]), "ops"),
        (lambda x: ModelSpec("m", dims=x), "dims"),
        (lambda x: FeedSpec(x), "values"),
        (lambda x: FeedSpec(archives=x), "archives"),
        (lambda x: FeedSpec(fill=x), "fill"),
        (lambda x: FeedSpec(image=x), "image"),
        (lambda x: bench(progress=x), "progress"),
        (lambda x: analysis.compare_outputs(x, {}), "actual"),
        (lambda x: analysis.compare_with_saved("model.onnx", x), "saved"),
        (lambda x: analysis.complete_inputs("model.onnx", x), "given"),
        (lambda x: analysis.describe_installation(x), "runtime"),
        (lambda x: analysis.load_array(x), "path"),
        (lambda x: analysis.load_labels(x), "path"),
        (lambda x: analysis.load_values(".", role=x), "role"),
        (lambda x: analysis.optimize_model("model.onnx", x), "target"),
        (lambda x: analysis.profile_model("model.onnx", trace=x), "trace"),
        (lambda x: analysis.remove_runtime(x), "version"),
        (lambda x: analysis.save_values("y.npz", x), "values"),
        (lambda x: analysis.try_model("model.onnx", labels=x), "labels"),
        (lambda x: analysis.tune_model("model.onnx", goal=x), "goal"),
        (lambda x: analysis.write_report(x, "page.html"), "profile"),
    ],
)
def test_a_wrong_type(call, name):
    with pytest.raises(ortkit.OptionError, match=f"{name} .*got 2.5"):
        call(2.5)


def test_loose_arguments_that_the_release_took():
    assert bench(runs=1e1, warmup=False, progress=False).points[0].runs == 10
    assert len(bench(runs=math.inf, seconds=0.01, sweep={"threads": [None, 1]}).points) == 2
    assert analysis.try_model("model.onnx", {}).generated
    assert analysis.complete_inputs("model.onnx", seed=np.random.default_rng(1)).generated
    loose = {"atol": np.array([0.1]), "seconds": False, "locate": None}
    assert analysis.compare_models("model.onnx", "model.onnx", **loose).agree
    assert FeedSpec(image=None) == FeedSpec() and ModelSpec("m", ops="").ops == ()


def test_saved_values_and_inputs_may_be_a_dictionary_or_a_file():
    feed = analysis.complete_inputs("model.onnx")
    analysis.save_values("feed.npz", feed.values)
    outputs = analysis.try_model("model.onnx", feed).values
    assert analysis.compare_with_saved("model.onnx", outputs, "feed.npz").agree
    wrong = {name: value + 1 for name, value in outputs.items()}
    assert not analysis.compare_with_saved("model.onnx", wrong, "feed.npz").agree


@pytest.mark.posix
def test_results_are_written_through_links():
    profile = analysis.profile_model("model.onnx", runs=1)
    for name, write in {
        "a.json": lambda path: analysis.save_values(path, {"x": X}),
        "a.html": lambda path: analysis.write_report(profile, path),
        "a.trace": lambda path: analysis.profile_model("model.onnx", trace=path),
        "a.onnx": lambda path: analysis.optimize_model("model.onnx", path),
    }.items():
        Path(name).symlink_to(f"real-{name}")
        write(name)
        assert Path(name).is_symlink() and Path(f"real-{name}").stat().st_size


def test_bfloat16_is_read_before_anything_imports_its_type():
    array = np.ones(2, support.need("ml_dtypes").bfloat16)
    analysis.save_values("x.safetensors", {"x": array})
    code = "from ortkit.analysis import load_values; print(load_values('x.safetensors')['x'].dtype)"
    assert support.run_python(code, cwd=os.getcwd()).split() == ["bfloat16"]


def test_every_type_in_a_result_is_exported():
    def classes(hint):
        yield from [hint] if is_dataclass(hint) else []
        for each in typing.get_args(hint):
            yield from classes(each)

    for name in analysis.__all__:
        thing = getattr(analysis, name)
        assert thing.__module__ == "ortkit.analysis"
        for hint in typing.get_type_hints(thing).values():
            for each in classes(hint):
                assert each.__name__ in (*analysis.__all__, *ortkit.__all__), (name, each)
