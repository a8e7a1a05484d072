"""The error that each layer of a lossy copy adds.

The original is cut at every value that both models have, and each piece is fed what the copy's own
layer got. So the two differ by that layer alone, whatever error came before.
"""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from ortkit.analysis.model_spec import Model
from ortkit.analysis.probes import Probe, accepted, counterparts
from ortkit.types import Array
from ortkit.types.elements import matching

_WORK = "Ranking the layers"


@dataclass(frozen=True)
class Layer:
    """A part of a model, and the error that it adds to a changed copy.

    It is the original's nodes from one value that both models have to the next.
    """

    position: int
    """The number of `node` in the main graph, from 0."""
    node: str
    """The layer's first node with weights, or else its last."""
    op: str
    """The operator of `node`."""
    value: str
    """The name of the value that the layer computes."""
    nodes: int
    """How many nodes it has."""
    error: float
    """The L2 norm of the error that it adds, over that of its result, for all samples together."""

    @property
    def label(self) -> str:
        """A short description, such as "Conv and 2 more"."""
        return self.op if self.nodes == 1 else f"{self.op} and {self.nodes - 1:,} more"


class LayerMeter:
    """Keeps two sums for each layer. `first` is a sample, which shows the values' types."""

    def __init__(self, a: Model, b: Model, first: Mapping[str, Any], stack: ExitStack) -> None:
        original, copy = Probe(a, _WORK), Probe(b, _WORK)
        pairs, varying = counterparts(original, copy), original.varying()
        edges = {*pairs, *(original.makers.keys() - varying)}
        pairs = {name: other for name, other in pairs.items() if name in varying}
        self._copy = stack.enter_context(copy.open(pairs.values()))
        actual = self._copy.run(accepted(self._copy, first))
        expected = original.run({name: name for name in pairs}, first)
        like = {n: expected[n] for n in pairs if _comparable(expected[n], actual[pairs[n]])}
        self._values = {name: (pairs[name], value.dtype) for name, value in like.items()}
        self._places = {}
        for name in like:
            position, node = original.principal(name, edges)
            nodes = len(original.layer(name, edges))
            self._places[name] = position, node.name, node.op_type, name, nodes
        self._results = original.cut(like)
        self._pieces = stack.enter_context(original.open(self._results.values()))
        self._sums = np.zeros((len(like), 2))

    def add(self, feed: Mapping[str, Any]) -> None:
        found = self._copy.run(accepted(self._copy, feed))
        actual = {
            name: found[other].astype(dtype, copy=False)
            for name, (other, dtype) in self._values.items()
        }
        expected = self._pieces.run({**accepted(self._pieces, feed), **actual})
        for sums, (name, result) in zip(self._sums, self._results.items(), strict=True):
            sums += _powers(actual[name], expected[result])

    def result(self) -> tuple[Layer, ...]:
        """The worst first."""
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = [math.sqrt(noise / signal) if noise else 0.0 for signal, noise in self._sums]
        layers = (
            Layer(*at, error) for at, error in zip(self._places.values(), errors, strict=True)
        )
        return tuple(sorted(layers, key=lambda layer: -layer.error))


def _comparable(one: Any, other: Any) -> bool:
    return all(map(_is_float, (one, other))) and one.shape == other.shape


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and matching(value.dtype).kind == "float"


def _powers(actual: Array, expected: Array) -> tuple[float, float]:
    """Of the result and of the error. A layer is not blamed for a NaN that it was given."""
    if actual.shape != expected.shape:
        return 0, math.inf
    if not (finite := np.isfinite(expected)).all():
        actual, expected = actual[finite], expected[finite]
    original = expected.astype(np.float64)
    noise = float(np.square(actual.astype(np.float64) - original).sum())
    return float(np.square(original).sum()), noise if math.isfinite(noise) else math.inf
