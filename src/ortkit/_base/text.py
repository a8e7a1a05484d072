"""Text from a user's file: its encoding, and strict JSON."""

import codecs
import json
import os
import re
import warnings
from pathlib import Path
from typing import Any

from ortkit._base.wording import quoted

START_BYTES = 4096
"""How much of a file's start a `Decoder` needs."""

_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_ENCODINGS = ("utf-8", *_WIDE, "cp1252")  # among all code pages, chardet is often wrong
# The two kinds of bytes that plain ASCII does not explain, and that chardet is shown.
_PAST_ASCII = re.compile(rb"[\x80-\xff]{1,4}")
_WIDE_ASCII = re.compile(rb"\0.?\0", re.DOTALL)
# Accented letters and punctuation in UTF-8, which make no sense as cp1252.
_SURELY_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")


def _encoding_of(sample: bytes) -> str:
    import chardet  # slow to import, and ASCII needs none of it

    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "ascii"


class Decoder:
    """Turns a file into UTF-8, a piece at a time. `start` is its first `START_BYTES`.

    With no `encoding`, chardet names it from the first character past ASCII, and all the rest must
    agree. Shown more, it would take UTF-8 with one damaged byte for cp1252.
    """

    def __init__(self, start: bytes, encoding: str | None = None) -> None:
        self._named, self._held = encoding is not None, b""
        self._use(encoding or "ascii")
        if not encoding and _WIDE_ASCII.search(start, 0, 64):
            found = _encoding_of((start * 5)[:START_BYTES])  # chardet needs five characters
            self._use(found if found in _WIDE else "ascii")

    def _use(self, encoding: str) -> None:
        self.encoding = codecs.lookup(encoding).name
        self._decoder = codecs.getincrementaldecoder(encoding)()

    def to_utf8(self, data: bytes, last: bool) -> bytes:
        """The next piece. Raises UnicodeError."""
        data, self._held = self._held + data, b""
        pending = self._decoder.getstate()[0]
        if self.encoding in ("ascii", "utf-8") and not pending and data.isascii():
            return data
        if self.encoding == "ascii" and not self._named and (first := _PAST_ASCII.search(data)):
            if first.end() == len(data) and not last:  # the character may go on in the next piece
                self._held = first[0]
                return data[: first.start()]
            self._use(_encoding_of(first[0].ljust(4)))
        if self.guessed and (mixed := _SURELY_UTF8.search(data)):
            raise UnicodeDecodeError(self.encoding, data, *mixed.span(), "mixed with UTF-8")
        return self._decoder.decode(data, last).encode()

    @property
    def guessed(self) -> bool:
        """Whether it took the text for cp1252, for which any other code page would pass too."""
        return self.encoding == "cp1252" and not self._named

    def warn(self, path: os.PathLike[str], remedy: str) -> None:
        """Tell the user of a guess."""
        warnings.warn(
            f"{quoted(path)} is not UTF-8, so it is read as {self.encoding}. Any text in another "
            f"encoding comes out wrong: {remedy}.",
            UnicodeWarning,
            stacklevel=2,
        )


def read_text(path: Path) -> str:
    """A whole file, with "\\n" for each line's end. Raises ValueError if it is not text."""
    data = path.read_bytes()
    decoder = Decoder(data[:START_BYTES])
    try:
        text = decoder.to_utf8(data, last=True).decode("utf-8-sig")
    except UnicodeError:
        raise ValueError(f"it is not all {decoder.encoding} text; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("it is not text; save it as UTF-8")
    if decoder.guessed:
        decoder.warn(path, "save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str | bytes) -> Any:
    """As `json.loads`, but a key that is given twice is a ValueError: one value would be lost."""
    return json.loads(text, object_pairs_hook=without_repeats)


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The `object_pairs_hook` of `parse_json`."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:80]!r} is given twice")
        found[key] = value
    return found
