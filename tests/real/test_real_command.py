"""The command runs real models."""

import json

import numpy as np
from typer.testing import CliRunner

from ortkit.cli.app import app


def test_minilm_needs_no_flags(real_model):
    done = CliRunner().invoke(app, ["run", str(real_model("minilm_quantized")), "--json"])
    assert done.exit_code == 0, done.output
    output = json.loads(done.stdout)["outputs"]["last_hidden_state"]
    assert (output["shape"], output["nan_count"]) == ([1, 1, 384], 0)


def test_silero_finds_no_speech_in_silence(real_model, tmp_path):
    feed = {"input": np.zeros((1, 576)), "state": np.zeros((2, 1, 128)), "sr": 16000}
    arguments = ["run", str(real_model("silero_vad")), "--json"]
    for name, value in feed.items():
        np.save(tmp_path / f"{name}.npy", value)
        arguments += ["-i", f"{name}={tmp_path / name}.npy"]
    done = CliRunner().invoke(app, arguments)
    assert done.exit_code == 0, done.output
    (score,) = json.loads(done.stdout)["outputs"]["output"]["first"]
    assert 0 < score < 0.1
