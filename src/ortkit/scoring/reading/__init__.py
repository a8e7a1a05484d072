"""Data files and tables, read as chunks of converted columns."""

from ortkit.scoring.reading.chunk import BadRow, Chunk, Kind
from ortkit.scoring.reading.dataset import Dataset, open_dataset
from ortkit.scoring.reading.names import resolve_column
from ortkit.scoring.reading.options import ReadOptions
from ortkit.scoring.reading.tables import table_chunks

__all__ = [
    "BadRow",
    "Chunk",
    "Dataset",
    "Kind",
    "ReadOptions",
    "open_dataset",
    "resolve_column",
    "table_chunks",
]
