"""What a job has found that may mislead: unseen categories, and outputs that are NaN."""

import heapq
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ortkit._base.wording import option

_MOST_VALUES = 1000
_VALUES_IN_A_WARNING = 3


@dataclass(frozen=True)
class UnseenCategories:
    """The values of one column that the model's encoder does not list."""

    column: str
    """The column's name."""
    rows: int
    """How many rows have such a category in it."""
    values: Mapping[str, int] = field(hash=False)
    """The ten commonest, and how often each occurs. Past 1,000 values, a count may be too low."""
    nearest: Mapping[str, str] = field(hash=False)
    """For each of those that is like a known category, that one."""

    def __str__(self) -> str:
        named = list(self.values.items())[:_VALUES_IN_A_WARNING]
        near = {value: f", near {beside(value, known)}" for value, known in self.nearest.items()}
        examples = [f"{value!r} ({count:,}{near.get(value, '')})" for value, count in named]
        others = ", and others" * (sum(count for _, count in named) < self.rows)
        return f"{_rows(self.rows)} of {self.column!r}: {', '.join(examples)}{others}"


@dataclass(frozen=True)
class NanOutput:
    """An output that holds NaN. `file` and `line` name its first such row, as a `BadRow`'s do."""

    output: str
    """The output's name."""
    rows: int
    """How many rows have NaN in it."""
    file: str
    """The file of the first such row."""
    line: int
    """The line of the first such row."""
    unit: str = field(default="line", repr=False)
    """What `line` counts: a line, a row or a file."""

    def __str__(self) -> str:
        place = self.file if self.unit == "file" else f"{self.file}, {self.unit} {self.line}"
        return f"{_rows(self.rows)} of {self.output!r}, first at {place}"


@dataclass
class Findings:
    """Plain values, for a folder's state."""

    unseen_rows: dict[str, int] = field(default_factory=dict)
    unseen_values: dict[str, dict[str, int]] = field(default_factory=dict)
    nans: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The other fields of each `NanOutput`."""

    def add(self, later: "Findings") -> None:
        for column, rows in later.unseen_rows.items():
            self.unseen_rows[column] = self.unseen_rows.get(column, 0) + rows
            counts = Counter(self.unseen_values.get(column, {}))
            counts.update(later.unseen_values[column])
            self.unseen_values[column] = commonest(counts, _MOST_VALUES)
        for output, found in later.nans.items():
            before = self.nans.get(output, found | {"rows": 0})
            self.nans[output] = before | {"rows": before["rows"] + found["rows"]}

    def nan_outputs(self) -> tuple[NanOutput, ...]:
        return tuple(NanOutput(name, **self.nans[name]) for name in sorted(self.nans))


def commonest(counts: Mapping[str, int], most: int) -> dict[str, int]:
    return dict(heapq.nsmallest(most, counts.items(), key=lambda item: (-item[1], item[0])))


def beside(value: str, known: str) -> str:
    """The known category for a message, with what sets it apart if the two look the same."""
    same = unicodedata.normalize("NFC", value) == unicodedata.normalize("NFC", known)
    return repr(known) + " in another Unicode form" * same


def notices(
    unseen: Sequence[UnseenCategories], nans: Sequence[NanOutput]
) -> Iterator[tuple[str, str]]:
    """Each with what it is about."""
    remedy = f"Score with {option('strict', True)} to make them bad rows."
    for column in unseen:
        yield column.column, f"The model has never seen the category in {column}. {remedy}"
    for output in nans:
        yield f"\0{output.output}", f"The model gives NaN in {output}. {remedy}"


def warn_of(unseen: Sequence[UnseenCategories], nans: Sequence[NanOutput]) -> None:
    for _, notice in notices(unseen, nans):
        warnings.warn(notice, stacklevel=3)


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
