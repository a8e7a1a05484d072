"""What the HTML reports share. A page has no script and fetches nothing."""

from collections.abc import Mapping

from ortkit._base.display import escaped

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --ink: #1b2330; --soft: #5d6879;
  --line: #e3e7ed; --card: #f4f6f9 }
@media (prefers-color-scheme: dark) { :root { --page: #14181f; --ink: #e5e9f0; --soft: #98a3b4;
  --line: #2a313c; --card: #1d232c } }
body { max-width: 80rem; margin: 2.5rem auto; padding: 0 1.25rem; background: var(--page);
  color: var(--ink); font: 15px/1.45 system-ui, sans-serif }
h1 { margin: 0; font-size: 1.6rem; overflow-wrap: anywhere }
h2 { margin: 2.2rem 0 .5rem; font-size: 1.1rem }
p { margin: .3rem 0; color: var(--soft); overflow-wrap: anywhere }
dl { display: flex; flex-wrap: wrap; gap: .75rem; margin: 1.5rem 0 0 }
dl div { flex: 1 1 9rem; padding: .7rem 1rem; border-radius: 8px; background: var(--card) }
dt, th, small { color: var(--soft); font-size: .82rem; font-weight: 500 }
dd { margin: 0; font-size: 1.4rem; font-weight: 600; overflow-wrap: anywhere }
section { overflow-x: auto }
table { width: 100%; min-width: 50rem; border-collapse: collapse; table-layout: fixed }
th, td { padding: .3rem .5rem; border-bottom: 1px solid var(--line); text-align: left;
  overflow-wrap: anywhere; font-size: .88rem }
tbody tr:hover { background: var(--card) }
.number { width: 4.2rem; text-align: right; font-variant-numeric: tabular-nums }
.bar { height: .7rem; min-width: 1px; border-radius: 2px }
.p0 { background: #3b7ddd } .p1 { background: #e08a1e }
.p2 { background: #2aa583 } .p3 { background: #b565c9 }
summary { padding: .6rem .5rem; color: var(--soft); cursor: pointer }
footer { margin-top: 2rem; font-size: .82rem }
"""


def page(title: str, body: str, style: str) -> str:
    """`body` is markup already."""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escaped(title)}</title>
<style>{_STYLE}{style}</style>
{body}</html>
"""


def cards(figures: Mapping[str, str]) -> str:
    items = (f"<dt>{escaped(name)}</dt><dd>{escaped(text)}</dd>" for name, text in figures.items())
    return f"<dl>{''.join(f'<div>{item}</div>' for item in items)}</dl>"
