"""An integer, a link and an unknown name get the same treatment in every layer."""

import os

import numpy as np
import pytest
from support import models, need

import ortkit
from ortkit import analysis

X = np.ones((2, 4), "float32")


@pytest.fixture
def model(tmp_path):
    (tmp_path / "relu.onnx").write_bytes(models.relu())
    return tmp_path / "relu.onnx"


def score_table(model, **keywords):
    table = need("pyarrow").table({"x": X.tolist()})
    return ortkit.scoring.score_table(ortkit.Session(model), table, **keywords)


def score_files(model, path):
    model.with_name("rows.jsonl").write_text('{"x": [1, 2, 3, 4]}')
    ortkit.scoring.score_files(model, model.with_name("rows.jsonl"), path)


COUNTS = {
    "SessionOptions": lambda model, n: ortkit.SessionOptions(threads=n),
    "ThreadPool": lambda model, n: ortkit.ThreadPool(threads=n, inter_op_threads=n),
    "Arena": lambda model, n: ortkit.Arena(limit=n),
    "MemoryInfo": lambda model, n: ortkit.MemoryInfo("Cuda", n),
    "Cache": lambda model, n: ortkit.Cache(limit=n),
    "allocate": lambda model, n: len(ortkit.load_runtime().allocator.allocate(n)),
    "map": lambda model, n: len(list(ortkit.Session(model).map(X, n))),
    "score_table": lambda model, n: score_table(model, batch_size=n),
}


@pytest.mark.parametrize("make", COUNTS.values(), ids=COUNTS)
def test_a_count_is_any_integer_and_nothing_else(model, make):
    assert repr(make(model, np.int64(2))) == repr(make(model, 2))
    for wrong in (True, 2.0, "2", -1, np.int64([2, 2])):
        with pytest.raises(ortkit.OptionError, match="must be an integer"):
            make(model, wrong)


def test_numpys_numbers_serve_as_settings_of_the_engine():
    plain = {"a": 1, "b": True, "c": 0.5}
    numpys = {"a": np.int64(1), "b": np.True_, "c": np.float32(0.5)}
    assert ortkit.Provider("cuda", **numpys) == ortkit.Provider("cuda", **plain)
    assert ortkit.SessionOptions(config=numpys).config == {"a": "1", "b": "1", "c": "0.5"}


def test_spin_is_a_word_or_a_bool():
    assert ortkit.SessionOptions(spin=True).spin == "always"
    assert ortkit.ThreadPool(spin="never") == ortkit.ThreadPool(spin=False)


def tuning(model):
    return ortkit.Tuning.of({"threads": 1}, "latency", model, ortkit.load_runtime())


WRITERS = {
    "optimized.onnx": lambda model, path: ortkit.Session(model, save_optimized=path),
    "compiled.onnx": lambda model, path: ortkit.compile_model(model, path),
    "tuning.json": lambda model, path: tuning(model).save(path),
    "values.npz": lambda model, path: analysis.save_values(path, {"x": X}),
    "scores.csv": score_files,
}


@pytest.mark.posix
@pytest.mark.parametrize("name", WRITERS)
def test_a_link_is_written_through(model, tmp_path, name):
    (tmp_path / "elsewhere").mkdir()
    link, blob = tmp_path / name, tmp_path / "elsewhere" / "blob"
    link.symlink_to(blob)
    for _ in ("absent", "present"):
        WRITERS[name](model, link)
        assert link.is_symlink() and blob.stat().st_size and os.listdir(blob.parent) == ["blob"]


@pytest.mark.posix
@pytest.mark.parametrize("name", WRITERS)
def test_a_destination_that_cannot_be_written(model, tmp_path, name):
    (tmp_path / name).symlink_to(tmp_path / name)
    os.mkfifo(tmp_path / f"pipe-{name}")
    for path in (f"absent/{name}", name, f"pipe-{name}", "n" * 300 + name):
        with pytest.raises(ortkit.OptionError, match="Cannot write"):
            WRITERS[name](model, tmp_path / path)


UNKNOWN = {
    "run": lambda model: ortkit.Session(model).run({"x": X}, ["Y"]),
    "function": lambda model: ortkit.Session(model).function(outputs=["Y"]),
    "map": lambda model: ortkit.Session(model).map(X, outputs=["Y"]),
    "score_table": lambda model: score_table(model, outputs=["Y"]),
}


@pytest.mark.parametrize("call", UNKNOWN.values(), ids=UNKNOWN)
def test_an_unknown_output(model, call):
    with pytest.raises(
        ortkit.InputError, match="no output 'Y'. Did you mean 'y'. Its outputs: 'y'"
    ):
        call(model)


@pytest.mark.posix
def test_a_model_saved_over_its_own_link_spares_what_other_links_share(model, tmp_path):
    (link := tmp_path / "link.onnx").symlink_to(model)
    ortkit.Session(link, save_optimized=link)
    assert model.read_bytes() == models.relu() and not link.is_symlink()


@pytest.mark.posix
@pytest.mark.parametrize("writer", ["save_optimized", "compile_model"])
def test_a_model_and_its_weights_stay_together(model, tmp_path, writer):
    weights, key = np.ones((4, 512), "float32"), "session.optimized_model_external_initializers"
    (folder := tmp_path / "elsewhere").mkdir()
    (link := folder / "link.onnx").symlink_to(model)
    if writer == "compile_model":
        ortkit.compile_model(models.matmul(weights), link, weights_file="w.bin")
    else:
        ortkit.Session(
            models.matmul(weights), save_optimized=link, config={f"{key}_file_name": "w.bin"}
        )
    assert (
        sorted(os.listdir(folder)) == ["link.onnx", "w.bin"] and model.read_bytes() == models.relu()
    )
    assert (ortkit.Session(link).run({"x": X})["y"] == X @ weights).all()
