"""The example's model, with the tokenizer inside, matches tokenising outside."""

import runpy
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from tokenizers import Tokenizer

import ortkit

TEXTS = [
    "A man is playing the guitar on stage.",
    "Quarterly revenue fell 9.5% (unexpectedly), and the shares' price followed!",
    "Naïve café owners in Zürich say “你好” to tourists.",
    "",
]


@pytest.fixture
def example(real_model, monkeypatch):
    """The example's names, with its downloads served from the tests' cache."""
    files = {"tokenizer.json": "minilm_tokenizer", "onnx/model.onnx": "minilm"}
    paths = {file: real_model(name) for file, name in files.items()}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file: paths[file])
    return runpy.run_path(Path(__file__).parents[2] / "examples" / "text_to_embedding.py")


def test_it_matches_tokenising_outside(example, real_model):
    tokenizer = Tokenizer.from_file(real_model("minilm_tokenizer")).compile()
    with example["load"]() as joined, ortkit.Session(real_model("minilm")) as encoder:
        assert list(joined.inputs) == ["text"]
        for text in TEXTS:
            tokens = tokenizer.encode(text)
            ids = np.int64([tokens.ids])[:, : sum(tokens.attention_mask)]  # without the padding
            feed = {
                "input_ids": ids,
                "token_type_ids": np.zeros_like(ids),
                "attention_mask": np.ones_like(ids),
            }
            expected = encoder.run(feed)["last_hidden_state"]
            actual = joined.run({"text": [text]})["last_hidden_state"]
            np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
        assert example["embed"](joined, "long " * 1000).shape == (384,)


def test_it_ranks_by_meaning(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example"])
    example["main"]()
    query, best, worst = capsys.readouterr().out.splitlines()
    assert "bread" in query and "dough" in best
    assert float(best.split()[0]) > 0.4 > float(worst.split()[0])
