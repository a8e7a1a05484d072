import json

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
