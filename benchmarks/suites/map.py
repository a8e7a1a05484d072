"""Sentences of very mixed length through MiniLM: `Session.map` against padding in arrival order.

Both use batches of 32. The lengths are log-normal, from 3 to at most 96 tokens with a median near
12, and the vectors must agree within 0.0001.
"""

from functools import partial

import numpy as np
import onnxruntime

import ortkit
from benchmarks import peers
from benchmarks.harness import Effort, interleave, loop
from benchmarks.report import Figure, Table
from tools import real_models

OFFICIAL, MAP = "Official", "`map`"
SENTENCES, BATCH, MOST_ROUNDS = 128, 32, 5

Row = dict[str, np.ndarray]


def measure(effort: Effort) -> list[Table]:
    model, rows = real_models.minilm().read_bytes(), sentences()
    contenders = {
        OFFICIAL: partial(in_arrival_order, peers.official_session(model), rows),
        MAP: partial(mapped, peers.ortkit_session(model), rows),
    }
    for ours, theirs in zip(contenders[MAP](), contenders[OFFICIAL](), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)
    samplers = {name: partial(loop("embed()", embed=each), 1) for name, each in contenders.items()}
    samples = interleave(samplers, min(effort.rounds, MOST_ROUNDS))
    row = {name: Figure.best(each, scale=1e3) for name, each in samples.items()}
    row["Official / ortkit"] = Figure(row[OFFICIAL].value / row[MAP].value, at_least=1.5)
    title = "Milliseconds for all sentences, best round (median round)"
    return [Table(title, "Model", {f"MiniLM, {SENTENCES} sentences": row})]


def sentences() -> list[Row]:
    """Random tokens, since only the lengths matter. As in real text, most are short."""
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(12), 0.8, SENTENCES).clip(3, 96).astype(int)
    return [
        {
            "input_ids": random.integers(1000, 30000, length, np.int64),
            "attention_mask": np.ones(length, np.int64),
            "token_type_ids": np.zeros(length, np.int64),
        }
        for length in lengths
    ]


def mapped(session: ortkit.Session, rows: list[Row]) -> list[np.ndarray]:
    results = session.map(rows, BATCH, pad=dict.fromkeys(session.inputs, 0))
    return [each["last_hidden_state"] for each in results]


def in_arrival_order(session: onnxruntime.InferenceSession, rows: list[Row]) -> list[np.ndarray]:
    vectors = []
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        lengths = [len(row["input_ids"]) for row in batch]
        feed = {name: np.zeros((len(batch), max(lengths)), np.int64) for name in batch[0]}
        for index, row in enumerate(batch):
            for name, tokens in row.items():
                feed[name][index, : len(tokens)] = tokens
        (hidden,) = session.run(None, feed)
        vectors += [each[:length] for each, length in zip(hidden, lengths, strict=True)]
    return vectors
