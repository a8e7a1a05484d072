"""The README's chart: the gain on tree ensembles, as bars in plain SVG."""

from collections.abc import Iterator
from html import escape

from benchmarks.report import Figure, Table

# A column of the table, with its colour.
SERIES = {"1 row": "#a8cff5", "100 rows": "#6cb0ee", "10,000 rows": "#2673d0"}
WIDTH, MARGIN, BARS_LEFT, BARS_TOP, LONGEST_BAR = 720, 16, 280, 72, 380
BAR_STEP, BAR_HEIGHT, GROUP_STEP, LEGEND_STEP = 12, 10, 44, 110

# It has its own background, because a page's theme need not be the browser's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 }
.value { font-size: 11px }
.paper { fill: #ffffff }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .paper { fill: #0d1117 } }
"""
TITLE = "How many times as fast as onnxruntime, on one thread, with the same results"


def draw(gains: Table) -> str:
    height = BARS_TOP + GROUP_STEP * len(gains.rows)
    size = f'width="{WIDTH}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}">',
        f"<title>{TITLE}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="paper" {size} rx="6"/>',
        _text(MARGIN, 26, TITLE, "title"),
        *_legend(),
    ]
    greatest = max(row[column].value for row in gains.rows.values() for column in SERIES)
    for place, (model, row) in enumerate(gains.rows.items()):
        lines += _group(BARS_TOP + place * GROUP_STEP, model, row, greatest)
    return "\n".join([*lines, "</svg>", ""])


def _legend() -> Iterator[str]:
    for place, (label, colour) in enumerate(SERIES.items()):
        left = BARS_LEFT + place * LEGEND_STEP
        yield _bar(left, 46, BAR_HEIGHT, colour)
        yield _text(left + BAR_HEIGHT + 6, 55, label, "label")


def _group(top: int, model: str, row: dict[str, Figure], greatest: float) -> Iterator[str]:
    yield _text(MARGIN, top + BAR_STEP + BAR_HEIGHT, model, "label")
    for place, (column, colour) in enumerate(SERIES.items()):
        value, y = row[column].value, top + place * BAR_STEP
        length = round(LONGEST_BAR * value / greatest)
        yield _bar(BARS_LEFT, y, length, colour)
        yield _text(BARS_LEFT + length + 6, y + BAR_HEIGHT - 1, str(Figure(value)), "value")


def _bar(x: int, y: int, length: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length}" height="{BAR_HEIGHT}" fill="{colour}"/>'


def _text(x: int, y: int, text: str, kind: str) -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(text)}</text>'
