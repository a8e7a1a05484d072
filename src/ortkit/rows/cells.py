"""What one cell of a row means to an input of each kind.

`scoring/reading/cells.py` does the same for whole columns, with Arrow.
"""

import datetime
import enum
import json
import math
import numbers
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import PurePath
from typing import Any, NoReturn
from uuid import UUID

import numpy as np

from ortkit._base.wording import import_extra
from ortkit.errors import InputError
from ortkit.rows import notation

EXACT_IN_A_FLOAT = 2.0**53
_MISSING = ("NoneType", "NAType", "NaTType", "MaskedConstant")  # numpy's and pandas' too
_SWAP_MARKS = str.maketrans(",.", ".,")
_NAMED_BY_STR = (Decimal, datetime.date, enum.Enum, PurePath, UUID)
_MOST_DEPTH = 64  # numpy's limit


class Numeral(str):
    """A number of JSON, as it was written."""


_DECODER = json.JSONDecoder(parse_float=Numeral, parse_int=Numeral, parse_constant=Numeral)


def shown(cell: object) -> str:
    """A cell for a message: short, and with no control characters."""
    try:
        text = repr(cell)
    except ValueError:  # an integer with too many digits to print
        text = f"a huge {type(cell).__name__}"
    return text if len(text) <= 60 else text[:57] + "..."


def parsed(cell: str | None) -> Any:
    """The list that a cell of text spells in JSON, or else the text; None if it is empty."""
    try:
        return _DECODER.decode(cell) if cell and cell.lstrip().startswith("[") else cell or None
    except (ValueError, RecursionError):
        return cell


def times_as_text(times: Any) -> list[str | None]:
    """A column or a list of timestamps, as Arrow spells them: to the last digit of their unit."""
    pa = import_extra("pyarrow", extra="score", purpose="Feeding a time to a string input")
    if hasattr(times, "to_arrow"):
        times = times.to_arrow()
    column = times if isinstance(times, pa.Array | pa.ChunkedArray) else pa.array(times)
    return list(column.cast(pa.string()).to_pylist())


def read(cell: Any, kind: str, mark: str | None = None) -> Any:
    """A cell as plain values of a kind (float, integer, bool or string), in lists if it has any.

    `mark` is the decimal mark, if the cell's column shows it.
    """
    if kind != "string" and isinstance(cell, str) and isinstance(lists := parsed(cell), list):
        return _read(lists, kind, ".", _MOST_DEPTH)
    return _read(cell, kind, mark, _MOST_DEPTH)


def _read(cell: Any, kind: str, mark: str | None, depth: int) -> Any:
    cell = _plain(cell)
    if isinstance(cell, list | tuple | range):
        if not depth:
            _refuse(f"the lists are nested more than {_MOST_DEPTH} deep")
        return [_read(item, kind, mark, depth - 1) for item in cell]
    if kind == "string":
        return _to_string(cell)
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str) and not cell.strip():
        cell = None
    if cell is None:
        if kind != "float":
            _refuse(f"the cell is empty, and the model takes {kind} values")
        return math.nan
    if not isinstance(cell, str | numbers.Real | Decimal):
        _refuse(f"{shown(cell)} cannot be read as {kind}")
    return _READERS[kind](cell, mark)


def is_missing(cell: object) -> bool:
    """Whether it is a gap, as any library marks one."""
    return type(cell).__name__ in _MISSING or (
        isinstance(cell, float | np.floating) and cell != cell
    )


def _plain(cell: Any) -> Any:
    """Python's own value for what numpy or a table's library holds. NaN is missing."""
    if type(cell) in (str, int, list):
        return cell
    if is_missing(cell):
        return None
    if hasattr(cell, "as_py"):
        cell = cell.as_py()
    elif isinstance(cell, np.ndarray | np.generic) and cell.dtype.kind in "mM":
        _refuse(f"{cell.dtype} cannot be read")  # as a list, nanoseconds would pass for integers
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(cell, method):
            cell = getattr(cell, method)()
            break
    return None if is_missing(cell) else cell


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"{reason}.")


def _matches(pattern: str, text: str) -> bool:
    return bool(re.match(pattern, text, re.ASCII))


def _tidied(cell: str, mark: str | None) -> str:
    """With a decimal point, and nothing between the thousands."""
    if mark is None and "," in cell:
        if _matches(notation.either(","), cell):
            text = cell.strip()
            _refuse(
                f"{text!r} may be {text.replace(',', '.')} or {text.replace(',', '')}. "
                "Give it as a number"
            )
        mark = "," if _matches(notation.evident(",", "."), cell) else "."
    text = (cell.translate(_SWAP_MARKS) if mark == "," else cell).strip().replace("−", "-")
    text = re.sub(notation.PLUS, r"\1", text)
    return re.sub(notation.SEPARATORS, "", text) if _matches(notation.GROUPED, text) else text


def _to_float(cell: Any, mark: str | None) -> float:
    if isinstance(cell, str):
        if not _matches(notation.FLOAT, text := _tidied(cell, mark)):
            _refuse(f"{shown(cell)} is not a number")
        return float(text)
    try:
        if not math.isinf(number := float(cell)) or cell == number:
            return number
    except (OverflowError, ValueError):
        pass
    _refuse(f"{shown(cell)} is out of range for a float")


def _to_integer(cell: Any, mark: str | None) -> int:
    if isinstance(cell, numbers.Integral):
        return int(cell)
    if isinstance(cell, str | Decimal):  # never through a float, which would round past 2**53
        text = re.sub(notation.ZERO_FRACTION, r"\1", _tidied(str(cell), mark))
        if not _matches(notation.INTEGER, text):
            _refuse(f"{shown(str(cell))} is not a whole number")
        if not -(2**63) <= int(text) < 2**63:
            _refuse(f"{shown(str(cell))} does not fit a 64-bit integer")
        return int(text)
    if not abs(cell) <= EXACT_IN_A_FLOAT or cell % 1:
        _refuse(f"{cell} is not exactly a whole number")
    return int(cell)


def _to_bool(cell: Any, mark: str | None) -> bool:
    if not isinstance(cell, str | Decimal):
        if cell in (0, 1):
            return bool(cell)
    elif (word := str(cell).strip().lower()) in notation.TRUE + notation.FALSE:
        return word in notation.TRUE
    _refuse(f"{shown(cell)} is neither true nor false")


_READERS: dict[str, Callable[[Any, str | None], Any]] = {
    "float": _to_float,
    "integer": _to_integer,
    "bool": _to_bool,
}


def _to_string(cell: Any) -> str | bytes:
    """Numbers are spelt as Arrow spells them, so 7.0 in a column with gaps is the category "7"."""
    if cell is None or isinstance(cell, str | bytes):
        return cell or ""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float):
        if not cell or 1e-6 <= abs(cell) < 1e10:
            return np.format_float_positional(cell, trim="-")
        return np.format_float_scientific(cell, trim="-", exp_digits=1)
    if isinstance(cell, datetime.datetime | datetime.time):
        own_unit = hasattr(cell, "to_datetime64") and cell.tzinfo is None  # pandas' Timestamp
        return str(times_as_text(cell.to_datetime64().reshape(1) if own_unit else [cell])[0])  # type: ignore[union-attr]
    if isinstance(cell, int) and abs(cell) < 10**40:
        return str(int(cell))
    if isinstance(cell, _NAMED_BY_STR):
        return str(cell)
    _refuse(f"{shown(cell)} cannot be read as string")
