"""The byte-pair ops that take a vocabulary and its merges, and their decoder.

`Encoder` is what they do around merging: special tokens, padding, masks and offsets.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

import ortkit
from ortkit.contrib._kernels import (
    Array,
    contrib_op,
    malformed,
    output_count,
    parsing,
    single,
    strings,
    to_text,
)
from ortkit.contrib.tokenizers._merging import (
    BYTE_PIECES,
    GPT2_PATTERN,
    LLAMA_PATTERN,
    SPACE_MARK,
    ByteLevel,
    CharacterLevel,
    Span,
    checked_id,
    json_object,
    merge_pairs,
)
from ortkit.errors import InputError

Outputs = tuple[Array, ...]

_ONE = np.ones(1, np.int64).tobytes()
_WHITESPACE = re.compile(r"(\s)\s+")

_END_OF_TEXT = "<|endoftext|>"
_LONGEST_PADDING = 2**24

_declare = contrib_op(
    inputs=["string", "bool?"], outputs=["int64", "int64?", "int64?"], tokenizer=True
)

_DECODER = "BpeDecoder"


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Splits at the longest token, and keeps it."""
    longest_first = sorted(filter(None, tokens), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


class Markers:
    """Tokens that are recognised in the text. Added ones are found before special ones."""

    def __init__(
        self, added: dict[str, int], special: dict[str, int], hungry: Collection[str] = ()
    ) -> None:
        """`hungry` tokens swallow the whitespace that follows them."""
        self.ids, self._hungry = special | added, hungry
        self._added, self._special = any_of(added), any_of(special)
        self.search = any_of(self.ids).search

    def split(self, text: str) -> Iterator[tuple[str, int | None]]:
        """Each marker with its id, and the text between them with None."""
        parts = self._added.split(text)
        for index, part in enumerate(parts):
            if index % 2:
                yield part, self.ids[part]
                continue
            rest = part.lstrip(" \t\r\n") if index and parts[index - 1] in self._hungry else part
            for place, piece in enumerate(self._special.split(rest)):
                if piece:
                    yield piece, self.ids[piece] if place % 2 else None


def _cleaned_for_clip(text: str) -> str:
    joined = _WHITESPACE.sub(r"\1", text).strip().replace("\r", "").replace("\n", "")
    # Letter by letter: `lower` alone would give a word's last sigma its final form.
    return joined.replace("Σ", "σ").lower()


@dataclass(frozen=True, kw_only=True)
class Encoder:
    model: ByteLevel | CharacterLevel
    markers: Markers
    start: list[int]
    end: list[int]
    pad: int
    clip: bool
    output_count: int
    length: int | None = None

    def __call__(self, texts: Array, wrap: bool = True) -> Outputs:
        if texts.shape == (1,) and not (self.length or self.clip) and self.output_count < 3:
            ids = self._ids(texts.item(), wrap)[None]  # the usual call, with nothing to pad
            if self.output_count == 1:
                return (ids,)
            return ids, np.ndarray(ids.shape, np.int64, _ONE * ids.size)
        items = texts.ravel().tolist()
        if self.clip:
            items = [_cleaned_for_clip(text) for text in items]
        rows = [self._ids(text, wrap) for text in items]
        sizes = [len(row) for row in rows]
        length = self.length or max(sizes, default=0)
        shape = (*texts.shape, length)
        results = [_padded(rows, length, self.pad).reshape(shape)]
        if self.output_count > 1:
            mask = np.arange(length) < np.array(sizes)[:, None]
            results.append(mask.astype(np.int64).reshape(shape))
        if self.output_count > 2:
            spans = [np.array(self._spans(text, wrap), np.int64).ravel() for text in items]
            results.append(_padded(spans, 2 * length, 0).reshape(*shape, 2))
        return tuple(results)

    def _ends(self, text: str, wrap: bool) -> tuple[list[int], list[int]]:
        # CLIP wraps an empty text even when told not to.
        return (self.start, self.end) if wrap or (self.clip and not text) else ([], [])

    def _ids(self, text: str, wrap: bool) -> Array:
        start, end = self._ends(text, wrap)
        if text and not (start or end or self.markers.search(text)):
            return self.model.encode(text)
        parts = [
            self.model.encode(part) if marker is None else [marker]
            for part, marker in self.markers.split(text)
        ]
        return np.concatenate([start, *parts, end], dtype=np.int64, casting="unsafe")

    def _spans(self, text: str, wrap: bool) -> list[Span]:
        spans: list[Span] = []
        for part, marker in self.markers.split(text):
            position = spans[-1][1] if spans else 0
            if marker is None:
                spans += self.model.spans(part, position)
            else:
                spans.append((position, position + len(part.encode())))
        start, end = self._ends(text, wrap)
        return [(0, 0)] * len(start) + spans + [(0, 0)] * len(end)


def _padded(rows: list[Array], length: int, fill: int) -> Array:
    table = np.full((len(rows), length), fill, np.int64)
    for index, row in enumerate(rows):
        table[index, : len(row)] = row[:length]
    return table


class _Style(NamedTuple):
    model_name: str
    unknown: str
    start: str = ""
    end: str = ""
    pad: str = ""
    character_level: bool = False


def _lines(content: bytes) -> list[str]:
    return content.decode("utf-8-sig").replace("\r", "").split("\n")


def _added_tokens(content: bytes) -> dict[str, int]:
    added = {}
    for line in filter(None, _lines(content)):
        text, _, number = line.rpartition("=")
        if not text:
            raise ValueError(f"{line!r} is not of the form text=id")
        added[text] = checked_id(int(number))
    return added


class _BytePair:
    style: ClassVar[_Style]

    def __init__(
        self,
        *,
        vocab: bytes,
        merges: bytes,
        padding_length: int = -1,
        added_token: bytes = b"",
        model_name: str = "",
        context: ortkit.OpContext,
    ) -> None:
        op, style = type(self).__name__, self.style
        name = model_name or style.model_name
        if padding_length != -1 and not 0 < padding_length <= _LONGEST_PADDING:
            reason = f"it must be -1 or from 1 to {_LONGEST_PADDING}, not {padding_length}"
            raise malformed(op, "padding_length", reason)
        with parsing(op, "added_token"):
            added = _added_tokens(added_token)
        with parsing(op, "merges"):
            if not merges:
                raise ValueError("it is empty")
            pairs = merge_pairs(_lines(merges))
        with parsing(op, "vocab"):
            ids = {piece: checked_id(value) for piece, value in json_object(vocab).items()}
            tokens = filter(None, (style.unknown, style.start, style.end, style.pad))
            special = {token: ids.setdefault(token, len(ids)) for token in tokens}
            model: ByteLevel | CharacterLevel
            if style.character_level:
                patterns = [] if name == "Gemma" else [LLAMA_PATTERN]
                model = CharacterLevel(op, ids, pairs, patterns, prefix=True)
            else:
                patterns = [LLAMA_PATTERN if name == "Llama" else GPT2_PATTERN]
                model = ByteLevel(op, ids, pairs, patterns, word_ends=name == "CLIP")
        wraps = name not in ("GPT2", "CodeGen")
        self._encode = Encoder(
            model=model,
            markers=Markers(added, special),
            start=[special[style.start]] if wraps or style.character_level else [],
            end=[special[style.end]] if wraps and not style.character_level else [],
            # Upstream pads SpmTokenizer's rows with its code for "no such token".
            pad=special.get(style.pad, 2**32 - 1 if style.character_level else 0),
            clip=name == "CLIP" and not style.character_level,
            output_count=output_count(context, 3),
            length=max(padding_length, 0),
        )

    def __call__(self, texts: Array, add_special_tokens: Array | None = None) -> Outputs:
        wrap = add_special_tokens is None or single(add_special_tokens, "add_special_tokens")
        return self._encode(texts, wrap)


@_declare
class GPT2Tokenizer(_BytePair):
    style = _Style("GPT2", _END_OF_TEXT, _END_OF_TEXT, _END_OF_TEXT)


@_declare
class RobertaTokenizer(_BytePair):
    style = _Style("Roberta", "<unk>", "<s>", "</s>", "<pad>")


@_declare
class CLIPTokenizer(_BytePair):
    style = _Style("CLIP", _END_OF_TEXT, "<|startoftext|>", _END_OF_TEXT, _END_OF_TEXT)


@_declare
class SpmTokenizer(_BytePair):
    style = _Style("Llama", "<unk>", "<s>", "</s>", character_level=True)


def _numbered(content: bytes) -> dict[int, bytes]:
    """Lines of a number, then perhaps a tab and text. The first of a number wins."""
    fields = [line.partition(b"\t") for line in content.split(b"\n") if line.strip()]
    return {int(number): text for number, _, text in reversed(fields)}


def _spelled(piece: str, byte_of: dict[str, bytes]) -> bytes | None:
    if SPACE_MARK in byte_of:
        if piece in BYTE_PIECES:
            return bytes([BYTE_PIECES[piece]])
        return piece.replace(SPACE_MARK, " ").encode()
    try:
        return b"".join([byte_of[character] for character in piece])
    except KeyError:
        return None


@contrib_op(inputs=["int64"], outputs=["string"], tokenizer=True)
class BpeDecoder:
    def __init__(
        self,
        *,
        id_vocab: bytes,
        byte_decoder: bytes,
        added_tokens: bytes = b"",
        all_special_ids: bytes = b"",
        skip_special_tokens: bool = False,
        whitespace_token: bool = False,
        unk_token: bytes = b"<|endoftext|>",
    ) -> None:
        with parsing(_DECODER, "byte_decoder"):
            table = _numbered(byte_decoder)
            if not table:
                raise ValueError("it is empty")
            byte_of = {chr(point): bytes([int(byte)]) for point, byte in table.items()}
        with parsing(_DECODER, "id_vocab"):
            if not id_vocab:
                raise ValueError("it is empty")
            pieces = id_vocab.decode().removesuffix("\n").split("\n")
        self._pieces = {index: _spelled(piece, byte_of) for index, piece in enumerate(pieces)}
        with parsing(_DECODER, "added_tokens"):
            self._pieces.update(_numbered(added_tokens))
        with parsing(_DECODER, "all_special_ids"):
            self._special = set(_numbered(all_special_ids))
        self._skip, self._spaced, self._unknown = skip_special_tokens, whitespace_token, unk_token

    def __call__(self, ids: Array) -> Array:
        if not ids.ndim:
            raise InputError(f"The ids of {_DECODER} must have shape [n] or [rows, n], not [].")
        shape = ids.shape[:-1] or (1,)
        rows = ids.reshape(math.prod(shape), ids.shape[-1]).tolist()
        return strings([self._decode(row) for row in rows]).reshape(shape)

    def _decode(self, ids: list[int]) -> str:
        text, after_special = bytearray(), False
        for index, token in enumerate(ids):
            special, piece = token in self._special, self._pieces.get(token)
            if self._skip and (special or piece is None):
                continue
            spaced = self._spaced and special
            if spaced and index and not after_special:
                text += b" "
            text += self._unknown if piece is None else piece
            if spaced and index < len(ids) - 1:
                text += b" "
            after_special = special
        return to_text(bytes(text))
