"""A file with one text to a line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ortkit.rows.names import Names
from ortkit.scoring.reading.chunk import Chunk
from ortkit.scoring.reading.pieces import Piece
from ortkit.scoring.reading.records import Block, blocks
from ortkit.scoring.reading.request import Request
from ortkit.scoring.reading.stdin import File
from ortkit.scoring.reading.tables import chunk_of

TEXT = "text"


@dataclass(frozen=True)
class LinesFile:
    path: File
    names: ClassVar[Names] = Names([TEXT, "line"])

    def type_of(self, name: str) -> pa.DataType:
        return pa.string() if self.names.resolve(name) == TEXT else pa.int64()

    def pieces(self, request: Request) -> Iterator[Piece]:
        piece = partial(self._piece, request)
        for block in blocks(self.path, request.options.encoding, None):
            yield piece(block)._replace(text=(block, piece))

    def _piece(self, request: Request, block: Block) -> Piece:
        texts = pc.utf8_rtrim(block.records, "\r\n")
        filled = np.ones(len(texts), bool)
        if request.options.blank_rows != "keep":
            filled = pc.utf8_length(pc.utf8_trim_whitespace(texts)).to_numpy() > 0
        lines = block.lines[filled]
        table = pa.table([texts.filter(filled), lines], list(self.names))
        blank = len(texts) - len(lines)

        def read() -> Chunk:
            chunk = chunk_of(str(self.path), table, lines, request)
            return replace(chunk, bytes_read=block.position, blank=blank)

        return Piece(len(lines), read, blank)
