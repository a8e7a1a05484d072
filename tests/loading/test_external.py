"""External data: every place where a model can have it, by every route, in every layout."""

import json
import os
import pickle
from collections import Counter
from contextlib import nullcontext, suppress
from random import Random

import numpy as np
import onnx
import pytest
from support import external, minor_version, models, need, since, unsupported_before
from support.encodings import Writer, damaged
from support.external import SIZE, result

import ortkit
from ortkit.formats import cache_folder

FOLDER_KEY = "session.model_external_initializers_file_folder_path"
WEIGHTS_KEY = "session.optimized_model_external_initializers_file_name"
ROUNDS = int(os.environ.get("ORTKIT_FUZZ_ROUNDS", "250"))


def load(model, **options):
    return ortkit.Session(model, **{"threads": 1, "optimize": "extended", **options})


def contents(path):
    return {name: (path.parent / name).read_bytes() for name in ("v.bin", "w.bin")}


def behind_a_graph(model):
    port = ortkit.TensorType("float32", [SIZE])
    nodes = [ortkit.Node("Abs", ["signed"], ["x"])]
    return ortkit.Graph(nodes, inputs={"signed": port}, outputs={"x": port}).before(model)


def from_file(path, wrap=lambda file: file, **options):
    with path.open("rb") as file:
        return load(wrap(file), **options)


def edited(path):
    model = onnx.load(path, load_external_data=False)
    model.doc_string = "no longer the bytes of its file"
    return model


# Each with the runtime that it needs. "m.onnx" is the same model, beside other weights.
ROUTES = {
    "path": (10, load),
    "open file": (18, from_file),
    "bytes": (18, lambda path, **k: load(path.read_bytes(), external_data=path.parent, **k)),
    "edited": (18, lambda path, **k: load(edited(path), external_data=path.parent, **k)),
    "other folder": (18, lambda path, **k: load("m.onnx", external_data=path.parent, **k)),
    "key": (18, lambda path, **k: load("m.onnx", config={FOLDER_KEY: str(path.parent)}, **k)),
    "graph": (22, lambda path, **k: load(behind_a_graph(path), **k)),
    "graph and open file": (22, lambda path, **k: from_file(path, behind_a_graph, **k)),
}
IN_MEMORY = {
    "bytes in memory": (18, lambda p, **k: load(p.read_bytes(), external_data=contents(p), **k)),
    "path in memory": (18, lambda p, **k: load("m.onnx", external_data=contents(p), **k)),
}


def usable(routes):
    return [(name, route) for name, (first, route) in routes.items() if minor_version() >= first]


@pytest.fixture(params=external.PLACES)
def place(request, tmp_path, monkeypatch):
    """A load that looks in the current directory finds the wrong weights."""
    since(external.PLACES[request.param][1])
    monkeypatch.chdir(external.save(tmp_path / "decoy", request.param, 500).parent)
    return request.param


@pytest.mark.core
@pytest.mark.parametrize("layout", external.LAYOUTS)
def test_every_route_reads_the_right_files(place, layout, tmp_path):
    path = external.save_in_layout(tmp_path, layout, place)
    for name, route in usable(ROUTES | IN_MEMORY):
        session = route(path)
        assert result(session) == result(pickle.loads(pickle.dumps(session))) == 11, name
        if minor_version() >= 18:
            assert result(route(path, initializers={"v": np.full(SIZE, 20, "f")})) == 21, name


def test_the_cache_and_pickles_notice_new_weights(place, tmp_path):
    path, cache = external.save_in_layout(tmp_path, "hub", place), ortkit.Cache(tmp_path / "cache")
    for value, (name, route) in enumerate(usable(ROUTES), 1):
        assert result(route(path, cache=cache)) == 10 + value, name
        session = route(path, cache=cache)
        assert result(session) == 10 + value, name
        stored = pickle.dumps(session)
        external.replace((path.parent / "w.bin").resolve(), value + 1)
        assert result(route(path, cache=cache)) == 11 + value, name
        with pytest.raises(ortkit.FailError, match="w.bin' has changed"):
            pickle.loads(stored)
    assert cache.entries()


def test_an_older_entry_that_lacks_a_file_is_not_trusted(tmp_path):
    path, cache = external.save(tmp_path / "model", "constant"), ortkit.Cache(tmp_path / "cache")
    load(path, cache=cache)
    file = cache.entries()[0].path / "entry.json"
    manifest = json.loads(file.read_text())
    del manifest["check"], manifest["all_sources"], manifest["sources"][str(path.parent / "w.bin")]
    file.write_text(json.dumps(manifest | {"check": cache_folder._check(manifest)}))
    external.replace(path.parent / "w.bin", 2)
    assert result(load(path, cache=cache)) == 12


def test_a_relative_folder_in_config_stays_where_it_was(place, tmp_path, monkeypatch):
    since(18)
    path = external.save(tmp_path / "model", place)
    monkeypatch.chdir(path.parent)
    stored = pickle.dumps(load(path.read_bytes(), config={FOLDER_KEY: "."}))
    monkeypatch.chdir(tmp_path / "decoy")
    assert result(pickle.loads(stored)) == 11


@pytest.mark.posix
@pytest.mark.parametrize("layout", external.LAYOUTS)
def test_no_route_follows_a_link_to_anywhere_else(place, layout, tmp_path):
    path = external.save_in_layout(tmp_path, layout, place)
    (path.parent / "w.bin").unlink()
    (path.parent / "w.bin").symlink_to(tmp_path / "decoy/w.bin")
    (path.parent / "other.onnx").symlink_to(tmp_path / "decoy/v.bin")
    for _, route in usable(ROUTES):
        with pytest.raises(ortkit.FailError, match="'w.bin' leads to .*decoy.* outside its folder"):
            route(path, cache=tmp_path / "cache")
    with unsupported_before(18):
        assert result(load(path, external_data=contents(path))) == 510


@pytest.mark.parametrize(
    "location", ["../decoy/w.bin", "{}/model/w.bin", "w.bin\0", "*/_ORT_MEM_ADDR_/*"]
)
def test_a_name_that_leaves_the_folder(tmp_path, location):
    external.save(tmp_path / "decoy", "initializer")
    model = edited(path := external.save(tmp_path / "model", "initializer"))
    model.graph.initializer[1].external_data[0].value = location.format(tmp_path)
    path.write_bytes(model.SerializeToString())
    for route in (load, from_file):
        with pytest.raises(ortkit.FailError, match="outside its folder|not a relative path"):
            route(path, cache=tmp_path / "cache")


@pytest.mark.core
@pytest.mark.parametrize("damage", [os.remove, lambda file: os.truncate(file, 100)])
def test_a_file_that_is_missing_or_cut_short(place, tmp_path, damage):
    damage((path := external.save(tmp_path / "model", place)).parent / "w.bin")
    for _, route in usable(ROUTES):
        with pytest.raises(ortkit.Error):
            route(path, log_level="fatal")


@pytest.mark.core
@pytest.mark.parametrize("layout", ["plain", "shared blobs"])
def test_a_saved_model_needs_nothing_of_the_original(place, layout, tmp_path):
    path = external.save_in_layout(tmp_path / "original", layout, place)
    saved = []
    for name, route in usable(ROUTES | IN_MEMORY):
        (folder := tmp_path / name).mkdir()
        saved += [folder / "saved.onnx", folder / "saved.ort"]
        for target in saved[-2:]:
            assert result(route(path, save_optimized=target)) == 11
    (tmp_path / "original").rename(tmp_path / "gone")
    assert [result(load(each)) for each in saved] == [11] * len(saved)


@pytest.mark.core
def test_a_new_file_of_weights_with_the_name_of_an_old_one(place, tmp_path):
    since(18)
    model = edited(path := external.save(tmp_path / "model", place))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.full(SIZE, 10, "f"), "v"))
    path.write_bytes(model.SerializeToString())
    config = {WEIGHTS_KEY: "w.bin"}
    load(path, save_optimized=tmp_path / "saved.onnx", config=config)
    assert result(load(tmp_path / "saved.onnx")) == 11
    with pytest.raises(ortkit.OptionError, match="overwrite a file that the job reads"):
        load(path, save_optimized=path.with_name("saved.onnx"), config=config)
    assert result(load(path)) == 11
    # Windows refuses to replace the weights if the engine has mapped them.
    with suppress(ortkit.OptionError) if os.name == "nt" else nullcontext():
        load(path, save_optimized=path, config=config)
    assert result(load(path)) == 11


@pytest.mark.core
@pytest.mark.parametrize("name", ["./new.bin", "inner/new.bin"])
def test_a_new_file_of_weights_may_have_a_folder_in_its_name(name, tmp_path):
    since(18)
    path = external.save(tmp_path / "model", "initializer")
    load(path, save_optimized=tmp_path / "saved.onnx", config={WEIGHTS_KEY: name})
    path.parent.rename(tmp_path / "gone")
    assert (tmp_path / name).is_file()
    assert result(load(tmp_path / "saved.onnx")) == 11


@pytest.mark.parametrize("name", ["../w.bin", "{}/w.bin"])
def test_a_new_file_of_weights_stays_in_the_folder(name, tmp_path):
    path = external.save(tmp_path, "initializer")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    config = {WEIGHTS_KEY: name.format(tmp_path)}
    with pytest.raises(ortkit.OptionError, match="stay inside"):
        load(path, save_optimized=tmp_path / "saved.onnx", config=config)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.core
@pytest.mark.parametrize("key", ["w.bin", "./w.bin"])
def test_a_file_in_memory_needs_no_leading_dot(key, place, tmp_path):
    since(18)
    path = external.save(tmp_path, place, location="./w.bin")
    files = {key: (tmp_path / "w.bin").read_bytes(), "v.bin": (tmp_path / "v.bin").read_bytes()}
    assert result(load(path.read_bytes(), external_data=files)) == 11


def test_saving_again_adds_no_file_and_harms_no_other_model(tmp_path):
    path = external.save(tmp_path / "model", "initializer")
    (out := tmp_path / "out").mkdir()
    load(path, save_optimized=out / "saved.onnx")
    files = sorted(os.listdir(out))
    load(path, save_optimized=out / "saved.onnx")
    assert sorted(os.listdir(out)) == files
    (out / "saved.onnx").rename(out / "kept.onnx")
    external.replace(path.parent / "w.bin", 2)
    load(path, save_optimized=out / "saved.onnx")
    assert [result(load(out / name)) for name in ("kept.onnx", "saved.onnx")] == [11, 12]


def test_a_model_saved_beside_the_original_shares_its_files(tmp_path):
    path = external.save(tmp_path, "initializer")
    load(path, save_optimized=tmp_path / "saved.onnx")
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "saved.onnx", "v.bin", "w.bin"]
    assert result(load(tmp_path / "saved.onnx")) == 11


def test_a_compiled_model_loads(place, tmp_path):
    since(27 if place == "subgraph" else 23)  # an older engine cannot compile a subgraph's weights
    path = external.save_in_layout(tmp_path, "shared blobs", place)
    assert result(load(ortkit.compile_model(path, tmp_path / "c.onnx", weights_file="c"))) == 11


def test_a_providers_compiled_code_is_one_of_the_files():
    node = models.node("EPContext", "x", "y", domain="com.microsoft", ep_cache_context="code.bin")
    for embed_mode, files in (0, ("code.bin",)), (1, ()):
        model = models.proto([node], [models.tensor("x")], [models.tensor("y")])
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("embed_mode", embed_mode))
        assert ortkit.read_header(model).external_files == files


def test_files_are_found_in_every_encoding(place, tmp_path):
    since(18)
    model = edited(path := external.save_in_layout(tmp_path, "hub", place))
    for seed in range(2 if place == "sparse" else 10):
        data = Writer(Random(seed)).write(model)
        for where in (path.parent, contents(path)):
            assert result(load(data, external_data=where)) == 11, seed


@pytest.mark.parametrize("where", ["constant", "function body"])
def test_moving_a_tensor_mends_no_damage(where, tmp_path):
    since(24)  # an older engine may crash on these
    official, ran = need("onnxruntime"), Counter()
    options = official.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    linked = external.save_in_layout(tmp_path, "hub", where)
    original = (path := external.save(tmp_path / "plain", where)).read_bytes()
    for seed in range(ROUNDS):
        path.write_bytes(data := damaged(Random(seed), original))
        for files in (linked.parent, contents(path)):
            try:
                session = load(data, external_data=files, log_level="fatal")
                actual = list(session.run(external.X).values())
            except ortkit.Error:
                ran[False] += 1
                continue
            engine = official.InferenceSession(path, options, enable_fallback=False)
            assert np.array_equal(actual, engine.run(None, external.X), equal_nan=True), seed
            ran[True] += 1
    assert min(ran[True], ran[False]) > ROUNDS / 20
