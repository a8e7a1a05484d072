"""The byte-pair encoders that take a vocabulary and its merges."""

from typing import ClassVar, NamedTuple

import ortkit
from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, malformed, single
from ortkit.contrib.tokenizers._encoder import Encoder, Markers, Outputs, output_count
from ortkit.contrib.tokenizers._library import json_object, parsing
from ortkit.contrib.tokenizers._merging import (
    GPT2_PATTERN,
    LLAMA_PATTERN,
    ByteLevel,
    CharacterLevel,
    checked_id,
    merge_pairs,
)

_END_OF_TEXT = "<|endoftext|>"
_LONGEST_PADDING = 2**24

_declare = contrib_op(
    inputs=["string", "bool?"], outputs=["int64", "int64?", "int64?"], tokenizer=True
)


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


OPS = (GPT2Tokenizer, RobertaTokenizer, CLIPTokenizer, SpmTokenizer)
