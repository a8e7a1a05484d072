"""`ortkit score` embeds texts with all-MiniLM-L6-v2 as sentence-transformers does."""

import numpy as np
import pandas as pd

from ortkit.analysis import TextSpec
from ortkit.scoring import score_table

# How the vectors of SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode start.
STARTS = {
    "Ünïcödé 日本語 😀": [-0.02056, 0.02897, 0.06841, -0.05790],
    "  spaced  ": [-0.01587, -0.04656, -0.01913, 0.02491],
    "NA": [-0.06682, 0.06097, 0.00769, 0.03314],
    "007": [-0.10694, 0.01836, -0.03687, 0.07157],
}


def test_the_vectors_are_those_of_sentence_transformers(real_model):
    text = TextSpec(real_model("minilm_tokenizer"), "body")
    frame = pd.DataFrame({"body": list(STARTS)})
    vectors = np.stack(score_table(real_model("minilm"), frame, text=text, pool="mean").embedding)
    assert vectors.shape == (4, 384)
    np.testing.assert_allclose(vectors[:, :4], list(STARTS.values()), atol=2e-5)
