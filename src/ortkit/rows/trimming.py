"""How much of a padded batch's outputs belongs to each row.

Declarations are no guide: exporters give an input's name to an axis that a stride has rounded.
So the sizes are measured, on the ground that a longer input never gives a shorter output.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ortkit.rows.layout import Columns

Sizes = tuple[int, ...]
"""Of one row: each axis of each input, end to end."""
Measure = Callable[[int, Sizes], Columns]
"""The outputs for the row at this place, padded to these sizes; none if the model fails on it."""
Cuts = dict[str, tuple[slice, ...]]
"""The part of each output that is one row's. An output that is not named is the row's whole."""


class _Rule(NamedTuple):
    """An output's axis is as long as an axis of the inputs, or has a size of its own."""

    follows: int | None
    size: int = 0

    def length(self, sizes: Sizes) -> int:
        return self.size if self.follows is None else sizes[self.follows]


class Trimmer:
    """Learns from the batches of one model, with one set of inputs and outputs."""

    def __init__(self) -> None:
        self.possible = True
        """False once an output is seen to obey no rule. Rows must then run without padding."""
        # For each axis of each output, the rules that all runs have obeyed.
        self._rules: dict[str, list[list[_Rule]]] = {}
        # The smallest sizes that have run, for each order that the sizes can stand in.
        self._least: dict[Sizes, list[Sizes]] = {}
        self._stepped: set[int] = set()

    def cuts(self, outputs: Columns, rows: Sequence[Sizes], measure: Measure) -> list[Cuts] | None:
        """For each row of a batch that was padded to its longest; None if that cannot be known."""
        places = {sizes: place for place, sizes in enumerate(rows)}
        longest = tuple(map(max, zip(*places, strict=True)))
        self._observe(longest, outputs, longest)
        for sizes in sorted(places, key=sum):
            if self.possible and not (self._above_a_run(sizes) and self._settled(sizes)):
                self._observe(sizes, measure(places[sizes], sizes), longest)
        # An axis that is rounded to a stride follows some lengths, but never two in a row.
        for axis, top in enumerate(longest):
            short = min(places, key=operator.itemgetter(axis))
            if short[axis] < top and self._needs_step(axis):
                sizes = tuple(max(n, most - 1) for n, most in zip(short, longest, strict=True))
                self._observe(sizes, measure(places[short], sizes), longest)
                if self._needs_step(axis):
                    return None
        if not self.possible or not all(map(self._settled, places)):
            return None
        cuts = {
            sizes: {
                name: tuple(slice(rules[0].length(sizes)) for rules in axes)
                for name, axes in self._rules.items()
                if axes
            }
            for sizes in places
        }
        return [cuts[sizes] for sizes in rows]

    def _observe(self, sizes: Sizes, outputs: Mapping[str, Any], longest: Sizes) -> None:
        if not outputs:
            return
        for name, column in outputs.items():
            if isinstance(column, list):  # a map has no axes, but a sequence's tensors have
                self.possible &= not any(isinstance(item, np.ndarray) for item in column)
                continue
            shape = column.shape[1:]
            axes = self._rules.get(name)
            if axes is None:
                axes = [[_Rule(None, size), *map(_Rule, range(len(sizes)))] for size in shape]
            self._rules[name] = kept = [
                [rule for rule in rules if rule.length(sizes) == size]
                for rules, size in zip(axes, shape, strict=False)
            ]
            self.possible &= len(axes) == len(shape) and all(kept)
        self._stepped.update(axis for axis, size in enumerate(sizes) if size == longest[axis] - 1)
        if not self._above_a_run(sizes):
            least = self._least.setdefault(_order(sizes), [])
            least[:] = [sizes, *(other for other in least if not _within(sizes, other))]

    def _above_a_run(self, sizes: Sizes) -> bool:
        return any(_within(other, sizes) for other in self._least.get(_order(sizes), ()))

    def _settled(self, sizes: Sizes) -> bool:
        """Whether the rules that are left agree on this row."""
        return all(
            len({rule.length(sizes) for rule in rules}) == 1
            for axes in self._rules.values()
            for rules in axes
        )

    def _needs_step(self, axis: int) -> bool:
        followed = any(_Rule(axis) in rules for axes in self._rules.values() for rules in axes)
        return self.possible and followed and axis not in self._stepped


def _within(small: Sizes, large: Sizes) -> bool:
    return all(map(operator.le, small, large))


def _order(sizes: Sizes) -> Sizes:
    """An output may follow the longer of two inputs, which one run cannot tell from either."""
    return tuple(map(sorted(set(sizes)).index, sizes))
