"""Records and tables as columns: which field feeds which input, and in what shape."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ortkit._base.wording import listing, no_such, option, suggestion
from ortkit._native import native
from ortkit.errors import InputError, OptionError
from ortkit.rows import shapes
from ortkit.rows.names import Names, refuse_misspelt, unknown
from ortkit.rows.tables import Table, library_of
from ortkit.session.loaded import Loaded
from ortkit.types import Array, Element, TensorType, elements
from ortkit.types.descriptions import format_shape
from ortkit.values import policy, row_policy

Arrays = dict[str, Array]
"""For each input, a column."""
Places = dict[str, tuple[int, ...]]
"""For each input, where its fields stand among the data's."""

_MOST_SPELLINGS = 256
"""How many lists of keys are remembered. Records may come from anyone."""


class _Reading(NamedTuple):
    """The arguments of `native.read_row` for records with certain keys."""

    fields: tuple[tuple[str, Callable[[Any], Any], Any, tuple[int, ...] | None], ...]
    otherwise: Callable[[str, Any], Array]


class RecordReader:
    """`types` has one row of each input. A row may fall short of the sizes of a `padded` one."""

    def __init__(
        self,
        loaded: Loaded,
        types: Mapping[str, TensorType],
        required: Sequence[str],
        padded: Collection[str],
        columns: Mapping[str, Sequence[str]],
    ) -> None:
        for name, sources in columns.items():
            if name not in types:
                raise unknown("input", name, types)
            if not sources:
                raise OptionError(f"No columns are given for the input {name!r}.")
        self._types, self._required, self._columns = types, required, columns
        self._inputs, self._weights = loaded.description.inputs, loaded.description.initializers
        self._values = _Values(types, padded, loaded.options.strict)
        self._readings: dict[tuple[Any, ...], _Reading] = {}
        self._bare_types = (np.ndarray, list) if len(required) == 1 else ()
        self._bare = self._reading(dict.fromkeys(required, (0,)), (0,))

    def read(self, given: Any) -> Arrays:
        """One example as columns of one row each, which share no memory with it."""
        if type(given) is not dict:
            record = None if type(given) in self._bare_types else self._as_record(given)
            if record is None:
                return native.read_row((given,), *self._bare)
            given = record
        keys = tuple(given)
        fields, otherwise = self._readings.get(keys) or self._learn(keys)
        return native.read_row(given, fields, otherwise)

    def rows_of(self, table: Table) -> Iterator[Arrays]:
        """As `read` for each row. Its columns are checked at once."""
        return self._rows_of(table, self._places_in(table))

    def columns_of(self, table: Table) -> Arrays:
        """All the rows, which must have one shape."""
        columns = {}
        for name, places in self._places_in(table).items():
            try:
                columns[name] = self._values.of_table(name, table, places)
            except InputError:  # to say which row is at fault, or for cells of several shapes
                columns[name] = self._row_by_row(table, name, places)
        return columns

    def _places_in(self, table: Table) -> Places:
        places = self._places(table.names, "table")
        for name, own in places.items():
            if self._types[name].dtype.kind == "O":
                table.spell(own)
        return places

    def _rows_of(self, table: Table, places: Places) -> Iterator[Arrays]:
        fields, otherwise = self._reading(places, range(len(table.names)))
        used = sorted({place for each in places.values() for place in each})
        return (native.read_row(record, fields, otherwise) for record in table.records(used))

    def _row_by_row(self, table: Table, name: str, places: tuple[int, ...]) -> Array:
        rows: list[Array] = []
        try:
            for arrays in self._rows_of(table, {name: places}):
                if rows and arrays[name].shape != rows[0].shape:
                    own, first = (format_shape(each.shape[1:]) for each in (arrays[name], rows[0]))
                    raise InputError(
                        f"Input {name!r}: it has shape {own}, but row 0 has {first}. One run takes "
                        "rows of one shape; map takes any."
                    )
                rows.append(arrays[name])
        except InputError as error:
            raise in_row(len(rows), error) from None
        row = self._types[name]
        sizes = [size if isinstance(size, int) else 0 for size in row.shape or ()]
        return np.concatenate(rows) if rows else np.empty((0, *sizes), row.dtype)

    def _as_record(self, given: Any) -> dict[Any, Any] | None:
        """None for the bare value of the only input."""
        if isinstance(given, Mapping):
            return dict(given)
        bare = len(self._required) == 1
        if hasattr(given, "_asdict"):  # a named tuple
            record = dict(given._asdict())
        elif hasattr(given, "keys") and not library_of(given):  # a pandas Series, a database's row
            record = {key: given[key] for key in given.keys()}  # noqa: SIM118
        elif bare:
            return None
        else:
            raise InputError(
                f"Expected a dictionary with {listing(self._required)}, got {type(given).__name__}."
            )
        return None if bare and not self._columns and self._is_one_value(record) else record

    def _is_one_value(self, record: dict[Any, Any]) -> bool:
        """Whether the fields together are the only input, as (x, y, z) may be an input 'x'."""
        (name,) = self._required
        if Names(map(str, record)).find(name) is None:
            return True
        try:
            return self._types[name].accepts_shape(np.shape(list(record.values())))
        except ValueError:  # they differ in shape
            return False

    def _learn(self, keys: tuple[Any, ...]) -> _Reading:
        reading = self._reading(self._places(Names(map(str, keys)), "row"), keys)
        if len(self._readings) >= _MOST_SPELLINGS:
            self._readings = {}
        self._readings[keys] = reading
        return reading

    def _reading(self, places: Places, keys: Sequence[Any]) -> _Reading:
        fields = []
        for name, own in places.items():
            row = self._types[name]
            sizes = [size if isinstance(size, int) else -1 for size in row.shape or ()]
            # Several fields are laid end to end, which only for a vector is to list them.
            plain = not self._values.strict and (len(own) == 1 or len(sizes) == 1)
            pick = itemgetter(*[keys[place] for place in own])
            dims = None if row.shape is None else (1, *sizes)
            fields.append((name, pick, row.dtype if plain else None, dims))
        several = {name for name, own in places.items() if len(own) > 1}
        return _Reading(tuple(fields), partial(self._values.row, several))

    def _places(self, names: Names, data: str) -> Places:
        places, owner = {}, f"The {data}"
        for name in (*self._inputs, *self._weights):
            if name not in self._types:
                if name in names:
                    raise InputError(
                        f"{owner} has {name!r}, an input that is the same for all rows. "
                        f"Give it only in {option('shared')}."
                    )
            elif name in self._columns:
                places[name] = tuple(names.position(each, owner) for each in self._columns[name])
            elif name not in self._inputs and name not in names:
                continue  # a weight goes by its exact name only
            elif (place := names.find(name, owner)) is not None:
                places[name] = (place,)
        used = {place for each in places.values() for place in each}
        spare = [name for place, name in enumerate(names) if place not in used]
        if not (missing := [name for name in self._required if name not in places]):
            refuse_misspelt(spare, [name for name in self._types if name not in places], owner)
            return places
        only = len(self._required) == 1 and not places
        width = shapes.table_width(self._types[missing[0]]) if only else None
        if data == "table" and width == len(names):
            return {missing[0]: tuple(range(len(names)))}
        needs = ", ".join(f"{name!r} ({self._inputs[name]})" for name in missing[:12])
        message = f"Missing input{'s' * (len(missing) > 1)}: {needs}. Got: {listing(names)}."
        if len(spare) == 1:
            raise InputError(f"{no_such('input', spare[0], self._types)} {message}")
        if width and data == "table":
            message += f" To feed it whole, the table must have {width} columns, not {len(names)}."
        elif width and spare:
            message += (
                " A dictionary's order does not count: give the values as a list, or name them "
                f"in order, as in {option('columns', {missing[0]: spare[:3]})}."
            )
        raise InputError(message + suggestion(missing[0], spare))


class _Values:
    """The cells of an input as its column."""

    def __init__(
        self, types: Mapping[str, TensorType], padded: Collection[str], strict: bool
    ) -> None:
        self._types, self._padded, self.strict = types, padded, strict
        self._elements = {name: elements.matching(each.dtype) for name, each in types.items()}

    def row(self, several: Collection[str], name: str, value: Any) -> Array:
        """`several` has the inputs whose value is a tuple of fields."""
        try:
            read = partial(row_policy.to_array, element=self._elements[name], strict=self.strict)
            parts = [read(cell)[None] for cell in (value if name in several else [value])]
            return self._joined(name, parts).copy()  # the caller may fill the same buffer again
        except InputError as error:
            raise policy.named(f"Input {name!r}", error) from error.__cause__

    def of_table(self, name: str, table: Table, places: tuple[int, ...]) -> Array:
        """The columns at these places, as the input's."""
        element = self._elements[name]
        whole = len(places) > 1 and places == tuple(range(len(table.names)))
        if self.strict:
            parts = [policy.to_array(table.values(at), element, strict=True) for at in places]
        elif whole and (matrix := table.matrix()) is not None:
            parts = [row_policy.at_once(matrix, element)]
        else:
            parts = [_column(table, place, element) for place in places]
        return self._joined(name, parts)

    def _joined(self, name: str, parts: Sequence[Array]) -> Array:
        """Columns side by side, in the input's shape."""
        count, row, column = len(parts[0]), self._types[name], parts[0]
        if len(parts) > 1:
            flat = [part.reshape(count, math.prod(part.shape[1:])) for part in parts]
            column = np.concatenate(flat, axis=1)
        found = column.shape[1:]
        if name in self._padded and row.shape and len(row.shape) == len(found):
            sizes = zip(found, row.shape, strict=True)
            if all(size <= most for size, most in sizes if isinstance(most, int)):
                return column
        if (shape := shapes.filled(found, row)) is None:
            policy.check_shape(found, row)
        return column.reshape(count, *shape or ())


def _column(table: Table, place: int, element: Element) -> Array:
    try:
        return row_policy.at_once(table.values(place), element)
    except InputError:
        return row_policy.from_cells(table.cells(place), element)


def in_row(number: int, error: InputError) -> InputError:
    """The error of one row among many."""
    message = str(error)
    message = message[0].lower() + message[1:] if message.startswith("Input ") else message
    return InputError(f"Row {number}: {message}").caused_by(error)
