"""Everything that reaches stdout goes through here, so that a model's text stays text."""

import dataclasses
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ortkit._base.wording import printable

Section = tuple[str, Iterable[Sequence[str]]]
"""A title, and rows of cells."""

_UNLIMITED_WIDTH = 1_000_000


def print_sections(sections: Iterable[Section]) -> None:
    """Print each section that has rows, in aligned columns."""
    from rich.console import Console
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text

    # A file or a pipe gets each row on one line.
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    blocks = []
    for title, rows in sections:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="cyan", overflow="fold")
        for row in rows:
            while len(table.columns) < len(row):
                table.add_column(overflow="fold")
            table.add_row(*(Text(printable(cell)) for cell in row))  # Text is never read as markup
        if table.row_count:
            with console.capture() as capture:
                console.print(Text(printable(title), style="bold"))
                console.print(Padding.indent(table, 2))
            blocks.append("\n".join(line.rstrip() for line in capture.get().splitlines()))
    print("\n\n".join(blocks), flush=True)


def print_json(result: object) -> None:
    import json

    print(json.dumps(_plain(result), indent=2, allow_nan=False), flush=True)


def _plain(value: object) -> Any:
    """Reduce a result to what every JSON parser accepts."""
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # lone surrogates
    return value
