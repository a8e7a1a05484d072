"""From BERT's ids back to text."""

from __future__ import annotations

from typing import NamedTuple

from ortkit.contrib._characters import PUNCT, code_points
from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, malformed, row, strings
from ortkit.errors import InputError

_TIGHT = {*"-'\"/@\\", *(chr(point) for point in code_points(PUNCT) if point > 0x7F)}
_NO_SPACE_BEFORE = _TIGHT | set("!.?,~:}]>)")
_NO_SPACE_AFTER = _TIGHT | set("{[<($")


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
