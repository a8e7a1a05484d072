"""Bars in a terminal: for a chart, and for progress."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ortkit._base.wording import printable

_WIDTH = 20
_EIGHTHS = " ▏▎▍▌▋▊▉█"


def bar(fraction: float, encoding: str | None = None) -> str:
    """Anything above zero shows."""
    eighths = max(round(fraction * _WIDTH * 8), fraction > 0)
    if not (encoding or sys.stdout.encoding or "").lower().startswith("utf"):
        return "#" * -(-eighths // 8)
    return (_EIGHTHS[8] * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip()


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None] | None]:
    """Yield what draws a label and a fraction on stderr, or None if that is no terminal.

    It starts no thread that would disturb a measurement, and leaves the cursor visible, as Ctrl-C
    may end the process without clearing up.
    """
    if not sys.stderr.isatty():
        yield None
        return
    width = shutil.get_terminal_size().columns - 1

    def write(line: str) -> None:
        print(f"\r{line[:width]:{width}}\r", end="", file=sys.stderr, flush=True)

    def draw(label: str, fraction: float) -> None:
        write(f"|{bar(fraction, sys.stderr.encoding):{_WIDTH}}| {fraction:4.0%} {printable(label)}")

    try:
        yield draw
    finally:
        write("")
