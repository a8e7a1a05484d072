"""A saved model as tables. `ortkit.rewrite` shows its own results with the same rows."""

from collections.abc import Iterator, Sequence
from typing import Any

from ortkit._base.display import Row, Section, shows
from ortkit._base.wording import duration
from ortkit.analysis.commands.optimize import Optimization
from ortkit.analysis.tables.compare import verdict

_SUITS = {"none": "any provider", "basic": "any provider", "extended": "the same providers"}
_CLEAR_GAIN = 1.05
_QUANTIZING_GAIN = 2  # of the layers that it converts
Saved = Any
"""An `Optimization`, or a result of `ortkit.rewrite` with the same fields."""


@shows(Optimization)
def sections(result: Optimization, advice: Sequence[Row] = ()) -> Iterator[Section]:
    suits = _SUITS.get(result.level, "the same providers, on this kind of processor only")
    before, after = duration(result.load_seconds_before), duration(result.load_seconds_after)
    yield (
        "Saved",
        [
            *file_rows(result),
            ("level", f"{result.level}, which suits {suits}"),
            ("made by", f"{result.runtime}, {', '.join(result.providers)}"),
            ("load", f"{after} with optimisation off, from {before}"),
            *speed_rows(result),
        ],
    )
    yield "Check", check_rows(result)
    yield "For more speed", [*advice, *quantizing_rows(result)]


def file_rows(result: Saved) -> Iterator[tuple[str, str]]:
    yield "model", result.path
    if result.weights:
        yield "weights", result.weights
    yield "size", f"{result.bytes_after:,} bytes, from {result.bytes_before:,}"


def speed_rows(result: Saved) -> Iterator[tuple[str, str]]:
    if result.speedup and result.seconds_before and result.seconds_after:
        times = f"{duration(result.seconds_after)} a run, from {duration(result.seconds_before)}"
        is_same = 1 / _CLEAR_GAIN < result.speedup < _CLEAR_GAIN
        yield "speed", f"{'no gain' if is_same else f'{result.speedup:.2f}x'}: {times}"


def check_rows(result: Saved) -> list[tuple[str, ...]]:
    if result.check is None:
        return [("reloaded, but not run",)]
    checked = [(name, *verdict(found)) for name, found in result.check.outputs.items()]
    random = [(name, "skipped", "it changes from run to run") for name in result.random_outputs]
    return [*checked, *random]


def quantizing_rows(result: Saved) -> Iterator[tuple[str, str]]:
    """Only if it would gain much, and more than this did."""
    share = result.quantizable or 0
    if 1 / (1 - share + share / _QUANTIZING_GAIN) > max(result.speedup or 1, 1.3):
        yield (
            "ortkit quantize",
            f"{share:.0%} of a run is float32 products, which can be twice as fast in 8 bits",
        )
