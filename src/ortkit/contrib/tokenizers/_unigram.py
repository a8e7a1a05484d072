"""The Unigram model of a `tokenizer.json`, as T5 and XLM-RoBERTa use it."""

import base64

import numpy as np

from ortkit.contrib._values import Array, single
from ortkit.contrib.tokenizers._encoder import Outputs, any_of
from ortkit.contrib.tokenizers._library import Json, Tokenizer, utf8
from ortkit.contrib.tokenizers._merging import SPACE_MARK
from ortkit.errors import OpError


class _CharacterMap:
    """SentencePiece's compiled normalisation: a double-array trie, then its replacements.

    `tokenizers` applies it by graphemes rather than by longest match, and loses combining marks.
    """

    def __init__(self, blob: bytes) -> None:
        size = int.from_bytes(blob[:4], "little")
        if not 0 < size < len(blob) - 4:
            raise ValueError("its precompiled_charsmap is cut short")
        self._units: list[int] = np.frombuffer(blob, "<u4", size // 4, 4).tolist()
        self._replacements = blob[4 + size :]

    def __call__(self, data: bytes) -> bytes:
        result, position = bytearray(), 0
        while position < len(data):
            position, replacement = self._longest(data, position)
            result += replacement
        return bytes(result)

    def _longest(self, data: bytes, start: int) -> tuple[int, bytes]:
        units, found = self._units, (start + 1, data[start : start + 1])
        node = _children(units[0])
        for index in range(start, len(data)):
            node ^= data[index]
            unit = units[node]
            if not data[index] or unit & 0x800000FF != data[index]:
                break
            node ^= _children(unit)
            if unit & 0x100:
                at = units[node] & 0x7FFFFFFF
                found = index + 1, self._replacements[at : self._replacements.index(0, at)]
        return found


def _children(unit: int) -> int:
    return (unit >> 10) << (8 if unit & 0x200 else 0)


class Unigram:
    def __init__(self, op: str, description: Json, start: list[str], end: list[str]) -> None:
        model, added = description["model"], description.get("added_tokens") or []
        special = {token["id"] for token in added if token.get("special")}
        vocab = [
            (piece, 0.0 if index in special else score)
            for index, (piece, score) in enumerate(model["vocab"])
        ]
        unknown = model["unk_id"]
        ids = {piece: index for index, (piece, _) in enumerate(vocab)}
        self._op = op
        self._encode = Tokenizer(op, {"type": "Unigram", "vocab": vocab, "unk_id": unknown})
        self._start = np.array([ids.get(token, unknown) for token in start], np.int64)
        self._end = np.array([ids.get(token, unknown) for token in end], np.int64)
        self._added = any_of(token["content"] for token in added)
        normalizer = description.get("normalizer") or {}
        steps = normalizer.get("normalizers", [normalizer])
        blob = next(filter(None, (step.get("precompiled_charsmap") for step in steps)), None)
        self._map = _CharacterMap(base64.b64decode(blob, validate=True)) if blob else bytes

    def __call__(self, texts: Array) -> Outputs:
        words = self._normalised(single(texts, "The text of a Unigram tokenizer")).split(" ")
        marked = "".join(SPACE_MARK + word for word in words if word)
        if not marked:
            return (np.zeros(0, np.int64),)
        return (np.concatenate([self._start, self._encode(marked), self._end]),)

    def _normalised(self, text: str) -> str:
        parts = [utf8(self._op, part) for part in self._added.split(text)]
        try:
            parts[::2] = map(self._map, parts[::2])
            return b"".join(parts).decode()
        except (IndexError, ValueError) as error:
            raise OpError(f"The precompiled_charsmap of {self._op} is damaged.") from error
