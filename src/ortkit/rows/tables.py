"""The little that is needed of a pandas, Polars or Arrow table. No library is imported."""

from collections.abc import Iterator, Sequence
from typing import Any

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

    def __len__(self) -> int:
        return len(self._table)

    def column(self, place: int) -> Any:
        """As its library holds it."""
        if self._library == "pyarrow":
            return self._table.column(place)
        if self._library == "polars":
            return self._table.to_series(place)
        title = self._table.columns[place]
        # By title takes half the time, but gives a frame for a title that stands twice.
        column = self._table[title] if type(title) is str else None
        return column if column is not None and column.ndim == 1 else self._table.iloc[:, place]

    def records(self, places: Sequence[int]) -> Iterator[dict[int, Any]]:
        """For each row, its cells in these columns, by the column's place."""
        columns = [self.column(place) for place in places]
        for start in range(0, len(self), _ROWS_AT_A_TIME):
            part = slice(start, start + _ROWS_AT_A_TIME)
            cells = [_cells(getattr(column, "iloc", column)[part]) for column in columns]
            for row in zip(*cells, strict=True):
                yield dict(zip(places, row, strict=True))


def _cells(column: Any) -> list[Any]:
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column.to_list())
