"""Files that are each one row, such as the pictures of a folder."""

import glob
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ortkit._base.files import PathLike
from ortkit._base.wording import quoted
from ortkit.errors import InputError
from ortkit.rows.names import Names
from ortkit.scoring.reading import stdin
from ortkit.scoring.reading.chunk import BadRow, Chunk
from ortkit.scoring.reading.pieces import Piece, Stretch
from ortkit.scoring.reading.request import Request
from ortkit.scoring.reading.tables import chunk_of

PATH = "path"
UNIT = "file"

_ROWS = 256
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found")


@dataclass(frozen=True)
class Listing:
    """A table of one column, the files' paths."""

    files: tuple[str, ...]
    before: int = 0
    """How many files come before these."""
    path: ClassVar[str] = "A list of files"
    names: ClassVar[Names] = Names([PATH])

    def type_of(self, name: str) -> pa.DataType:
        return pa.string()

    def pieces(self, request: Request) -> Iterator[Piece]:
        position = 0
        for start in range(0, len(self.files), _ROWS):
            files = self.files[start : start + _ROWS]
            position += sum(map(size_of, files))
            yield Piece(len(files), partial(self._read, start, request, position))

    def stretches(self, request: Request) -> Iterator[Stretch]:
        for start in range(0, len(self.files), _ROWS):
            own = Listing(self.files[start : start + _ROWS], start)
            yield Stretch([len(own.files)], partial(own.pieces, request))

    def _read(self, start: int, request: Request, position: int) -> Chunk:
        files, bad = {}, []
        for number, file in enumerate(self.files[start : start + _ROWS], self.before + start + 1):
            if file.encode(errors="replace").decode() == file:
                files[number] = file
            else:
                bad.append(BadRow(file, number, None, "its name is not Unicode; rename it", ""))
        table = pa.table({PATH: pa.array(files.values(), pa.string())})
        chunk = chunk_of(self.path, table, np.array(list(files), np.int64), request)
        return replace(chunk, bad=bad, bytes_read=position, unit=UNIT)


def size_of(file: str) -> int:
    """A link to nothing has none, and becomes a bad row when it is read."""
    return os.path.getsize(file) if os.path.exists(file) else 0


def natural(path: PathLike) -> tuple[list[str | int], str]:
    """Puts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], str(path)


def _name(path: PathLike) -> str:
    return stdin.NAMES[0] if isinstance(path, stdin.StandardInput) else os.fspath(path)


def matches(inputs: Sequence[PathLike]) -> Iterator[str]:
    """Each path as it is, and what each glob stands for."""
    for given in map(_name, inputs):
        there = given in stdin.NAMES or os.path.exists(given)
        found = [given] if there else glob.glob(given, recursive=True)
        if not found:
            raise InputError(f"No file matches {quoted(given)}.")
        yield from sorted(found, key=natural)


def visible_files(inputs: Sequence[PathLike]) -> list[str]:
    """Each once, in order. A name may start with an underscore, as cameras write _DSC0001.JPG."""
    files: dict[str, str] = {}
    entered: set[str] = set()

    def add(path: str, is_folder: bool) -> None:
        if os.path.basename(path).lower() in _CLUTTER:
            return
        if not is_folder:
            files.setdefault(os.path.abspath(path), path)
        elif (real := os.path.realpath(path)) not in entered:  # links may go round in a circle
            entered.add(real)
            try:
                with os.scandir(path) as entries:
                    found = [
                        (each.path, os.path.isdir(each)) for each in entries if each.name[0] != "."
                    ]
            except OSError as error:
                warnings.warn(f"Passed over {quoted(path)}: {error.strerror}.", stacklevel=2)
                return
            for each in sorted(found, key=lambda each: natural(each[0])):
                add(*each)

    for match in matches(inputs):
        add(match, os.path.isdir(match))
    return list(files.values())
