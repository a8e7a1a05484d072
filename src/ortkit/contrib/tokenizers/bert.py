"""BERT's encoders: from one text or a pair to the model's inputs."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np

import ortkit
from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, malformed, to_bytes
from ortkit.contrib.tokenizers._encoder import output_count
from ortkit.contrib.tokenizers.basic import word_splitter
from ortkit.contrib.tokenizers.wordpiece import Pieces
from ortkit.errors import InputError

_LONGEST_WORD = 100
_MOST_CACHED_WORDS = 50_000
_OFFSETS = 3
# Without basic tokenizing, a leading or second space belongs to the next word.
_RAW_WORDS = re.compile(r"(.[^ ]*) ?", re.DOTALL)

# Ids travel as the bytes of int64s: joining those is the quickest way to an array.
_INT64 = np.dtype(np.int64)
_ID_BYTES = _INT64.itemsize
_ZERO, _ONE = np.int64(0).tobytes(), np.int64(1).tobytes()


class _WordIds(dict[str, bytes]):
    """The ids of the words that are one piece, and of recent others.

    Threads that race on it only repeat each other's work.
    """

    def __init__(self, ids: dict[str, bytes], suffix: str, unknown: bytes) -> None:
        self._cut = Pieces(ids, suffix, unknown, _LONGEST_WORD).cut
        self._whole = {word: ids[word] for word in ids if len(word) <= _LONGEST_WORD}
        self._capacity = len(self._whole) + _MOST_CACHED_WORDS
        self.update(self._whole)

    def __missing__(self, word: str) -> bytes:
        ids = b"".join(self._cut(word))
        if len(word) <= _LONGEST_WORD:
            if len(self) >= self._capacity:
                self.clear()
                self.update(self._whole)
            self[word] = ids
        return ids


class _Encoder:
    def __init__(
        self,
        vocab_file: str,
        do_lower_case: bool = True,
        do_basic_tokenize: bool = True,
        tokenize_chinese_chars: bool = True,
        strip_accents: bool = False,
        max_length: int = -1,
        truncation_strategy_name: str = "longest_first",  # for pairs, which are never truncated
        unk_token: str = "[UNK]",
        sep_token: str = "[SEP]",
        pad_token: str = "[PAD]",
        cls_token: str = "[CLS]",
        mask_token: str = "[MASK]",
        suffix_indicator: str = "##",
        *,
        context: ortkit.OpContext,
    ) -> None:
        self._pieces = re.findall(r"[^\r\n]+", vocab_file.removeprefix("\ufeff"))
        numbers = np.arange(len(self._pieces), dtype=_INT64).view(f"V{_ID_BYTES}").tolist()
        ids: dict[str, bytes] = dict(zip(self._pieces, numbers, strict=True))
        for token in (unk_token, sep_token, pad_token, cls_token, mask_token):
            if token not in ids:
                reason = f"it lacks the token {token!r}. It holds the vocabulary, not its path."
                raise malformed(type(self).__name__, "vocab_file", reason)
        self._cls, self._sep = ids[cls_token], ids[sep_token]
        self._ids_of = _WordIds(ids, suffix_indicator, ids[unk_token]).__getitem__
        self._words = word_splitter(
            lower=do_lower_case,
            chinese=tokenize_chinese_chars,
            strip_accents=strip_accents,
            punctuation=True,
            remove_control=True,
        )
        if not do_basic_tokenize:
            self._words = _RAW_WORDS.findall
        self._most_pieces = max_length - 2 if max_length > 2 else None
        self._output_count = output_count(context, _OFFSETS + 1)

    def _encode(self, texts: Array) -> tuple[Array, Array, Array]:
        """The ids, type ids and mask."""
        if texts.size == 1:
            words = self._words(texts.item())
            if most := self._most_pieces:  # every word gives at least one piece
                body = b"".join(map(self._ids_of, words[:most]))[: most * _ID_BYTES]
            else:
                body = b"".join(map(self._ids_of, words))
            first, second = self._cls + body + self._sep, b""
        else:
            one, other = (b"".join(map(self._ids_of, self._words(text))) for text in texts.flat)
            first, second = self._cls + one + self._sep, other + self._sep
        zeros, ones = len(first) // _ID_BYTES, len(second) // _ID_BYTES
        return (
            np.frombuffer(first + second, _INT64),
            np.frombuffer(_ZERO * zeros + _ONE * ones, _INT64),
            np.frombuffer(_ONE * (zeros + ones), _INT64),
        )

    def _offsets(self, ids: Array, types: Array) -> Array:
        """Byte spans as if one space lay between all words. Each text of a pair starts at 0."""
        offsets = np.zeros((ids.size, 2), _INT64)
        second = ids.size - int(types.sum())
        for part in (slice(1, second - 1), slice(second, -1)):
            widths, gaps = self._widths_and_gaps[ids[part]].T
            offsets[part, 1] = ends = np.cumsum(widths + gaps) - 1
            offsets[part, 0] = ends - widths
        return offsets

    @cached_property
    def _widths_and_gaps(self) -> Array:
        """Upstream goes by "[UNK]" and any leading "#", whatever the attributes say."""
        return np.array(
            [
                (1 if piece == "[UNK]" else len(to_bytes(piece.lstrip("#"))), piece[0] != "#")
                for piece in self._pieces
            ],
            _INT64,
        )


@contrib_op(inputs=["string"], outputs=["int64", "int64?", "int64?", "int64?"], tokenizer=True)
class BertTokenizer(_Encoder):
    """Ids, type ids and mask, each [L], and offsets [L, 2]."""

    def __call__(self, texts: Array) -> tuple[Array, ...]:
        if not 1 <= texts.size <= 2:
            raise InputError(
                f"BertTokenizer takes one string or a pair, not a batch; got {texts.size}."
            )
        ids, types, mask = self._encode(texts)
        if self._output_count > _OFFSETS:
            return ids, types, mask, self._offsets(ids, types)
        return (ids, types, mask)[: self._output_count]


@contrib_op(inputs=["string"], outputs=["int64", "int64?", "int64?", "int64?"], tokenizer=True)
class HfBertTokenizer(_Encoder):
    """Ids, mask and type ids, each [1, L], and offsets [L, 2]."""

    def __call__(self, texts: Array) -> tuple[Array, ...]:
        if texts.size != 2:
            raise InputError(f"HfBertTokenizer takes a pair of strings; got {texts.size}.")
        ids, types, mask = self._encode(texts)
        rows = ids[np.newaxis], mask[np.newaxis], types[np.newaxis]
        if self._output_count > _OFFSETS:
            return *rows, self._offsets(ids, types)
        return rows[: self._output_count]
