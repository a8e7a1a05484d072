"""Samples from tables, texts, pictures and sound: one to a row."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from ortkit.analysis.inputs.samples import Sample
from ortkit.scoring.feeds import Feeder, bad_row, wanted_columns
from ortkit.scoring.inputs import Misfit, match_columns
from ortkit.scoring.raw import Prepared, warn_of_truncation
from ortkit.scoring.reading import listing
from ortkit.scoring.reading.chunk import Chunk
from ortkit.scoring.reading.stdin import File
from ortkit.scoring.samples.wanted import Wanted


def from_tables(files: Sequence[File], wanted: Wanted) -> Iterator[Sample]:
    yield from from_rows(
        wanted.raw.tables(wanted.declared, files, wanted.read, wanted.columns), wanted
    )


def from_rows(data: Prepared, wanted: Wanted) -> Iterator[Sample]:
    model, truncated = wanted.declared, 0
    columns = match_columns(model, data.columns, data.dataset.resolve)
    feeder = Feeder(model, columns, data.decoders)
    kinds = wanted_columns(model, columns, data.decoders)
    with closing(data.dataset.chunks(kinds, (), set_aside=False)) as chunks:
        for chunk in chunks:
            for batch in feeder.batches(chunk, 1, in_order=True):
                row = int(batch.rows[0])
                if isinstance(batch, Misfit):
                    raise bad_row(chunk, row, batch).error(chunk.unit)
                truncated += batch.truncated is not None and bool(batch.truncated[0])
                # A copy, or a sample that is kept would keep its whole chunk.
                feed = feeder.layout.feed({name: each.copy() for name, each in batch.feed.items()})
                yield Sample(feed, _origin(chunk, row))
    warn_of_truncation(data.decoders, truncated)


def _origin(chunk: Chunk, row: int) -> str:
    if chunk.unit == listing.UNIT:
        return str(chunk.values[listing.PATH][row].as_py())
    return f"{chunk.file}, {chunk.unit} {chunk.lines[row]}"
