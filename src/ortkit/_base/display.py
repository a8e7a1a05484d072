"""Results as titled tables. The command prints them, and a notebook shows the same ones as HTML."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ortkit._base.wording import printable

BAR_WIDTH = 20
_EIGHTHS = " ▏▎▍▌▋▊▉█"
_MOST_ROWS = 100
_LONGEST_CELL = 1000
# A notebook would otherwise typeset whatever a model has between two dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


class Bar(NamedTuple):
    """A cell that is drawn, `fraction` of the full width long."""

    fraction: float

    def drawn(self, encoding: str | None = "utf-8") -> str:
        """Anything above zero shows."""
        eighths = max(round(self.fraction * BAR_WIDTH * 8), self.fraction > 0)
        if not (encoding or "").lower().startswith("utf"):
            return "#" * -(-eighths // 8)
        return (_EIGHTHS[8] * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip()


Row = Sequence[str | Bar]
Section = tuple[str, Iterable[Row]]
"""A title, and rows of plain text. A section with no rows is not shown."""
Sections = TypeVar("Sections", bound=Callable[..., Iterable[Section]])


def shows(kind: type) -> Callable[[Sections], Sections]:
    """Have a notebook show each `kind` as the sections that the decorated function makes of it."""

    def register(sections: Sections) -> Sections:
        def _repr_html_(self: object) -> str:
            return as_html(sections(self))

        kind._repr_html_ = _repr_html_  # type: ignore[attr-defined]
        return sections

    return register


def as_html(sections: Iterable[Section]) -> str:
    """A fragment that takes its fonts and colours from the notebook."""
    tables = (_table(title, listed) for title, rows in sections if (listed := list(rows)))
    return f'<div class="{_NO_MATH}">\n{"".join(tables)}</div>'


def _table(title: str, rows: list[Row]) -> str:
    if (rest := len(rows) - _MOST_ROWS) > 1:
        rows = [*rows[:_MOST_ROWS], (f"{rest:,} more",)]
    width = max(map(len, rows))
    body = "".join(
        f"<tr>{''.join(map(_cell, row))}{'<td></td>' * (width - len(row))}</tr>\n" for row in rows
    )
    head = f'<tr><th colspan="{width}" style="text-align: left">{escaped(title)}</th></tr>'
    return f'<table style="margin: 0 0 1em"><thead>{head}</thead><tbody>\n{body}</tbody></table>\n'


def _cell(cell: str | Bar) -> str:
    if isinstance(cell, Bar):
        style = "text-align: left; white-space: pre; font-family: monospace; color: #3b7ddd"
        return f'<td style="{style}">{cell.drawn()}</td>'
    text = cell if len(cell) <= _LONGEST_CELL else f"{cell[:_LONGEST_CELL]}..."
    return f'<td style="text-align: left">{escaped(text)}</td>'


def escaped(text: str) -> str:
    """For HTML. Control and direction characters are spelled out: they reorder or hide text."""
    import html

    return html.escape(printable(text))


def setting_label(setting: Mapping[str, Any]) -> str:
    """Such as ``threads=2 dims=(batch=1)``."""

    def shown(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"({setting_label(value)})"
        return ",".join(value) if isinstance(value, list) else str(value)

    return " ".join(f"{name}={shown(value)}" for name, value in setting.items())
