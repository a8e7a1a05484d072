"""Rank sentences by how close their meaning is to a query's, with all-MiniLM-L6-v2.

    pip install huggingface_hub "tokenizers>=1"
    python examples/embed_sentences.py ["A query" "A sentence" "Another" ...]

The first run downloads the model (90 MB; by sentence-transformers, Apache-2.0).
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import ortkit

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

SENTENCES = [
    "How do I make bread at home?",
    "The central bank raised interest rates again.",
    "Knead the dough, let it rise, then bake the loaf.",
    "Our train to the coast leaves at noon.",
]


def embed(sentences: list[str]) -> np.ndarray:
    """One unit vector for each sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(sentences, padding=Padding())
    mask = np.array([encoding.attention_mask for encoding in encodings])

    with ortkit.Session(hf_hub_download(REPOSITORY, "onnx/model.onnx")) as session:
        outputs = session.run(
            {
                "input_ids": [encoding.ids for encoding in encodings],  # lists are converted
                "token_type_ids": [encoding.type_ids for encoding in encodings],
                "attention_mask": mask,
            }
        )

    # The model gives a vector for each token. A sentence's is their mean, without the padding.
    sums = (outputs["last_hidden_state"] * mask[:, :, np.newaxis]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    query, *candidates = sys.argv[1:] or SENTENCES
    vectors = embed([query, *candidates])
    similarities = vectors[1:] @ vectors[0]
    print(query)
    for index in np.argsort(-similarities):
        print(f"{similarities[index]:6.2f}  {candidates[index]}")


if __name__ == "__main__":
    main()
