"""The README's chart: the time of one call, as bars in plain SVG."""

from collections.abc import Iterator
from html import escape

from benchmarks.report import Figure, Table

# A column of the table, with its label and colour.
SERIES = {
    "Official": ("onnxruntime", "#d98324"),
    "`run(dict)`": ("ortkit run", "#6cb0ee"),
    "`function`": ("ortkit function", "#2673d0"),
    "Bare C": ("bare C loop", "#8b949e"),
}
WIDTH, MARGIN, BARS_LEFT, BARS_TOP, LONGEST_BAR = 720, 16, 190, 76, 440
BAR_STEP, BAR_HEIGHT, GROUP_STEP, LEGEND_STEP = 15, 12, 76, 130

# It has its own background, because a page's theme need not be the browser's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 }
.value { font-size: 12px }
.paper { fill: #ffffff }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .paper { fill: #0d1117 } }
"""
TITLE = "Time of one call, each model on its own scale (shorter is faster)"


def draw(microseconds: Table) -> str:
    height = BARS_TOP + GROUP_STEP * len(microseconds.rows)
    size = f'width="{WIDTH}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}">',
        f"<title>{TITLE}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="paper" {size} rx="6"/>',
        _text(MARGIN, 26, TITLE, "title"),
        *_legend(),
    ]
    for place, (model, row) in enumerate(microseconds.rows.items()):
        lines += _group(BARS_TOP + place * GROUP_STEP, model, row)
    return "\n".join([*lines, "</svg>", ""])


def _legend() -> Iterator[str]:
    for place, (label, colour) in enumerate(SERIES.values()):
        left = BARS_LEFT + place * LEGEND_STEP
        yield _bar(left, 46, BAR_HEIGHT, colour)
        yield _text(left + BAR_HEIGHT + 6, 57, label, "label")


def _group(top: int, model: str, row: dict[str, Figure]) -> Iterator[str]:
    yield _text(MARGIN, top + 2 * BAR_STEP + 3, model, "label")
    slowest = max(row[column].value for column in SERIES)
    for place, (column, (_, colour)) in enumerate(SERIES.items()):
        value, y = row[column].value, top + place * BAR_STEP
        length = round(LONGEST_BAR * value / slowest)
        yield _bar(BARS_LEFT, y, length, colour)
        yield _text(BARS_LEFT + length + 6, y + BAR_HEIGHT - 2, f"{Figure(value)} µs", "value")


def _bar(x: int, y: int, length: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length}" height="{BAR_HEIGHT}" fill="{colour}"/>'


def _text(x: int, y: int, text: str, kind: str) -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(text)}</text>'
