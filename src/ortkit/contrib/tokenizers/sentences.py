"""Sentence breaking with a compiled BlingFire automaton.

The library follows the offsets in a model unchecked, and a damaged one may fail only on some
text. So it runs in a child process, whose death is an error here.
"""

from __future__ import annotations

import codecs
import os
import struct
import subprocess
import weakref
import zlib
from contextlib import suppress
from typing import IO, cast

from ortkit._base.interpreter import python_for
from ortkit._base.wording import import_extra
from ortkit.contrib._kernels import Array, contrib_op, malformed, single, strings
from ortkit.contrib.tokenizers import _sentence_worker
from ortkit.errors import InputError

_OP = "BlingFireSentenceBreaker"
_MOST_IDLE_WORKERS = 4
_MOST_TEXT_BYTES = 2**29  # the library counts twice the text in a C int


@contrib_op(inputs=["string"], outputs=["string"], tokenizer=True)
class BlingFireSentenceBreaker:
    """The sentences of one text; one empty string if it has none."""

    def __init__(self, model: bytes, max_sentence: int = -1) -> None:
        package = import_extra("blingfire", extra="blingfire", purpose=_OP)
        _check_integrity(model)
        self._library: str = package.blingfire._name
        self._model = model
        self._idle: list[_Worker] = []
        self._split(b"One sentence. And another?")

    def __call__(self, text: Array) -> Array:
        try:
            data = single(text, "The text of BlingFireSentenceBreaker").encode()
        except UnicodeEncodeError:
            raise InputError("BlingFireSentenceBreaker needs text that is valid UTF-8.") from None
        if len(data) > _MOST_TEXT_BYTES:
            raise InputError("BlingFireSentenceBreaker takes at most 512 MiB of text.")
        if data == codecs.BOM_UTF8:  # the library fails on a text that is only this
            data = b""
        return strings(self._split(data).split("\n"))

    def _split(self, text: bytes) -> str:
        # A worker serves one run at a time, and is dropped if an exchange is cut short.
        try:
            worker = self._take_worker()
            lines = worker.ask(text).decode()
        except (EOFError, BrokenPipeError, UnicodeDecodeError):
            reason = "BlingFire failed on it. It must be a compiled sentence-breaking model."
            raise malformed(_OP, "model", reason) from None
        if len(self._idle) < _MOST_IDLE_WORKERS:
            self._idle.append(worker)
        return lines

    def _take_worker(self) -> _Worker:
        with suppress(IndexError):
            while not (worker := self._idle.pop()).usable():
                pass
            return worker
        return _Worker(self._library, self._model)


def _check_integrity(model: bytes) -> None:
    """A model lists the offsets of its sections. Most end in a size and a checksum of the rest."""
    count = int.from_bytes(model[:4], "little")
    if not 0 < count < len(model) // 4:
        raise malformed(_OP, "model", "it must hold a compiled model, not its path.")
    offsets = struct.unpack_from(f"<{count}I", model, 4)
    if max(offsets) >= len(model):
        raise malformed(_OP, "model", "it is cut short.")
    body, trailer = model[offsets[0] : offsets[-1]], model[offsets[-1] :]
    checksum = struct.pack("<3I", 0, len(body), zlib.crc32(body))
    if trailer[:8] == checksum[:8] and trailer[:12] != checksum:
        raise malformed(_OP, "model", "its checksum is wrong.")


class _Worker:
    def __init__(self, library: str, model: bytes) -> None:
        self._owner = os.getpid()
        self._process = process = subprocess.Popen(
            [python_for(_OP), "-I", "-S", _sentence_worker.__file__, library],
            bufsize=0,  # so that a forked copy has nothing to flush
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._requests = cast("IO[bytes]", process.stdin)
        self._answers = cast("IO[bytes]", process.stdout)
        weakref.finalize(self, _end, process, self._owner)
        _sentence_worker.send(self._requests, model)

    def usable(self) -> bool:
        """Not after a fork, which would mix two processes' messages, nor if it was ended."""
        return self._owner == os.getpid() and self._process.poll() is None

    def ask(self, text: bytes) -> bytes:
        _sentence_worker.send(self._requests, text)
        return _sentence_worker.receive(self._answers)


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    with process:  # closes the pipes, and waits if it is this process's child
        if owner == os.getpid():
            process.kill()
