"""``ortkit compare --samples``."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ortkit._base.destinations import check_destinations
from ortkit.cli import options
from ortkit.cli.terminal import progress_bar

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
