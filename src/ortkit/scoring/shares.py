"""Sharing a job out among workers that read and write for themselves.

They survey the files, and the driver cuts the rows into shares. A worker scores a share into a
draft of a part. The driver adopts the drafts in order, so the folder is always one that any engine
can resume. Rows are numbered from 0 through the whole data set, good and bad.
"""

import itertools
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from ortkit._base.files import PathLike, sha256_of, stamp
from ortkit.errors import FailError, InputError
from ortkit.scoring.parts import Draft, Part, Parts
from ortkit.scoring.reading.chunk import Chunk
from ortkit.scoring.reading.dataset import Dataset, Reading, Source
from ortkit.scoring.reading.pieces import Piece, Stretch
from ortkit.scoring.reading.request import Request
from ortkit.scoring.reading.survey import Survey, survey
from ortkit.scoring.scorer import Scorer, Task
from ortkit.scoring.writers import Target

_SHARES_FOR_A_WORKER = 8  # at least, so that all finish at about the same time
_MOST_FILES_AT_ONCE = 256

Stretches = list[tuple[int, Stretch]]
"""Each with the number of its first row."""


class Place(Protocol):
    """What a worker has."""

    task: Task
    cursor: "Cursor"

    @property
    def scorer(self) -> Scorer: ...


class Workers(Protocol):
    def __len__(self) -> int: ...

    def on_each(self, function: Callable[[Place, Any], Any], item: Any) -> list[Any]: ...

    def map(
        self, function: Callable[[Place, Any], Any], items: Iterable[Any], *, queued: int = 1
    ) -> Generator[Any, None, None]: ...


class Share(NamedTuple):
    """The chunks whose first row to do is in a range. So the chunks are those of one process."""

    start: int
    stop: int
    stretches: Stretches


def see_the_files(workers: Workers, dataset: Dataset, output: Target) -> bool:
    """Whether every worker finds the same inputs, and a file that is put beside the output."""
    with tempfile.NamedTemporaryFile(prefix=".ortkit-", dir=output.path.parent) as marker:
        paths = [marker.name, *(os.fspath(path) for path in dataset.files)]
        own = _stamps(None, paths)
        return all(found == own for found in workers.on_each(_stamps, paths))


def _stamps(_: Place | None, paths: list[str]) -> list[tuple[int, int] | None]:
    return [stamp(os.stat(path)) if os.path.exists(path) else None for path in paths]


def digests(workers: Workers, files: Sequence[PathLike]) -> Iterator[str]:
    step = max(1, min(_MOST_FILES_AT_ONCE, len(files) // (len(workers) * _SHARES_FOR_A_WORKER)))
    groups = (files[start : start + step] for start in range(0, len(files), step))
    return itertools.chain.from_iterable(workers.map(_digests, groups))


def _digests(_: Place, files: Sequence[PathLike]) -> list[str]:
    return list(map(sha256_of, files))


def score_in_shares(
    workers: Workers,
    dataset: Dataset,
    reading: Reading,
    task: Task,
    parts: Parts,
    progress: Callable[[int, float], None] | None,
) -> tuple[int, pa.Table | None]:
    """Returns how many rows were blank, and a result with no rows if any chunk was scored."""
    stretches, total, blank, error = _surveyed(workers, dataset, reading.request)
    done, empty = parts.tally.rows + parts.tally.bad_rows, None
    rows = min(parts.part_rows, (total - done) / (len(workers) * _SHARES_FOR_A_WORKER))
    shares = _shares(stretches, done, total, rows, task.chunk_rows)
    job = _Job(reading, parts.drafting, done)
    with closing(workers.map(job.score, shares)) as results:
        for first, draft, columns in results:
            if first is not None:
                if first != done:
                    raise _changed()
                parts.adopt(draft)
                done, empty = parts.tally.rows + parts.tally.bad_rows, columns
                if progress:
                    progress(parts.tally.rows, done / total)
    if error:
        raise error
    if done != total:
        raise _changed()
    return blank, empty


def _changed() -> FailError:
    return FailError("The workers found other rows than were counted. Has the input changed?")


def _surveyed(
    workers: Workers, dataset: Dataset, request: Request
) -> tuple[Stretches, int, int, InputError | None]:
    """The stretches, their rows, the blank rows, and the error that follows them."""
    stretches, total, blank = [], 0, 0
    with closing(workers.map(partial(_survey, request), dataset.sources)) as surveys:
        for found in surveys:
            for stretch in found.stretches:
                if rows := sum(stretch.sizes):
                    stretches.append((total, stretch))
                total += rows
            blank += found.blank
            if found.error:
                return stretches, total, blank, found.error
    return stretches, total, blank, None


def _survey(request: Request, _: Place, source: Source) -> Survey:
    return survey(source, request)


def _shares(
    stretches: Stretches, done: int, total: int, rows: float, chunk_rows: int | None
) -> Iterator[Share]:
    """Each ends with the first chunk that brings it to so many rows."""
    start, own = done, Stretches()
    for first, stretch in stretches:
        for end in _chunk_ends(first, stretch.sizes, chunk_rows):
            if end <= start:
                continue
            if not own or own[-1][0] != first:
                own.append((first, stretch))
            if end - start >= rows or end == total:
                yield Share(start, end, own)
                start, own = end, []


def _chunk_ends(first: int, sizes: list[int], chunk_rows: int | None) -> Iterator[int]:
    for size in filter(None, sizes):
        yield from range(first + (chunk_rows or size), first + size, chunk_rows or size)
        yield (first := first + size)


class Cursor:
    """A worker's place in a stretch, so that it does not start again for its next share."""

    def __init__(self) -> None:
        self._first = self._at = -1
        self._pieces: Iterator[Piece] = iter(())
        self._piece: Piece | None = None

    def pieces(self, first: int, stretch: Stretch, share: Share) -> Iterator[tuple[int, Piece]]:
        """Those that have rows of the share, each with the number of its first."""
        if first != self._first or self._at > share.start:
            self._first, self._at = first, first
            self._pieces, self._piece = iter(stretch.pieces()), None
        stop = min(share.stop, first + sum(stretch.sizes))
        while self._at < stop:
            if (piece := self._piece or next(self._pieces, None)) is None:
                raise _changed()
            self._piece, end = piece, self._at + piece.rows
            if piece.rows and end > share.start:
                yield self._at, piece
            if end > stop:  # the next share goes on in it
                return
            self._piece, self._at = None, end


@dataclass(frozen=True)
class _Job:
    reading: Reading
    drafting: Callable[[ExitStack], Part]
    done: int
    """The rows of earlier attempts."""

    def score(self, place: Place, share: Share) -> tuple[int | None, Draft, pa.Table | None]:
        """The number of the first row, if the share has one; its part; and that part's columns."""
        first = empty = None
        with ExitStack() as stack:
            part = self.drafting(stack)
            for at, chunk in self._chunks(place, share):
                part.add(scored := place.scorer(chunk))
                first, empty = at if first is None else first, scored.table.schema.empty_table()
        return first, part.draft(), empty

    def _chunks(self, place: Place, share: Share) -> Iterator[tuple[int, Chunk]]:
        for first, stretch in share.stretches:
            for at, piece in place.cursor.pieces(first, stretch, share):
                for chunk in place.task.cut([self.reading.finished(piece.read())]):
                    start, at = max(at, self.done), at + chunk.rows
                    if share.start <= start < min(at, share.stop):
                        skipped = chunk.rows - (at - start)
                        yield start, chunk.after(skipped) if skipped else chunk
