import warnings

import pytest
from support import need

need("onnx_ir")

from ortkit import rewrite  # noqa: E402
from ortkit.analysis import proof  # noqa: E402
from ortkit.rewrite.quantization import quantize as steps  # noqa: E402


@pytest.fixture(autouse=True)
def _short_races(monkeypatch):
    monkeypatch.setattr(steps, "_RACE_SECONDS", 0)
    monkeypatch.setattr(proof, "_RACE_SECONDS", 0)


@pytest.fixture
def quantize(tmp_path):
    """Into `small.onnx`. Whether such tiny models get slower is up to the machine."""

    def call(model, samples, **keywords):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The new model is smaller, but slower")
            return rewrite.quantize(model, tmp_path / "small.onnx", samples, threads=1, **keywords)

    return call
