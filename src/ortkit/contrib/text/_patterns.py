"""What the two dialects of regular expression share."""

from collections.abc import Callable, Iterable

import numpy as np

from ortkit.contrib._values import Array, single, strings, to_bytes, to_text, vector
from ortkit.errors import InputError

Span = tuple[int, int]

MOST_CACHED = 256
"""A pattern is an input, so it is compiled on first sight and not at load."""


def pattern_of(array: Array) -> str:
    pattern: str = single(array, "The pattern")
    if not pattern:
        raise InputError("The pattern must not be empty.")
    return pattern


def keep_of(array: Array) -> str:
    return single(array, "The pattern of delimiters to keep") if array.size else ""


def tokens_with_offsets(
    texts: Array, spans_of: Callable[[bytes], Iterable[Span]]
) -> tuple[Array, Array, Array, Array]:
    """Tokens, their first and last byte offsets, and where each text's tokens start."""
    tokens: list[str] = []
    spans: list[Span] = []
    splits = [0]
    for data in map(to_bytes, vector(texts, "The text").tolist()):
        found = list(spans_of(data))
        tokens += [to_text(data[begin:end]) for begin, end in found]
        spans += found
        splits.append(len(spans))
    begins, ends = np.array(spans, np.int64).reshape(-1, 2).T.copy()
    return strings(tokens), begins, ends, np.array(splits, np.int64)
