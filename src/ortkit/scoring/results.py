"""A model's outputs as Arrow columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import ortkit
from ortkit._base.wording import listing, suggestion
from ortkit.errors import OptionError
from ortkit.scoring.cells import WIDTH

Column = tuple[str, pa.Array]


class Results:
    def __init__(self, session: ortkit.Session, outputs: Sequence[str] | None) -> None:
        self._types = session.outputs
        self._labels = dict(session.labels)
        self.names = tuple(outputs or session.outputs)
        for name in self.names:
            if name not in self._types:
                raise OptionError(
                    f"The model has no output {name!r}; it has {listing(self._types)}."
                    + suggestion(name, self._types)
                )
            declared = self._types[name]
            of_maps = isinstance(getattr(declared, "element", None), ortkit.MapType)
            if not (of_maps or isinstance(declared, ortkit.TensorType)):
                raise OptionError(
                    f"The output {name!r} is {declared}, which makes no column. "
                    "Choose others with --select."
                )

    def columns(self, outputs: dict[str, Any], rows: int) -> Iterator[Column]:
        for name in self.names:
            value = outputs[name]
            if isinstance(value, list):
                value = self._scores(name, value)
            if value.shape[:1] != (rows,):
                raise OptionError(
                    f"The output {name!r} has shape {list(value.shape)} for a batch of {rows}, so "
                    "it has no value for each row. Choose others with --select."
                )
            yield from self._split(name, value)

    def empty(self) -> Iterator[Column]:
        """The columns of no rows, as far as the model declares them."""
        for name in self.names:
            declared = self._types[name]
            if name in self._labels:
                yield from self._split(name, np.empty((0, len(self._labels[name])), np.float32))
            elif isinstance(declared, ortkit.TensorType):
                sizes = [s if isinstance(s, int) else 0 for s in (declared.shape or ())[1:]]
                yield from self._split(name, np.empty((0, *sizes), declared.dtype))

    def _scores(self, name: str, maps: list[dict[Any, float]]) -> NDArray[Any]:
        labels = self._labels.setdefault(name, tuple(maps[0])) if maps else ()
        return np.array([[each[label] for label in labels] for each in maps], np.float32)

    def _split(self, name: str, value: NDArray[Any]) -> Iterator[Column]:
        if name in self._labels:
            for label, scores in zip(self._labels[name], value.T, strict=True):
                yield f"{name}_{label}", _array(scores)
            return
        # The declared shape decides, so that a free size of 1 does not change the column's type.
        declared = getattr(self._types[name], "shape", None)
        single = declared is not None and declared[1:] == value.shape[1:] == (1,)
        yield name, _array(value[:, 0] if single else value)


def _array(value: NDArray[Any]) -> pa.Array:
    flat = value.ravel()
    if flat.dtype.kind == "O":
        array = pa.array(flat, pa.string())
    elif flat.dtype == np.float16 or flat.dtype.isbuiltin != 1:  # not every reader has these
        array = pa.array(flat.astype(np.int8 if "int" in flat.dtype.name else np.float32))
    else:
        array = pa.array(flat)
    for axis in range(value.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(value.shape[:axis]) + 1) * value.shape[axis]
        # Without rows, only the type can say how many columns a vector makes.
        width = None if len(value) else {WIDTH: str(value.shape[axis])}
        lists = pa.list_(pa.field("item", array.type, metadata=width))
        array = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), array, lists)
    return array
