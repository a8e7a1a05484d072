"""Which columns feed which input, and those columns as the input's tensor."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import ortkit
from ortkit._base.wording import listing, option
from ortkit.errors import InputError, OptionError, _UnknownNameError
from ortkit.rows import shapes
from ortkit.rows.layout import BatchLayout
from ortkit.rows.names import Names, refuse_misspelt, unknown
from ortkit.scoring.reading.cells import is_list
from ortkit.scoring.reading.request import Kind
from ortkit.types import elements

Columns = Mapping[str, str | Sequence[str]]
Matched = Mapping[str, tuple[str, ...]]
Rows = NDArray[np.intp]


def match_columns(
    session: ortkit.Session, given: Matched, resolve: Callable[[str], str]
) -> dict[str, tuple[str, ...]]:
    """Each input's columns, as the data spells them."""
    for name, columns in given.items():
        if name not in session.inputs:
            raise unknown("input", name, session.inputs)
        if not columns:
            raise OptionError(f"No columns are given for the input {name!r}.")
    if not session.inputs:
        raise InputError("The model has no input for the rows to go to.")
    matched = {}
    for name, declared in session.inputs.items():
        optional = isinstance(declared, ortkit.OptionalType) and name not in given
        if not optional:
            row_type(session, name)
        try:
            matched[name] = tuple(map(resolve, given.get(name, (name,))))
        except InputError as error:
            if optional and isinstance(error, _UnknownNameError):
                continue
            if name not in given:
                error.add_note(naming_columns(name))
            raise
    if not matched:
        raise InputError(f"No column is named after an input: {listing(session.inputs)}.")
    return matched


def check_spare(session: ortkit.Session, matched: Matched, others: Sequence[str]) -> None:
    """Of the columns that are not kept, one that feeds nothing may have been meant to."""
    used = {column for columns in matched.values() for column in columns}
    spare = [name for name in others if name not in used]
    refuse_misspelt(spare, [name for name in session.inputs if name not in matched], "The data")
    if weights := [name for name in spare if name in session.initializers]:
        warnings.warn(
            f"The column {weights[0]!r} is ignored: scoring does not override the model's weight "
            "of that name, as map does.",
            stacklevel=2,
        )


def whole_table(session: ortkit.Session, names: Names) -> Matched:
    """All the columns, for a model's one input that has a place for each and none of its name."""
    inputs = session.inputs.items()
    required = [name for name, each in inputs if not isinstance(each, ortkit.OptionalType)]
    if len(required) != 1 or any(names.find(name) is not None for name in session.inputs):
        return {}
    (name,) = required
    row = BatchLayout({name: row_type(session, name)}, {}).row_types[name]
    return {name: tuple(names)} if shapes.table_width(row) == len(names) else {}


def naming_columns(name: str) -> str:
    """Advice for a message."""
    return f"Name all the input's columns, as in {option('columns', {name: ['a', 'b', 'c']})}."


def expected_names(session: ortkit.Session, given: Matched) -> list[str]:
    return [column for name in session.inputs for column in given.get(name, (name,))]


def wanted_kinds(session: ortkit.Session, columns: Matched) -> dict[str, Kind]:
    wanted: dict[str, Kind] = {}
    for name, sources in columns.items():
        element = elements.matching(row_type(session, name).dtype)
        elements.refuse_unusable(element)
        kind = cast(Kind, element.kind)
        for column in sources:
            if wanted.setdefault(column, kind) != kind:
                raise OptionError(
                    f"The column {column!r} cannot feed both a {wanted[column]} and a {kind} input."
                )
    return wanted


def row_type(session: ortkit.Session, name: str) -> ortkit.TensorType:
    declared = session.inputs[name]
    tensor = declared.element if isinstance(declared, ortkit.OptionalType) else declared
    if not isinstance(tensor, ortkit.TensorType) or tensor.shape == ():
        raise InputError(
            f"The input {name!r} is {declared}. Rows can only feed a tensor with a batch axis."
        )
    return tensor


class Misfit(NamedTuple):
    rows: Rows
    column: str | None
    reason: str


class Cells:
    """One column in an input's element type. Each cell is a value, or a tensor of its own shape."""

    def __init__(self, name: str, column: pa.ChunkedArray, dtype: np.dtype[Any]) -> None:
        self.name = name
        self.misfits: list[Misfit] = []
        self._count = len(column)
        self._owners = np.arange(self._count)  # the row of each item, at the depth reached
        self.sizes: list[Rows] = []
        """For each axis of a cell, its size in every row."""
        items = column.combine_chunks()
        while is_list(items.type):
            items = self._descend(items)
        self._values = self._converted(items, dtype)

    def take(self, rows: Rows) -> NDArray[Any]:
        """The cells of rising rows, which must have one shape."""
        shape = [int(size[rows[0]]) for size in self.sizes]
        if len(rows) == self._count:
            return self._values.reshape(len(rows), *shape)
        starts = np.searchsorted(self._owners, rows)
        places = starts[:, None] + np.arange(math.prod(shape))
        return self._values.take(places).reshape(len(rows), *shape)

    def _descend(self, lists: pa.Array) -> pa.Array:
        self._refuse_nulls(lists, "the list is missing")
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        size = np.zeros(self._count, np.intp)
        size[self._owners] = lengths
        self._refuse(size[self._owners] != lengths, "its inner lists differ in length")
        self.sizes.append(size)
        self._owners = np.repeat(self._owners, lengths)
        return lists.flatten()

    def _converted(self, items: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
        if items.null_count and not pa.types.is_floating(items.type):
            self._refuse_nulls(items, "a value is missing")
            items = items.fill_null("" if dtype.kind == "O" else pa.scalar(0).cast(items.type))
        values: NDArray[Any] = items.to_numpy(zero_copy_only=False)
        if values.dtype == dtype:
            return values
        with np.errstate(all="ignore"):
            converted = values.astype(dtype)
        if elements.matching(dtype).kind == "integer":
            beyond = converted.astype(values.dtype) != values
            if dtype.kind == "u":  # a negative number survives the trip through uint64
                beyond |= values < 0
            elif values.dtype.kind == "u":
                beyond |= converted < 0
        else:
            beyond = np.isfinite(values) & ~np.isfinite(converted)
        self._refuse(beyond, f"the value is out of the range of {dtype.name}")
        return converted

    def _refuse_nulls(self, items: pa.Array, reason: str) -> None:
        if items.null_count:
            self._refuse(items.is_null().to_numpy(zero_copy_only=False), reason)

    def _refuse(self, items: NDArray[np.bool_], reason: str) -> None:
        if items.any():
            self.misfits.append(Misfit(np.unique(self._owners[items]), self.name, reason))


def gather(
    cells: Sequence[Cells], rows: Rows, declared: ortkit.TensorType, row: ortkit.TensorType
) -> NDArray[Any] | str:
    """The input's column for these rows, or why they make none. `row` is the type of one."""
    parts = [each.take(rows) for each in cells]
    if len(parts) == 1:
        tensor = parts[0]
    else:
        tensor = np.concatenate([part.reshape(len(rows), -1) for part in parts], axis=1)
    found = tensor.shape[1:]
    if (shape := shapes.filled(found, row)) is not None:
        return tensor.reshape(len(rows), *shape)
    return f"values of shape {list(found) or [1]} do not make one row of {declared}"
