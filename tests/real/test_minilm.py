"""all-MiniLM-L6-v2 embeds sentences exactly as it does in the official package."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Padding, Tokenizer

from tools import real_models

SENTENCES = [
    "A man is playing the guitar on stage.",
    "Someone performs music for an audience.",
    "Quarterly revenue fell short of the forecast, and the shares dropped by nine per cent.",
    "Naïve café owners in Zürich say 你好 to tourists.",
    "",
]


@pytest.fixture(scope="module")
def tokenize(real_model):
    tokenizer = Tokenizer.from_file(real_model("minilm_tokenizer")).compile()

    def feed(sentences):
        encodings = tokenizer.encode_batch(sentences, padding=Padding())
        return {
            "input_ids": np.array([each.ids for each in encodings], np.int64),
            "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
            "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
        }

    return feed


@pytest.mark.parametrize(
    ("model", "threads", "optimize"),
    [("minilm", 1, "all"), ("minilm", 2, "none"), ("minilm_quantized", 1, "all")],
)
def test_bit_for_bit(model, threads, optimize, real_model, both_sessions, same_bits, tokenize):
    ours, official = both_sessions(real_model(model), threads=threads, optimize=optimize)
    names = ["token_type_ids", "input_ids", "attention_mask"]  # not the model's order
    function = ours.function(inputs=names, outputs=["last_hidden_state"])
    # The shape changes from call to call.
    for batch in [SENTENCES, *([sentence] for sentence in SENTENCES)]:
        feed = tokenize(batch)
        (expected,) = official.run(None, feed)
        assert expected.shape == (*feed["input_ids"].shape, 384)
        same_bits(ours.run(feed)["last_hidden_state"], expected)
        same_bits(function(*(feed[name] for name in names)), expected)


def test_lists_and_int32_give_the_same_bits(real_model, both_sessions, same_bits, tokenize):
    ours, official = both_sessions(real_model("minilm"))
    feed = tokenize(SENTENCES)
    (expected,) = official.run(None, feed)
    feed["input_ids"] = feed["input_ids"].tolist()
    feed["attention_mask"] = feed["attention_mask"].astype(bool)
    feed["token_type_ids"] = np.asfortranarray(feed["token_type_ids"], np.int32)
    same_bits(ours.run(feed)["last_hidden_state"], expected)


def test_map_gives_the_vectors_of_single_runs(real_model, both_sessions, tokenize):
    ours, official = both_sessions(real_model("minilm"))
    feeds = [tokenize([sentence]) for sentence in SENTENCES]
    rows = ({name: array[0] for name, array in feed.items()} for feed in feeds)
    results = ours.map(rows, batch_size=3, pad=dict.fromkeys(ours.inputs, 0))
    for result, feed in zip(results, feeds, strict=True):
        (expected,) = official.run(None, feed)
        np.testing.assert_allclose(result["last_hidden_state"], expected[0], atol=1e-4, strict=True)


def test_example_ranks_by_meaning(real_model):
    real_model("minilm"), real_model("minilm_tokenizer")
    hub = {"HF_HUB_CACHE": str(real_models.hub_folder()), "HF_HUB_OFFLINE": "1"}
    example = Path(__file__).parents[2] / "examples" / "embed_sentences.py"
    done = subprocess.run(
        [sys.executable, example], env=os.environ | hub, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    query, best, *others = done.stdout.splitlines()
    assert "bread" in query and "dough" in best
    assert float(best.split()[0]) > 0.4
    assert [float(line.split()[0]) < 0.2 for line in others] == [True, True]
