"""Real models give the same results once specialised. Their speed is for the benchmarks."""

import numpy as np
import onnxruntime

from benchmarks.suites.specialize import streamed
from ortkit import analysis, rewrite
from ortkit.analysis import proof


def test_silero_as_matrix_products_over_300_frames(real_model, tmp_path, monkeypatch):
    monkeypatch.setattr("ortkit.rewrite.specializing.specialize._beats", lambda *_: True)
    monkeypatch.setattr(proof, "gain", lambda *_: proof.Gain(1, 1, False))
    model, shapes = real_model("silero_vad"), {"input": (1, 576), "state": (2, 1, 128)}
    report = rewrite.specialize(model, tmp_path / "a.onnx", constants={"sr": 16000}, shapes=shapes)
    assert (report.branches, len(report.convolutions)) == (1, 6) and report.nodes < 50
    old, new = map(onnxruntime.InferenceSession, (model, report.path))
    expected, _ = streamed(lambda feed: old.run(None, feed), sr=np.array(16000))
    actual, _ = streamed(lambda feed: new.run(None, feed))
    assert np.ptp(expected) > 0.5  # it hears the voice come and go
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_a_model_that_magnifies_rounding_keeps_its_results(real_model, tmp_path, monkeypatch):
    """With fixed shapes the engine would fuse SkipLayerNormalization, which rounds otherwise."""
    monkeypatch.setattr(proof, "gain", lambda *_: proof.Gain(1, 1, False))
    model, shapes = real_model("minilm_quantized"), {"input_ids": (1, 16)}
    report = rewrite.specialize(model, tmp_path / "a.onnx", shapes=shapes, threads=1)
    assert report.inputs["attention_mask"].shape == (1, 16)
    inputs = analysis.FeedSpec(shapes=shapes)
    assert analysis.compare_models(model, report.path, inputs, seconds=0).agree
