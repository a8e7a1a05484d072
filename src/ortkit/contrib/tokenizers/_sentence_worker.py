"""A script that holds one BlingFire model and answers texts with their sentences, a line each.

Its argument is the library's path. The first message on standard input is the model; the rest
are texts. It imports only the standard library, so that it starts at once.
"""

import ctypes
import faulthandler
import sys
from typing import IO

_HEADER_BYTES = 8
_LEAST_SECONDS = 20
_SLOWEST_BYTES_PER_SECOND = 20_000


def send(stream: IO[bytes], message: bytes) -> None:
    rest = memoryview(len(message).to_bytes(_HEADER_BYTES, "little") + message)
    while rest:
        rest = rest[stream.write(rest) :]
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    return _read(stream, int.from_bytes(_read(stream, _HEADER_BYTES), "little"))


def _read(stream: IO[bytes], size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (part := stream.read(size - len(data))):
            raise EOFError
        data += part
    return bytes(data)


def _receive_work() -> bytes:
    """A damaged automaton can loop for ever, so each piece of work has a deadline."""
    faulthandler.cancel_dump_traceback_later()
    work = receive(sys.stdin.buffer)
    seconds = _LEAST_SECONDS + len(work) / _SLOWEST_BYTES_PER_SECOND
    faulthandler.dump_traceback_later(seconds, exit=True)
    return work


def _serve(path: str) -> None:
    if sys.platform != "win32":
        import resource
        import signal

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal's Ctrl-C is for the parent
    library = ctypes.CDLL(path)
    library.SetModel.restype = ctypes.c_void_p
    image = _receive_work()  # the model points into it
    model = ctypes.c_void_p(library.SetModel(image, len(image)))
    while model:
        text = _receive_work()
        lines = ctypes.create_string_buffer(2 * len(text) + 1)
        size = library.TextToSentencesWithModel(text, len(text), lines, len(lines), model)
        if not 0 <= size <= len(lines):
            return
        send(sys.stdout.buffer, lines.value)


if __name__ == "__main__":
    _serve(sys.argv[1])
