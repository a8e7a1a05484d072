"""Whether two sets of outputs agree."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit._base import checks
from ortkit.analysis.summary import element_name
from ortkit.types.elements import matching

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
# A saturated sigmoid gives rounding noise alone, so the scale cannot shrink without end.
_SMALLEST_SCALE = 0.01

Place = tuple[int | str, ...]


@dataclass(frozen=True)
class Difference:
    """How one output differs from the expected one."""

    agree: bool
    """Whether every value is within the tolerance."""
    problem: str | None = None
    """Why the values could not be compared: another shape, say, or a missing output."""
    count: int = 0
    """How many values were compared."""
    mismatches: int = 0
    """How many of them are beyond the tolerance."""
    max_error: float = 0.0
    """The largest absolute error. It is infinite where only one side is NaN or infinite, or where
    strings differ."""
    mean_error: float = 0.0
    """The mean absolute error."""
    worst: Place | None = None
    """Where the largest error among the mismatches is: positions, and the keys of maps."""
    worst_values: tuple[Any, Any] | None = None
    """The actual and the expected value there."""


@dataclass(frozen=True)
class Agreement:
    """What `compare_outputs` found. In an `if`, it is true when the outputs agree."""

    agree: bool
    """Whether every output agrees."""
    outputs: dict[str, Difference]
    """How each output differs, by name."""

    def __bool__(self) -> bool:
        return self.agree


def compare_outputs(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Agreement:
    """Compare two results of `Session.run` by name. The answer is true if they agree.

    Floats agree within `atol + rtol * abs(expected)`. By default `rtol` suits the coarser type:
    1e-9 for float64, 1e-4 for float32, 1e-2 for float16 and 5e-2 for bfloat16. `atol` is that times
    a scale that follows the output's size. Integers must be equal, or within `atol`. NaN agrees
    with NaN alone.

    The scale is the largest expected magnitude, held between 0.01 and 1, or the median magnitude of
    the values that are not equal, if that is more. Floats of 8 bits or fewer get their epsilon as
    `rtol`, and no `atol`. Strings and bools must be equal, and opaque values never agree. Sequences
    are compared by item, maps by key, and sparse tensors on the entries that either stores. Another
    shape, length or key, an integer against a float, and a missing output are differences.
    """
    rtol, atol = tolerances(rtol, atol)
    for name, side in (("actual", actual), ("expected", expected)):
        if not isinstance(side, Mapping):
            checks.refuse(name, "a dictionary of outputs", side)
    outputs = {}
    for name in {**expected, **actual}:
        if name in actual and name in expected:
            outputs[name] = _compare(actual[name], expected[name], rtol, atol)
        else:
            outputs[name] = Difference(False, "unexpected" if name in actual else "missing")
    return Agreement(all(each.agree for each in outputs.values()), outputs)


def tolerances(rtol: float | None, atol: float | None) -> tuple[float | None, float | None]:
    """Both, checked."""
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        for each in () if tolerance is None else np.ravel(tolerance).tolist():
            checks.not_negative(name, each)
    return rtol, atol


def _compare(actual: Any, expected: Any, rtol: float | None, atol: float | None) -> Difference:
    kind, expected_kind = _kind(actual), _kind(expected)
    if kind != expected_kind:
        return Difference(False, f"{kind}, not {expected_kind}")
    if actual is None:
        return Difference(True)
    if isinstance(actual, ortkit.OpaqueValue):
        return Difference(False, "opaque values cannot be compared")
    if isinstance(actual, Mapping):
        return _of_maps(actual, expected, rtol, atol)
    if isinstance(actual, list | tuple):
        if len(actual) != len(expected):
            return Difference(False, f"length {len(actual)}, not {len(expected)}")
        return _merged(_compare(a, e, rtol, atol) for a, e in zip(actual, expected, strict=True))
    if isinstance(actual, ortkit.SparseTensor) and isinstance(expected, ortkit.SparseTensor):
        return _of_sparse(actual.to_coo(), expected.to_coo(), rtol, atol)
    return _of_arrays(np.asarray(actual), np.asarray(expected), rtol, atol)


def _kind(value: Any) -> str:
    if isinstance(value, Mapping):
        return "a map"
    if isinstance(value, list | tuple):
        return "a sequence"
    if isinstance(value, ortkit.OpaqueValue):
        return "opaque"
    return "absent" if value is None else "a tensor"


def _merged(items: Iterator[Difference]) -> Difference:
    """A sequence's difference, from those of its items."""
    parts = list(items)
    for position, part in enumerate(parts):
        if part.problem:
            return Difference(False, f"item {position}: {part.problem}")
    count = sum(part.count for part in parts)
    whole = Difference(
        agree=all(part.agree for part in parts),
        count=count,
        mismatches=sum(part.mismatches for part in parts),
        max_error=max((part.max_error for part in parts), default=0.0),
        mean_error=sum(part.mean_error * part.count for part in parts) / max(count, 1),
    )
    if whole.agree:
        return whole
    at = max((i for i, part in enumerate(parts) if not part.agree), key=lambda i: _gap(parts[i]))
    return replace(whole, worst=(at, *(parts[at].worst or ())), worst_values=parts[at].worst_values)


def _gap(part: Difference) -> float:
    actual, expected = part.worst_values or (0, 0)
    return math.inf if math.isinf(part.max_error) else float(abs(actual - expected))


def _of_maps(
    actual: Mapping[Any, Any], expected: Mapping[Any, Any], rtol: float | None, atol: float | None
) -> Difference:
    if odd := actual.keys() ^ expected.keys():
        return Difference(False, f"only one side has the key {min(odd, key=repr)!r}")
    keys = list(expected)
    found = _of_arrays(_column(actual, keys), _column(expected, keys), rtol, atol)
    return replace(found, worst=(keys[int(found.worst[0])],)) if found.worst else found


def _column(mapping: Mapping[Any, Any], keys: list[Any]) -> NDArray[Any]:
    """A map's floats come as Python's, whatever they were. Most are ZipMap's float32."""
    values = [mapping[key] for key in keys]
    column = np.array(values, object if values and isinstance(values[0], str | bytes) else None)
    with np.errstate(over="ignore"):
        narrow = column.astype(np.float32) if column.dtype == np.float64 else column
    return narrow if narrow is column or np.array_equal(narrow, column, equal_nan=True) else column


def _of_sparse(
    actual: ortkit.SparseTensor,
    expected: ortkit.SparseTensor,
    rtol: float | None,
    atol: float | None,
) -> Difference:
    """On the entries that either stores: the dense form may not fit in memory."""
    if actual.shape != expected.shape:
        return Difference(False, f"shape {list(actual.shape)}, not {list(expected.shape)}")
    both = np.concatenate([actual.indices, expected.indices])
    places, slots = np.unique(both, axis=0, return_inverse=True)
    columns = []
    for side, at in zip(
        (actual, expected), np.split(slots.ravel(), [len(actual.values)]), strict=True
    ):
        columns.append(np.full(len(places), "" if side.dtype == object else 0, side.dtype))
        columns[-1][at] = side.values
    found = _of_arrays(columns[0], columns[1], rtol, atol)
    if found.worst is None:
        return found
    return replace(found, worst=tuple(places[int(found.worst[0])].tolist()))


def _of_arrays(
    actual: NDArray[Any], expected: NDArray[Any], rtol: float | None, atol: float | None
) -> Difference:
    family = _family(actual.dtype)
    if family != _family(expected.dtype):
        return Difference(
            False, f"{element_name(actual.dtype)}, not {element_name(expected.dtype)}"
        )
    if actual.shape != expected.shape:
        return Difference(False, f"shape {list(actual.shape)}, not {list(expected.shape)}")
    if not actual.size:
        return Difference(True)
    left, right = _comparable(actual, family), _comparable(expected, family)
    with np.errstate(all="ignore"):
        errors = _errors(left, right, family)
        allowed: Any = (atol or 0.0) if family == "integer" else 0.0
        if family in ("float", "complex"):
            relative, absolute = _defaults(actual.dtype, expected.dtype, right, errors)
            allowed = (relative if rtol is None else rtol) * np.abs(right)
            allowed += absolute if atol is None else atol
        beyond = (errors > allowed) | np.isinf(errors)
        found = Difference(
            agree=not beyond.any(),
            count=errors.size,
            mismatches=int(np.count_nonzero(beyond)),
            max_error=float(errors.max()),
            mean_error=float(errors.mean()),
        )
    if found.agree:
        return found
    at = int(np.where(beyond, errors, 0).argmax())
    place = tuple(map(int, np.unravel_index(at, actual.shape)))
    return replace(found, worst=place, worst_values=(left.item(at), right.item(at)))


def _family(dtype: np.dtype[Any]) -> str:
    """Types of one family can be compared. Expected values may be wider than any of ONNX's."""
    if (kind := matching(dtype).kind) != "unknown":
        return kind
    return {"f": "float", "c": "complex"}.get(dtype.kind, dtype.name)


def _comparable(array: NDArray[Any], family: str) -> NDArray[Any]:
    flat = array.reshape(-1)
    if family == "integer":
        return flat.astype(np.uint64 if array.dtype == np.uint64 else np.int64)
    wide = {"float": np.float64, "complex": np.complex128, "string": object}
    return flat.astype(wide.get(family, flat.dtype))


def _errors(left: NDArray[Any], right: NDArray[Any], family: str) -> NDArray[np.float64]:
    errors = np.zeros(left.size)
    unequal = left != right
    if family in ("float", "complex"):
        unequal &= ~(np.isnan(left) & np.isnan(right))
    left, right = left[unequal], right[unequal]
    if family == "string":
        errors[unequal] = np.inf
    elif family == "bool":
        errors[unequal] = 1
    elif family == "integer":  # as Python's, which neither wrap nor round
        errors[unequal] = np.abs(left.astype(object) - right.astype(object))
    else:
        errors[unequal] = np.nan_to_num(np.abs(left - right), nan=np.inf, posinf=np.inf)
    return errors


def _defaults(
    one: np.dtype[Any], other: np.dtype[Any], expected: NDArray[Any], errors: NDArray[np.float64]
) -> tuple[float, float]:
    """The relative and the absolute tolerance.

    A value near zero carries the rounding of the larger ones that it came from, so the absolute
    one follows the size of the output. Values equal on both sides cannot raise it: a mask of -1e9
    would hide every difference.
    """
    import ml_dtypes  # slow to import

    finfo: Any = ml_dtypes.finfo
    coarser = max(finfo(one), finfo(other), key=lambda info: float(info.eps))
    tolerance = _TOLERANCES.get(coarser.dtype.name)
    if tolerance is None:
        return float(coarser.eps), 0.0  # eight bits or fewer: one step
    sizes, finite = np.abs(expected), np.isfinite(expected)
    unequal = sizes[finite & (errors > 0)]
    typical = float(np.quantile(unequal, 0.5, method="lower")) if unequal.size else 0.0
    largest = float(sizes.max(where=finite, initial=_SMALLEST_SCALE))
    return tolerance, tolerance * max(min(largest, 1.0), typical)
