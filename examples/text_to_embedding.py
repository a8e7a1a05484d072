"""Put a tokenizer before all-MiniLM-L6-v2 and pooling after it: one file, from text to embedding.

    pip install huggingface_hub "ortkit[rewrite]"
    python examples/text_to_embedding.py ["A query" "A sentence" "Another" ...]

The first run downloads the model (90 MB; by sentence-transformers, Apache-2.0) and writes
text_to_embedding.onnx here. The official package runs that too, with onnxruntime-extensions.
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import ortkit
from ortkit import Graph, Node, TensorType, rewrite
from ortkit.contrib.tokenizers import OPS

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILE = Path("text_to_embedding.onnx")
OPSET = 11  # the encoder's; with a later one, join would convert the encoder to it

SENTENCES = [
    "How do I make bread at home?",
    "The central bank raised interest rates again.",
    "Knead the dough, let it rise, then bake the loaf.",
]


def tokenizer() -> Graph:
    """From one text to the encoder's inputs."""
    description = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    ids = description["model"]["vocab"]
    names = ["input_ids", "token_type_ids", "attention_mask"]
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
    return Graph(
        [tokenize, *batch],
        inputs={"text": TensorType("string", [1])},
        outputs={name: TensorType("int64", [1, "tokens"]) for name in names},
        initializers={"one_row": np.int64([1, -1])},
        opsets=OPSET,
    )


def pooling() -> Graph:
    """A unit vector: the mean of those that the encoder gives for the tokens."""
    return Graph(
        [
            Node("ReduceMean", "last_hidden_state", "mean", axes=[1], keepdims=0),
            Node("LpNormalization", "mean", "embedding"),
        ],
        inputs={"last_hidden_state": TensorType("float32", [1, "tokens", 384])},
        outputs={"embedding": TensorType("float32", [1, 384])},
        opsets=OPSET,
    )


def main() -> None:
    if not FILE.exists():
        parts = [tokenizer(), hf_hub_download(REPOSITORY, "onnx/model.onnx"), pooling()]
        rewrite.join(parts, FILE, samples=[{"text": [text]} for text in SENTENCES], ops=OPS)

    texts = sys.argv[1:] or SENTENCES
    with ortkit.Session(FILE, ops=OPS) as session:
        query, *others = (session.run({"text": [text]})["embedding"][0] for text in texts)
    scored = [(each @ query, text) for each, text in zip(others, texts[1:], strict=True)]
    print(texts[0])
    for similarity, text in sorted(scored, reverse=True):
        print(f"{similarity:6.2f}  {text}")


if __name__ == "__main__":
    main()
