"""Comparisons as tables."""

from collections.abc import Iterator

from ortkit._base.display import Bar, Row, Section, shows
from ortkit._base.wording import duration, short_provider
from ortkit.analysis.agreement import Agreement, Difference
from ortkit.analysis.commands.compare import Comparison, Divergence, Side
from ortkit.analysis.commands.compare_html import lengths, output_rows
from ortkit.analysis.commands.compare_samples import SampleComparison


@shows(Comparison)
def sections(result: Comparison) -> Iterator[Section]:
    yield _compared(result)
    yield from _outputs(result)
    if result.divergence:
        yield from _divergence(result.divergence)
    elif result.no_divergence:
        yield "First node that diverges", [("not found", result.no_divergence)]
    rows = [("outputs", "agree" if result.agree else "differ"), *_speed(result)]
    if result.generated:
        rows.append(("made up", ", ".join(result.generated)))
    yield "Result", rows


@shows(Agreement)
def _outputs(result: Agreement | Comparison) -> Iterator[Section]:
    yield "Outputs", [(name, *verdict(found)) for name, found in result.outputs.items()]


@shows(Divergence)
def _divergence(node: Divergence) -> Iterator[Section]:
    rows = [
        ("node", f"{node.node or '(unnamed)'}: {node.op}, at position {node.position}"),
        ("value", node.value),
        verdict(node.difference) if node.difference else ("differs", "only when it is fused"),
    ]
    yield "First node that diverges", rows


@shows(SampleComparison)
def sample_sections(result: SampleComparison, top: int = 10) -> Iterator[Section]:
    yield _compared(result)
    yield "Outputs", output_rows(result.outputs)
    layers = result.layers[:top]
    rows: list[Row] = [
        (each.node or each.value, each.label, f"{each.error:.3g}", Bar(length))
        for each, length in zip(layers, lengths(layers), strict=True)
    ]
    if rest := result.layers[top:]:
        rows.append((f"{len(rest):,} more", "", f"{rest[0].error:.3g} at most"))
    yield (
        "Error that each layer adds",
        [("unknown", result.no_layers)] if result.no_layers else rows,
    )
    met = [("fails", failure) for failure in result.failures]
    if not met and result.limits:
        met = [("limits", "met")]
    yield "Result", [("samples", f"{result.samples:,}"), *met, *_speed(result)]


def _compared(result: Comparison | SampleComparison) -> Section:
    return "Compared", [("A", *_side(result.a)), ("B", *_side(result.b))]


def _speed(result: Comparison | SampleComparison) -> list[tuple[str, str]]:
    if not (result.speedup and result.speedup_quartiles):
        return []
    ratio, word = max((result.speedup, "faster"), (1 / result.speedup, "slower"))
    low, high = result.speedup_quartiles
    doubt = ", within the noise" if low <= 1 <= high else ""
    return [("speed", f"B is {ratio:.2f}x {word}{doubt}")]


def _side(side: Side) -> tuple[str, ...]:
    if side.runtime is None:
        return (side.source,)
    providers = "+".join(map(short_provider, side.providers))
    setup = f"{side.runtime.version}, {providers}, optimize {side.optimize}, threads {side.threads}"
    setup += ", fast trees" if side.fast_trees else ""
    return side.source, setup, duration(side.seconds) if side.seconds else ""


def verdict(found: Difference) -> tuple[str, str]:
    errors = f"max error {found.max_error:.3g}, mean {found.mean_error:.3g}"
    if found.agree or found.problem:
        return "agrees" if found.agree else "differs", found.problem or errors
    b, a = (f"{v:.6g}" if isinstance(v, float) else f"{v!r:.40}" for v in found.worst_values or ())
    worst = f"at {list(found.worst or ())} A has {a} and B {b}"
    count = f"in {found.mismatches:,} of {found.count:,} values"
    is_text = any(isinstance(value, str | bytes) for value in found.worst_values or ())
    return "differs", "; ".join([count, worst] if is_text else [count, errors, worst])
