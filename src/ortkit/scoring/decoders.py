"""The steps before the model: a row's text, picture or sound becomes its tensors."""

import os
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ortkit._base.files import sha256
from ortkit._base.wording import quoted
from ortkit._base.worker import Task, Worker
from ortkit.analysis.inputs.images import Pictures
from ortkit.analysis.inputs.sounds import Sounds
from ortkit.analysis.inputs.texts import Tokenizer
from ortkit.errors import MissingExtraError
from ortkit.rows.cells import shown
from ortkit.scoring.reading.chunk import Chunk
from ortkit.scoring.reading.listing import UNIT
from ortkit.types import Array

_TEXTS_AT_ONCE = 256
_THREADS = min(8, os.cpu_count() or 1)
_MOST_AHEAD, _BYTES_AHEAD = 64, 8 << 20


class Decoded(NamedTuple):
    arrays: dict[str, Array]
    """By input, without a batch axis."""
    truncated: bool = False


Outcomes = Generator[Decoded | str, None, None]
"""For each row: its tensors, or why it has none."""


@dataclass(frozen=True)
class TextDecoder:
    step: Tokenizer

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.step.inputs)

    @property
    def identity(self) -> str:
        """What decides its results, wherever its files lie."""
        step = self.step
        return repr((sha256(step.definition.encode()), step.limit, step.side, step.spec.prompt))

    def decode(self, cells: Sequence[tuple[str, ...]], chunk: Chunk) -> Outcomes:
        for start in range(0, len(cells), _TEXTS_AT_ONCE):
            part = cells[start : start + _TEXTS_AT_ONCE]
            yield from self._encoded([row[0] if len(row) == 1 else row for row in part])

    def _encoded(self, texts: list[Any]) -> list[Decoded | str]:
        try:
            return [Decoded(*each) for each in self.step.encode(texts)]
        except ValueError as error:
            if len(texts) == 1:
                return [str(error)]
        return [outcome for text in texts for outcome in self._encoded([text])]


@dataclass(frozen=True)
class FileDecoder:
    """Its threads decode the next files while the model runs."""

    step: Pictures | Sounds
    inputs: tuple[str]
    here: Path = field(default_factory=Path.cwd)
    """A worker may have another current folder."""

    @property
    def identity(self) -> str:
        """What decides its results, wherever its files lie."""
        if isinstance(step := self.step, Pictures):
            step = replace(step, spec=replace(step.spec, preprocessor=None, column=None))
        return repr(step)

    def decode(self, cells: Sequence[tuple[str, ...]], chunk: Chunk) -> Outcomes:
        running: deque[Task[Decoded | str]] = deque()
        ahead, ended = _THREADS, False

        def read(cell: str) -> Decoded | str:
            return "" if ended else self._read(cell, chunk)

        with Worker("ortkit-decode", _THREADS) as pool:
            try:
                for (cell,) in cells:
                    running.append(pool.submit(read, cell))
                    while len(running) > ahead:
                        if isinstance(outcome := running.popleft().result(), Decoded):
                            room = _BYTES_AHEAD // outcome.arrays[self.inputs[0]].nbytes
                            ahead = max(_THREADS, min(room, _MOST_AHEAD))
                        yield outcome
                while running:
                    yield running.popleft().result()
            finally:
                ended = True

    def _read(self, cell: str, chunk: Chunk) -> Decoded | str:
        listed = chunk.unit == UNIT
        try:
            path = self.here / cell if listed else self._named(cell, chunk.file)
            if path.exists() and not path.is_file():  # a pipe would hold the job for ever
                raise ValueError("it is not a regular file")
            return Decoded({self.inputs[0]: self.step.read(path)[0]})
        except (MissingExtraError, MemoryError):
            raise
        except Exception as error:  # each format's reader has exceptions of its own
            cause = str(getattr(error, "strerror", None) or error).removesuffix(".")
            return cause if listed else f"cannot read {shown(cell)}: {cause}"

    def _named(self, cell: str, table: str) -> Path:
        """People write a path from the table's folder, or from the current one."""
        if not cell.strip():
            raise ValueError("the cell is empty")
        for spelling in dict.fromkeys([cell, cell.strip().replace("\\", "/")]):
            name = os.path.expanduser(spelling)
            places = [(self.here / table).parent / name, self.here / name]
            found = [place for place in places if place.exists()]
            if len(found) == 2 and not found[0].samefile(found[1]):
                raise ValueError(f"it may be {quoted(found[0])} or {quoted(found[1])}")
            if found:
                return found[0]
        raise ValueError("there is no such file")


Decoder = TextDecoder | FileDecoder
