"""Models to quantize, each with samples for the search and a test on inputs that it never saw."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import exports, samples
from tools import real_models

Feed = dict[str, np.ndarray]
SAMPLES = 64


@dataclass(frozen=True)
class Workload:
    name: str
    model: Path
    samples: list[Feed]
    unseen: list[Feed]
    timed: Feed
    score: Callable[[list[np.ndarray], list[np.ndarray]], dict[str, float]]
    """From the first output of the copy, and of the original, for each unseen input."""


def _errors(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.mean([np.linalg.norm(a - e) / np.linalg.norm(e) for a, e in pairs]))


def _same_answers(actual: Any, expected: Any) -> float:
    return float(100 * np.mean(np.argmax(actual, -1) == np.argmax(expected, -1)))


def _tokens(definition: Path, count: int) -> list[list[int]]:
    """Of that many sentences. Through transformers, which decides the release of tokenizers."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(definition))
    return tokenizer(list(samples.sentences()[:count]), padding=False)["input_ids"]


def _encoded(names: tuple[str, ...], count: int) -> list[Feed]:
    """The two BERT models have the same vocabulary. The first feed has 16 tokens."""
    rows = [np.int64([ids]) for ids in _tokens(real_models.minilm_tokenizer(), count)]
    rows.insert(0, next(each for each in rows[SAMPLES:] if each.size == 16))
    return [dict(zip(names, (ids, np.ones_like(ids), ids * 0), strict=False)) for ids in rows]


def minilm() -> Workload:
    def score(actual: list[np.ndarray], expected: list[np.ndarray]) -> dict[str, float]:
        a, e = (np.array([each[0].mean(axis=0) for each in side]) for side in (actual, expected))
        cosines = (a * e).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(e, axis=1)
        return {"1000 x (1 - mean cosine)": float(1000 * (1 - cosines.mean()))}

    timed, *feeds = _encoded(("input_ids", "attention_mask", "token_type_ids"), SAMPLES + 200)
    model = real_models.minilm()
    return Workload("MiniLM, 16 tokens", model, feeds[:SAMPLES], feeds[SAMPLES:], timed, score)


def distilbert() -> Workload:
    def score(actual: list[np.ndarray], expected: list[np.ndarray]) -> dict[str, float]:
        return {"Same labels, %": _same_answers(actual, expected)}

    timed, *feeds = _encoded(("input_ids", "attention_mask"), SAMPLES + 400)
    model = exports.distilbert_sst2()
    return Workload(
        "DistilBERT SST-2, 16 tokens", model, feeds[:SAMPLES], feeds[SAMPLES:], timed, score
    )


def _on_pictures(name: str, model: Path, unseen: int, score: Any) -> Workload:
    seen, new = (
        [{"pixel_values": each} for each in samples.pictures(count, seed)]
        for seed, count in enumerate((SAMPLES, unseen))
    )
    return Workload(name, model, seen, new, new[0], score)


def dinov2() -> Workload:
    def score(actual: list[np.ndarray], expected: list[np.ndarray]) -> dict[str, float]:
        return {"Mean error, %": 100 * _errors(actual, expected)}

    return _on_pictures("DINOv2 small", exports.dinov2_small(), 20, score)


def resnet() -> Workload:
    def score(actual: list[np.ndarray], expected: list[np.ndarray]) -> dict[str, float]:
        same = _same_answers(actual, expected)
        return {"Mean error, %": 100 * _errors(actual, expected), "Same answers, %": same}

    return _on_pictures("ResNet-50", exports.resnet50(), 100, score)


def distilgpt2() -> Workload:
    """The samples are prompts. What is timed is one step of decoding, after 32 tokens."""
    definition = real_models.from_hub(exports.DISTILGPT2, "tokenizer.json")

    def feed(ids: list[int], past: int = 0) -> Feed:
        cache = {f"past.{n}": np.zeros((1, 12, past, 64), np.float32) for n in range(12)}
        return {"input_ids": np.int64([ids]), **cache}

    feeds = [feed(ids) for ids in _tokens(definition, SAMPLES + 100)]

    def perplexity(logits: list[np.ndarray]) -> float:
        losses = []
        for (scores,), each in zip(logits, feeds[SAMPLES:], strict=True):
            scores = scores[:-1] - scores[:-1].max(axis=1, keepdims=True)
            right = np.take_along_axis(scores, each["input_ids"][0, 1:, None], axis=1)[:, 0]
            losses += list(np.log(np.exp(scores).sum(axis=1)) - right)
        return float(np.exp(np.mean(losses)))

    def score(actual: list[np.ndarray], expected: list[np.ndarray]) -> dict[str, float]:
        return {"Change of perplexity, %": 100 * abs(perplexity(actual) / perplexity(expected) - 1)}

    model, timed = exports.distilgpt2(), feed([262], past=32)
    return Workload("distilgpt2, decoding", model, feeds[:SAMPLES], feeds[SAMPLES:], timed, score)
