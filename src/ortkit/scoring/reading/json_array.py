"""Cutting a JSON array into its items, which are then read as JSON Lines are.

The standard library's parser finds where each ends. `json.load` would hold the whole file. ijson
streams, but refuses the NaN that Python writes, hides a repeated key, and names no line.
A comma after the last item is let pass: it hides nothing.
"""

import codecs
import json
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ortkit.errors import InputError
from ortkit.scoring.reading.records import MAX_RECORD_BYTES, Block, utf8_pieces
from ortkit.scoring.reading.stdin import File

_SPACE = re.compile(r"[ \t\r\n]*")
_AFTER_ITEM = re.compile(r"[ \t\r\n]*([,\]])[ \t\r\n]*")
_OPENS_OBJECTS = re.compile(rb"\[\s*\{")
_ROW_AFTER_ROW = re.compile(rb"[\]}][ \t]*[\r\n]\s*[\[{]")  # an array would have a comma between
# Only where an item ends is of interest here, so its numbers are not converted.
_DECODER = json.JSONDecoder(parse_float=len, parse_int=len)


def starts_an_array(path: File, encoding: str | None, *, named_lines: bool) -> bool:
    """JSON Lines may start with a bad row that is a list, so under their name it takes more."""
    start = next(utf8_pieces(path, encoding, 1 << 18))[0].lstrip()
    if named_lines:
        return bool(_OPENS_OBJECTS.match(start) and not _ROW_AFTER_ROW.search(start))
    return start.startswith(b"[")


def items(path: File, encoding: str | None, sample: int = 0, scale: int = 1) -> Iterator[Block]:
    """As `blocks`, with each item on one line, and its number from 1 for that line's."""
    array, decoder = _Array(path), codecs.getincrementaldecoder("utf-8")()
    position = 0
    for piece, position in utf8_pieces(path, encoding, sample, scale):
        yield from array.cut(decoder.decode(piece), position, last=False)
    yield from array.cut("", position, last=True)


class _Array:
    def __init__(self, path: File) -> None:
        self._path, self._rest, self._line, self._count = path, "", 1, 0
        self._opened = self._closed = False
        self._tried = 0

    def cut(self, more: str, position: int, last: bool) -> Iterator[Block]:
        """The items that this text completes. A fault may just be the end of a piece."""
        text = self._rest = self._rest + more
        # An unfinished item is scanned again only when there is as much new text as old.
        if not last and len(text) < min(2 * self._tried, MAX_RECORD_BYTES):
            return
        found: list[str] = []
        at, fault = self._scan(text, found)
        if found:
            numbers = np.arange(len(found), dtype=np.int64) + self._count + 1
            self._count += len(found)
            yield Block(pa.array(found, pa.string()), numbers, np.zeros(len(found), bool), position)
        if fault and (last or len(text) - at > MAX_RECORD_BYTES):
            long = "" if last else f", or an item is longer than {MAX_RECORD_BYTES >> 20} MiB"
            raise InputError(
                f"{self._path}, line {self._line + fault.lineno - 1}: the array is not valid JSON "
                f"({fault.msg}) at row {self._count + 1}{long}."
            )
        self._line += text.count("\n", 0, at)
        self._rest = text[at:]
        self._tried = len(self._rest)

    def _scan(self, text: str, found: list[str]) -> tuple[int, json.JSONDecodeError | None]:
        """Add the whole items to `found`. Returns where they end, and what stands in the way."""
        at = _past_space(text, 0)
        try:
            if not self._opened:
                if not text.startswith("[", at):
                    raise json.JSONDecodeError("Expecting '['", text, at)
                self._opened, at = True, _past_space(text, at + 1)
            if not self._closed and text.startswith("]", at):
                self._closed, at = True, _past_space(text, at + 1)
            while not self._closed:
                end = _DECODER.raw_decode(text, at)[1]
                if not (after := _AFTER_ITEM.match(text, end)):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, _past_space(text, end))
                found.append(text[at:end].replace("\n", " ").replace("\r", " ") + "\n")
                self._closed, at = after[1] == "]", after.end()
            if at < len(text):
                raise json.JSONDecodeError("Text follows its end", text, at)
        except json.JSONDecodeError as error:
            return at, error.with_traceback(None)  # a cycle would keep the text of every piece
        except RecursionError:
            return at, json.JSONDecodeError("Nested too deeply", text, at)
        return at, None


def _past_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    assert space
    return space.end()
