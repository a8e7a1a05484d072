"""A file with one text to a line."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ortkit.rows.names import Names
from ortkit.scoring.reading.chunk import Chunk
from ortkit.scoring.reading.records import Block, blocks
from ortkit.scoring.reading.request import Request
from ortkit.scoring.reading.tables import chunk_of

TEXT = "text"


@dataclass(frozen=True)
class LinesFile:
    path: Path
    names: ClassVar[Names] = Names([TEXT, "line"])

    def type_of(self, name: str) -> pa.DataType:
        return pa.string() if self.names.resolve(name) == TEXT else pa.int64()

    def tasks(self, request: Request) -> Iterator[Callable[[], Chunk]]:
        for block in blocks(self.path, request.options.encoding, None):
            yield partial(self._read, block, request)

    def _read(self, block: Block, request: Request) -> Chunk:
        texts = pc.utf8_rtrim(block.records, "\r\n")
        filled = np.ones(len(texts), bool)
        if request.options.blank_rows != "keep":
            filled = pc.utf8_length(pc.utf8_trim_whitespace(texts)).to_numpy() > 0
        lines = block.lines[filled]
        table = pa.table([texts.filter(filled), lines], list(self.names))
        chunk = chunk_of(str(self.path), table, lines, request)
        return replace(chunk, bytes_read=block.position, blank=len(texts) - len(lines))
