"""BERT's ops: text into words, words into pieces, both at once into a model's inputs, and back."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

import ortkit
from ortkit.contrib import _characters as characters
from ortkit.contrib._kernels import (
    Array,
    contrib_op,
    malformed,
    output_count,
    row,
    single,
    strings,
    to_bytes,
)
from ortkit.contrib.tokenizers.trie import longest_matches, tree_of
from ortkit.errors import InputError

# `str.translate` is slower on a character that its table lacks, so the alphabets are listed.
_ALPHABETS = range(0x800)

T = TypeVar("T")

_LONGEST_WORD = 100
_MOST_CACHED_WORDS = 50_000
_OFFSETS = 3
# Without basic tokenizing, a leading or second space belongs to the next word.
_RAW_WORDS = re.compile(r"(.[^ ]*) ?", re.DOTALL)

# Ids travel as the bytes of int64s: joining those is the quickest way to an array.
_INT64 = np.dtype(np.int64)
_ID_BYTES = _INT64.itemsize
_ZERO, _ONE = np.int64(0).tobytes(), np.int64(1).tobytes()

_TIGHT = {
    *"-'\"/@\\",
    *(chr(point) for point in characters.code_points(characters.PUNCT) if point > 0x7F),
}
_NO_SPACE_BEFORE = _TIGHT | set("!.?,~:}]>)")
_NO_SPACE_AFTER = _TIGHT | set("{[<($")


@contrib_op(inputs=["string"], outputs=["string"], tokenizer=True)
class BasicTokenizer:
    """The words of one string."""

    def __init__(
        self,
        do_lower_case: bool = True,
        tokenize_chinese_chars: bool = True,
        strip_accents: bool = False,
        tokenize_punctuation: bool = False,
        remove_control_chars: bool = True,
    ) -> None:
        self._split = _word_splitter(
            lower=do_lower_case,
            chinese=tokenize_chinese_chars,
            strip_accents=strip_accents,
            punctuation=tokenize_punctuation,
            remove_control=remove_control_chars,
        )

    def __call__(self, text: Array) -> Array:
        return strings(self._split(single(text, "The text of BasicTokenizer")))


@functools.cache
def _word_splitter(
    *, lower: bool, chinese: bool, strip_accents: bool, punctuation: bool, remove_control: bool
) -> Callable[[str], list[str]]:
    alone = characters.CJK * chinese + characters.PUNCT * punctuation
    table: dict[int, int | None] = {point: point for point in _ALPHABETS}
    if strip_accents:
        table |= characters.STRIP_ACCENTS
    if lower:
        lowered = characters.TO_LOWER
        table = lowered | {point: to and lowered.get(to, to) for point, to in table.items()}
    if remove_control:
        for point in characters.code_points(characters.CONTROL):
            if not any(point in span for span in alone):
                table[point] = None
    table |= dict.fromkeys(characters.code_points(characters.SPACE), ord(" "))
    isolate = re.compile(f"([{characters.regex_class(alone)}])" if alone else "(?!)").split
    # A regex is slow for each match, so it is given only the rare breaks and not the spaces.
    return lambda text: list(filter(None, " ".join(isolate(text.translate(table))).split(" ")))


class _Pieces(Generic[T]):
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
        self._pieces = _Pieces(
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


class _WordIds(dict[str, bytes]):
    """The ids of the words that are one piece, and of recent others.

    Threads that race on it only repeat each other's work.
    """

    def __init__(self, ids: dict[str, bytes], suffix: str, unknown: bytes) -> None:
        self._cut = _Pieces(ids, suffix, unknown, _LONGEST_WORD).cut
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
        self._words = _word_splitter(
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

    @functools.cached_property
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


class _Piece(NamedTuple):
    text: str
    continues: bool


@contrib_op(inputs=["int64", "int64"], outputs=["string"], tokenizer=True)
class BertTokenizerDecoder:
    """The text of all the ids, or with `use_indices` that of each half-open span."""

    def __init__(
        self,
        vocab_file: str,
        use_indices: bool = False,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool = True,
        unk_token: str = "[UNK]",
        sep_token: str = "[SEP]",
        pad_token: str = "[PAD]",
        cls_token: str = "[CLS]",
        mask_token: str = "[MASK]",
        suffix_indicator: str = "##",
    ) -> None:
        lines = list(filter(None, vocab_file.removeprefix("\ufeff").split("\n")))
        if not lines:
            raise malformed("BertTokenizerDecoder", "vocab_file", "it has no pieces.")
        self._pieces = [
            _Piece(line.removeprefix(suffix_indicator), line.startswith(suffix_indicator))
            for line in lines
        ]
        ids = {line: number for number, line in enumerate(lines)}
        # Upstream keeps one id for both SEP and PAD: that of the later line, which is SEP's in
        # BERT's vocabularies. Its id for PAD stays -1.
        separator = max(ids.get(sep_token, -1), ids.get(pad_token, -1))
        special = {-1, separator, ids.get(cls_token, -1), ids.get(mask_token, -1)}
        self._skipped = special if skip_special_tokens else set()
        self._unknown, self._use_spans = unk_token, use_indices
        self._clean_up = clean_up_tokenization_spaces

    def __call__(self, ids: Array, spans: Array) -> Array:
        numbers = row(ids, "The ids of BertTokenizerDecoder").tolist()
        if not self._use_spans:
            return strings([self._decode(numbers)])
        if spans.size and spans.shape[1:] != (2,):
            raise InputError(
                f"The spans of BertTokenizerDecoder must be [m, 2], not {list(spans.shape)}."
            )
        texts = []
        for start, end in spans.reshape(-1, 2).tolist():
            if not 0 <= start <= end <= len(numbers):
                raise InputError(
                    f"The span ({start}, {end}) of BertTokenizerDecoder "
                    f"does not lie within the {len(numbers)} ids."
                )
            texts.append(self._decode(numbers[start:end]))
        return strings(texts)

    def _decode(self, ids: list[int]) -> str:
        parts: list[str] = []
        before = None  # the last piece of the vocabulary: an id out of range does not count
        for number in ids:
            if number in self._skipped:
                continue
            if not 0 <= number < len(self._pieces):
                if parts or self._unknown:
                    parts.append(" " + self._unknown if parts else self._unknown)
                continue
            text, continues = self._pieces[number]
            if continues and not parts:
                continue
            tight = self._clean_up and (
                before is None or before[-1:] in _NO_SPACE_AFTER or text[:1] in _NO_SPACE_BEFORE
            )
            parts.append(text if continues or tight or not parts else " " + text)
            before = text
        return "".join(parts)
