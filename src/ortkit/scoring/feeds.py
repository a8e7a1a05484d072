"""From the rows of a chunk to batches for the model. Scoring and samples both come this way."""

import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit.errors import OptionError
from ortkit.rows.layout import BatchLayout
from ortkit.scoring.decoders import Decoded, Decoder, TextDecoder
from ortkit.scoring.inputs import (
    Cells,
    Matched,
    Misfit,
    Rows,
    gather,
    naming_columns,
    row_type,
    wanted_kinds,
)
from ortkit.scoring.reading import listing
from ortkit.scoring.reading.chunk import BadRow, Chunk
from ortkit.scoring.reading.request import Kind

Feed = dict[str, NDArray[Any]]
_Cells = Mapping[str, list[Cells]]

# A batch holds this many input values. A row of tokens or pixels costs a network far more memory
# than a row of features costs a tree, so lists get few rows.
_BATCH_VALUES = 2**16
_VALUES_PER_INPUT = 256  # a run costs some time for each input, however few its rows
_MOST_ROWS = 8192
_MOST_LIST_ROWS = 64
_BATCH_TOKENS = 512  # for a thread: with more, a layer's values no longer fit its cache
_MOST_THREADS, _THREADS_OF_A_DEVICE = 8, 32
_MOST_WAITING_BYTES = 32 << 20


class Batch(NamedTuple):
    feed: Feed
    """With the rows along the first axis."""
    rows: Rows
    truncated: NDArray[np.bool_] | None = None

    def part(self, part: slice) -> "Batch":
        feed = {name: tensor[part] for name, tensor in self.feed.items()}
        return Batch(
            feed, self.rows[part], None if self.truncated is None else self.truncated[part]
        )


class Feeder:
    """Rows of different shapes never share a batch: padding them could change the results."""

    def __init__(
        self, session: ortkit.Session, columns: Matched, decoders: Sequence[Decoder]
    ) -> None:
        self._columns, self._decoders = columns, decoders
        self._types = {name: row_type(session, name) for name in columns}
        self.plain = _plain_columns(columns, decoders)
        self._tokens = next((d.step.ids for d in decoders if isinstance(d, TextDecoder)), None)
        on_cpu = len(session.providers) == 1
        self._threads = min(session.threads, _MOST_THREADS) if on_cpu else _THREADS_OF_A_DEVICE
        self.layout = BatchLayout(self._types, session.outputs)

    def batches(
        self, chunk: Chunk, size: int | None, *, in_order: bool = False
    ) -> Generator[Batch | Misfit, None, None]:
        """Each row is in one batch, or in one misfit or more. `in_order` needs a `size` of 1."""
        values = chunk.values
        if not values.num_rows:
            return
        cells = {
            name: [Cells(column, values[column], self._types[name].dtype) for column in columns]
            for name, columns in self.plain.items()
        }
        every = [each for group in cells.values() for each in group]
        fit = np.ones(values.num_rows, bool)
        for misfit in sorted((m for c in every for m in c.misfits), key=lambda m: m.rows[0]):
            fit[misfit.rows] = False
            yield misfit
        sizes = [size for each in every for size in each.sizes]
        if self._decoders:
            yield from self._decoded(chunk, cells, np.flatnonzero(fit), sizes, size)
            return
        for rows in _of_one_shape(np.flatnonzero(fit), sizes, in_order):
            batch = self._gathered(cells, Batch({}, rows))
            if isinstance(batch, Misfit):
                yield batch
                continue
            width = sum(tensor[:1].size for tensor in batch.feed.values())
            step = size or _usual_size(width, len(batch.feed), lists=bool(sizes))
            for start in range(0, len(rows), step):
                yield batch.part(slice(start, start + step))

    def _gathered(self, cells: _Cells, batch: Batch) -> Batch | Misfit:
        """With the inputs that take their columns as they are."""
        feed = dict(batch.feed)
        for name, group in cells.items():
            tensor = gather(group, batch.rows, self._types[name], self.layout.row_types[name])
            if not isinstance(tensor, str):
                feed[name] = tensor
            elif any(each.sizes for each in group):
                return Misfit(batch.rows, ",".join(self._columns[name]), tensor)
            else:  # no row is to blame, as all have this shape
                raise OptionError(
                    f"The columns for the input {name!r} do not fit: {tensor}. "
                    + naming_columns(name)
                )
        return batch._replace(feed=feed)

    def _decoded(
        self, chunk: Chunk, cells: _Cells, rows: Rows, sizes: list[Rows], size: int | None
    ) -> Iterator[Batch | Misfit]:
        """A row waits until there are enough of its shape, or too many bytes of all shapes."""
        waiting: dict[object, dict[int, Decoded]] = {}
        held = 0
        with closing(self._decoded_rows(chunk, rows)) as outcomes:
            for row, outcome in outcomes:
                if isinstance(outcome, Misfit):
                    yield outcome
                    continue
                arrays = outcome.arrays
                shape = *(each.shape for each in arrays.values()), *(each[row] for each in sizes)
                group = waiting.setdefault(shape, {})
                group[row] = outcome
                weight = sum(each.nbytes for each in arrays.values())
                held += weight
                if len(group) >= (size or self._usual_decoded_size(arrays)):
                    held -= weight * len(group)
                    yield self._gathered(cells, _stacked(waiting.pop(shape)))
                elif held > _MOST_WAITING_BYTES and len(waiting) > 1:
                    yield from (self._gathered(cells, _stacked(each)) for each in waiting.values())
                    waiting, held = {}, 0
        yield from (self._gathered(cells, _stacked(each)) for each in waiting.values())

    def _usual_decoded_size(self, arrays: Feed) -> int:
        """Enough to keep all threads busy."""
        sizes = [
            _MOST_LIST_ROWS,
            _BATCH_VALUES * self._threads // sum(map(np.size, arrays.values())),
        ]
        if self._tokens:
            sizes.append(_BATCH_TOKENS * self._threads // arrays[self._tokens].size)
        return max(1, min(sizes))

    def _decoded_rows(
        self, chunk: Chunk, rows: Rows
    ) -> Generator[tuple[int, Decoded | Misfit], None, None]:
        sources = [self._columns[decoder.inputs[0]] for decoder in self._decoders]
        texts = {name: chunk.values[name].to_pylist() for names in sources for name in names}
        faults = {
            row: Misfit(np.array([row]), name, reason)
            for name, column in texts.items()
            for row in rows.tolist()
            if (reason := _fault(column[row]))
        }
        yield from sorted(faults.items())
        sound = [row for row in rows.tolist() if row not in faults]
        with ExitStack() as stack:
            streams = [
                stack.enter_context(
                    closing(
                        decoder.decode([tuple(texts[n][r] for n in names) for r in sound], chunk)
                    )
                )
                for decoder, names in zip(self._decoders, sources, strict=True)
            ]
            for row, *outcomes in zip(sound, *streams, strict=True):
                yield row, _merged(row, outcomes, sources)


def wanted_columns(
    session: ortkit.Session, columns: Matched, decoders: Sequence[Decoder]
) -> dict[str, Kind]:
    """How to read each column."""
    wanted = wanted_kinds(session, _plain_columns(columns, decoders))
    for column in (each for decoder in decoders for each in columns[decoder.inputs[0]]):
        if wanted.setdefault(column, "string") != "string":
            raise OptionError(f"The column {column!r} cannot be both text and numbers.")
    return wanted


def bad_row(chunk: Chunk, row: int, misfit: Misfit) -> BadRow:
    cells: dict[str, Any] = {}
    for table in (chunk.values, chunk.kept):
        cells |= {name: table[name][row].as_py() for name in table.column_names}
    line = int(chunk.lines[row])
    if chunk.unit == listing.UNIT:
        return BadRow(cells[listing.PATH], line, None, misfit.reason, "")
    text = json.dumps(cells, ensure_ascii=False, default=str)
    return BadRow(chunk.file, line, misfit.column, misfit.reason, text)


def _plain_columns(columns: Matched, decoders: Sequence[Decoder]) -> Matched:
    """Those of the inputs that no decoder feeds."""
    decoded = {name for decoder in decoders for name in decoder.inputs}
    return {name: each for name, each in columns.items() if name not in decoded}


def _fault(cell: object) -> str | None:
    if isinstance(cell, str):
        return None
    return "a value is missing" if cell is None else "expected one text, and found a list"


def _merged(
    row: int, outcomes: Sequence[Decoded | str], sources: Sequence[Sequence[str]]
) -> Decoded | Misfit:
    arrays, truncated = {}, False
    for outcome, columns in zip(outcomes, sources, strict=True):
        if isinstance(outcome, str):
            return Misfit(np.array([row]), ",".join(columns), outcome)
        arrays.update(outcome.arrays)
        truncated |= outcome.truncated
    return Decoded(arrays, truncated)


def _stacked(group: Mapping[int, Decoded]) -> Batch:
    rows = list(group.values())
    feed = {name: np.array([each.arrays[name] for each in rows]) for name in rows[0].arrays}
    return Batch(feed, np.array(list(group)), np.array([each.truncated for each in rows]))


def _usual_size(width: int, inputs: int, *, lists: bool) -> int:
    budget = max(_BATCH_VALUES, _VALUES_PER_INPUT * inputs)
    return max(1, min(_MOST_LIST_ROWS if lists else _MOST_ROWS, budget // (width or 1)))


def _of_one_shape(rows: Rows, sizes: list[Rows], in_order: bool) -> list[Rows]:
    if not sizes or not len(rows):
        return [rows] if len(rows) else []
    shapes = np.stack(sizes)[:, rows]
    order = np.arange(len(rows)) if in_order else np.lexsort(shapes)
    edges = np.flatnonzero(np.diff(shapes[:, order]).any(axis=0)) + 1
    return sorted(np.split(rows[order], edges), key=lambda group: group[0])
