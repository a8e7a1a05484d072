"""Inputs from literals, files and images; made-up inputs; saved outputs."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from PIL import Image

from ortkit import analysis
from ortkit.analysis.inputs.generated import FILLS, filled

TABLE = np.float32([[1, 2.5, 3], [4, 5, -6]])


@pytest.fixture
def echo(model_file, command, tmp_path):
    """What a model whose input has the given type receives."""

    def run(declared, *flags, status=0):
        path = model_file(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")
        done = command("run", path, "-o", tmp_path / "out.json", *flags, status=status)
        return done.stderr if status else json.loads((tmp_path / "out.json").read_text())["y"]

    return run


@pytest.mark.parametrize(
    ("declared", "literal", "expected"),
    [
        ("int64", "16000", 16000),
        ("int64[1, n]", "101,2023,102", [[101, 2023, 102]]),
        ("int64[n]", f"[{2**63 - 1}, 2.0]", [2**63 - 1, 2]),
        ("uint64[n]", f"{2**64 - 1},1", [2**64 - 1, 1]),
        ("float[n, 1]", "1 nan -inf", [[1], ["NaN"], ["-Infinity"]]),
        ("float[n, m]", "[[1], [2]]", [[1], [2]]),
        ("bool[2]", "true,False", [True, False]),
        ("string[n, 1]", "a, b=猫", [["a, b=猫"]]),
        ("string[n]", '["a.txt", "7"]', ["a.txt", "7"]),
        ("seq(float[n])", "[[1], [2, 3]]", [[1], [2, 3]]),
    ],
)
def test_literals(declared, literal, expected, echo):
    assert echo(declared, "-i", f"x={literal}") == expected


@pytest.mark.parametrize(
    ("declared", "flags", "cause"),
    [
        ("int64[n]", ["-i", "x=1.5"], "never truncated"),
        ("uint8[n]", ["-i", "x=256"], "out of range"),
        ("float[n]", ["-i", "x=1,000"], "'000'"),
        ("float[n]", ["-i", "x=1,5;2,5"], "'1,5'"),
        ("float[n, m]", ["-i", "x=[[1], [2, 3]]"], "differ in length"),
        ("string[n]", ["-i", "x=absent.txt"], "No such file"),
        ("float[n, m]", ["-i", "x=[[1,2,3],[4,5,6]]", "--shape", "x=3,2"], "not [3, 2]"),
        ("float[n, 2]", ["--shape", "x=1,3"], "cannot be [1, 3]"),
        ("float[n]", ["--shape", "xx=1"], "'xx'"),
        ("float[n, m]", ["--shape", f"x={2**40},{2**40}"], "this machine has"),
    ],
)
def test_refused_inputs(declared, flags, cause, echo):
    assert cause in echo(declared, *flags, status=1)


def text(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


@pytest.mark.parametrize(
    ("name", "save", "named"),
    [
        ("x.npz", lambda path: np.savez(path, TABLE), True),
        ("x.npz", lambda path: np.savez_compressed(path, x=TABLE), False),
        ("x.safetensors", lambda path: safetensors.numpy.save_file({"x": TABLE}, path), False),
        ("x.pb", lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(TABLE), path), True),
        ("x.json", text(json.dumps(TABLE.tolist()), "utf-8-sig"), True),
        ("X.JSON", text(json.dumps({"x": TABLE.tolist()}), "utf-16"), False),
        ("x.csv", text("1,2.5,3\r\n\r\n4, 5,-6\r\n", "utf-8-sig"), True),
        ("x.csv", text("1,2.5,3,\n4,5,-6,\n,,,\n"), True),
        ("x.txt", text("1\t2.5\t3\r4\t5\t-6", "utf-16"), True),
    ],
)
def test_files(name, save, named, echo, tmp_path):
    save(tmp_path / name)
    assert echo("float[n, 3]", "-i", f"{'x=' * named}{tmp_path / name}") == TABLE.tolist()


def test_padding_does_not_split_a_decimal_comma(echo, tmp_path):
    (tmp_path / "x.csv").write_text("1,5;;\n2,5;;\n")
    assert "'1,5' is not a plain" in echo("float[n, m]", "-i", f"x={tmp_path}/x.csv", status=1)


def test_a_column_stays_a_column_where_it_can(echo, tmp_path):
    (tmp_path / "x.txt").write_text("1\n2\n")
    for shape, expected in {"[n, m]": [[1], [2]], "[1, m]": [[1, 2]], "[n]": [1, 2]}.items():
        assert echo(f"int64{shape}", "-i", f"x={tmp_path}/x.txt") == expected


def test_lines_of_text(echo, tmp_path):
    path = tmp_path / "x.txt"
    path.write_bytes("café\r\n\r\na\u2028b\r\n\r\n".encode("utf-16"))
    assert echo("string[n, 1]", "-i", f"x={path}") == [["café"], [""], ["a\u2028b"]]
    path.write_bytes("café".encode("cp1252"))
    assert echo("string[n]", "-i", f"x={path}") == ["café"]
    path.write_bytes("café\n".encode() + "café".encode("cp1252"))
    assert "save it as UTF-8" in echo("string[n]", "-i", f"x={path}", status=1)


def test_arrays_that_are_never_read(echo, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.array([{}]))
    assert "Object arrays" in echo("float[n]", "-i", tmp_path / "x.npz", status=1)
    with open(tmp_path / "x.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "this machine has" in echo("float[n]", "-i", f"x={tmp_path}/x.npy", status=1)


def test_a_test_data_folder(command_json, model_file, tmp_path):
    path = model_file("(float[2, 3] a, float[2, 3] b) => (float[2, 3] y) { y = Sub(a, b) }")
    (folder := tmp_path / "test_data_set_0").mkdir()
    for position, array in enumerate([3 * TABLE, TABLE]):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"input_{position}.pb")
    report = command_json("run", path, "--test-data", tmp_path)
    assert report["outputs"]["y"]["first"] == [2, 5, 6, 8, 10]


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (Image.new("RGB", (5, 7), (10, 20, 30)), [10, 20, 30]),
        (Image.new("RGBA", (5, 7), (10, 20, 30, 0)), [255, 255, 255]),
        (Image.new("L", (5, 7), 40), [40, 40, 40]),
        (Image.new("I;16", (5, 7), 40 * 257), [40, 40, 40]),
    ],
    ids=["RGB", "RGBA", "grey", "16-bit"],
)
def test_images_fit_the_input(image, colour, echo, tmp_path):
    image.save(tmp_path / "x.png")
    flags = ["-i", f"x={tmp_path}/x.png"]
    assert echo("uint8[n, 2, 2, 3]", *flags) == np.tile(colour, (1, 2, 2, 1)).tolist()
    planes = np.array(echo("float[1, 3, h, w]", *flags, "--bgr", "--mean", "0,0,1", "--std", ".5"))
    assert planes.shape == (1, 3, 7, 5)
    expected = (np.array(colour[::-1]) / 255 - [0, 0, 1]) * 2
    np.testing.assert_allclose(planes[0, :, 3, 3], expected, atol=1e-6)


def test_a_photograph_is_turned_upright(echo, tmp_path):
    pixels, exif = np.arange(6, dtype=np.uint8).reshape(2, 3), Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    Image.fromarray(pixels).save(tmp_path / "x.png", exif=exif)
    assert echo("uint8[h, w]", "-i", f"x={tmp_path}/x.png") == np.rot90(pixels, -1).tolist()


def test_fills(echo):
    expected = {"zeros": [0, 0, 0], "ones": [1, 1, 1], "sequence": [0, 1, 2]}
    for fill, values in (expected | {"ramp": [0, 0.25, 0.5]}).items():
        assert echo("float[3]", "--fill", fill) == values
    assert echo("uint8[258]", "--fill", "sequence")[-3:] == [255, 0, 1]
    assert echo("string[2]", "--fill", "sequence") == ["0", "1"]
    assert echo("seq(int64[2])") == [[1, 1]]
    first, again, other = (echo("int32[9]", "--fill", "random", "--seed", n) for n in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("fill", FILLS)
def test_every_element_type_is_filled(fill):
    for number in set(onnx.TensorProto.DataType.values()) - {0, onnx.TensorProto.STRING}:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
        array = filled((300, 300), dtype, fill, np.random.default_rng(0))
        assert array.dtype == dtype and np.isfinite(array.astype(np.complex128)).all(), dtype


def test_free_sizes_are_searched_for(command, command_json, model_file):
    path = model_file(
        "(float[n, 1, w] x) => (float[n, 1, v] y) { y = Conv(x, k) }",
        lambda model: model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.ones((1, 1, 40), np.float32), "k")
        ),
    )
    report = command_json("run", path)
    assert (report["free_size"], report["inputs"]["x"]["shape"]) == (48, [1, 1, 48])
    assert "accepted 48" in command("run", path).stdout


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "cat\r\nsea lion\r\ndog\r\n\r\n"),
        ("labels.json", '["cat", "sea lion", "dog"]'),
        ("config.json", '{"id2label": {"2": "dog", "0": "cat", "1": "sea lion"}}'),
    ],
)
def test_labels(name, content, command, adder, tmp_path):
    (tmp_path / name).write_bytes(content.encode("utf-8-sig"))
    done = command("run", adder, "-i", "a=5,9,1", "-i", "b=0,0,0", "--labels", tmp_path / name)
    assert "9 at [0, 1]: sea lion\n" in done.stdout and "5 at [0, 0]: cat\n" in done.stdout


def test_labels_that_fit_no_output(command, adder, tmp_path):
    (tmp_path / "labels.txt").write_text("a\nb\nc\nd")
    assert "dimension of 4" in command("run", adder, "--labels", tmp_path / "labels.txt").stderr


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".json"])
def test_saved_values_come_back(suffix, tmp_path):
    values = {"file": TABLE.T, "a/b": np.array(7), "half": TABLE.astype(ml_dtypes.bfloat16)}
    analysis.save_values(tmp_path / f"out{suffix}", values)
    loaded = analysis.load_values(tmp_path / f"out{suffix}")
    assert {n: np.array(v, float).tolist() for n, v in loaded.items()} == {
        n: v.astype(float).tolist() for n, v in values.items()
    }


def test_saving_loses_nothing(command, model_file, tmp_path):
    path = model_file("(string[n] x) => (string[n] y) { y = Identity(x) }")
    (tmp_path / "x.json").write_text('["a"]')
    (tmp_path / "old.safetensors").write_text("old")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    command("run", path, "-i", f"x={tmp_path}/x.json", "-o", tmp_path / "x.json", status=1)
    command("run", path, "-o", tmp_path / "old.safetensors", status=1)
    command("run", path, "-o", path, status=1)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_a_state_keeps_a_batch_of_one(command_json, model_file):
    path = model_file(
        "(float[?, 1, ?] x, float[2, ?, 4] state) => (float[?, 1, ?] y, float[2, ?, 4] after)"
        "{ y = Conv(x, k) after = Neg(state) }",
        lambda model: model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.ones((1, 1, 40), np.float32), "k")
        ),
    )
    inputs = command_json("run", path)["inputs"]
    assert (inputs["x"]["shape"], inputs["state"]["shape"]) == ([1, 1, 48], [2, 1, 4])


def test_a_name_may_start_with_an_equals_sign(command_json, adder):
    model = onnx.load(adder)
    model.graph.input[0].name = model.graph.node[0].input[0] = "=a"
    onnx.save(model, adder)
    assert command_json("run", adder, "-i", "=a=[[1,2,3]]")["inputs"]["=a"]["first"] == [1, 2, 3]


@pytest.mark.parametrize("writer", ["run -o", "profile --trace", "profile --html"])
@pytest.mark.parametrize("reader", ["--input=a={}", "--tuning={}", "--op-library={}"])
def test_no_result_replaces_what_the_job_reads(command, adder, tmp_path, writer, reader):
    file = tmp_path / "mine.json"
    file.write_text("[[1, 2, 3]]")
    name, flag = writer.split()
    assert "overwrite" in command(name, adder, reader.format(file), flag, file, status=1).stderr
    assert file.read_text() == "[[1, 2, 3]]"


def test_inspect_fails_on_a_missing_op_library(command, adder):
    assert "absent.so" in command("inspect", adder, "--op-library", "absent.so", status=1).stderr
