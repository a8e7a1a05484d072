"""``ortkit compare --samples``."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ortkit._base.destinations import check_destinations
from ortkit.cli import options
from ortkit.cli.terminal import Section, bar, progress_bar

if TYPE_CHECKING:
    from ortkit.analysis import ModelSpec, SampleComparison


def judge(
    sides: "Sequence[ModelSpec]",
    sources: list[str],
    columns: options.Repeated,
    read: Any,
    decoding: dict[str, Any],
    html: Path | None,
    **keywords: Any,
) -> "SampleComparison":
    from ortkit.analysis import compare_samples, write_report
    from ortkit.analysis.model_spec import model_files
    from ortkit.scoring.samples import sample_files

    a, b = sides
    if html:
        reading = [*model_files(a), *model_files(b), *sample_files(sources, read)]
        check_destinations(html, reading=reading)
    with progress_bar() as draw:

        def counted() -> Iterator[dict[str, Any]]:
            for count, feed in enumerate(options.samples(a, sources, columns, read, decoding), 1):
                if draw:
                    draw(f"sample {count:,}", None)
                yield feed

        result = compare_samples(a, b, counted(), **keywords)
    if html:
        write_report(result, html, title=Path(b.model).name)
    return result


def sections(
    result: "SampleComparison", top: int, speed: Sequence[tuple[str, str]]
) -> Iterator[Section]:
    from ortkit.analysis.commands.compare_html import lengths, output_rows

    yield "Outputs", output_rows(result.outputs)
    layers = result.layers[:top]
    rows: list[tuple[str, ...]] = [
        (each.node or each.value, each.label, f"{each.error:.3g}", bar(length))
        for each, length in zip(layers, lengths(layers), strict=True)
    ]
    if rest := result.layers[top:]:
        rows.append((f"{len(rest):,} more", "", f"{rest[0].error:.3g} at most"))
    yield (
        "Error that each layer adds",
        [("unknown", result.no_layers)] if result.no_layers else rows,
    )
    verdict = [("fails", failure) for failure in result.failures]
    if not verdict and result.limits:
        verdict = [("limits", "met")]
    yield "Result", [("samples", f"{result.samples:,}"), *verdict, *speed]
