"""hf:// addresses, against the real client on a cache that is laid out here."""

import pickle

import numpy as np
import onnx
import pytest
from support import assert_same, external, models, need, run_python

import ortkit
from ortkit.analysis import ModelSpec, hub

settings = need("huggingface_hub.constants")

COMMIT = "a" * 40


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """Make the folder of one revision of owner/repo."""
    monkeypatch.setattr(settings, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(settings, "HF_HUB_OFFLINE", True)
    hub.fetch.cache_clear()

    def make(kind="models", revision="main"):
        repository = tmp_path / f"{kind}--owner--repo"
        (reference := repository / "refs" / revision).parent.mkdir(parents=True)
        reference.write_text(COMMIT)
        return repository / "snapshots" / COMMIT

    return make


@pytest.mark.parametrize(
    ("start", "kind", "revision"),
    [
        ("owner/repo", "models", "main"),
        ("owner/repo@v1.0", "models", "v1.0"),
        ("owner/repo@refs/pr/12", "models", "refs/pr/12"),
        ("owner/repo@refs%2Fpr%2F12", "models", "refs/pr/12"),
        ("owner/repo@refs/convert/onnx", "models", "refs/convert/onnx"),
        ("owner/repo@feature%2Fhalf", "models", "feature/half"),
        ("models/owner/repo", "models", "main"),
        ("datasets/owner/repo", "datasets", "main"),
        ("spaces/owner/repo@refs/pr/1", "spaces", "refs/pr/1"),
    ],
)
def test_each_form_of_address(snapshot, start, kind, revision):
    external.save(snapshot(kind, revision) / "a@b%20c", "initializer")
    with ModelSpec(f"hf://{start}/a@b%20c/m.onnx").open() as session:
        assert_same(session.run(external.X)["y"], np.full(external.SIZE, 11, "f"))


@pytest.mark.parametrize(
    "rest", ["", "o/r", "o/r/", "o//m", "o/r@/m", "o/r/a//m", "o/r@refs/pr/1", "models/o/r"]
)
def test_an_incomplete_address(snapshot, rest):
    with pytest.raises(ortkit.OptionError, match="Expected hf://owner/repo/file"):
        ModelSpec(f"hf://{rest}").open()


def test_a_session_takes_an_address(snapshot, tmp_path):
    external.save(folder := snapshot(), "initializer")
    address, cache = "hf://owner/repo/m.onnx", ortkit.Cache(tmp_path / "cache")
    sessions = [ortkit.Session(address, cache=cache) for _ in range(2)]
    assert len(cache.entries()) == 1
    stored = pickle.dumps(sessions[0])

    external.save(folder.with_name("b" * 40), "initializer", 2)
    (folder.parents[1] / "refs/main").write_text("b" * 40)
    assert external.result(ortkit.Session(address, cache=cache)) == 12
    assert [external.result(each) for each in (*sessions, pickle.loads(stored))] == [11] * 3


@pytest.mark.posix
def test_a_forked_child_keeps_the_revision_that_was_loaded(snapshot, tmp_path, monkeypatch):
    external.save(folder := snapshot(), "initializer")
    external.save(folder.with_name("b" * 40), "initializer", 2)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = """
        import os, pathlib, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def load():  # a parallel session is loaded again after a fork
            return ortkit.Session("hf://owner/repo/m.onnx", parallel=True, threads=2)
        session, feed = load(), {"x": np.zeros(int(sys.argv[2]), "f")}
        pathlib.Path(sys.argv[1]).write_text("b" * 40)
        if not os.fork():
            print(*(each.run(feed)["y"][0] for each in (session, load())), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, folder.parents[1] / "refs/main", external.SIZE) == "11.0 12.0\n"


def test_each_file_of_tensors_without_names_is_fetched(snapshot):
    (folder := snapshot()).mkdir(parents=True)
    values = [onnx.numpy_helper.from_array(np.full(4, value, "f")) for value in (1, 2)]
    nodes = [models.node("Constant", [], [n], value=v) for n, v in zip("ab", values, strict=True)]
    model = models.proto([*nodes, models.node("Add", "ab", "y")], [], [models.tensor("y")])
    apart = {"all_tensors_to_one_file": False, "convert_attribute": True, "size_threshold": 0}
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, **apart)

    first, second = (file for file in folder.iterdir() if file.name != "m.onnx")
    for file in (first, second):
        file.rename(folder / "away")
        with pytest.raises(ortkit.NoSuchFileError, match=f"Cannot fetch '{file.name}'"):
            hub.fetch("hf://owner/repo/m.onnx")
        (folder / "away").rename(file)
