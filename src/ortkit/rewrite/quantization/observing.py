"""See a model's inner values as it runs, and sum them up in memory that does not grow."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

import ortkit
from ortkit.rewrite.editing import Editor, input_at
from ortkit.rewrite.workshop import Workshop
from ortkit.types import Array

_DOMAIN = "ortkit.observing"
_SPAN = 512
"""Products of channels are kept only within runs of this many, or they would outgrow weights."""
_ROWS_A_CALL = 512
_KEPT_VALUES = 1 << 18


class Watch(NamedTuple):
    key: str
    """Of the node."""
    port: int
    see: Callable[[Array], None]
    is_output: bool = False


def observe(
    workshop: Workshop, watches: Sequence[Watch], runs: Callable[[ortkit.Session], Iterable[object]]
) -> None:
    """Each float32 value passes through a Python op, which reaches into subgraphs too."""

    @ortkit.op(_DOMAIN, name="See", inputs=["float32"], outputs=["float32"])
    def see(value: Array, *, watch: int) -> Array:
        if value.size:
            with np.errstate(all="ignore"):
                watches[watch].see(value)
        return value

    editor = Editor(workshop.model)
    for number, (key, index, _, is_output) in enumerate(watches):
        node = editor.nodes[key]
        value = node.outputs[index] if is_output else input_at(node, index)
        users = list(value.uses()) if is_output else [(node, index)]
        add = editor.add_after if is_output else editor.add
        seen = add(node, f"{_DOMAIN}.See", value, watch=number)
        for user, place in users:
            user.replace_input_with(place, seen)
    with workshop.session(editor.model, [see], optimize="none") as session:
        for _ in runs(session):
            pass


class Channels:
    """Of rows of values: each channel's range, mean and products, and a few whole rows."""

    def __init__(self, *, with_products: bool = True) -> None:
        self.rows = 0
        self._with_products, self._used = with_products, 0
        self._random = np.random.default_rng(0)

    def add(self, rows: Array) -> None:
        if not self.rows:
            self._start(rows.shape[1])
        self.rows += len(rows)
        np.minimum(self.low, rows.min(axis=0), out=self.low)
        np.maximum(self.high, rows.max(axis=0), out=self.high)
        if len(rows) > _ROWS_A_CALL:
            rows = rows[self._random.choice(len(rows), _ROWS_A_CALL, replace=False)]
        self._used += len(rows)
        self._sums += rows.sum(axis=0)
        self._squares += np.square(rows).sum(axis=0)
        for number, products in enumerate(self._products):
            part = rows[:, number * _SPAN : (number + 1) * _SPAN]
            products += part.T @ part
        # Each row that was seen is as likely to be kept as any other.
        seen = np.arange(self._used - len(rows), self._used)
        places = np.where(seen < len(self._kept), seen, self._random.integers(seen + 1))
        self._kept[places[places < len(self._kept)]] = rows[places < len(self._kept)]

    def _start(self, width: int) -> None:
        self.low, self.high = np.zeros((2, width), np.float32)
        self._sums, self._squares = np.zeros((2, width))
        spans = [min(_SPAN, width - start) for start in range(0, width, _SPAN)]
        self._products = [
            np.zeros((span, span), np.float32) for span in spans * self._with_products
        ]
        most = max(64, _KEPT_VALUES // width // (4 if self._with_products else 1))
        self._kept = np.zeros((most, width), np.float32)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._squares).all() and np.isfinite(self.peak).all())

    @property
    def peak(self) -> Array:
        return np.maximum(self.high, -self.low)

    @property
    def mean(self) -> Array:
        return self._sums / self._used

    @property
    def rms(self) -> Array:
        return np.sqrt(self._squares / self._used)

    @property
    def some(self) -> Array:
        return self._kept[: self._used]

    def products(self, factors: Array) -> Iterable[Array]:
        """For each run of channels, once multiplied by `factors`: the mean of each product.

        The fewer rows there were, the less is made of how two channels went together in them.
        """
        for number, sums in enumerate(self._products):
            own = factors[number * _SPAN : (number + 1) * _SPAN].astype(np.float64)
            products = sums * np.outer(own, own) / self._used
            squares, doubt = np.diag(products), 0.01 + 0.25 * len(own) / self._used
            yield products + np.diag(doubt * squares + 0.01 * squares.mean() + 1e-30)
