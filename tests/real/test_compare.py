"""The default tolerances, on a real model."""

import numpy as np

from ortkit import analysis

TOKENS = np.random.default_rng(0).integers(1000, 20000, (2, 48))
FEED = {
    "input_ids": TOKENS,
    "attention_mask": np.ones_like(TOKENS),
    "token_type_ids": np.zeros_like(TOKENS),
}


def test_minilm_agrees_across_levels(real_model):
    setups = [
        analysis.ModelSpec(str(real_model("minilm")), optimize=each) for each in ("none", "all")
    ]
    found = analysis.compare_models(*setups, FEED, seconds=0)
    assert found.agree
    assert 0 < found.outputs["last_hidden_state"].max_error < 1e-4


def test_quantised_minilm_differs_from_its_embeddings_on(real_model):
    setups = [analysis.ModelSpec(str(real_model(name))) for name in ("minilm", "minilm_quantized")]
    found = analysis.compare_models(*setups, FEED, seconds=0)
    assert not found.agree
    assert (found.divergence.op, "embeddings" in found.divergence.node) == ("Gather", True)


def test_optimised_minilm_is_checked(real_model, tmp_path):
    target = tmp_path / "minilm.ort"
    result = analysis.optimize_model(
        analysis.ModelSpec(str(real_model("minilm_quantized"))), target, FEED
    )
    assert result.check.outputs["last_hidden_state"].count == 2 * 48 * 384
