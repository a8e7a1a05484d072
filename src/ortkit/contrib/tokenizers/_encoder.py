"""What the byte-pair ops do around merging: special tokens, padding, masks and offsets."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

import ortkit
from ortkit.contrib._values import Array
from ortkit.contrib.tokenizers._merging import ByteLevel, CharacterLevel, Span
from ortkit.errors import UnsupportedError

Outputs = tuple[Array, ...]

_ONE = np.ones(1, np.int64).tobytes()
_WHITESPACE = re.compile(r"(\s)\s+")


def output_count(context: ortkit.OpContext, most: int) -> int:
    """How many results to return. Exactly the node's number is the quickest to deliver."""
    try:
        return max((n for n, present in enumerate(context.outputs, 1) if present), default=1)
    except UnsupportedError:  # an old runtime cannot tell at load, and ignores the surplus
        return most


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
