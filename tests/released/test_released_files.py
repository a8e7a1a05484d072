"""The tuning files, cache entries and scoring folders of every release open whole."""

# ruff: noqa: E402

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import missing, need, since

pa, parquet = need("pyarrow"), need("pyarrow.parquet")

from released import recipes
from released.releases import RELEASES, STORED, copy_files, read
from released.samples import X

import ortkit

pytestmark = pytest.mark.parametrize("release", RELEASES)
BOOT = Path("/proc/sys/kernel/random/boot_id")
# Each good row has a single 1, so it scores as a row of the weights, plus the bias.
SCORES = {"p": [2, 1], "q": [4, -5], "r": [-4, 5], "u": [8, 7]}


@pytest.fixture
def folder(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_files(release, tmp_path)


def test_a_tuning_file_opens_and_knows_its_model(release, folder, caplog):
    path, stored = STORED / release / "tuning.json", read(release, "tuning.json")
    tuning = ortkit.Tuning.load(path)
    for part in ("options", "goal", "model", "machine"):
        assert getattr(tuning, part) == stored[part]
    session = ortkit.Session("model.onnx", tuning=path)
    assert session.options == ortkit.SessionOptions(**stored["options"])
    assert session.inputs["x"].shape == (2, 4)
    assert "processor" in caplog.text and "another model" not in caplog.text
    ortkit.Session("other.onnx", tuning=path)
    assert "another model" in caplog.text


@pytest.mark.parametrize("boot", ["this boot", "an earlier boot"])
@pytest.mark.parametrize("load", ["a path", "dims and config", "other flags", "bytes"])
def test_a_cache_entry_is_a_hit(release, folder, load, boot):
    since(26)
    model, keywords = recipes.cached_loads(folder)[load]
    cache = ortkit.Cache(folder / "cache")
    entry = cache.folder / recipes.cache_key(model, keywords)
    shutil.copytree(STORED / release / "cache", entry)
    # Only a load that takes the entry's model and weights can give negative numbers.
    weights = np.fromfile(entry / "weights.bin", "<f4")
    (-weights).tofile(entry / "weights.bin")
    stamps = {
        "files": {name: recipes.stamp(entry / name) for name in ("model.onnx", "weights.bin")},
        "sources": {str(folder / "contrib.bin"): recipes.stamp("contrib.bin")},
    }
    if boot == "this boot":
        stamps["boot"] = BOOT.read_text() if BOOT.exists() else missing("an id of the boot")
    else:
        (entry / "synced").touch()
    recipes.rewrite_manifest(entry, **stamps)

    session = ortkit.Session(model, cache=cache, **keywords)
    plain = ortkit.Session(model, **keywords)
    assert session.run({"x": X})["y"].tolist() == (-100 - X.clip(0)).tolist()
    assert plain.run({"x": X})["y"].tolist() == (100 + X.clip(0)).tolist()
    assert (list(session.inputs), list(session.outputs)) == (["x"], ["y"])
    stored = read(release, "cache/entry.json")
    assert [each[:3] for each in cache.entries()] == [(entry, stored["model"], stored["runtime"])]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "_job"}


def placed(release, name, version):
    """A copy of the folder, as if that ortkit had begun it with this pyarrow and this engine."""
    copy = Path(shutil.copytree(STORED / release / "scoring" / name, name))
    state = json.loads((copy / "_job").read_bytes())
    state["job"]["versions"] = [version, pa.__version__, ortkit.load_runtime().version]
    (copy / "_job").write_text(json.dumps(state))
    return copy


@pytest.mark.parametrize(("name", "done"), [("scores", 4), ("scores.partial", 3)])
def test_a_scoring_folder_resumes(release, folder, name, done):
    if release != ortkit.__version__:
        pytest.skip("a job resumes only on the release that began it")
    before = contents(placed(release, name, release))
    summary = recipes.score("scores")
    assert (summary.rows, summary.resumed_rows, summary.bad_rows) == (4, done, 2)
    assert before.items() <= contents(Path("scores")).items()
    assert not Path("scores.partial").exists()
    rows = parquet.read_table("scores").to_pylist()
    assert [(row["id"], row["model_y"]) for row in rows] == list(SCORES.items())
    with open("bad.csv", newline="") as file:
        bad = [(row["file"], row["line"], row["column"]) for row in csv.DictReader(file)]
    assert bad == [("2.csv", "3", "b"), ("3.csv", "2", "a")]


@pytest.mark.parametrize("name", ["scores", "scores.partial"])
def test_another_release_reads_a_scoring_state_and_leaves_its_parts(release, folder, name):
    copy = placed(release, name, "0.0.0")
    before = contents(copy)
    with pytest.raises(ortkit.OptionError, match="these differ: 'versions'[.]"):
        recipes.score("scores")
    assert contents(copy) == before
