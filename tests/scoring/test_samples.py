import json
import tracemalloc

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import need

import ortkit
from ortkit.scoring import ReadOptions, read_samples

ROWS = "(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"
DATA = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(graph):
    text = f'<ir_version: 8, opset_import: ["" : 15]> graph {graph}'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    return "model.onnx"


def values(graph, sources, name="x", **keywords):
    feeds = list(read_samples(model(graph), sources, **keywords))
    with ortkit.Session("model.onnx") as session:
        for feed in feeds:
            assert feed[name].dtype == session.inputs[name].dtype
            session.run(feed)
    return [feed[name].tolist() for feed in feeds]


def test_each_row_of_each_kind_of_file_is_a_sample(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/1.jsonl").write_text(json.dumps({"x": DATA[0].tolist()}))
    np.savez_compressed("data/2.npz", x=DATA[1:3].astype(np.float64), labels=[1, 2, 3])
    pq.write_table(pa.table({"x": DATA[3:].tolist()}), "data/10.parquet")
    assert values(ROWS, "data") == values(ROWS, ["data/*"]) == DATA[:, None].tolist()


def test_columns_and_reading_options_apply(tmp_path):
    (tmp_path / "in.csv").write_text("1,5;2;3\n4;5;6\n")
    read = ReadOptions(delimiter=";", decimal=",", header_row=0)
    found = values(ROWS, "in.csv", columns={"x": [3, 2, 1]}, read=read)
    assert found == [[[3, 2, 1.5]], [[6, 5, 4]]]
    np.savez("in.npz", a=DATA, b=-DATA)
    assert values(ROWS, "in.npz", columns={"x": "b"}) == (-DATA[:, None]).tolist()


def test_lists_of_different_lengths_stay_in_order():
    rows = [[1], [2, 3], [4, 5], [6]]
    pq.write_table(pa.table({"x": rows}), "in.parquet")
    graph = "(int64[n, k] x) => (int64[n, k] y) { y = Neg(x) }"
    assert values(graph, "in.parquet") == [[row] for row in rows]


@pytest.mark.parametrize(
    ("shape", "op", "stored", "expected"),
    [
        ("n, 3", "Neg", DATA, DATA[:, None]),
        ("n, 3", "Neg", np.asfortranarray(DATA), DATA[:, None]),
        ("n, 3", "Neg", DATA.astype(">i2"), DATA[:, None]),
        ("n, 3", "Neg", DATA[0], DATA[None, :1]),
        ("n, 3", "Neg", DATA.reshape(2, 2, 3), DATA.reshape(2, 2, 3)),
        ("1, 3", "Neg", DATA, DATA[:, None]),
        ("2, 3", "Neg", DATA, DATA.reshape(2, 2, 3)),
        ("4, 3", "Neg", DATA, DATA[None]),
        ("3", "Neg", DATA, DATA),
        ("time, batch", "Neg", DATA, DATA.T[:, :, None]),
        ("time, 3", "Softmax<axis = 0>", DATA, DATA[None]),
    ],
)
def test_how_a_file_of_arrays_is_cut(shape, op, stored, expected):
    np.savez("in.npz", stored)
    np.save("in.npy", stored)
    graph = f"(float[{shape}] x) => (float[{shape}] y) {{ y = {op}(x) }}"
    assert values(graph, "in.npz") == values(graph, "in.npy") == expected.tolist()


def test_a_scalar_goes_to_every_row():
    save_file = need("safetensors.numpy").save_file
    graph = "(float[n, 3] x, float k) => (float[n, 3] y) { y = Mul(x, k) }"
    save_file({"x": DATA, "k": np.array(2, np.float32)}, "in.safetensors", {"by": "someone"})
    assert values(graph, "in.safetensors") == DATA[:, None].tolist()
    assert values(graph, "in.safetensors", "k") == [2] * 4


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [[1.0], [2.0], [2.5]]}, "in.npz, row 3: its float64 values do not fit"),
        ({"x": [[1], [2**40]]}, "in.npz, row 2: its int64 values do not fit"),
        ({"x": [["1"]]}, "in.npz: its str32 values"),
        ({"x": [[1, 2]]}, r"in.npz: the shape \[1, 2\] does not fit the input 'x'"),
        ({"a": [1], "b": [2]}, "in.npz has no array.* 'x'"),
        ({"x": np.array([{}])}, "Cannot read 'in.npz': it holds Python objects"),
    ],
)
def test_arrays_that_do_not_fit_are_named(arrays, message):
    np.savez("in.npz", **arrays)
    with pytest.raises(ortkit.InputError, match=message):
        values("(int32[n, 1] x) => (int32[n, 1] y) { y = Neg(x) }", "in.npz")


def test_a_bad_row_or_file_is_named(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"x": [1, 2, 3]}\n{"x": [1, 2]}\n')
    with pytest.raises(ortkit.InputError, match=r"in.jsonl, line 2, column 'x'"):
        values(ROWS, "in.jsonl")
    np.save("in.npy", DATA)
    (tmp_path / "in.npy").write_bytes((tmp_path / "in.npy").read_bytes()[:-1])
    with pytest.raises(ortkit.InputError, match=r"'in.npy': it is cut short"):
        values(ROWS, "in.npy")
    with pytest.raises(ortkit.InputError, match="No file matches"):
        read_samples("model.onnx", "*.npz")


def test_a_large_file_is_never_held_whole():
    np.savez_compressed("in.npz", x=np.zeros((200, 50_000), np.float32))
    feeds = read_samples(model("(float[n, k] x) => (float[n, k] y) { y = Neg(x) }"), "in.npz")
    tracemalloc.start()
    try:
        assert sum(1 for _ in feeds) == 200
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()
