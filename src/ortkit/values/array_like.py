"""See any array-like object as a numpy array, without a copy if it allows, and losing nothing."""

import importlib
import reprlib
import sys
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from ortkit.errors import Error, InputError
from ortkit.formats import dlpack
from ortkit.types import Array, Element, elements

_SCALARS = frozenset((int, float, bool))
_LEAVES = _SCALARS | {str, bytes}
_COLUMN_LIBRARIES = ("pandas", "polars", "pyarrow")
MOST_DIMENSIONS = 64  # numpy's limit


def at(position: int, shape: tuple[int, ...]) -> str:
    """Where a flat position lies, for a message."""
    index = [int(part) for part in np.unravel_index(position, shape)] if shape else []
    return f" at index {index[0] if len(index) == 1 else tuple(index)}" if index else ""


def brief(value: object) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer with too many digits to print
        return f"a huge {type(value).__name__}"


def is_python_data(value: object) -> bool:
    return type(value) in _SCALARS or isinstance(value, list | tuple | range)


def as_array(value: Any, element: Element | None) -> Array:
    """The value in its own dtype; as objects where numpy's guess at one would lose something."""
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return value
    if type(value) in _SCALARS:
        return np.array(value)
    try:
        array = value if type(value) is np.ndarray else _from_any(value, element)
        return _stacked(array, element) if array.dtype.kind == "O" else array
    except Error:
        raise
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise InputError(f"cannot read {type(value).__name__} as an array: {error}") from error


def as_text(value: Any, array: Array) -> Array:
    """Objects for a string tensor. numpy's own reading of a list drops trailing NULs, and turns
    numbers that stand among strings into text."""
    if array.size and array.dtype.kind not in "US":
        raise InputError(f"expected str or bytes, got {array.dtype}{at(0, array.shape)}.")
    if isinstance(value, list | tuple | str | bytes):
        return as_array(value, elements.STRING)
    return array


def _from_any(value: Any, element: Element | None) -> Array:
    if isinstance(value, list | tuple):
        return _from_nested(value, element)
    if element is elements.STRING and isinstance(value, str | bytes):
        return np.fromiter([value], object).reshape(())
    if isinstance(value, np.ndarray | np.generic):
        _refuse_masked(value)
        return np.asarray(value)
    if isinstance(value, bytes | bytearray) and element is not None:
        if element.name != "uint8":
            raise InputError(f"raw bytes do not say how to read them as {element.name}.")
        return np.frombuffer(value, np.uint8)
    if value is None or isinstance(value, Mapping | Set) or hasattr(value, "__next__"):
        raise InputError(f"expected an array, got {brief(value)}.")
    libraries = [str(base.__module__).partition(".")[0] for base in type(value).__mro__]
    if libraries[0] == "scipy":
        return np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    for library in _COLUMN_LIBRARIES:
        if library in libraries:
            return _from_column(value, library, element)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    array = np.asanyarray(value)
    _refuse_masked(array)
    return np.asarray(array)


def _from_nested(value: list[Any] | tuple[Any, ...], element: Element | None) -> Array:
    if element is elements.STRING and value and type(value[0]) in (str, bytes):
        return np.fromiter(value, object, len(value))  # the packer refuses all but strings
    items = _with_arrays(value, element, MOST_DIMENSIONS)
    if element is elements.STRING:
        return np.array(items, object)
    array = np.array(items)
    # Integers that no one dtype holds, such as -1 beside 2**63, come out as floats.
    if array.dtype.kind == "f" and element is not None and element.kind != "float":
        return np.array(items, object)
    return array


def _with_arrays(items: Any, element: Element | None, depth: int) -> Any:
    """Read the array-likes inside a list by the same rules: numpy would drop their masks."""
    if not depth:
        raise InputError(f"the lists are nested more than {MOST_DIMENSIONS} deep.")
    if _LEAVES.issuperset(map(type, items)):
        return items
    return [
        _with_arrays(item, element, depth - 1)
        if isinstance(item, list | tuple)
        else _from_any(item, element)
        if hasattr(item, "__array__") and not isinstance(item, np.generic)
        else item
        for item in items
    ]


def _stacked(array: Array, element: Element | None) -> Array:
    """A column of lists, as pandas and Arrow hand it over: each item is a row."""
    if not array.size or not array.ndim or not isinstance(array.flat[0], np.ndarray | list):
        return array
    rows = _rows(array.tolist(), element, MOST_DIMENSIONS)
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    _refuse_ragged(np.array(lengths))
    return _from_nested(rows, element)


def _refuse_ragged(lengths: Array) -> None:
    if (differs := lengths != lengths[:1]).any():
        row = int(differs.argmax())
        raise InputError(f"row {row} has {lengths[row]} items, but row 0 has {lengths[0]}.")


def _rows(item: Any, element: Element | None, depth: int) -> Any:
    if isinstance(item, np.ndarray) and item.dtype.kind == "O" and item.ndim:
        _refuse_masked(item)
        item = item.tolist()
    if isinstance(item, list) and depth:
        return [_rows(part, element, depth - 1) for part in item]
    return item


def _refuse_masked(array: Any) -> None:
    masks = sys.modules.get("numpy.ma")
    if masks and isinstance(array, masks.MaskedArray) and masks.is_masked(array):
        _refuse_missing(masks.getmaskarray(array), "masked")


def _refuse_missing(missing: Array, word: str) -> None:
    if missing.any():
        where = at(int(missing.argmax()), missing.shape)
        raise InputError(f"the item{where} is {word}, so it has no value. Fill or drop it first.")


def _from_column(column: Any, library: str, element: Element | None) -> Array:
    """Left alone, these libraries turn a missing item into NaN, and its integers into floats."""
    if library == "polars":
        column = column.to_arrow() if "pyarrow" in sys.modules else column
        library = type(column).__module__.partition(".")[0]
    if library == "pyarrow":
        return _from_arrow(column, element)
    if library == "polars":
        for series in column.get_columns() if hasattr(column, "get_columns") else [column]:
            _refuse_missing(np.asarray(series.is_null()), "null")
    elif hasattr(column, "isna") and hasattr(column, "shape"):
        return _from_pandas(column, element)
    return np.asarray(column)


def _from_pandas(column: Any, element: Element | None) -> Array:
    dtypes = list(column.dtypes) if column.ndim == 2 else [column.dtype]
    nullable = np.array([not isinstance(dtype, np.dtype) for dtype in dtypes], bool)
    if nullable.any():
        _refuse_missing(np.asarray(column.isna()) & nullable, "missing")
    if column.ndim == 2 and (nullable.any() or len(set(dtypes)) > 1):
        return _side_by_side([as_array(part, element) for _, part in column.items()], element)
    if column.ndim == 1 and hasattr(column.dtype, "pyarrow_dtype"):  # its lists may hide nulls
        return _from_arrow(getattr(column, "array", column).__arrow_array__(), element)
    return np.asarray(column)


def _from_arrow(column: Any, element: Element | None, outer: tuple[int, ...] = ()) -> Array:
    """`outer` is the shape of the lists that the column was flattened from."""
    if hasattr(column, "as_py"):
        return as_array(column.as_py(), element)
    if hasattr(column, "columns"):
        return _side_by_side([_from_arrow(part, element) for part in column.columns], element)
    if hasattr(column, "chunks"):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if not hasattr(column, "null_count"):
        return np.asarray(column.to_numpy() if hasattr(column, "to_numpy") else column)
    if hasattr(column, "dictionary_decode"):
        column = column.dictionary_decode()
    if hasattr(column, "run_ends"):  # it counts no nulls until it is decoded
        column = importlib.import_module("pyarrow.compute").run_end_decode(column)
    outer = outer or (len(column),)
    if column.null_count:
        _refuse_missing(np.asarray(column.is_null()).reshape(outer), "null")
    if hasattr(column, "to_numpy_ndarray"):
        _from_arrow(column.storage, element)  # for the nulls inside
        return np.asarray(column.to_numpy_ndarray())
    if not hasattr(column, "value_lengths"):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    lengths = np.asarray(column.value_lengths())
    width = int(lengths[0]) if len(lengths) else getattr(column.type, "list_size", 0)
    _refuse_ragged(lengths)
    items = _from_arrow(column.flatten(), element, (*outer, width))
    return items.reshape(len(column), width, *items.shape[1:])


def _side_by_side(columns: list[Array], element: Element | None) -> Array:
    """A table's columns as one matrix. Mixed types would meet in float64, or in text."""
    for position, part in enumerate(columns):
        if part.dtype.kind in "mM":  # as objects, nanoseconds would pass for integers
            raise InputError(f"column {position} has dtype {part.dtype}, which ONNX lacks.")
    exact = len({part.dtype for part in columns}) == 1 or (
        getattr(element, "kind", "") == "float" and all(p.dtype.kind in "biuf" for p in columns)
    )
    return np.stack(columns if exact else [part.astype(object) for part in columns], axis=1)


def _from_dlpack(value: Any) -> Array:
    try:
        return dlpack.to_array(value)
    except (BufferError, RuntimeError, TypeError):
        if not hasattr(value, "__array__"):
            raise
        return np.asarray(value)
