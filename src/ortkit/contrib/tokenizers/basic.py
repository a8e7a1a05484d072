"""BERT's first step: normalise a text and split it into words."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

from ortkit.contrib import _characters as characters
from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, single, strings

# `str.translate` is slower on a character that its table lacks, so the alphabets are listed.
_ALPHABETS = range(0x800)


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
        self._split = word_splitter(
            lower=do_lower_case,
            chinese=tokenize_chinese_chars,
            strip_accents=strip_accents,
            punctuation=tokenize_punctuation,
            remove_control=remove_control_chars,
        )

    def __call__(self, text: Array) -> Array:
        return strings(self._split(single(text, "The text of BasicTokenizer")))


@functools.cache
def word_splitter(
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
