"""Bad input gets one clear message and the right status, and a model's text stays text."""

import json

import numpy as np
import onnx
import pytest

ODD_NAME = "[bold]x[/] :smile: \x1b[2J\x9b\r\n\u202e"
ODD_NAME_SHOWN = r"[bold]x[/] :smile: \x1b[2J\x9b\r\n\u202e"


def only_error(done):
    assert done.stderr.startswith("error: ") and "Traceback" not in done.stderr
    assert sum(not line.startswith(" ") for line in done.stderr.splitlines()) == 1
    return done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["--dim", "n"],
        ["--dim", "n=many"],
        ["--dim", "n=-1"],
        ["--dim", f"n={2**63}"],
        ["--dim", "n=1", "--dim", "n=2"],
        ["-i", "a.txt"],
        ["--shape", "a=1,-3"],
        ["--provider", "cuda:0"],
        ["--std", "0"],
        ["--scale", "1/0"],
        ["--threads", "0"],
        ["--optimize", "most"],
        ["--colour"],
    ],
    ids=" ".join,
)
def test_wrong_usage(arguments, command, adder):
    assert arguments[0].lstrip("-") in command("run", adder, *arguments, status=2).stderr


@pytest.mark.parametrize("name", ["inspect", "run"])
def test_missing_model(name, command, tmp_path):
    path = tmp_path / "absent.onnx"
    assert "absent.onnx" in only_error(command(name, path, "--json", status=1))
    assert "Traceback" in command(name, path, "--debug", status=1).stderr


def test_missing_runtime_does_not_fall_back(command, adder, tmp_path):
    for arguments in (["info"], ["inspect", adder], ["run", adder]):
        done = command(*arguments, "--runtime", tmp_path / "absent.so", status=1)
        assert "absent.so" in only_error(done)


def save_truncated(path):
    np.save(path, np.zeros((100, 3)))
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(b""), "not a .npy file"),
        (lambda path: path.write_text("1,2,3"), "not a .npy file"),
        (lambda path: np.save(path, np.array([{}])), "Object arrays"),
        (save_truncated, "all data"),
    ],
)
def test_bad_input_file(save, cause, command, adder, tmp_path):
    save(tmp_path / "a.npy")
    message = only_error(command("run", adder, "-i", f"a={tmp_path}/a.npy", status=1))
    assert "a.npy" in message and cause in message


def test_misspelt_input_is_not_ignored(command, adder, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((1, 3), np.float32))
    assert "'aa'" in only_error(command("run", adder, "-i", f"aa={tmp_path}/a.npy", status=1))


def test_misspelt_dimension_is_not_ignored(command, adder):
    assert "'nn'" in only_error(command("run", adder, "--dim", "nn=2", status=1))


def test_shape_larger_than_memory(command, adder):
    message = only_error(command("run", adder, "--dim", f"n={10**13}", status=1))
    assert "'a'" in message and "this machine has" in message


def test_a_refusal_names_the_made_up_inputs(command, model_file):
    def name_node(model):
        model.graph.node[0].name = ODD_NAME

    graph = "(float[n] x) => (float[2, 2] y) <int64[2] to = {2, 2}> { y = Reshape(x, to) }"
    path = model_file(graph, name_node)
    message = only_error(command("run", path, status=1))
    assert "made up" in message and "'x' [1]" in message and "--shape x=N" in message
    assert message.replace("\n", "").isprintable()
    assert command("run", path, "--debug", status=1).stderr.replace("\n", "").isprintable()
    command("run", path, "--dim", "n=4")


@pytest.fixture
def odd_model(model_file):
    def rename(model):
        graph = model.graph
        graph.input[0].name = graph.node[0].input[0] = ODD_NAME
        graph.output[0].name = graph.node[0].output[0] = "y" + ODD_NAME
        graph.input[0].type.tensor_type.shape.dim[0].dim_param = ODD_NAME
        model.producer_name = ODD_NAME
        onnx.helper.set_model_props(model, {ODD_NAME: ODD_NAME})
        # The engine warns about an unused weight, by name.
        graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1), "w" + ODD_NAME))

    return model_file("(float[n] x) => (float[n] y) { y = Relu(x) }", rename)


@pytest.mark.parametrize(("name", "count"), [("inspect", 6), ("run", 2)])
def test_names_stay_text(name, count, command, odd_model):
    done = command(name, odd_model)
    assert done.stdout.count(ODD_NAME_SHOWN) >= count
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    as_json = command(name, odd_model, "--json").stdout
    assert json.dumps(ODD_NAME) in as_json and as_json.replace("\n", "").isprintable()


def test_names_that_are_not_utf8(command, command_json, model_file):
    path = model_file("(float[1] ZZ) => (float[1] y) { y = Relu(ZZ) }")
    path.write_bytes(path.read_bytes().replace(b"ZZ", b"x\xff"))
    assert r"x\udcff" in command("run", path).stdout
    assert list(command_json("run", path)["inputs"]) == [r"x\udcff"]
