"""Cutting text into blocks of whole records, each of which knows its line.

pyarrow's streaming readers read far ahead, count rows rather than lines, and let an unclosed
quote swallow the rows after it. So the text is cut here, and pyarrow parses one block at a time.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ortkit._base.text import START_BYTES, Decoder
from ortkit._base.wording import option
from ortkit.errors import InputError
from ortkit.scoring.reading.chunk import BadRow, Faults, Lines
from ortkit.scoring.reading.stdin import File

PIECE_BYTES = 2 << 20
MAX_RECORD_BYTES = 32 << 20
_LF, _CR, _QUOTE = b'\n\r"'

Mask = NDArray[np.bool_]
_Bytes = NDArray[np.uint8]
_Offsets = NDArray[np.int64]


def _raw_pieces(path: File, size: int) -> Iterator[tuple[bytes, int]]:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while data := stream.read(size):
                yield data, file.tell()
            yield b"", file.tell()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip file is cut short or damaged ({error}).") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def utf8_pieces(
    path: File, encoding: str | None, sample: int = 0, scale: int = 1
) -> Iterator[tuple[bytes, int]]:
    """Each piece comes with the position in the file on disk.

    `sample` is the size of the pieces for a look at the file's start, which warns of nothing.
    Otherwise they are `scale` times the usual size.
    """
    decoder = Decoder(next(_raw_pieces(path, START_BYTES))[0], encoding)
    size, quiet, started = sample or PIECE_BYTES * scale, bool(sample), False
    for index, (data, position) in enumerate(_raw_pieces(path, size)):
        try:
            piece = decoder.to_utf8(data, last=not data)
        except UnicodeError as error:
            line = _line_of(error, path, decoder.encoding, size, index)
            raise InputError(
                f"{path}, line {line}: the text is not all {decoder.encoding}. "
                f"Name the file's encoding with {option('encoding')}."
            ) from None
        if decoder.guessed and not quiet:
            decoder.warn(path, f"name the file's encoding with {option('encoding')}")
            quiet = True
        yield piece if started else piece.removeprefix(codecs.BOM_UTF8), position
        started = started or bool(piece)


def _line_of(error: UnicodeError, path: File, encoding: str, size: int, piece: int) -> int:
    """Reads the file again, so that sound files do not pay for the counting."""
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    if not isinstance(error, UnicodeDecodeError):
        return 1
    earlier = zip(range(piece), _raw_pieces(path, size), strict=False)
    lines = sum(decoder.decode(data).count("\n") for _, (data, _) in earlier)
    return 1 + lines + error.object[: error.start].decode(encoding, "replace").count("\n")


@dataclass(frozen=True)
class Block:
    records: pa.Array
    """Strings with their line endings, so that their buffer is the text itself."""
    lines: Lines
    misquoted: Mask
    position: int
    delimiter: str | None = None

    def select(self, rows: Mask) -> "Block":
        if rows.all():
            return self
        return Block(
            self.records.filter(rows), self.lines[rows], self.misquoted[rows], self.position
        )

    def text_of(self, row: int) -> str:
        return str(self.records[row].as_py()).rstrip("\r\n")

    def bad_rows(self, file: str, faults: Iterable[tuple[str | None, Faults]]) -> list[BadRow]:
        """From each column's faults. A row is reported once, for its first."""
        first: dict[int, BadRow] = {}
        for column, found in faults:
            for row, reason in found.items():
                if row not in first:
                    line = int(self.lines[row])
                    first[row] = BadRow(file, line, column, reason, self.text_of(row))
        return list(first.values())

    def first_bytes(self) -> _Bytes:
        starts = _offsets(self.records)[:-1]
        return np.frombuffer(self.records.buffers()[2] or b"", np.uint8)[starts]

    def made_of(self, pattern: str, first: bytes) -> Mask:
        """The records that match. Only those that begin with a byte of `first` are tried."""
        found = np.isin(self.first_bytes(), list(first))
        if found.any():
            matches = pc.match_substring_regex(self.records.filter(found), f"^(?:{pattern})$")
            found[found.copy()] = matches.to_numpy(zero_copy_only=False)
        return found


def _offsets(strings: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, 4 * strings.offset)


def joined(strings: pa.Array) -> pa.Array:
    """The buffer of all the strings, end to end, without a copy."""
    offsets = _offsets(strings)
    data = strings.buffers()[2] or pa.py_buffer(b"")
    return data[int(offsets[0]) : int(offsets[-1])]


def _line_ends(data: bytes, octets: _Bytes) -> _Offsets:
    ends = octets == _LF
    if b"\r" in data:
        returns = np.flatnonzero(octets[:-1] == _CR)
        ends[returns[~ends[returns + 1]]] = True
    return np.flatnonzero(ends)


def _quoted_cells(
    data: bytes, octets: _Bytes, delimiter: str, more: bool
) -> tuple[_Offsets, list[int]]:
    """Where quotes open and close, in turn, and where cells begin whose quotes are wrong."""
    quotes = np.flatnonzero(octets == _QUOTE)
    borders = np.zeros(256, np.bool_)
    borders[[_LF, _CR, _QUOTE, ord(delimiter)]] = True
    before, after = np.maximum(quotes[::2] - 1, 0), np.minimum(quotes[1::2] + 1, len(data) - 1)
    if (
        borders[octets[before]].all()
        and borders[octets[after]].all()
        and (more or len(quotes) % 2 == 0)
    ):
        return quotes, []

    # Some quote is not at a cell's edge, as in `5" disk`, so counting them does not do.
    border = re.escape(delimiter).encode() + rb"\r\n"
    unfinished = rb"\Z" if more else rb"(?!)"
    cell = rb'"(?<![^%s]")(?:(?:[^"]++|"")*+(?:("(?= *(?:[%s]|\Z)))|(%s))|[^\r\n]*)'
    edges, wrong = [], []
    for match in re.finditer(cell % (border, border, unfinished), data):
        if match.lastindex:
            edges += [match.start(), match.end() - 1 if match[1] else len(data)]
        else:
            wrong.append(match.start())
    return np.array(edges, np.int64), wrong


def _cut(
    data: bytes, delimiter: str | None, line: int, position: int, more: bool
) -> tuple[Block, int, int]:
    """The whole records that `data` starts with, their size, and the line after them."""
    octets = np.frombuffer(data, np.uint8)
    ends = _line_ends(data, octets)
    last_lines = np.arange(len(ends))
    wrong: list[int] = []
    if delimiter and b'"' in data:
        edges, wrong = _quoted_cells(data, octets, delimiter, more)
        last_lines = np.flatnonzero(np.searchsorted(edges, ends) % 2 == 0)
        ends = ends[last_lines]
    offsets = np.concatenate([[0], ends + 1]).astype(np.int32)
    lines = line + np.concatenate([[0], last_lines + 1])
    misquoted = np.zeros(len(offsets), np.bool_)
    misquoted[np.searchsorted(ends, wrong)] = True
    records = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(data))
    block = Block(records, lines[:-1], misquoted[:-1], position, delimiter)
    return block, int(offsets[-1]), int(lines[-1])


def last_block(data: bytes, delimiter: str | None, line: int, position: int) -> Block:
    """Of text that nothing follows, or that is known to end with a record."""
    return _cut(data.removesuffix(b"\n") + b"\n", delimiter, line, position, more=False)[0]


def blocks(
    path: File, encoding: str | None, delimiter: str | None, sample: int = 0, scale: int = 1
) -> Iterator[Block]:
    """The file's records. With a `delimiter`, a quoted cell may hold line breaks."""
    rest, line, position = b"", 1, 0
    held: list[bytes] = []
    size = 0
    for piece, position in utf8_pieces(path, encoding, sample, scale):
        held.append(piece)
        size += len(piece)
        # An unfinished record is scanned again only when there is as much new text as old.
        if not piece or (size < len(rest) and len(rest) + size <= MAX_RECORD_BYTES):
            continue
        data, held, size = b"".join([rest, *held]), [], 0
        block, used, line = _cut(data, delimiter, line, position, more=True)
        rest = data[used:]
        if len(rest) > MAX_RECORD_BYTES:
            raise InputError(
                f"{path}, line {line}: the row is longer than {MAX_RECORD_BYTES >> 20} MiB, "
                "or opens a quote that is never closed."
            )
        if used:
            yield block
    if rest := b"".join([rest, *held]).removesuffix(b"\x1a"):  # the end-of-file mark of DOS
        yield last_block(rest, delimiter, line, position)
