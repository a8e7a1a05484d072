"""What a job read and wrote, as a table."""

from collections.abc import Iterator

from ortkit._base.display import Section, shows
from ortkit._base.wording import duration
from ortkit.scoring.job import ScoreSummary


@shows(ScoreSummary)
def sections(summary: ScoreSummary, bad_rows: str | None = None) -> Iterator[Section]:
    """`bad_rows` is the file that they went to, where that is known."""
    earlier = f", {summary.resumed_rows:,} of them earlier" if summary.resumed_rows else ""
    files = "1 file" if summary.input_files == 1 else f"{summary.input_files:,} files"
    aside = f"{summary.bad_rows:,}" + (f", in {bad_rows}" if bad_rows else "")
    rows = [
        ("input", f"{files}, {summary.input_bytes:,} bytes"),
        *(("decoded", each) for each in summary.decoded),
        ("output", summary.output),
        ("rows", f"{summary.rows:,}{earlier}"),
        *([("set aside", aside)] if bad_rows or summary.bad_rows else []),
        *([("truncated", f"{summary.truncated_rows:,}")] if summary.truncated_rows else []),
        *([("blank", f"{summary.blank_rows:,}, skipped")] if summary.blank_rows else []),
        *(("unseen", str(each)) for each in summary.unseen),
        *(("NaN", str(each)) for each in summary.nan_outputs),
        ("time", duration(summary.seconds)),
    ]
    yield "Scored", rows
