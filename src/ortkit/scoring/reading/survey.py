"""Finding the stretches of a file, which other processes can read without its start."""

import codecs
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

from ortkit.errors import InputError
from ortkit.scoring.reading.dataset import Source
from ortkit.scoring.reading.listing import Listing
from ortkit.scoring.reading.pieces import Piece, Stretch
from ortkit.scoring.reading.records import Block, joined, last_block
from ortkit.scoring.reading.request import Request
from ortkit.scoring.reading.tables import ParquetFile


class Survey(NamedTuple):
    stretches: list[Stretch]
    blank: int = 0
    error: InputError | None = None
    """What stops the reading after those stretches."""


def survey(source: Source, request: Request) -> Survey:
    """Each block of plain UTF-8 is a stretch. Compressed or recoded text is all one."""
    if isinstance(source, Listing | ParquetFile):
        return Survey(list(source.stretches(request)))
    sizes, located, blank, failure = list[int](), list[Stretch](), 0, None
    with source.path.open("rb") as file:
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        try:
            for piece in source.pieces(request):
                plain = len(located) == len(sizes)
                if plain and piece.text and (span := _span(source.path, file, piece.text[0])):
                    located.append(Stretch([piece.rows], partial(span.pieces, piece.text[1])))
                sizes.append(piece.rows)
                blank += piece.blank
        except InputError as error:
            failure = error
    whole = [Stretch(sizes, partial(source.pieces, request))]
    return Survey(located if len(located) == len(sizes) else whole, blank, failure)


class _Span(NamedTuple):
    path: str
    start: int
    size: int
    line: int
    delimiter: str | None

    def pieces(self, piece: Callable[[Block], Piece]) -> Iterator[Piece]:
        with open(self.path, "rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
        yield piece(last_block(data, self.delimiter, self.line, self.start + self.size))


def _span(path: os.PathLike[str], file: IO[bytes], block: Block) -> _Span | None:
    """Where the block lies, if it is the very bytes that come next in the file."""
    text, start = joined(block.records).to_pybytes(), file.tell()
    data = file.read(len(text))
    if data != text and data + b"\n" != text:  # the last line need not end
        return None
    return _Span(os.fspath(path), start, len(data), int(block.lines[0]), block.delimiter)
