"""Join a tokenizer to all-MiniLM-L6-v2, so that one model takes text and gives its embedding.

    pip install huggingface_hub
    python examples/text_to_embedding.py ["A query" "A sentence" "Another" ...]

The first run downloads the model (90 MB; by sentence-transformers, Apache-2.0).
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import ortkit
import ortkit.contrib
from ortkit import Graph, Node, TensorType

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

SENTENCES = [
    "How do I make bread at home?",
    "The central bank raised interest rates again.",
    "Knead the dough, let it rise, then bake the loaf.",
]


def load() -> ortkit.Session:
    """A session whose only input is `text`."""
    description = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    ids = description["model"]["vocab"]
    names = ["input_ids", "token_type_ids", "attention_mask"]  # the encoder's inputs
    tokenize = Node(
        "BertTokenizer",
        "text",
        [f"flat_{name}" for name in names],
        domain="ai.onnx.contrib",
        vocab_file="\n".join(sorted(ids, key=ids.get)),
        strip_accents=1,
        max_length=256,
    )
    # The tokenizer gives one sequence, and the encoder takes a batch.
    batch = [Node("Reshape", [f"flat_{name}", "one_row"], name) for name in names]
    front = Graph(
        [tokenize, *batch],
        inputs={"text": TensorType("string", [1])},
        outputs={name: TensorType("int64", [1, "tokens"]) for name in names},
        initializers={"one_row": np.int64([1, -1])},
    )
    model = front.before(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    return ortkit.Session(model, ops=ortkit.contrib.tokenizers.OPS)


def embed(session: ortkit.Session, text: str) -> np.ndarray:
    """A unit vector: the mean of those that the model gives for the tokens."""
    mean = session.run({"text": [text]})["last_hidden_state"][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def main() -> None:
    query, *candidates = sys.argv[1:] or SENTENCES
    with load() as session:
        wanted = embed(session, query)
        scored = [(embed(session, text) @ wanted, text) for text in candidates]
    print(query)
    for similarity, text in sorted(scored, reverse=True):
        print(f"{similarity:6.2f}  {text}")


if __name__ == "__main__":
    main()
