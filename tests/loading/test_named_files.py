"""external_data={name: path}."""

import pickle

import pytest
from support import external, library

import ortkit


def moved(root, place="initializer"):
    """A model whose two files of weights now lie in two other folders, under other names."""
    path = external.save(root / "model", place)
    files = {name: root / f"{name}-folder" / "renamed" for name in ("v.bin", "w.bin")}
    for name, file in files.items():
        file.parent.mkdir()
        path.with_name(name).rename(file)
    return path, files


@pytest.mark.parametrize("version", [None, "1.20", "1.23"])
@pytest.mark.parametrize("place", external.PLACES)
def test_wherever_the_tensor_is(tmp_path, place, version):
    path, files = moved(tmp_path, place)
    runtime = version and library(version)
    for model in (path, path.read_bytes()):
        assert external.result(ortkit.Session(model, external_data=files, runtime=runtime)) == 11


def test_a_path_wins_over_the_file_beside_the_model_and_mixes_with_bytes(tmp_path, monkeypatch):
    path = external.save(tmp_path / "model", "initializer")
    external.save(tmp_path / "other", "initializer", 5)
    monkeypatch.chdir(tmp_path)
    for v in (path.with_name("v.bin"), path.with_name("v.bin").read_bytes()):
        session = ortkit.Session(path, external_data={"w.bin": "other/w.bin", "v.bin": v})
        assert external.result(session) == 15
        assert session.options.external_data["w.bin"] == tmp_path / "other/w.bin"
        assert session.options == session.options.replace() and "w.bin" in repr(session.options)


def test_a_pickle_holds_the_path_and_notices_a_change(tmp_path):
    path, files = moved(tmp_path)
    stored = pickle.dumps(ortkit.Session(path, external_data=files))
    assert len(stored) < 4096 and external.result(pickle.loads(stored)) == 11
    external.replace(files["w.bin"], 2)
    with pytest.raises(ortkit.FailError, match="renamed' has changed"):
        pickle.loads(stored)


def test_the_cache_follows_the_files(tmp_path):
    (path, files), cache = moved(tmp_path), ortkit.Cache(tmp_path / "cache")

    def result(files):
        return external.result(ortkit.Session(path, external_data=files, cache=cache))

    assert result(files) == result(files) == 11 and len(cache.entries()) == 1
    assert result(files | {"w.bin": files["v.bin"]}) == 20
    external.replace(files["w.bin"], 2)
    assert result(files) == 12


def test_a_saved_model_has_its_weights(tmp_path):
    path, files = moved(tmp_path)
    ortkit.Session(path, external_data=files, save_optimized=(saved := path.with_name("s.onnx")))
    for file in files.values():
        file.unlink()
    assert external.result(ortkit.Session(saved)) == 11


@pytest.mark.parametrize("with_array", [False, True])
def test_a_wrong_path_is_not_told_to_pass_a_path(tmp_path, with_array):
    path, files = moved(tmp_path)
    files["w.bin"].unlink()
    if with_array:
        files["v.bin"] = files["v.bin"].read_bytes()
    with pytest.raises(ortkit.Error, match="renamed' does not exist") as caught:
        ortkit.Session(path, external_data=files)
    assert str(caught.value).endswith("Correct the path that external_data gives for 'w.bin'.")
