"""BERT's second step: cut words into the pieces of a vocabulary."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Generic, TypeVar

import numpy as np

from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, malformed, strings
from ortkit.contrib.tokenizers._prefixes import longest_matches, tree_of
from ortkit.errors import InputError

T = TypeVar("T")


class Pieces(Generic[T]):
    """A vocabulary in which each piece stands for a value."""

    def __init__(self, values: Mapping[str, T], suffix: str, unknown: T, longest_word: int) -> None:
        self._first = tree_of(values.items())
        self._later = tree_of(
            (piece.removeprefix(suffix), value)
            for piece, value in values.items()
            if piece.startswith(suffix)
        )
        self._unknown, self._longest_word = unknown, longest_word

    def cut(self, word: str) -> list[T]:
        """Unlike in BERT itself, the pieces before a dead end stay."""
        if len(word) > self._longest_word:
            return [self._unknown]
        found, end = longest_matches(word, self._first, self._later)
        if end < len(word):
            found.append(self._unknown)
        return found


@contrib_op(inputs=["string", "int64"], outputs=["string", *["int64"] * 3], tokenizer=True)
class WordpieceTokenizer:
    """The pieces of all strings, then each row's splits, starts and ends among them."""

    def __init__(
        self,
        vocab: str,
        suffix_indicator: str,
        unknown_token: str,
        max_input_chars_per_word: int = 200,
    ) -> None:
        try:
            ids = json.loads(vocab.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise malformed("WordpieceTokenizer", "vocab", error) from None
        if not isinstance(ids, dict) or not all(isinstance(each, int) for each in ids.values()):
            raise malformed("WordpieceTokenizer", "vocab", "it must map pieces to integer ids.")
        self._pieces = Pieces(
            {piece: piece for piece in ids},
            suffix_indicator,
            unknown_token,
            max_input_chars_per_word,
        )

    def __call__(self, texts: Array, rows: Array) -> tuple[Array, Array, Array, Array]:
        pieces: list[str] = []
        bounds = [0]
        for text in texts.flat:
            for word in filter(None, text.split(" ")):
                pieces += self._pieces.cut(word)
            bounds.append(len(pieces))
        splits = np.array(bounds, np.int64)
        if rows.size:
            rows = rows.reshape(-1)
            if rows[0] != 0 or rows[-1] != texts.size or (rows[1:] < rows[:-1]).any():
                raise InputError(
                    "The splits of WordpieceTokenizer must start at 0, never decrease, "
                    f"and end at the number of strings, {texts.size}."
                )
            splits = splits[rows]
        return strings(pieces), splits, splits[:-1], splits[1:]
