"""A comparison over samples as one page."""

import math
from collections.abc import Iterable, Mapping, Sequence

from ortkit._base.display import escaped
from ortkit.analysis.commands.compare_samples import SampleComparison
from ortkit.analysis.fidelity import Fidelity
from ortkit.analysis.layers import Layer
from ortkit.analysis.page import cards, page

_FIRST_LAYERS = 25
_STYLE = """
svg { display: block; width: 100%; height: 13rem; border-bottom: 1px solid var(--soft) }
rect { fill: #3b7ddd } rect.worst { fill: #e08a1e } rect:hover { fill: var(--ink) }
.layers th:first-child { width: 45% } .layers th:nth-child(3) { width: 6rem }
"""


def comparison_page(result: SampleComparison, title: str) -> str:
    figures = {"Samples": f"{result.samples:,}"}
    if result.limits or result.failures:
        figures["Limits"] = "met" if result.agree else "not met"
    if result.speedup:
        figures["Speed"] = f"{result.speedup:.2f}x"
    heads, *rows = output_rows(result.outputs)
    body = f"""<h1>{escaped(title)}</h1>
<p>{escaped(result.b.source)} against {escaped(result.a.source)}</p>
{cards(figures)}
{"".join(f"<p>Fails: {escaped(failure)}</p>" for failure in result.failures)}
<h2>Outputs</h2>
{_table(heads, (map(escaped, row) for row in rows))}
{_layers(result)}
<footer><p>An error is the L2 norm of the difference over that of the reference. A layer's is
measured on the inputs that it got, so it leaves out what earlier layers added. Written by
ortkit.</p></footer>
"""
    return page(f"Comparison of {title}", body, _STYLE)


def output_rows(outputs: Mapping[str, Fidelity]) -> list[tuple[str, ...]]:
    """The headings, then each output's figures."""
    heads = ("worst error", "mean error", "worst cosine", "mean cosine", "SQNR", "same top-1")
    forms = ("{:.3g}", "{:.3g}", "{:.5f}", "{:.5f}", "{:.1f} dB", "{:.2%}", "{}")
    rows: list[tuple[str, ...]] = [("", *heads, "worst sample")]
    for name, found in outputs.items():
        errors = found.max_error, found.mean_error, found.min_cosine, found.mean_cosine
        figures = zip(
            forms, (*errors, found.sqnr, found.agreement, found.worst_sample), strict=True
        )
        rows.append((name, *("-" if x is None else form.format(x) for form, x in figures)))
    return rows


def lengths(layers: Sequence[Layer]) -> list[float]:
    """Of their bars, up to 1."""
    longest = max((each.error for each in layers if each.error < math.inf), default=0) or 1
    return [min(each.error / longest, 1) for each in layers]


def _layers(result: SampleComparison) -> str:
    heading = "<h2>Error that each layer adds</h2>"
    if not result.layers:
        return f"{heading}<p>{escaped(result.no_layers)}</p>" if result.no_layers else ""
    heads = ("Node", "Operator", "Error", "")
    rows = [
        (
            escaped(each.node or each.value).replace("/", "/<wbr>"),
            escaped(each.label),
            f"{each.error:.3g}",
            f'<div class="bar p0" style="width: {length:.1%}"></div>',
        )
        for each, length in zip(result.layers, lengths(result.layers), strict=True)
    ]
    tables = _table(heads, rows[:_FIRST_LAYERS])
    if rest := rows[_FIRST_LAYERS:]:
        tables += f"<details><summary>{len(rest):,} more</summary>{_table(heads, rest)}</details>"
    return f'{heading}{_picture(result.layers)}<div class="layers">{tables}</div>'


def _picture(ranked: Sequence[Layer]) -> str:
    """A column for each layer, in the graph's order."""
    layers = sorted(ranked, key=lambda each: each.position)
    columns = []
    for x, (each, length) in enumerate(zip(layers, lengths(layers), strict=True)):
        kind = ' class="worst"' if each is ranked[0] else ""
        tip = escaped(f"{each.node or each.value} ({each.label}): {each.error:.3g}")
        place = f'x="{x + 0.1}" y="{1 - length:.4f}" width="0.8" height="{length:.4f}"'
        columns.append(f"<rect{kind} {place}><title>{tip}</title></rect>")
    caption = f"From the inputs to the outputs. The tallest is {ranked[0].error:.3g}."
    box = f'viewBox="0 0 {len(layers)} 1" preserveAspectRatio="none"'
    return f'<svg {box} role="img" aria-label="{caption}">{"".join(columns)}</svg><p>{caption}</p>'


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells are markup already."""
    head = "".join(f"<th>{each}</th>" for each in heads)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in rows)
    return (
        f"<section><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></section>"
    )
