"""The longest match from the left, and the RWKV models' tokenizer, which is only that."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from ortkit.contrib._kernels import Array, contrib_op, malformed, to_bytes
from ortkit.errors import InputError

Tree = dict[Any, Any]
"""From a character or byte to the subtree after it, and from END to the value of a whole key."""

END = None

_LINE = re.compile(rb"(\d{1,10}) (b?)(['\"])(.*)\3 (\d{1,10})")
_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(.?))", re.DOTALL
)
_NAMED_ESCAPES = {
    bytes([name]): bytes([byte])
    for name, byte in zip(b"abfnrtv\\'\"", b"\a\b\f\n\r\t\v\\'\"", strict=True)
}


def tree_of(entries: Iterable[tuple[str | bytes, object]]) -> Tree:
    root: Tree = {}
    for key, value in entries:
        node = root
        for unit in key:
            node = node.setdefault(unit, {})
        node[END] = value
    return root


def longest_matches(text: str | bytes, first: Tree, later: Tree) -> tuple[list[Any], int]:
    """The values of the longest keys from the left, and the position at which none matches."""
    values = []
    node, start, size = first, 0, len(text)
    while start < size:
        position = end = start
        while position < size and (unit := text[position]) in node:
            node = node[unit]
            position += 1
            if END in node:
                end, last = position, node
        if end == start:
            break
        values.append(last[END])
        node, start = later, end
    return values, start


@contrib_op(inputs=["string"], outputs=["int64"], tokenizer=True)
class TrieTokenizer:
    """The ids of each string along a new last axis, padded with 0."""

    def __init__(self, vocab: bytes) -> None:
        tokens = _read_vocabulary("TrieTokenizer", vocab)
        # Of two ids with the same bytes, the higher wins.
        self._tree = tree_of((tokens[number], number) for number in sorted(tokens))

    def __call__(self, texts: Array) -> Array:
        rows = [self._encode(text) for text in texts.flat]
        width = max(map(len, rows), default=0)
        ids = np.zeros((len(rows), width), np.int64)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return ids.reshape(*texts.shape, width)

    def _encode(self, text: str) -> list[int]:
        data = to_bytes(text)
        ids, end = longest_matches(data, self._tree, self._tree)
        if end < len(data):
            raise InputError(
                f"TrieTokenizer has no token for the byte {data[end]:#04x} at offset {end}."
            )
        return ids


@contrib_op(inputs=["int64"], outputs=["string"], tokenizer=True)
class TrieDetokenizer:
    """The text of each row. Unknown ids, such as the padding, add nothing."""

    def __init__(self, vocab: bytes) -> None:
        self._tokens = _read_vocabulary("TrieDetokenizer", vocab)

    def __call__(self, ids: Array) -> Array:
        if not ids.ndim:
            raise InputError("TrieDetokenizer needs rows of ids, but got a scalar.")
        rows = np.atleast_2d(ids)
        texts = np.empty(rows.shape[:-1], object)
        for index in np.ndindex(texts.shape):
            data = b"".join([self._tokens.get(number, b"") for number in rows[index].tolist()])
            try:
                texts[index] = data.decode()
            except UnicodeDecodeError as error:
                raise InputError(
                    f"TrieDetokenizer: row {list(index)} is not UTF-8 at byte {error.start}."
                ) from None
        return texts


def _read_vocabulary(op: str, vocab: bytes) -> dict[int, bytes]:
    tokens = {}
    for position, line in enumerate(vocab.removeprefix(b"\xef\xbb\xbf").split(b"\n"), 1):
        try:
            if line := line.rstrip():
                number, token = _read_line(line)
                tokens[number] = token
        except ValueError as error:
            raise malformed(op, "vocab", f"line {position}: {error}.") from None
    if not tokens:
        raise malformed(op, "vocab", "it has no tokens.")
    return tokens


def _read_line(line: bytes) -> tuple[int, bytes]:
    fields = _LINE.fullmatch(line)
    if not fields or fields[3] in _ESCAPE.sub(b"", fields[4]):
        raise ValueError("expected an id, one quoted literal and its length")
    number, binary, _, literal, length = fields.groups()
    token = _ESCAPE.sub(lambda escape: _unescape(escape, binary=bool(binary)), literal)
    if not int(number):
        raise ValueError("the id 0 is kept for padding")
    if len(token) != int(length):
        raise ValueError(f"the token has {len(token)} bytes, not {int(length)}")
    return int(number), token


def _unescape(escape: re.Match[bytes], *, binary: bool) -> bytes:
    octal, hexadecimal, name = escape.groups()
    if name in _NAMED_ESCAPES:
        return _NAMED_ESCAPES[name]
    if name is None:
        code = int(octal, 8) if octal else int(hexadecimal[1:], 16)
        if code < (0x100 if binary else 0x110000):
            return bytes([code]) if binary else chr(code).encode()
    raise ValueError(f"{escape[0].decode('latin-1')!a} is not a valid escape")
