"""`compile_model`."""

import numpy as np
import onnx
import pytest
from support import assert_same, minor_version, models

import ortkit

pytestmark = pytest.mark.core

X = np.arange(8, dtype=np.float32).reshape(2, 4)
W = np.arange(4000, dtype=np.float32).reshape(4, 1000)


@pytest.fixture(autouse=True)
def _refused_by_old_runtimes():
    if minor_version() < 22:
        with pytest.raises(ortkit.UnsupportedError, match=r"1\.22"):
            ortkit.compile_model(models.relu())
        pytest.skip("refused, as it should be")


@pytest.fixture(params=["memory", "external"])
def model(request, tmp_path_factory):
    if request.param == "memory":
        return models.matmul(W)
    return models.save_with_external_data(models.matmul(W), tmp_path_factory.mktemp("in") / "m")


def check(compiled):
    assert_same(ortkit.Session(compiled).run({"x": X})["y"], X @ W)


def test_to_bytes(model):
    check(ortkit.compile_model(model))


@pytest.mark.parametrize("weights_file", [None, "w.data"])
def test_to_files_that_can_move(model, weights_file, tmp_path):
    path = tmp_path / "a" / "out.onnx"
    path.parent.mkdir()
    path.write_bytes(b"older")
    assert ortkit.compile_model(model, path, weights_file=weights_file, embed=False) == path
    moved = path.parent.rename(tmp_path / "b")
    assert {file.name for file in moved.iterdir()} == {"out.onnx", weights_file} - {None}
    assert ((moved / "out.onnx").stat().st_size < W.nbytes) == bool(weights_file)
    check(moved / "out.onnx")


def test_options_are_applied():
    nodes = [models.node("Neg", ["w"], ["t"]), models.node("MatMul", ["x", "t"], ["y"])]
    ports = [models.tensor("x", shape=["batch", 4])], [models.tensor("y", shape=["batch", 1000])]
    model = models.build(nodes, *ports, {"w": -W})
    for keywords, count in ({}, 1), ({"optimize": "none"}, 2):
        compiled = ortkit.compile_model(model, **keywords)
        assert len(onnx.load_from_string(compiled).graph.node) == count
        check(compiled)
    fixed = ortkit.compile_model(model, dims={"batch": 2})
    assert ortkit.Session(fixed).inputs["x"].shape == (2, 4)


def test_replaced_weights_are_compiled_in():
    check(ortkit.compile_model(models.matmul(-W), initializers={"w": W}))


def test_an_unknown_dimension_is_refused():
    with pytest.raises(ortkit.OptionError, match="'batch'"):
        ortkit.compile_model(models.relu(), dims={"bach": 1})


def test_a_graph():
    x, y = (ortkit.TensorType("float32", [2, size]) for size in W.shape)
    graph = ortkit.Graph([ortkit.Node("MatMul", ["x", "w"], "y")], {"x": x}, {"y": y}, {"w": W})
    if minor_version() >= 25:
        check(ortkit.compile_model(graph))
    else:
        with pytest.raises(ortkit.UnsupportedError, match=r"1\.25"):
            ortkit.compile_model(graph)


def test_a_failure_loses_nothing(tmp_path):
    original = models.save_with_external_data(models.matmul(W), tmp_path / "m.onnx")
    out = tmp_path / "out.onnx"
    out.write_bytes(b"older")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for model, path, keywords, message in [
        (models.relu()[:-9], out, {}, "truncated"),
        (original, original, {}, "a file that the job reads"),
        (original, out, {"weights_file": "weights.bin"}, "a file that the job reads"),
        (original, out, {"weights_file": "../w"}, "bare file name"),
        (original, None, {"weights_file": "w"}, "give a path"),
        (original, tmp_path / "no" / "m.onnx", {}, "there is no folder"),
    ]:
        with pytest.raises(ortkit.Error, match=message):
            ortkit.compile_model(model, path, **keywords)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_must_compile_fails_where_no_provider_compiles(tmp_path):
    with pytest.raises(ortkit.FailError if minor_version() >= 23 else ortkit.UnsupportedError):
        ortkit.compile_model(models.relu(), tmp_path / "out.onnx", must_compile=True)
    assert not list(tmp_path.iterdir())


def test_a_model_in_ort_format_is_refused(tmp_path):
    ortkit.Session(models.relu(), optimize="basic", save_optimized=(path := tmp_path / "m.ort"))
    for model in (path, path.read_bytes()):
        with pytest.raises(ortkit.InputError, match="ORT format"):
            ortkit.compile_model(model)
