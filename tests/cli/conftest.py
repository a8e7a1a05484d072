import json

import onnx
import pytest
from typer.testing import CliRunner

from ortkit.cli.app import app


@pytest.fixture
def command():
    """Run the command in this process, and check its exit status."""

    def invoke(*arguments, status=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        if status:
            assert done.stdout == ""
        return done

    return invoke


@pytest.fixture
def command_json(command):
    def refuse(constant):
        pytest.fail(f"{constant} is not JSON")

    def invoke(*arguments):
        return json.loads(command(*arguments, "--json").stdout, parse_constant=refuse)

    return invoke


@pytest.fixture
def model_file(tmp_path):
    """Save a graph written in ONNX's text syntax. `edit` may change the model first."""

    def save(graph, edit=lambda model: None):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 15]> graph {graph}')
        edit(model)
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.fixture
def adder(model_file):
    return model_file("(float[n, 3] a, float[n, 3] b) => (float[n, 3] sum) { sum = Add(a, b) }")
