import pytest
from typer.testing import CliRunner

from ortkit.cli.app import app


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Run a command line in this process and in a scratch folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, *more, status=0):
        done = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return invoke
