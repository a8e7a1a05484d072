"""A profile as one page, which has no script and fetches nothing."""

import html
from collections.abc import Iterable, Sequence

from ortkit._base import checks
from ortkit._base.destinations import check_destinations, replacing
from ortkit._base.files import PathLike
from ortkit._base.wording import duration, printable, short_provider
from ortkit.analysis.commands.profile import Profile
from ortkit.analysis.trace import NodeTime, OperatorTime

_FIRST_NODES = 25
_COLOURS = 4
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
th:nth-child(2) { width: 11.5rem } th:nth-child(3) { width: 4.5rem } th:last-child { width: 16% }
.number { width: 4.2rem; text-align: right; font-variant-numeric: tabular-nums }
.bar { height: .7rem; min-width: 1px; border-radius: 2px }
.p0 { background: #3b7ddd } .p1 { background: #e08a1e }
.p2 { background: #2aa583 } .p3 { background: #b565c9 }
summary { padding: .6rem .5rem; color: var(--soft); cursor: pointer }
footer { margin-top: 2rem; font-size: .82rem }
"""


def write_report(profile: Profile, path: PathLike, *, title: str = "Model") -> None:
    """Write a profile as one HTML page."""
    page = _page(checks.instance_of(Profile)("profile", profile), checks.text("title", title))
    check_destinations(checks.path_text("path", path))
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _page(profile: Profile, title: str) -> str:
    providers = ", ".join(map(short_provider, profile.providers))
    inputs = ", ".join(f"{name} {list(shape)}" for name, shape in profile.shapes.items())
    cards = {
        "One run, traced": duration(profile.run_seconds),
        "In nodes": duration(profile.node_seconds),
        "Nodes": f"{len(profile.nodes):,}",
        "Operator types": f"{len({each.op for each in profile.operators}):,}",
    }
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Profile of {_text(title)}</title>
<style>{_STYLE}</style>
<h1>{_text(title)}</h1>
<p>ONNX Runtime {_text(profile.runtime.version or "")} &middot; {_text(providers)} &middot;
threads: {profile.threads} &middot; runs: {profile.runs:,}, after {profile.warmup:,} to warm up</p>
<p>Inputs: {_text(inputs or "none")}</p>
<dl>{"".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in cards.items())}</dl>
<h2>Time by operator type</h2>
{_table(("Operator", "Nodes"), (_row(each, profile) for each in profile.operators))}
<h2>Time by node</h2>
{_node_tables(profile)}
<footer><p>Times and calls are means for one run of the optimised graph; shares are of the time in
nodes. A control-flow node's time leaves out the nodes inside it. Written by ortkit.</p></footer>
</html>
"""


def _node_tables(profile: Profile) -> str:
    heads = ("Node", "Operator")
    rows = [_row(node, profile) for node in profile.nodes]
    first, rest = _table(heads, rows[:_FIRST_NODES]), rows[_FIRST_NODES:]
    if not rest:
        return first
    share = sum(node.share for node in profile.nodes[_FIRST_NODES:])
    summary = f"<summary>{len(rest):,} more, with {share:.1%} of the time</summary>"
    return f"{first}<details>{summary}{_table(heads, rest)}</details>"


def _table(heads: Sequence[str], rows: Iterable[str]) -> str:
    words = "".join(f"<th>{head}</th>" for head in (*heads, "Provider"))
    numbers = "".join(f'<th class="number">{head}</th>' for head in ("Calls", "Time", "Share"))
    head = f"<thead><tr>{words}{numbers}<th></th></tr></thead>"
    return f"<section><table>{head}<tbody>\n{''.join(rows)}</tbody></table></section>"


def _row(entry: NodeTime | OperatorTime, profile: Profile) -> str:
    if isinstance(entry, NodeTime):
        inside = f" <small>in {_text(' > '.join(entry.inside))}</small>" if entry.inside else ""
        name = _text(entry.name).replace("/", "/<wbr>")
        words, longest = [name + inside, _text(entry.op)], profile.nodes[0].share
    else:
        words, longest = [_text(entry.op), f"{entry.nodes:,}"], profile.operators[0].share
    words.append(_text(short_provider(entry.provider)))
    numbers = (f"{entry.calls:,g}", duration(entry.seconds), f"{entry.share:.1%}")
    colour = [*profile.providers, entry.provider].index(entry.provider) % _COLOURS
    bar = f'<div class="bar p{colour}" style="width: {entry.share / (longest or 1):.1%}"></div>'
    cells = [f"<td>{word}</td>" for word in words]
    cells += [f'<td class="number">{number}</td>' for number in numbers]
    return f"<tr>{''.join(cells)}<td>{bar}</td></tr>\n"


def _text(text: str) -> str:
    """Control and direction characters are spelled out, as they would reorder or hide text."""
    return html.escape(printable(text))
