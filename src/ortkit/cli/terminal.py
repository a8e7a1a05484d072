"""A command's terminal: results, bars and Ctrl-C.

Everything that reaches stdout goes through here, so that a model's text stays text.
"""

import dataclasses
import errno
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ortkit._base.display import BAR_WIDTH, Bar, Section
from ortkit._base.wording import printable

_UNLIMITED_WIDTH = 1_000_000
_INDENT = "  "
FAILED = 1


def print_result(result: object, sections: Iterable[Section], json: bool) -> None:
    """The result as JSON, or else its sections."""
    if json:
        print_json(result)
    else:
        print_sections(sections)


def print_sections(sections: Iterable[Section]) -> None:
    """Print each section that has rows, in aligned columns."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # A file or a pipe gets each row on one line.
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    blocks = []
    for title, rows in sections:
        table = Table.grid(padding=(0, 2))
        rows = list(rows)
        # All columns come first: one that is added later starts at the top, and shifts its cells.
        for column in range(max(map(len, rows), default=0)):
            table.add_column(style="" if column else "cyan", overflow="fold")
        for row in rows:
            table.add_row(*(Text(_text(cell)) for cell in row))  # Text is never read as markup
        if table.row_count:
            with console.capture() as capture:
                console.print(Text(printable(title), style="bold"), soft_wrap=True)
                # rich's own indent measures a table with an empty column one short, and wraps it.
                console.print(table, width=console.width - len(_INDENT))
            heading, *lines = capture.get().splitlines()
            blocks.append("\n".join([heading, *(f"{_INDENT}{line}".rstrip() for line in lines)]))
    _print("\n\n".join(blocks))


def _text(cell: str | Bar) -> str:
    return cell.drawn(sys.stdout.encoding) if isinstance(cell, Bar) else printable(cell)


def print_json(result: object) -> None:
    import json

    from ortkit.analysis.files import to_json

    def scalar(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            fields = dataclasses.fields(value)
            return to_json({each.name: getattr(value, each.name) for each in fields}, scalar)
        if isinstance(value, str | Path):
            value = str(value).encode(errors="backslashreplace")  # lone surrogates
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value

    _print(json.dumps(to_json(result, scalar), indent=2, allow_nan=False))


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        if os.name == "nt" and error.errno == errno.EINVAL:  # its word for a closed pipe
            raise BrokenPipeError from None
        raise


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None] | None]:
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

    def draw(label: str, fraction: float | None) -> None:
        if fraction is not None:
            bar = Bar(fraction).drawn(sys.stderr.encoding)
            label = f"|{bar:{BAR_WIDTH}}| {fraction:4.0%} {label}"
        write(printable(label))

    try:
        yield draw
    finally:
        write("")


@contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """Let Ctrl-C end the process at once, for work that leaves nothing to clean up.

    Python's own handler would wait until the engine returns.
    """
    previous = signal.getsignal(signal.SIGINT)
    if previous is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
