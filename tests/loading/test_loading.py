import io
import mmap
import os
import pickle
import threading

import numpy as np
import onnx
import pytest
from support import minor_version, models

import ortkit

pytestmark = pytest.mark.core

RELU = models.relu()


def works(session):
    return session.run({"x": [[-1, 2, -3, 4]]})["y"].tolist() == [[0, 2, 0, 4]]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "модель 1.onnx"
    path.write_bytes(RELU)
    return path


def test_every_kind_of_source(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        buffers = [RELU, bytearray(RELU), memoryview(RELU), np.frombuffer(RELU, np.uint8), mapped]
        sources = [path, str(path), file, io.BytesIO(RELU), onnx.load(path), *buffers]
        assert all(works(ortkit.Session(source)) for source in sources)


@pytest.mark.posix
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[RELU], daemon=True).start()
    assert works(ortkit.Session(pipe))


@pytest.mark.posix
def test_external_data_behind_symlinks(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    models.save_with_external_data(models.matmul(np.eye(4, dtype="f") * 2), blobs / "a")
    (blobs / "weights.bin").rename(blobs / "b")
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(blobs / "a")
    (snapshot / "weights.bin").symlink_to(blobs / "b")
    session = ortkit.Session(snapshot / "model.onnx")
    assert session.run({"x": [[1, 2, 3, 4]]})["y"].tolist() == [[2, 4, 6, 8]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (RELU[:30], "truncated"),
        (RELU[:-6], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git-lfs pointer"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"\xff" * 100, "not an ONNX model"),
    ],
)
def test_a_damaged_file_is_named_for_what_it_is(path, content, cause):
    path.write_bytes(content)
    for source in (path, content):
        with pytest.raises(ortkit.InvalidProtobufError, match=cause):
            ortkit.Session(source)


def test_what_is_no_model_file(path):
    with pytest.raises(FileNotFoundError, match="absent.onnx.* does not exist") as raised:
        ortkit.Session(path.parent / "absent.onnx")
    assert isinstance(raised.value, ortkit.NoSuchFileError)
    with pytest.raises(ortkit.InputError, match=f"is a folder.*{path.name}"):
        ortkit.Session(path.parent)
    with path.open() as text, pytest.raises(ortkit.InputError, match="'rb'"):
        ortkit.Session(text)
    with pytest.raises(ortkit.InputError, match="got int"):
        ortkit.Session(3)
    with pytest.raises(ortkit.InputError, match="not a path"):
        ortkit.Session(f"{path}\0")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"opset": 99}, r"opset 99.*up to opset \d+"), ({"ir": 99}, "IR version 99")],
)
def test_a_model_that_is_too_new(runtime, keywords, cause):
    with pytest.raises(ortkit.Error, match=cause) as raised:
        ortkit.Session(models.relu(**keywords))
    error = pickle.loads(pickle.dumps(raised.value))
    assert runtime.version in str(error) and "newer ONNX Runtime" in str(error)
    assert "::" not in str(error) and "::" in error.detail and error.code


def test_types_and_metadata():
    inputs = [
        models.tensor("z", "int64", ["batch", None, 128]),
        models.tensor("scalar", "bool", []),
        models.tensor("any", "float16"),
    ]
    model = models.proto([], inputs, inputs)
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "about", 7
    model.graph.doc_string = "the graph"
    onnx.helper.set_model_props(model, {"labels": "ä,b", "a": ""})
    with ortkit.Session(model) as session:
        assert "'z'" in repr(session)
    assert [(name, each.dtype, each.shape) for name, each in session.inputs.items()] == [
        ("z", np.int64, ("batch", None, 128)),
        ("scalar", np.bool_, ()),
        ("any", np.float16, None),
    ]
    assert session.outputs == session.inputs and str(session.inputs["z"]) == "int64[batch, ?, 128]"
    assert session.metadata == ortkit.Metadata(
        producer="p",
        graph_name="test",
        domain="d",
        description="about",
        graph_description="the graph",
        version=7,
        custom={"labels": "ä,b", "a": ""},
    )


def test_dims_fix_a_free_dimension():
    session = ortkit.Session(RELU, dims={"batch": 1}, threads=2, optimize="basic")
    assert session.inputs["x"].shape == (1, 4) and works(session)
    assert (session.dims, session.threads, session.optimize) == ({"batch": 1}, 2, "basic")
    with pytest.raises(ortkit.OptionError, match="Did you mean 'batch'"):
        ortkit.Session(RELU, dims={"bacth": 1})


@pytest.mark.parametrize("level", ["none", "basic", "extended", "layout", "all"])
def test_each_level_of_optimisation(level):
    if level == "layout" and minor_version() < 23:
        with pytest.raises(ortkit.UnsupportedError, match="1.23"):
            ortkit.Session(RELU, optimize=level)
    else:
        assert works(ortkit.Session(RELU, optimize=level))


@pytest.mark.parametrize(
    "bad",
    [
        {"threads": -1},
        {"threads": 1.5},
        {"threads": 10**6},
        {"optimize": 99},
        {"dims": {"batch": -1}},
    ],
)
def test_a_bad_option_is_named(bad):
    with pytest.raises(ortkit.OptionError, match=next(iter(bad))):
        ortkit.Session(RELU, **bad)


def test_an_unknown_keyword_gets_the_nearest():
    with pytest.raises(TypeError, match="'thread'. Did you mean 'threads'"):
        ortkit.Session(RELU, thread=1)


def test_a_dotted_name_is_no_attribute_of_the_package():
    assert not hasattr(ortkit, "no.such")


def test_a_header_needs_no_load(tmp_path):
    path = models.save_with_external_data(models.matmul(np.eye(4, dtype="f")), tmp_path / "m.onnx")
    assert ortkit.read_header(path) == ("onnx", {"ai.onnx": 15}, ("weights.bin",))
    assert ortkit.read_header(models.relu(opset=99)) == ("onnx", {"ai.onnx": 99}, ())
    assert ortkit.read_header(b"\xff" * 9).format == "unknown"
