"""How near a lossy copy of a model stays to the original, over many samples."""

import math
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ortkit._base import checks
from ortkit.types import Array
from ortkit.types.elements import matching

_NEAR_ZERO = 0.5


@dataclass(frozen=True)
class Fidelity:
    """How near one output is to the original's, over all samples.

    Integers and strings have only `agreement`.
    """

    agreement: float | None
    """The share of rows whose greatest value is in the same place along the last axis, or the
    share of integers or strings that are equal. None for rows of one number."""
    max_error: float | None = None
    """For the worst sample: the L2 norm of the error over that of the original.

    Where a sample's values are under half the usual size, as logits near zero are, the error is
    divided by the usual size. It is infinite if shapes, NaN or infinities differ.
    """
    mean_error: float | None = None
    """The mean, over the samples, of the error that `max_error` describes."""
    min_cosine: float | None = None
    """The cosine similarity to the original, for the worst sample."""
    mean_cosine: float | None = None
    """The mean cosine similarity over the samples."""
    sqnr: float | None = None
    """The power of the original over that of the error, in decibels."""
    worst_sample: int | None = None
    """The number of the sample with `max_error`, from 0."""


@dataclass(frozen=True)
class Limits:
    """What each output must meet. A limit does not apply to an output that lacks its figure."""

    max_error: float | None = None
    min_cosine: float | None = None
    min_agreement: float | None = None
    min_sqnr: float | None = None

    def __post_init__(self) -> None:
        checks.fields(
            self,
            max_error=checks.optional(checks.not_negative),
            min_cosine=checks.optional(checks.number(-1, 1)),
            min_agreement=checks.optional(checks.number(0, 1)),
            min_sqnr=checks.optional(checks.finite()),
        )

    def broken_by(self, outputs: Mapping[str, Fidelity]) -> Iterator[str]:
        """A clause for each."""
        for name, found in outputs.items():
            for what, figure, limit, sign in (
                ("error", found.max_error, self.max_error, -1),
                ("cosine", found.min_cosine, self.min_cosine, 1),
                ("agreement", found.agreement, self.min_agreement, 1),
                ("SQNR", found.sqnr, self.min_sqnr, 1),
            ):
                if figure is not None and limit is not None and sign * figure < sign * limit:
                    yield f"the {what} of {name!r} is {figure:.4g}, against a limit of {limit:g}"


class Meter:
    """Takes the outputs of one sample after another, and keeps a few numbers of each."""

    def __init__(self, usual: Mapping[str, float] | None = None) -> None:
        """Given the `usual()` of the whole set, errors are final before the last sample is in."""
        self._usual = usual or {}
        self._outputs: dict[str, _Tally] = {}

    def add(self, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        for name, value in expected.items():
            tally = self._outputs.setdefault(name, _Tally())
            tally.add(_as_array(actual.get(name)), _as_array(value))

    def usual(self) -> dict[str, float]:
        """The mean square of each output's values."""
        return {name: tally.mean_square() for name, tally in self._outputs.items()}

    def result(self) -> dict[str, Fidelity]:
        usual = {**self.usual(), **self._usual}
        return {name: tally.result(usual[name]) for name, tally in self._outputs.items()}


def _as_array(value: Any) -> Array:
    """Maps give their values in the order of their keys. A ragged sequence is one long column."""
    if isinstance(value, Mapping):
        return np.array([value[key] for key in sorted(value)])
    if isinstance(value, list):
        items = [_as_array(item) for item in value]
        if len({item.shape for item in items}) > 1:
            return np.concatenate([item.reshape(-1, 1) for item in items])
        return np.array(items)
    if value is None:
        return np.empty(0)
    return np.asarray(value.to_dense() if hasattr(value, "to_dense") else value)


class _Tally:
    def __init__(self) -> None:
        self._samples = array("d")  # for each: its number, size, signal, noise and cosine
        self._count = self._rows = self._same_rows = 0

    def add(self, actual: Array, expected: Array) -> None:
        alike = actual.shape == expected.shape
        self._count += 1
        if expected.dtype.kind in "OUS" or matching(expected.dtype).kind != "float":
            self._rows += expected.size if alike else max(expected.size, actual.size, 1)
            self._same_rows += int(np.count_nonzero(actual == expected)) if alike else 0
            return
        expected = expected.astype(np.float64)
        if expected.ndim and expected.shape[-1] > 1:
            self._rows += expected.size // expected.shape[-1]
            if alike:
                self._same_rows += int(np.count_nonzero(actual.argmax(-1) == expected.argmax(-1)))
        finite = np.isfinite(expected)
        original, noise, cosine = expected[finite], math.inf, -1.0
        signal = float(original @ original)
        if alike and np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
            copy = actual[finite].astype(np.float64)
            if np.isfinite(copy).all():
                noise = float(np.square(copy - original).sum())
                lengths = math.sqrt(signal * float(copy @ copy))
                cosine = float(copy @ original) / lengths if noise and lengths else float(not noise)
        self._samples.extend([self._count - 1, original.size, signal, noise, cosine])

    def mean_square(self) -> float:
        return sum(self._samples[2::5]) / max(sum(self._samples[1::5]), 1)

    def result(self, usual: float) -> Fidelity:
        agreement = self._same_rows / self._rows if self._rows else None
        if not self._samples:
            return Fidelity(agreement)
        numbers, sizes, signals, noises, cosines = np.array(self._samples).reshape(-1, 5).T
        scales = np.where(signals < _NEAR_ZERO**2 * usual * sizes, usual * sizes, signals)
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = np.where(noises > 0, np.sqrt(noises / scales), 0)
            sqnr = 10 * np.log10(signals.sum() / noises.sum()) if noises.any() else math.inf
        figures = errors.max(), errors.mean(), cosines.min(), cosines.mean(), sqnr
        max_error, mean_error, min_cosine, mean_cosine, sqnr = map(float, figures)
        worst = int(numbers[errors.argmax()])
        return Fidelity(agreement, max_error, mean_error, min_cosine, mean_cosine, sqnr, worst)
