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


def takes_whole_table(row: TensorType, width: int) -> bool:
    """Whether an input that no column is named after has a place for each of `width` columns."""
    sizes = [size if isinstance(size, int) else 0 for size in row.shape or ()]
    return width > 1 and math.prod(sizes) == width
