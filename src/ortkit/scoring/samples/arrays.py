"""Samples from files of arrays: one to a file, or one to a row."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortkit._base.wording import option
from ortkit.analysis.inputs.samples import Sample
from ortkit.analysis.model_spec import opened
from ortkit.errors import InputError, OptionError
from ortkit.rows.layout import BatchLayout
from ortkit.rows.names import unknown
from ortkit.scoring.reading.arrays import Stored, open_arrays
from ortkit.scoring.samples.wanted import Wanted, open_briefly
from ortkit.types import Array, OptionalType, TensorType, elements

_Arrays = Mapping[str, Stored | Array]


def from_arrays(files: Sequence[Path], wanted: Wanted) -> Iterator[Sample]:
    cutter = _Cutter(wanted)
    for path in files:
        with open_arrays(path) as arrays:
            yield from cutter.samples(arrays, str(path))


class _Cutter:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted, model = wanted, wanted.declared
        self._types: dict[str, TensorType] = {}
        self._required = []
        for name, declared in {**model.inputs, **model.initializers}.items():
            present = declared.element if isinstance(declared, OptionalType) else declared
            if present is declared and name in model.inputs:
                self._required.append(name)
            if isinstance(present, TensorType):
                self._types[name] = present
            elif name in self._required:
                raise InputError(f"The input {name!r} is {declared}, which no array can feed.")
        self._has_batch: bool | None = None

    def samples(self, stored: _Arrays, file: str) -> Iterator[Sample]:
        arrays = self._by_input(stored, file)
        shared = {name: np.asarray(each) for name, each in arrays.items() if not each.shape}
        arrays = {name: each for name, each in arrays.items() if each.shape}
        shapes = {name: self._types[name].shape for name in arrays}
        extra = {
            len(arrays[n].shape) - len(shape) for n, shape in shapes.items() if shape is not None
        }
        parts = self._stacked(arrays, file) if extra == {1} else self._batch(arrays, shared, file)
        for part, origin in parts:
            yield self._sample({**shared, **part}, origin)

    def _by_input(self, stored: _Arrays, file: str) -> _Arrays:
        """Arrays that feed no input, such as labels, are left unread."""
        given, arrays = self._wanted.columns, {}
        if len(stored) == len(self._required) == 1 and not given:
            return dict(zip(self._required, stored.values(), strict=True))
        for name in self._types:
            sources = given.get(name, (name,))
            if len(sources) != 1:
                raise OptionError(f"In {file}, the input {name!r} takes exactly one array.")
            if sources[0] in stored:
                arrays[name] = stored[sources[0]]
            elif name in given or name in self._required:
                error = unknown("array", sources[0], stored, file)
                error.add_note(f"Name the input's array, as in {option('columns', {name: ['a']})}.")
                raise error
        return arrays

    def _stacked(self, arrays: _Arrays, file: str) -> Iterator[tuple[_Arrays, str]]:
        counts = {name: each.shape[0] for name, each in arrays.items()}
        if len(set(counts.values())) > 1:
            raise InputError(f"{file}: its arrays hold different numbers of samples: {counts}.")
        for row in range(max(counts.values())):
            part = {name: each[row : row + 1][0, ...] for name, each in arrays.items()}
            yield part, f"{file}, row {row + 1}"

    def _batch(self, arrays: _Arrays, shared: _Arrays, file: str) -> Iterator[tuple[_Arrays, str]]:
        """A model that fixes its batch size gets that many rows in a sample."""
        layout = self._layout(arrays)
        if layout and _fit(arrays, layout.row_types):  # one row, without its batch axis
            yield layout.feed({name: np.asarray(each)[None] for name, each in arrays.items()}), file
            return
        if layout and (columns := layout.columns(arrays)):
            counts, step = {each.shape[0] for each in columns.values()}, layout.fixed or 1
            count = counts.pop() if len(counts) == 1 else 1
            if count > step and (layout.fixed or self._is_batch(layout, columns, shared, file)):
                for row in range(0, count, step):
                    rows = {name: each[row : row + step] for name, each in columns.items()}
                    yield layout.feed(rows), f"{file}, row {row + 1}"
                return
        yield arrays, file

    def _layout(self, arrays: _Arrays) -> BatchLayout | None:
        try:
            return BatchLayout({n: self._types[n] for n in arrays}, self._wanted.declared.outputs)
        except InputError:  # the first axes are no batch
            return None

    def _is_batch(self, layout: BatchLayout, columns: _Arrays, shared: _Arrays, file: str) -> bool:
        """A free axis may be time, or a graph's nodes. Then a row alone gives another result."""
        if self._has_batch is None and not layout.named:
            pair = {name: each[:2] for name, each in columns.items()}
            for row in (0, 1):  # a row that does not fit would pass for a model that mixes rows
                alone = layout.feed({name: each[row : row + 1] for name, each in pair.items()})
                self._sample(alone, f"{file}, row {row + 1}")
            with opened(self._wanted.model, open_briefly) as session:

                def run(feed: dict[str, Any]) -> dict[str, Any]:
                    return session.run(self._sample({**shared, **feed}, file))

                self._has_batch = layout.keeps_rows_apart(pair, run)
        return self._has_batch is not False

    def _sample(self, arrays: _Arrays, origin: str) -> Sample:
        feed = {}
        for name, each in arrays.items():
            declared = self._types[name]
            fits = declared.accepts_shape(each.shape)
            found = _converted(np.asarray(each), declared.dtype) if fits else None
            if found is None:
                what = (
                    f"its {each.dtype.name} values do"
                    if fits
                    else f"the shape {list(each.shape)} does"
                )
                raise InputError(
                    f"{origin}: {what} not fit the input {name!r}, which is {declared}."
                )
            feed[name] = found
        return Sample(feed, origin)


def _fit(arrays: _Arrays, types: Mapping[str, TensorType]) -> bool:
    return all(
        types[name].shape is not None and types[name].accepts_shape(each.shape)
        for name, each in arrays.items()
    )


def _converted(array: Array, dtype: np.dtype[Any]) -> Array | None:
    """A copy. Floats may be rounded; None if any other change is needed."""
    if (dtype.kind == "O") != (array.dtype.kind == "U") or array.dtype.kind in "SMm":
        return None
    if array.dtype == dtype or dtype.kind == "O":
        return array.astype(dtype, order="C")
    if array.dtype.kind == "c" != dtype.kind or array.dtype.type is np.void:
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
        if elements.matching(dtype).kind in ("integer", "bool"):
            return converted if (converted == array).all() else None
        return converted if (np.isfinite(converted) == np.isfinite(array)).all() else None
