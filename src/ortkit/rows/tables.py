"""The little that is needed of a pandas, Polars or Arrow table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ortkit.rows.cells import times_as_text
from ortkit.rows.names import Names

_CLASSES = {
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
}
_ROWS_AT_A_TIME = 1024


def library_of(table: object) -> str | None:
    """None for what is not a table."""
    for kind in type(table).__mro__:
        library = str(kind.__module__).partition(".")[0]
        if (library, kind.__name__) in _CLASSES:
            return library
    return None


class Table:
    def __init__(self, table: Any) -> None:
        self._table, self._library = table, library_of(table)
        arrow = self._library == "pyarrow"
        self.names = Names(map(str, table.schema.names if arrow else table.columns))
        self._spelt: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._table)

    def values(self, place: int) -> Any:
        """A column in the form that is quickest to convert. numpy's own types hide no null."""
        column = self._column(place)
        if place in self._spelt:
            return column
        if self._library == "pandas" and _is_plain(column.dtype):
            return column.to_numpy()
        if self._library == "pandas" and column.dtype.type is str:
            return column.to_numpy(object)
        return column

    def spell(self, places: Sequence[int]) -> None:
        """For columns that feed strings: write now what a cell's Python object would not show,
        which is the unit of a time, and that a NaN in a column that has nulls is not one."""
        for place in places:
            column = self._column(place)
            kind = str(column.type if self._library == "pyarrow" else column.dtype).lower()
            if kind.startswith(("time", "datetime")) and not kind.startswith("timedelta"):
                self._spelt[place] = np.array(times_as_text(column), object)
            elif kind.startswith(("float", "double")) and self._library != "pandas":
                cells = ["nan" if cell != cell else cell for cell in _cells(column)]
                self._spelt[place] = np.array(cells, object)

    def matrix(self) -> Any:
        """All the columns at once, if pandas holds them as numbers of one type; else None."""
        types = set(self._table.dtypes) if self._library == "pandas" else ()
        return self._table.to_numpy() if len(types) == 1 and _is_plain(*types) else None

    def cells(self, place: int) -> list[Any]:
        """A column as Python's objects."""
        return _cells(self._column(place))

    def _column(self, place: int) -> Any:
        if place in self._spelt:
            return self._spelt[place]
        if self._library == "pyarrow":
            return self._table.column(place)
        if self._library == "polars":
            return self._table.to_series(place)
        titles = self._table.columns
        if titles.is_unique and titles.nlevels == 1 and type(titles[place]) is str:
            return self._table[titles[place]]  # in half the time
        return self._table.iloc[:, place]

    def records(self, places: Sequence[int]) -> Iterator[dict[int, Any]]:
        """For each row, its cells in these columns, by the column's place."""
        columns = [self._column(place) for place in places]
        for start in range(0, len(self), _ROWS_AT_A_TIME):
            part = slice(start, start + _ROWS_AT_A_TIME)
            cells = [_cells(getattr(column, "iloc", column)[part]) for column in columns]
            for row in zip(*cells, strict=True):
                yield dict(zip(places, row, strict=True))


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _cells(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray):
        return list(column)
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column.to_list())
