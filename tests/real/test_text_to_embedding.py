"""The example's one file matches tokenising and pooling outside the model."""

import runpy
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
from support import need
from tokenizers import Tokenizer

import ortkit

TEXTS = [
    "A man is playing the guitar on stage.",
    "Quarterly revenue fell 9.5% (unexpectedly), and the shares' price followed!",
    "Naïve café owners in Zürich say “你好” to tourists.",
    "",
]


@pytest.fixture
def example(real_model, monkeypatch, tmp_path):
    """The example's names, with its downloads served from the tests' cache."""
    files = {"tokenizer.json": "minilm_tokenizer", "onnx/model.onnx": "minilm"}
    paths = {file: real_model(name) for file, name in files.items()}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file: paths[file])
    monkeypatch.setattr(sys, "argv", ["example"])
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(Path(__file__).parents[2] / "examples" / "text_to_embedding.py")


def test_one_file_does_what_three_steps_do(example, real_model, capsys, tmp_path):
    example["main"]()
    query, best, worst = capsys.readouterr().out.splitlines()
    assert "bread" in query and "dough" in best
    assert float(best.split()[0]) > 0.4 > float(worst.split()[0])

    [file] = tmp_path.iterdir()
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(need("onnxruntime_extensions").get_library_path())
    official = onnxruntime.InferenceSession(file, options)
    tokenizer = Tokenizer.from_file(real_model("minilm_tokenizer")).compile()
    joined, encoder = ortkit.Session(file, ops=example["OPS"]), ortkit.Session(real_model("minilm"))
    assert (list(joined.inputs), list(joined.outputs)) == (["text"], ["embedding"])
    for text in TEXTS:
        tokens = tokenizer.encode(text)
        ids = np.int64([tokens.ids])[:, : sum(tokens.attention_mask)]  # without the padding
        feed = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": np.ones_like(ids)}
        mean = encoder.run(feed)["last_hidden_state"].mean(axis=1)
        for actual in (
            joined.run({"text": [text]})["embedding"],
            *official.run(None, {"text": [text]}),
        ):
            np.testing.assert_allclose(actual, mean / np.linalg.norm(mean), atol=1e-5, strict=True)
    assert joined.run({"text": ["long " * 1000]})["embedding"].shape == (1, 384)
