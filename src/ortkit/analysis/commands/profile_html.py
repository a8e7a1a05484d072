"""A profile as one page."""

from collections.abc import Iterable, Sequence

from ortkit._base.display import escaped
from ortkit._base.wording import duration, short_provider
from ortkit.analysis.commands.profile import Profile
from ortkit.analysis.page import cards, page
from ortkit.analysis.trace import NodeTime, OperatorTime, shapes_label

_FIRST_NODES = 25
_COLOURS = 4
_STYLE = """
th:nth-child(2) { width: 11.5rem } th:nth-child(3) { width: 4.5rem } th:last-child { width: 16% }
"""


def profile_page(profile: Profile, title: str) -> str:
    providers = ", ".join(map(short_provider, profile.providers))
    inputs = ", ".join(f"{name} {list(shape)}" for name, shape in profile.shapes.items())
    figures = {
        "One run, traced": duration(profile.run_seconds),
        "In nodes": duration(profile.node_seconds),
        "Nodes": f"{len(profile.nodes):,}",
        "Operator types": f"{len({each.op for each in profile.operators}):,}",
    }
    body = f"""<h1>{escaped(title)}</h1>
<p>ONNX Runtime {escaped(profile.runtime.version or "")} &middot; {escaped(providers)} &middot;
threads: {profile.threads} &middot; runs: {profile.runs:,}, after {profile.warmup:,} to warm up</p>
<p>Inputs: {escaped(inputs or "none")}</p>
{cards(figures)}
<h2>Time by operator type</h2>
{_table(("Operator", "Nodes"), (_row(each, profile) for each in profile.operators))}
<h2>Time by node</h2>
{_node_tables(profile)}
<footer><p>Times and calls are means for one run of the optimised graph; shares are of the time in
nodes. A control-flow node's time leaves out the nodes inside it. Written by ortkit.</p></footer>
"""
    return page(f"Profile of {title}", body, _STYLE)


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
        inside = f" <small>in {escaped(' > '.join(entry.inside))}</small>" if entry.inside else ""
        name = escaped(entry.name).replace("/", "/<wbr>")
        shapes = f"<br><small>{escaped(label)}</small>" if (label := shapes_label(entry)) else ""
        words, longest = [name + inside + shapes, escaped(entry.op)], profile.nodes[0].share
    else:
        words, longest = [escaped(entry.op), f"{entry.nodes:,}"], profile.operators[0].share
    words.append(escaped(short_provider(entry.provider)))
    numbers = (f"{entry.calls:,g}", duration(entry.seconds), f"{entry.share:.1%}")
    colour = [*profile.providers, entry.provider].index(entry.provider) % _COLOURS
    bar = f'<div class="bar p{colour}" style="width: {entry.share / (longest or 1):.1%}"></div>'
    cells = [f"<td>{word}</td>" for word in words]
    cells += [f'<td class="number">{number}</td>' for number in numbers]
    return f"<tr>{''.join(cells)}<td>{bar}</td></tr>\n"
