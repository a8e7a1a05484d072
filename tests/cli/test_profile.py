import json
import tempfile
from html.parser import HTMLParser

import numpy as np
import pytest
from support import models

from ortkit.analysis import FeedSpec, ModelSpec, profile_model

NAME = '<script>x</script> [bold]"q" \\ \x1b[31m\n\u202e'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Both the working folder and the one for temporary files."""
    folder = tmp_path / "empty"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def kernel_times(trace, op):
    kernels = [each for each in json.loads(trace.read_text()) if "_kernel_time" in each["name"]]
    return [each["dur"] * 1e-6 for each in kernels if each["args"]["op_name"] == op]


def test_a_loop_is_counted_once_and_the_warm_up_not_at_all(folder, tmp_path):
    trace = folder / "trace.json"
    (tmp_path / "loop.onnx").write_bytes(models.counting_loop())
    model, inputs = ModelSpec(str(tmp_path / "loop.onnx")), FeedSpec({"steps": "50"})
    profile = profile_model(model, inputs, runs=3, warmup=2, trace=trace)
    nodes = {node.op: node for node in profile.nodes}
    assert (nodes["Loop"].calls, nodes["Add"].calls) == (1, 50)
    assert nodes["Add"].inside == (nodes["Loop"].name,)
    loops = kernel_times(trace, "Loop")
    assert len(loops) == 5
    assert profile.node_seconds <= np.mean(loops[2:])
    passes = [e["dur"] * 1e-6 for e in json.loads(trace.read_text()) if "::Execute" in e["name"]]
    bodies = np.reshape(passes, (5, 51))[:, :50].sum(axis=1)  # the last pass is the main graph's
    assert nodes["Loop"].seconds == pytest.approx(np.mean((loops - bodies)[2:]))
    assert nodes["Add"].seconds == pytest.approx(sum(kernel_times(trace, "Add")[100:]) / 3)
    assert list(folder.iterdir()) == [trace]


def test_nodes_add_up_to_operators(command, command_json, model_file, folder):
    model = model_file("(float[999] x) => (float[999] y) { a = Sin(x) b = Cos(a) y = Sin(b) }")
    profile = command_json("profile", model)
    operators = {each["op"]: each for each in profile["operators"]}
    assert {op: each["nodes"] for op, each in operators.items()} == {"Sin": 2, "Cos": 1}
    sines = [node["seconds"] for node in profile["nodes"] if node["op"] == "Sin"]
    assert operators["Sin"]["seconds"] == pytest.approx(sum(sines))
    assert {node["provider"] for node in profile["nodes"]} == {"CPUExecutionProvider"}
    assert sum(node["share"] for node in profile["nodes"]) == pytest.approx(1)
    text = command("profile", model, "--top", 1).stdout
    assert "█" in text
    assert "2 more" in text
    assert not list(folder.iterdir())


def test_each_node_has_its_shapes(command, model_file, folder):
    model = model_file("(float[2, 3] a, float[3, 5] b) => (float[2, 5] y) { y = MatMul(a, b) }")
    [node] = profile_model(model, runs=1).nodes
    assert (node.input_shapes, node.output_shapes) == (((2, 3), (3, 5)), ((2, 5),))
    assert "[2, 3] [3, 5] -> [2, 5]" in command("profile", model, "--html", "page.html").stdout
    assert "[2, 3] [3, 5] -&gt; [2, 5]" in (folder / "page.html").read_text("utf-8")


def test_names_stay_text(command, model_file, folder):
    def rename(model):
        model.graph.node[0].name = model.graph.node[0].input[0] = model.graph.input[0].name = NAME

    model = model_file("(float[3] x) => (float[3] y) { y = Relu(x) }", rename)
    text = command("profile", model, "--html", "p.html", "--trace", "p.json").stdout
    shown = NAME.replace("\x1b", "\\x1b").replace("\n", "\\n").replace("\u202e", "\\u202e")
    assert shown in text
    assert f"{NAME}_kernel_time" in {e["name"] for e in json.loads((folder / "p.json").read_text())}
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((folder / "p.html").read_text("utf-8"))
    assert "".join(texts).count(shown) == 2  # the input and the node
    assert not tags & {"script", "src", "href"}


def test_a_model_without_nodes(command, model_file, folder):
    model = model_file("() => (float y) { y = Constant <value = float {1}> () }")
    assert "No node" in command("profile", model, "--html", "p.html").stdout


def test_a_failure_keeps_old_files_and_leaves_no_new_ones(command, model_file, folder):
    graph = "(float[3] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }"
    (folder / "old").write_text("kept")
    command("profile", model_file(graph), "--trace", "old", "--html", "new", status=1)
    assert [(file.name, file.read_text()) for file in folder.iterdir()] == [("old", "kept")]


@pytest.mark.parametrize("flag", ["--html", "--trace"])
def test_a_bad_destination_is_refused(command, adder, folder, flag):
    before = adder.read_bytes()
    assert "no folder" in command("profile", adder, flag, "missing/out", status=1).stderr
    assert "is a folder" in command("profile", adder, flag, folder, status=1).stderr
    assert "overwrite" in command("profile", adder, flag, adder, status=1).stderr
    assert adder.read_bytes() == before
