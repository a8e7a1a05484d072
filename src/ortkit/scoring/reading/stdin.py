"""Standard input, as a file that can be read more than once."""

import functools
import io
import os
import shutil
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any, Literal

from ortkit.errors import InputError

NAMES = ("-", "/dev/stdin")


class StandardInput:
    """A copy in a file with no name, which even a killed job cannot leave behind.

    Readers look at a file's start several times, and at the end of Parquet or a workbook first.
    """

    name = "standard input"
    suffix = ""

    def __init__(self, stream: IO[bytes]) -> None:
        self._copy, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._copy.close)
        shutil.copyfileobj(stream, self._copy)
        self._copy.flush()

    def __str__(self) -> str:
        return self.name

    __fspath__ = __str__

    def stat(self) -> os.stat_result:
        return os.fstat(self._copy.fileno())

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        return io.BufferedReader(_Cursor(self))

    def read_at(self, position: int, size: int) -> bytes:
        with self._lock:
            self._copy.seek(position)
            return self._copy.read(size)


File = Path | StandardInput


class _Cursor(io.RawIOBase):
    def __init__(self, source: StandardInput) -> None:
        self._source, self._position = source, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._source.stat().st_size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._source.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def standard_input() -> StandardInput:
    """The same for each call, as samples may be read in several passes."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("'-' stands for standard input, but nothing is piped into it.")
    return _copy_of(sys.stdin.buffer)


_copy_of = functools.lru_cache(1)(StandardInput)
