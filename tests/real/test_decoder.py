"""A real language model, whose cache is updated in place."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ortkit
from tools import real_models

EXAMPLE = Path(__file__).parents[2] / "examples" / "decoder"


def run_example(name, *arguments):
    hub = {"HF_HUB_CACHE": str(real_models.hub_folder()), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, EXAMPLE / name, *arguments]
    done = subprocess.run(
        command, env=os.environ | hub, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def model(real_model, tmp_path):
    real_model("smollm2_folder")
    run_example("export.py", path := tmp_path / "smollm2.onnx")
    yield path
    path.unlink()  # 200 MB


def test_the_example_converses_and_a_cache_in_place_gives_what_a_growing_one_does(model):
    lines = run_example("chat.py", model, "What is the capital of France?", "And of Italy?")
    assert "Paris" in lines[1] and "Rome" in lines[3]

    with ortkit.Session(model, threads=1) as session:
        growing, in_place = session.stateful(), session.stateful(in_place=True, capacity=64)
        assert len(in_place.in_place) == 60
        ids = [[504, 3575, 282]]
        for length in range(3, 9):
            feed = {"input_ids": ids, "attention_mask": np.ones((1, length), np.int64)}
            logits = growing.run(feed)["logits"]
            np.testing.assert_array_equal(in_place.run(feed)["logits"], logits)
            ids = logits.argmax(-1)
