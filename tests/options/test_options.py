import dataclasses
import gc
import json
import logging

import numpy as np
import onnx
import pytest
from support import assert_same, models, need, run_python, unsupported_before

import ortkit
from ortkit.options.session_options import SessionKeywords

pytestmark = pytest.mark.core

X = np.float32([[1, 2, 3, 4]])
W = np.arange(12, dtype="f").reshape(4, 3)


def product(model, **options):
    session = ortkit.Session(model, **options)
    gc.collect()
    np.full((100, 12), 99, "f")  # over whatever was freed
    return session.run({"x": X})["y"]


def foldable(weights):
    """y = x @ -w: the optimiser computes -w as it loads."""
    nodes = [models.node("Neg", ["w"], ["n"]), models.node("MatMul", ["x", "n"], ["y"])]
    x, y = models.tensor("x", shape=[1, 4]), models.tensor("y", shape=[1, 3])
    return models.proto(nodes, [x], [y], {"w": weights})


@pytest.fixture
def split(tmp_path):
    """A model whose weights are in a file of their own, and that file's content."""
    path = models.save_with_external_data(models.matmul(W), tmp_path / "model.onnx")
    return path, (tmp_path / "weights.bin").read_bytes()


def test_options_are_one_frozen_value():
    options = ortkit.SessionOptions(threads=1, dims={"batch": 1}, initializers={"w": W})
    assert options == options.replace(initializers={"w": W.copy()}) != options.replace(threads=2)
    assert hash(options) == hash(options.replace())
    assert repr(options).startswith("SessionOptions(threads=1, dims={'batch': 1}, ")
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.threads = 2
    assert ortkit.Session(models.matmul(W), options, threads=2).options == options.replace(
        threads=2
    )
    assert list(SessionKeywords.__annotations__) == list(options.__dataclass_fields__)


@pytest.mark.parametrize(
    "options",
    [
        {"parallel": True, "inter_op_threads": 2, "threads": 2},
        {"arena": True, "memory_pattern": False},
        {"spin": "always", "threads": 2},
        {"spin": "never", "threads": 2},
    ],
)
def test_settings_that_leave_the_result_alone(options):
    assert_same(product(models.matmul(W), **options), X @ W)


@pytest.mark.posix
def test_thread_counts_reach_the_engine():
    run_python("""
        import os
        def started(**options):
            before = len(os.listdir("/proc/self/task"))
            sessions.append(ortkit.Session(models.relu(), **options))
            return len(os.listdir("/proc/self/task")) - before
        sessions = [ortkit.Session(models.relu(), threads=1)]
        assert started(threads=4) == 3
        assert started(threads=1, parallel=True, inter_op_threads=3) == 2
    """)


def test_an_option_without_effect_is_refused():
    with pytest.raises(ortkit.OptionError, match="parallel=True"):
        ortkit.Session(models.relu(), inter_op_threads=2)


def test_deterministic():
    with unsupported_before(17):
        assert_same(product(models.matmul(W), deterministic=True), X @ W)


@pytest.mark.parametrize("name", ["small.onnx", "small.ort"])
def test_saving_the_optimised_model(tmp_path, name):
    ortkit.Session(foldable(W), optimize="basic", save_optimized=tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert ((tmp_path / name).read_bytes()[4:8] == b"ORTM") == name.endswith(".ort")
    assert b"Neg" not in (tmp_path / name).read_bytes()
    assert_same(product(tmp_path / name), X @ -W)


def test_a_failed_load_leaves_the_old_file(tmp_path):
    (path := tmp_path / "small.onnx").write_text("old")
    with pytest.raises(ortkit.Error):
        ortkit.Session(models.relu(opset=99), save_optimized=path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_profiling(tmp_path):
    session = ortkit.Session(models.relu(), profile=tmp_path / "trace")
    session.run({"x": X})
    assert session.profiling_start_ns > 0
    trace = session.end_profiling()
    assert trace == session.end_profiling() and trace.name.startswith("trace")
    assert any(e["args"].get("op_name") == "Relu" for e in json.loads(trace.read_text()))
    with pytest.raises(ortkit.OptionError, match="profile=True"):
        ortkit.Session(models.relu()).end_profiling()
    with pytest.raises(ortkit.OptionError, match="there is no folder"):
        ortkit.Session(models.relu(), profile=tmp_path / "absent/trace")


def test_dimensions_by_denotation():
    model = models.matmul(W)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    assert ortkit.Session(model, denoted_dims={"DATA_BATCH": 5}).inputs["x"].shape == (5, 4)
    with pytest.raises(ortkit.OptionError, match="Its denotations: 'DATA_BATCH'"):
        ortkit.Session(model, denoted_dims={"DATA_TIME": 5})


def test_log_id_level_and_tag(caplog):
    caplog.set_level(logging.DEBUG, "ortkit")
    session = ortkit.Session(models.gather(), log_id="mine", log_level="info")
    assert any((r.log_id, r.levelno) == ("mine", logging.INFO) for r in caplog.records)
    for level, logged in [("error", ["mine:first"]), ("fatal", [])]:
        caplog.clear()
        with pytest.raises(ortkit.Error):
            session.function()([7], options=ortkit.RunOptions(tag="first", log_level=level))
        assert [r.log_id for r in caplog.records if r.levelno == logging.ERROR] == logged


def test_config_keys_reach_the_engine():
    with pytest.raises(ortkit.Error, match="ORT"):
        ortkit.Session(models.relu(), config={"session.load_model_format": "ORT"})
    shrink = ortkit.RunOptions(config={"memory.enable_memory_arena_shrinkage": "nonsense"})
    with pytest.raises(ortkit.Error, match="nonsense"):
        ortkit.Session(models.relu()).run({"x": X}, options=shrink)
    assert ortkit.SessionOptions(config={"a": True, "b": 2}).config == {"a": "1", "b": "2"}


def test_flushing_denormals_leaves_python_alone():
    run_python("""
        ortkit.Session(models.relu(), config={"session.set_denormal_as_zero": True})
        assert (np.float64([1e-300]) * 1e-10).view("i8")[0] != 0
    """)


def test_an_overridable_initializer():
    session = ortkit.Session(models.matmul(W, overridable=True))
    assert list(session.inputs) == ["x"] and session.initializers["w"].shape == (4, 3)
    assert_same(session.run({"x": X, "w": W * 2.0})["y"], X @ W * 2)
    assert_same(session.run({"x": X})["y"], X @ W)
    assert_same(session.function(["w", "x"])(-W, X), X @ -W)


@pytest.mark.parametrize("option", ["initializers", "external_initializers"])
def test_the_weights_given_are_used_even_where_the_optimiser_folds_them(option, tmp_path):
    assert_same(product(foldable(W), **{option: {"w": W + 1}}), X @ -(W + 1))
    assert_same(product(models.matmul(W), **{option: {"w": (W + 1).tolist()}}), X @ (W + 1))
    path = models.save_with_external_data(foldable(W), tmp_path / "model.onnx")
    (tmp_path / "weights.bin").unlink()
    with unsupported_before(12):
        assert_same(product(path.read_bytes(), **{option: {"w": W + 1}}), X @ -(W + 1))


def test_weights_that_do_not_fit():
    with pytest.raises(ortkit.OptionError, match="Did you mean 'w'"):
        ortkit.Session(models.matmul(W), initializers={"W": W})
    with pytest.raises(ortkit.InputError, match=r"initializers\['w'\].*float32\[4, 3\]"):
        ortkit.Session(models.matmul(W), initializers={"w": W.T})


def test_sessions_share_weights_and_their_packed_copies(caplog):
    caplog.set_level(logging.INFO, "ortkit")
    shared = {"initializers": {"w": W}, "prepacked": ortkit.PrepackedWeights(), "log_level": "info"}
    first, second = (ortkit.Session(models.matmul(W), **shared) for _ in range(2))
    assert "Using cached version of pre-packed weight" in caplog.text
    first.close()
    del shared, first
    assert_same(second.run({"x": X})["y"], X @ W)


def test_external_data_from_a_folder_or_from_memory(split, tmp_path):
    path, content = split
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "weights.bin").write_bytes((W * 2).tobytes())
    with unsupported_before(18):
        assert_same(product(path.read_bytes(), external_data=tmp_path), X @ W)
        assert_same(product(path, external_data=elsewhere), X @ W * 2)
        assert_same(
            product(
                onnx.load(path, load_external_data=False),
                external_data={"weights.bin": bytearray(content)},
            ),
            X @ W,
        )
        with path.open("rb") as file:
            assert_same(product(file), X @ W)
        with pytest.raises(ortkit.Error):
            product(path, external_data={"weights.bin": content[:-4]})


def test_bytes_never_take_weights_from_the_current_directory(split, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ortkit.OptionError, match="'weights.bin'.*external_data="):
        ortkit.Session(split[0].read_bytes())


def test_a_lora_adapter(tmp_path):
    official, path = need("onnxruntime"), tmp_path / "double.onnx_adapter"
    writer, doubled = official.AdapterFormat(), W * 2
    writer.set_parameters({"w": official.OrtValue.ortvalue_from_numpy(doubled)})
    writer.export_adapter(str(path))
    session = ortkit.Session(models.matmul(W, overridable=True))
    with unsupported_before(20):
        for source in (path, path.read_bytes()):
            with ortkit.LoraAdapter(source) as adapter:
                options = ortkit.RunOptions(adapters=adapter)
                assert_same(session.run({"x": X}, options=options)["y"], X @ doubled)
            with pytest.raises(ortkit.ClosedError):
                session.run({"x": X}, options=options)
        for junk in (b"", b"not an adapter", path.read_bytes()[:40]):
            with pytest.raises(ortkit.Error):
                ortkit.LoraAdapter(junk)
    assert_same(session.run({"x": X})["y"], X @ W)


def test_the_weights_given_reach_a_model_behind_a_graph():
    row = ortkit.TensorType("float32", [1, 4])
    with unsupported_before(22):
        front = ortkit.Graph(
            [ortkit.Node("Neg", ["raw"], ["x"])], {"raw": row}, {"x": row}, opsets=15
        )
        session = ortkit.Session(front.before(foldable(W)), initializers={"w": W + 1})
        assert_same(session.run({"raw": X})["y"], X @ (W + 1))


@pytest.fixture
def in_ort_format(tmp_path):
    ortkit.Session(models.matmul(W), optimize="basic", save_optimized=tmp_path / "model.ort")
    return tmp_path / "model.ort"


def test_weights_for_a_model_in_ort_format_are_checked(in_ort_format):
    code = """
        import pytest, sys
        def load(**weights):
            return ortkit.Session(sys.argv[1], initializers=weights)
        assert load(w=np.ones((4, 3), "float64")).function()([[1, 2, 3, 4]]).tolist() == [[10] * 3]
        with pytest.raises(ortkit.InputError, match=r"float32\\[4, 3\\]"):
            load(w=np.ones((2, 1), "float32"))
        with pytest.raises(ortkit.OptionError, match="has no weight 'v'"):
            load(v=np.ones((4, 3), "float32"))
    """
    run_python(code, in_ort_format)


def test_dims_hold_for_a_model_in_ort_format(in_ort_format):
    session = ortkit.Session(in_ort_format, dims={"batch": 1})
    assert session.inputs["x"].shape == (1, 4)
    assert_same(session.run({"x": X})["y"], X @ W)
    with pytest.raises(ortkit.InputError, match=r"float32\[1, 4\]"):
        session.run({"x": np.ones((2, 4))})


def test_the_weights_of_a_graph_are_not_replaced():
    nodes, outputs = [ortkit.Node("Neg", "w", "y")], {"y": ortkit.TensorType("float32", W.shape)}
    graph = ortkit.Graph(nodes, inputs={}, outputs=outputs, initializers={"w": W})
    with pytest.raises(ortkit.OptionError, match="Graph"):
        ortkit.Session(graph, initializers={"w": W + 1})
