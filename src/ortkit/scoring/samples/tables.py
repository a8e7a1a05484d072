"""Samples from tables: one to a row."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from ortkit.analysis.inputs.samples import Sample
from ortkit.errors import InputError
from ortkit.rows.layout import BatchLayout
from ortkit.scoring import inputs
from ortkit.scoring.reading.chunk import BadRow, Chunk
from ortkit.scoring.reading.dataset import open_dataset
from ortkit.scoring.samples.wanted import Wanted
from ortkit.types import TensorType


def from_tables(files: Sequence[Path], wanted: Wanted) -> Iterator[Sample]:
    model = wanted.declared
    dataset = open_dataset(files, wanted.read, inputs.expected_names(model, wanted.columns))
    columns = inputs.match_columns(model, wanted.columns, dataset.resolve)
    types = {name: inputs.row_type(model, name) for name in columns}
    layout = BatchLayout(types, model.outputs)
    chunks = dataset.chunks(inputs.wanted_kinds(model, columns), (), set_aside=False)
    with closing(chunks):
        for chunk in chunks:
            if chunk.rows:
                yield from _rows(chunk, columns, types, layout)


def _rows(
    chunk: Chunk, columns: inputs.Matched, types: Mapping[str, TensorType], layout: BatchLayout
) -> Iterator[Sample]:
    def error(row: int, column: str | None, reason: str) -> InputError:
        return BadRow(chunk.file, int(chunk.lines[row]), column, reason, "").error(chunk.unit)

    cells = {
        name: [inputs.Cells(column, chunk.values[column], types[name].dtype) for column in group]
        for name, group in columns.items()
    }
    every = [each for group in cells.values() for each in group]
    if misfits := [misfit for each in every for misfit in each.misfits]:
        rows, column, reason = min(misfits, key=lambda misfit: misfit.rows[0])
        raise error(rows[0], column, reason)
    sizes = np.array([size for each in every for size in each.sizes]).reshape(-1, chunk.rows)
    edges = np.flatnonzero(np.diff(sizes).any(axis=0)) + 1
    for start, stop in itertools.pairwise([0, *edges, chunk.rows]):  # rows of one shape
        rows, tensors = np.arange(start, stop), {}
        for name, group in cells.items():
            tensor = inputs.gather(group, rows, types[name], layout.row_types[name])
            if isinstance(tensor, str):
                failure = error(start, ",".join(columns[name]), tensor)
                failure.add_note(inputs.naming_columns(name))
                raise failure
            tensors[name] = tensor
        for row, line in enumerate(chunk.lines[start:stop]):
            # A copy, or a sample that is kept would keep its whole chunk.
            feed = layout.feed({name: each[row : row + 1].copy() for name, each in tensors.items()})
            yield Sample(feed, f"{chunk.file}, {chunk.unit} {line}")
