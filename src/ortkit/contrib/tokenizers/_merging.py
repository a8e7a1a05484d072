"""Byte-pair merging, by bytes or by characters, of text that holds no special token.

Hugging Face's `tokenizers`, 0.2x or 1.x, does the work.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ortkit._base.wording import import_extra
from ortkit.contrib._kernels import Array, is_failure
from ortkit.errors import InputError, OpError

Json = dict[str, Any]

Merges = list[tuple[str, str]]
Span = tuple[int, int]

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPACE_MARK = "▁"
BYTE_PIECES = {f"<0x{byte:02X}>": byte for byte in range(256)}
_WORD_END = "</w>"
# How byte-level vocabularies spell bytes: visible ones as in Latin-1, the others from U+0100 on.
_HIDDEN = [*range(33), *range(127, 161), 173]
_SPELLING = {byte: 256 + index for index, byte in enumerate(_HIDDEN)}
_ALPHABET = [chr(_SPELLING.get(byte, byte)) for byte in range(256)]
_ENDINGS = [letter + _WORD_END for letter in _ALPHABET]
_ABSENT = -1
# Whitespace to the library, but to upstream a control character like the one after it.
_NEXT_LINE, _CONTROL = "\x85", "\x86"


def json_object(content: bytes) -> Json:
    parsed = json.loads(content)
    if not isinstance(parsed, dict):
        raise ValueError("it is not a JSON object")
    return parsed


class Tokenizer:
    """A model of `tokenizers`, as a function from text to ids."""

    def __init__(self, op: str, model: Json, splitters: Sequence[Json] = ()) -> None:
        library = import_extra("tokenizers", extra="tokenizers", purpose=op)
        splitter = {"type": "Sequence", "pretokenizers": splitters} if splitters else None
        description = {"version": "1.0", "model": model, "pre_tokenizer": splitter}
        built = library.Tokenizer.from_str(json.dumps(description))
        self._op, self._compiled = op, hasattr(built, "compile")
        self._encode = (built.compile() if self._compiled else built).encode

    def __call__(self, text: str) -> Array:
        try:
            encoding = self._encode(text)
        except BaseException as error:
            if not is_failure(error):
                raise
            utf8(self._op, text)
            raise OpError(f"{self._op} failed inside `tokenizers`: {error}") from error
        if self._compiled:
            return np.from_dlpack(encoding.ids_dlpack)
        return np.array(encoding.ids, np.int64)


def utf8(op: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError(f"The text given to {op} is not valid UTF-8.") from None


def checked_id(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**32:
        raise ValueError(f"{value!r} is not a token id")
    return value


def merge_pairs(entries: Iterable[str | list[str]]) -> Merges:
    pairs: Merges = []
    for entry in entries:
        if isinstance(entry, str) and (not entry or (entry[0] == "#" and not pairs)):
            continue
        parts = entry.split(" ", 1) if isinstance(entry, str) else entry
        if len(parts) != 2 or not (isinstance(parts[0], str) and isinstance(parts[1], str)):
            raise ValueError(f"{entry!r} is not a pair of pieces")
        pairs.append((parts[0], parts[1]))
    return pairs


def _split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _to_bytes(patterns: Sequence[str]) -> list[Json]:
    built_in = list(patterns) == [GPT2_PATTERN]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    splits = [] if built_in else map(_split, patterns)
    return [*splits, {**step, "use_regex": built_in}]


class _Words:
    """Splits text as `tokenizers` does. Its 1.x tells no offsets, so this reads them from a model
    that has one token for each byte and marks the last of a word."""

    def __init__(self, op: str, patterns: Sequence[str]) -> None:
        vocab = {piece: index for index, piece in enumerate(_ALPHABET + _ENDINGS)}
        model = {"type": "BPE", "vocab": vocab, "merges": [], "end_of_word_suffix": _WORD_END}
        self._op, self._mark = op, Tokenizer(op, model, _to_bytes(patterns))

    def __call__(self, text: str) -> list[bytes]:
        data = utf8(self._op, text)
        ends = np.flatnonzero(self._mark(text.replace(_NEXT_LINE, _CONTROL)) >= len(_ALPHABET)) + 1
        return [data[start:end] for start, end in pairwise([0, *ends.tolist()])]


class _Model:
    """The library sees pieces numbered from 0, none missing: it would drop those in silence."""

    def __init__(
        self,
        op: str,
        vocab: dict[str, int],
        merges: Merges,
        needed: Iterable[str],
        splitters: Sequence[Json] = (),
        **settings: Any,
    ) -> None:
        ids = dict.fromkeys(needed, _ABSENT) | vocab
        merges = [(left, right) for left, right in merges if left in vocab and right in vocab]
        for left, right in merges:
            ids.setdefault(left + right, _ABSENT)
        ids.pop("", None)
        self._op, self._pieces = op, list(ids)
        self._ids = np.array(list(ids.values()), np.int64)
        self._complete = _ABSENT not in self._ids
        self._numbers = {piece: number for number, piece in enumerate(ids)}
        self._model = {"type": "BPE", "vocab": self._numbers, "merges": merges, **settings}
        self._merge = Tokenizer(op, self._model, splitters)

    def _to_ids(self, numbers: Array) -> Array:
        ids = self._ids.take(numbers)
        if not self._complete and _ABSENT in ids:
            piece = self._pieces[numbers[ids.argmin()]]
            raise InputError(f"The text needs {piece!r}, which {self._op}'s vocabulary lacks.")
        return ids


class ByteLevel(_Model):
    """As GPT-2. With `word_ends`, as CLIP: spaces are dropped and a word's last byte is marked."""

    def __init__(
        self,
        op: str,
        vocab: dict[str, int],
        merges: Merges,
        patterns: Sequence[str],
        *,
        word_ends: bool,
    ) -> None:
        needed, splitters, suffix = _ALPHABET, _to_bytes(patterns), None
        if word_ends:
            needed, suffix = _ALPHABET + _ENDINGS, _WORD_END
            splitters = _to_bytes([])
        settings = {"end_of_word_suffix": suffix, "ignore_merges": not word_ends}
        super().__init__(op, vocab, merges, needed, splitters, **settings)
        self._words, self._word_ends = _Words(op, patterns), word_ends
        self._merge_word = self._merge if word_ends else None

    def encode(self, text: str) -> Array:
        return self._to_ids(self._numbered(text))

    def _numbered(self, text: str) -> Array:
        if not self._word_ends and _NEXT_LINE not in text:
            return self._merge(text)
        if self._merge_word is None:  # seldom needed; racing threads build the same
            self._merge_word = Tokenizer(self._op, self._model, _to_bytes([]))
        if not self._word_ends:
            return np.concatenate([self._merge_word(word.decode()) for word in self._words(text)])
        # A word that is whole in the vocabulary skips the merges. The library's own lookup would
        # leave out the word's end mark.
        numbers: list[int] = []
        for word in filter(None, (word.lstrip(b" ") for word in self._words(text))):
            whole = self._numbers.get(word.decode("latin-1").translate(_SPELLING) + _WORD_END)
            numbers += self._merge_word(word.decode()).tolist() if whole is None else [whole]
        return np.array(numbers, np.int64)

    def spans(self, text: str, position: int) -> Iterator[Span]:
        """Upstream's offsets, which drift after a word of several pieces: it measures those as the
        vocabulary spells them, and takes the leading space off each."""
        pieces = (self._pieces[number] for number in self._numbered(text).tolist())
        for word in self._words(text):
            lead = word.startswith(b" ")
            position += lead
            size = len(word.replace(b" ", b"") if self._word_ends else word)
            left, widths = size, []
            while left > 0:
                piece = next(pieces)
                left -= len(piece.removesuffix(_WORD_END) if self._word_ends else piece)
                widths.append(len(piece.encode()))
            for width in [size] if len(widths) == 1 else widths:
                start, position = position, position + width - (lead and not self._word_ends)
                yield start, position


class CharacterLevel(_Model):
    """As Llama: a mark for each space, and bytes only for characters outside the vocabulary.

    Without `patterns`, as Gemma: text is cut into stretches by length, not into words.
    """

    def __init__(
        self,
        op: str,
        vocab: dict[str, int],
        merges: Merges,
        patterns: Sequence[str],
        *,
        prefix: bool,
    ) -> None:
        super().__init__(op, vocab, merges, BYTE_PIECES, byte_fallback=True)
        self._words = _Words(op, patterns) if patterns else None
        self._prefix = SPACE_MARK if prefix else ""

    def encode(self, text: str) -> Array:
        numbers = [number for part, _ in self._parts(text) for number in part]
        return self._to_ids(np.array(numbers, np.int64))

    def spans(self, text: str, position: int) -> Iterator[Span]:
        """Upstream's offsets, which count a mark's three bytes unless the word has many pieces."""
        for part, in_bytes in self._parts(text):
            for piece in map(self._pieces.__getitem__, part):
                width = 1 if piece in BYTE_PIECES else len(piece.encode() if in_bytes else piece)
                yield position, position + width
                position += width

    def _parts(self, text: str) -> Iterator[tuple[list[int], bool]]:
        if self._words is None or (self._prefix and text.startswith(" ")):
            for stretch in self._stretches(self._prefix + text.replace(" ", SPACE_MARK)):
                yield self._merge(stretch).tolist(), True
            return
        for data in self._words(self._prefix + text):
            word = data.decode().replace(" ", SPACE_MARK)
            whole = word in self._numbers
            yield [self._numbers[word]] if whole else self._merge(word).tolist(), whole

    def _stretches(self, text: str) -> Iterator[str]:
        """Cuts before a gap once there are over 10 symbols, and anywhere once over 100."""
        start = symbols = 0
        gaps = f"\r\n{SPACE_MARK}"
        for index, character in enumerate(text):
            if symbols > 100 or (
                symbols > 10 and character in gaps and text[index - 1] not in gaps
            ):
                yield text[start:index]
                start, symbols = index, 0
            symbols += 1 if character in self._numbers else len(utf8(self._op, character))
        yield text[start:]
