"""Rows that have been found and counted, but not yet parsed."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ortkit.scoring.reading.chunk import Chunk
from ortkit.scoring.reading.records import Block


class Piece(NamedTuple):
    """What becomes one chunk. `read` may run on any thread, or never."""

    rows: int
    """Good and bad."""
    read: Callable[[], Chunk]
    blank: int = 0
    text: "tuple[Block, Callable[[Block], Piece]] | None" = None
    """Its block of a text file, and what makes this piece of that block in another process."""


class Stretch(NamedTuple):
    """Pieces that another process can read without the rows before them. It pickles small."""

    sizes: list[int]
    """The rows of each piece."""
    pieces: Callable[[], Iterable[Piece]]
