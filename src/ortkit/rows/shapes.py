"""How a row's values take the shape of its input."""

import math

from ortkit.types import TensorType

Shape = tuple[int, ...]


def filled(found: Shape, row: TensorType) -> Shape | None:
    """Flat values fill any shape that they settle. A nested list has stated its own."""
    if row.shape is None or row.accepts_shape(found):
        return found
    count = math.prod(found)
    fixed = math.prod(size for size in row.shape if isinstance(size, int))
    free = sum(not isinstance(size, int) for size in row.shape)
    if len(found) <= 1 and fixed and (count == fixed or (free == 1 and count % fixed == 0)):
        return tuple(size if isinstance(size, int) else count // fixed for size in row.shape)
    return None


def table_width(row: TensorType) -> int | None:
    """How many columns, taken in order, feed an input that none is named after.

    It must be fixed, and more than one, or any wrong table would do.
    """
    width = math.prod(size if isinstance(size, int) else 0 for size in row.shape or ())
    return width if width > 1 else None
