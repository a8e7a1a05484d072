import json
import logging
import os
import pickle
import shutil

import numpy as np
import pytest
from support import assert_same, models, run_python

import ortkit

pytestmark = pytest.mark.core

W = np.arange(64 * 64, dtype="f").reshape(64, 64) % 7
X = np.ones((1, 64), "f")


@pytest.fixture
def cache(tmp_path):
    return ortkit.Cache(tmp_path / "cache")


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(models.matmul(W).SerializeToString())
    return path


@pytest.fixture
def load(cache, caplog):
    """Load through the cache, check the result, and say whether it was a hit."""
    caplog.set_level(logging.DEBUG, "ortkit")

    def was_a_hit(model, weights=W, **options):
        caplog.clear()
        with ortkit.Session(model, **{"cache": cache, "threads": 1, **options}) as session:
            assert_same(session.run({"x": X})["y"], X @ weights)
        assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
        return "from the cache" in caplog.text

    return was_a_hit


def test_the_second_load_is_a_hit_with_the_same_interface(load, path, cache, runtime):
    assert [load(model) for model in (path, path, path.read_bytes(), path.read_bytes())] == [
        0,
        1,
        0,
        1,
    ]
    plain, cached = (
        ortkit.Session(path),
        pickle.loads(pickle.dumps(ortkit.Session(path, cache=cache))),
    )
    assert (cached.inputs, cached.outputs, cached.metadata) == (
        plain.inputs,
        plain.outputs,
        plain.metadata,
    )
    assert {entry.runtime for entry in cache.entries()} == {runtime.version}


def test_true_and_a_folder(load, path, tmp_path, monkeypatch):
    monkeypatch.setenv("ORTKIT_HOME", str(tmp_path / "home"))
    assert [load(path, cache=each) for each in (True, True, tmp_path / "mine")] == [0, 1, 0]
    assert str(path) in ortkit.Cache().entries()[0].model


def test_options_that_change_the_graph_get_their_own_entry(load, path):
    variants = [{}, {"optimize": "basic"}, {"dims": {"batch": 1}}, {"config": {"a": "1"}}]
    assert not any(load(path, **options) for options in variants)
    assert all(load(path, **options) for options in variants)
    assert load(path, threads=2)
    assert not load(path, W + 1, initializers={"w": W + 1})


def test_a_changed_model_never_gets_a_stale_entry(load, path):
    for step in range(4):
        before = path.stat()
        weights = W.copy()
        weights[9, 9] = step
        with path.open("r+b") as file:  # the same size, inode and time of modification
            file.write(models.matmul(weights).SerializeToString())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert not load(path, weights)


def test_changed_external_data(load, tmp_path):
    path = models.save_with_external_data(models.matmul(W), tmp_path / "split.onnx")
    load(path), load(path)
    (tmp_path / "weights.bin").write_bytes((W + 1).tobytes())
    assert not load(path, W + 1)


def flip(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("damage", [flip, os.remove, lambda file: os.truncate(file, 9)])
def test_a_damaged_entry_is_replaced(load, path, cache, damage):
    load(path)
    for name in sorted(set(os.listdir(cache.entries()[0].path)) - {"synced"}):
        damage(cache.entries()[0].path / name)
        assert [load(path), load(path)] == [False, True]


def test_an_entry_that_a_crash_of_the_machine_may_have_cut_short(load, path, cache, monkeypatch):
    monkeypatch.setattr("ortkit.formats.cache_folder._sync_later", lambda entry: None)
    monkeypatch.setattr("ortkit.formats.cache_folder._boot", lambda: "one boot")
    load(path)
    monkeypatch.setattr("ortkit.formats.cache_folder._boot", lambda: "a later boot")
    assert not load(path)


def test_the_manifest_has_a_format(load, path, cache):
    load(path)
    assert json.loads((cache.entries()[0].path / "entry.json").read_text())["format"] == 1


def test_a_folder_that_cannot_be_written(load, path):
    assert [load(path, cache=path / "below-a-file") for _ in range(2)] == [False, False]


@pytest.mark.posix
def test_a_full_disk(path, cache, load):
    code = """
        import resource, sys
        for limit in (0, 300, 5_000, 20_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
            for _ in range(2):
                session = ortkit.Session(sys.argv[1], cache=sys.argv[2])
                print(session.run({"x": np.ones((1, 64))})["y"].sum())
    """
    assert set(run_python(code, path, cache.folder).split()) == {str((X @ W).sum())}
    load(path)
    assert load(path)


@pytest.mark.posix
def test_racing_and_killed_processes(path, cache, load):
    code = """
        import os, signal, sys, time
        ortkit.load_runtime()
        cache, children = ortkit.Cache(sys.argv[2]), []
        for number in range(6):
            children.append(os.fork())
            while not children[-1]:
                for _ in range(15):
                    session = ortkit.Session(sys.argv[1], cache=cache, threads=1)
                    if number % 2:
                        cache.clear()
                    assert session.run({"x": np.ones((1, 64))})["y"].sum() == float(sys.argv[3])
                if number > 1:
                    os._exit(0)
        time.sleep(0.05)
        for child in children[:2]:
            os.kill(child, signal.SIGKILL)
        print([os.waitpid(child, 0)[1] for child in children])
    """
    assert run_python(code, path, cache.folder, (X @ W).sum()) == "[9, 9, 0, 0, 0, 0]\n"
    load(path)
    assert load(path)


def test_the_least_recently_used_go_and_live_sessions_survive(load, path, cache, tmp_path):
    load(path)
    live = ortkit.Session(path, cache=cache)
    small = ortkit.Cache(cache.folder, limit=int(cache.entries()[0].size * 2.5))
    copies = [shutil.copy(path, tmp_path / f"{number}.onnx") for number in range(3)]
    for copy in copies:
        load(copy, cache=small)
    assert [entry.model for entry in small.entries()] == [f"'{each}'" for each in copies[:0:-1]]
    (cache.folder / "notes.txt").touch()
    small.clear()
    assert not small.entries() and (cache.folder / "notes.txt").exists()
    assert_same(live.run({"x": X})["y"], X @ W)
    assert not load(path, cache=ortkit.Cache(cache.folder, limit=10)) and not cache.entries()


def test_a_bad_model_raises_as_it_does_without_a_cache(cache):
    with pytest.raises(ortkit.Error, match="opset 99"):
        ortkit.Session(models.relu(opset=99), cache=cache)
    assert not os.listdir(cache.folder)
