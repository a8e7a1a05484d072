"""The step after the model: an output becomes a vector, or the names of its best classes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit._base.text import parse_json, read_text
from ortkit._base.wording import listing, option, option_name
from ortkit.analysis.files import load_labels
from ortkit.analysis.inputs.companions import local
from ortkit.errors import OptionError
from ortkit.types import Array, Dimension

POOLS = ("mean", "first", "cls", "last")
SCORES = ("auto", "softmax", "sigmoid", "raw")
_SUM_TOLERANCE = 1e-2  # a softmax in float16 is about this far from 1
_SCORES_OF_PROBLEMS = {"multi_label_classification": "sigmoid", "regression": "raw"}


@dataclass(frozen=True)
class Head:
    """Plain values, so it pickles. With a `top` it ranks classes; without, it makes vectors."""

    pool: str | None
    normalize: bool
    labels: tuple[Any, ...]
    top: int | None
    scores: str
    output: str = ""
    mask: str | None = None
    """The input that says which tokens count."""

    @classmethod
    def of(cls, pool: Any, normalize: Any, labels: Any, top: Any, scores: Any) -> Self | None:
        """From a caller's arguments, which are checked. None if they ask for nothing."""
        pool = checks.optional(checks.one_of(POOLS))("pool", pool)
        normalize = checks.optional(checks.flag)("normalize", normalize)
        top = checks.optional(checks.integer(1))("top", top)
        checks.one_of(SCORES)("scores", scores)
        if isinstance(labels, str | os.PathLike):
            file = local(os.fsdecode(labels))
            labels = load_labels(file)
            scores = _stated_scores(file) if scores == "auto" else scores
        labels = checks.tuple_of(checks.text)("labels", labels)
        top = top or (1 if labels else None)
        if top and normalize:
            raise OptionError(f"{option_name('normalize')} is for vectors, and not for classes.")
        if not top and scores != "auto":
            raise OptionError(
                f"{option_name('scores')} needs {option('top')} or {option('labels')}."
            )
        if not (pool or normalize or top):
            return None
        return cls(pool, not top and normalize is not False, labels, top, scores)

    def matched(self, session: ortkit.Session, outputs: Sequence[str]) -> Self:
        """For the first of the `outputs` that were chosen, or the model's first that suits."""
        suited = [name for name in session.outputs if self._suits(session, name)]
        if not (outputs or suited):
            wanted = "a vector for each token" if self.pool else "one vector for each row"
            advice = f"Leave out {option('pool')}" if self.pool else f"Try {option('pool')}"
            declared = listing(f"{name}: {each}" for name, each in session.outputs.items())
            raise OptionError(f"No output has {wanted}. {advice}. The outputs: {declared}.")
        output = (outputs or suited)[0]
        masks = [name for name in session.inputs if "mask" in name.lower()]
        mask = "attention_mask" if "attention_mask" in masks else next(iter(masks), None)
        labels = self.labels or tuple(session.labels.get(output, ()))
        return replace(self, output=output, mask=mask, labels=labels)

    def _suits(self, session: ortkit.Session, name: str) -> bool:
        declared = session.outputs[name]
        if not isinstance(declared, ortkit.TensorType):
            return bool(self.top) and name in session.labels
        if declared.dtype.kind in "Ob" or (
            declared.dtype.kind in "iu" and len(session.outputs) > 1
        ):
            return False
        if declared.shape is None:
            return True
        axes = declared.shape[1:]
        return len(axes) == 2 if self.pool else sum(size != 1 for size in axes) <= 1

    def __call__(self, value: Array, feed: Mapping[str, Array]) -> dict[str, Array]:
        """The columns, for a batch whose rows lie along the first axis."""
        value = value.astype(np.float32, copy=False)
        with np.errstate(all="ignore"):  # a NaN is a result, and stays one
            if self.pool:
                value = self._pooled(value, feed.get(self.mask or ""))
            if sum(size != 1 for size in value.shape[1:]) > 1:
                raise self._misshapen(value, f"one vector. Try {option('pool')}")
            value = value.reshape(len(value), np.prod(value.shape[1:], dtype=int))
            if self.top:
                return self._ranked(value, self.top)
            if self.normalize:
                value = value / np.maximum(np.linalg.norm(value, axis=1, keepdims=True), 1e-12)
        return {"embedding": value}

    def empty(self, dims: Sequence[Dimension] | None) -> dict[str, Array]:
        """The columns of no rows. `dims` is what the model declares of one."""
        sizes = [size for size in (dims or ())[bool(self.pool) :] if isinstance(size, int)]
        width = len(self.labels) or (max(sizes) if sizes else self.top or 0)
        return replace(self, pool=None)(np.empty((0, width), np.float32), {})

    def _misshapen(self, value: Array, wanted: str) -> OptionError:
        shape = list(value.shape[1:])
        return OptionError(f"A row of the output {self.output!r} has shape {shape}, not {wanted}.")

    def _pooled(self, value: Array, mask: Array | None) -> Array:
        if value.ndim != 3 or not value.shape[1]:
            raise self._misshapen(value, f"a vector for each token. Leave out {option('pool')}")
        fits = mask is not None and mask.shape == value.shape[:2]
        counted = mask != 0 if mask is not None and fits else np.ones(value.shape[:2], bool)
        if self.pool == "mean":
            where = True if counted.all() else counted[..., None]
            return np.asarray(value.mean(axis=1, where=where))
        places = -1 - counted[:, ::-1].argmax(1) if self.pool == "last" else counted.argmax(1)
        return np.asarray(value[np.arange(len(value)), places])

    def _ranked(self, value: Array, top: int) -> dict[str, Array]:
        classes = value.shape[1]
        if self.labels and len(self.labels) != classes:
            raise OptionError(
                f"There are {len(self.labels):,} labels, and the output {self.output!r} has "
                f"{classes:,} classes."
            )
        best = np.argsort(-value, axis=1, kind="stable")[:, :top]
        scores = np.take_along_axis(self._scores(value), best, axis=1)
        names = np.array([*map(str, self.labels or range(classes)), None], object)
        best[np.isnan(value).any(axis=1)] = -1  # no class is the best of those
        columns = {}
        for place in range(best.shape[1]):
            columns[f"label_{place + 1}"] = names[best[:, place]]
            columns[f"score_{place + 1}"] = scores[:, place]
        return columns

    def _scores(self, value: Array) -> Array:
        if self.scores == "raw":
            return value
        if self.scores == "sigmoid" or (self.scores == "auto" and value.shape[1] == 1):
            return np.asarray(1 / (1 + np.exp(-value)))
        powers = np.exp(value - value.max(axis=1, keepdims=True))
        softmax: Array = powers / powers.sum(axis=1, keepdims=True)
        if self.scores == "softmax":
            return softmax
        done = (value >= 0).all(axis=1) & (abs(value.sum(axis=1) - 1) < _SUM_TOLERANCE)
        return np.where(done[:, None], value, softmax)


def _stated_scores(labels: Path) -> str:
    """As the pipelines of transformers find it in a ``config.json``."""
    config = parse_json(read_text(labels)) if labels.suffix.lower() == ".json" else None
    problem = config.get("problem_type") if isinstance(config, dict) else None
    return _SCORES_OF_PROBLEMS.get(str(problem), "auto")
