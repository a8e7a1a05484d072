"""Which axis of each input and output is the batch.

An axis that is as long as the batch may be so by chance. So an output's axis counts only if the
model's declaration leaves no doubt, or if further runs show it. That is found out once.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ortkit._base.wording import option
from ortkit.errors import ClosedError, InputError, OptionError, RunCancelled, RunTimeout
from ortkit.types import PLACEHOLDERS, Array, Dimension, OptionalType, TensorType, ValueType

Columns = dict[str, Any]
"""By name. An output that is a sequence stays a list."""
Run = Callable[[dict[str, Any]], dict[str, Any]]
Shape = tuple[int, ...]
_Sizes = set[tuple[Dimension, int]]
_Trial = Callable[[tuple[int, ...]], dict[str, Any]]
"""The outputs for a batch of the rows at these places; none if the model fails on it."""

STOPS = (RunCancelled, RunTimeout, ClosedError, MemoryError)
"""The failures of a run that say nothing about its rows."""

_BATCH_NAME = re.compile("batch[ _]?(size|dim)?", re.IGNORECASE)


def batch_axes(inputs: Mapping[str, TensorType], optional: Collection[str] = ()) -> dict[str, int]:
    """Which axis of each input is the batch."""
    required = [each for name, each in inputs.items() if name not in optional]
    leading = _leading_dims([_dims(each) for each in required if each.shape])
    return {name: _input_axis(each, leading) for name, each in inputs.items()}


class BatchLayout:
    """Make a batch's `feed` from columns, run it, and `split` the results into columns.

    `inputs` are those that rows feed. `shared` values go to every batch as they are.
    """

    def __init__(
        self,
        inputs: Mapping[str, TensorType],
        outputs: Mapping[str, ValueType],
        *,
        optional: Collection[str] = (),
        shared: Mapping[str, Any] | None = None,
    ) -> None:
        self._outputs, self._shared = outputs, dict(shared or {})
        self._axes = batch_axes(inputs, optional)
        self.row_types = {
            name: TensorType(each.dtype, each.shape and _without(each.shape, self._axes[name]))
            for name, each in inputs.items()
        }
        """Of each input, without its batch axis."""
        dims = {name: each.shape[self._axes[name]] for name, each in inputs.items() if each.shape}
        sizes = {dim for name, dim in dims.items() if isinstance(dim, int) and name not in optional}
        if len(sizes) > 1 or 0 in sizes:
            raise InputError(
                f"The inputs' first axes, of sizes {sorted(sizes)}, are not one batch."
            )
        self.fixed = min(sizes, default=None)
        """The batch size, if the model takes only one."""
        self.named = any(_BATCH_NAME.fullmatch(str(dim)) for dim in dims.values())
        """Whether the model itself calls the axis a batch."""
        others = {dim for each in self.row_types.values() for dim in each.shape or ()}
        self._names = {dim for dim in dims.values() if isinstance(dim, str)}
        self._names -= {*others, *PLACEHOLDERS}
        # By an output's name and rank. None where the model squeezes a batch of one away.
        self._found: dict[tuple[str, int], int | None] = {}

    def feed(self, columns: Mapping[str, Array]) -> dict[str, Any]:
        """A fixed batch is made up with copies of the last row: the model might refuse zeros."""
        feed = dict(self._shared)
        for name, column in columns.items():
            if self.fixed and len(column) < self.fixed:
                column = column[np.minimum(np.arange(self.fixed), len(column) - 1)]
            axis = self._axes[name]
            feed[name] = np.ascontiguousarray(np.moveaxis(column, 0, axis)) if axis else column
        return feed

    def columns(self, feed: Mapping[str, Any]) -> Columns | None:
        """The reverse of `feed`, or None if a value has too few or too many axes."""
        for name, value in feed.items():
            row = self.row_types[name].shape
            if row is not None and len(value.shape) != len(row) + 1:
                return None
        return {
            name: np.moveaxis(np.asarray(value), axis, 0) if (axis := self._axes[name]) else value
            for name, value in feed.items()
        }

    def keeps_rows_apart(self, pair: Mapping[str, Array], run: Run) -> bool:
        """Whether the second of two rows gives the same alone, in any output."""
        second = {name: column[1:] for name, column in pair.items()}
        alone, together = attempt(run, self.feed(second)), attempt(run, self.feed(pair))
        for name in alone.keys() & together.keys():
            with suppress(OptionError):  # it has no value for each row
                both = self.split({name: together[name]}, pair, 2, run)[name]
                own = self.split({name: alone[name]}, second, 1, run)[name]
                if _all_like(own, both[1], _close):
                    return True
        return bool(alone) and not together

    def split(
        self, results: Mapping[str, Any], columns: Mapping[str, Array], count: int, run: Run
    ) -> Columns:
        """The results for the `count` rows of `columns`. Where in doubt, it calls `run`."""
        size, split = self.fixed or count, {}
        row_sizes: _Sizes | None = None

        tried: dict[tuple[int, ...], dict[str, Any]] = {}

        def trial(places: tuple[int, ...]) -> dict[str, Any]:
            if places not in tried:
                chosen = {name: each[list(places)] for name, each in columns.items()}
                tried[places] = attempt(run, self.feed(chosen))
            return tried[places]

        for name, result in results.items():
            shape = _shape(result)
            axis = self._found.get((name, len(shape)), -1)
            if axis == -1:
                row_sizes = self._row_sizes(columns) if row_sizes is None else row_sizes
                axis = self._find(name, result, row_sizes, count, trial)
            if axis is None and size == 1:
                split[name] = result[None]
            elif axis is None or shape[axis] != size:
                raise _not_by_row(name, shape, size)
            else:
                split[name] = _along(result, axis)[:count]
        return split

    def fewest_rows(self, count: int) -> int:
        """How far a batch of this size can shrink. A shared input may have the batch's size."""
        return self.fixed or (count if self._is_shared_size(count) else 1)

    def output_dims(self, name: str) -> tuple[Dimension, ...] | None:
        """What the model declares of one row of an output."""
        dims = self._declared(name)
        if not dims:
            return None
        return _without(dims, self._found.get((name, len(dims)), self._named_axis(dims)) or 0)

    def _row_sizes(self, columns: Mapping[str, Array]) -> _Sizes:
        """The named axes of the rows, each with its size."""
        return {
            (dim, size)
            for name, column in columns.items()
            for dim, size in zip(self.row_types[name].shape or (), column.shape[1:], strict=False)
            if dim
        }

    def _is_shared_size(self, size: int) -> bool:
        return any(size in getattr(value, "shape", ()) for value in self._shared.values())

    def _declared(self, name: str) -> tuple[Dimension, ...] | None:
        declared = self._outputs[name]
        present = declared.element if isinstance(declared, OptionalType) else declared
        return present.shape if isinstance(present, TensorType) else None

    def _named_axis(self, dims: Sequence[Dimension]) -> int | None:
        named = [axis for axis, dim in enumerate(dims) if dim in self._names]
        return named[0] if len(named) == 1 else None

    def _find(
        self, name: str, result: Any, row_sizes: _Sizes, count: int, trial: _Trial
    ) -> int | None:
        size, shape = self.fixed or count, _shape(result)
        fitting = [axis for axis, length in enumerate(shape) if length == size]
        dims = self._declared(name) or ()
        dims = dims if len(dims) == len(shape) else (None,) * len(shape)
        # The axes that have the batch's size for no other declared reason.
        suspects = [a for a in fitting if dims[a] != size and (dims[a], size) not in row_sizes]
        lasting = True
        if size == 1 and self.fixed:  # any axis would give the same values, but not one shape
            fitting = [a for a in fitting if a in suspects or dims[a] == 1] or fitting
        if suspects == [self._named_axis(dims)]:
            axes: Sequence[int | None] = suspects
        elif size == 1 and fitting[:1] == [0] and set(shape[: max([0, *suspects])]) <= {1}:
            # All of it is the row's, whichever of the leading axes goes.
            axes, lasting = [0], self.fixed == dims[0] == 1
        elif not self.fixed and self.fewest_rows(size) == 1:
            axes = _growing(name, shape, count, trial)
        elif self.fixed and fitting == [0] and self._is_shared_size(size):
            axes = fitting  # a shared input may make copies of a row differ
        else:
            axes = _repeating(name, result, fitting, size, count, trial)
            lasting = len(axes) == 1
        if not axes:
            raise _not_by_row(name, shape, size)
        if lasting:
            self._found[name, len(shape)] = axes[0]
        return axes[0]


def attempt(run: Run, feed: dict[str, Any]) -> dict[str, Any]:
    """A run that is only to show how the model behaves. If it fails, it shows nothing."""
    try:
        return run(feed)
    except STOPS:
        raise
    except Exception:  # an operator in Python may raise anything
        return {}


def _dims(declared: TensorType) -> list[Dimension]:
    return [None if dim in PLACEHOLDERS else dim for dim in declared.shape or ()]


def _leading_dims(shapes: Sequence[Sequence[Dimension]]) -> set[str | None]:
    """The free first axes. A name that every input has stands for them all."""
    firsts = {dims[0] for dims in shapes if not isinstance(dims[0], int)}
    common = set(firsts).intersection(*shapes) - {None}
    return common if len(common) == 1 else firsts


def _input_axis(declared: TensorType, leading: Collection[str | None]) -> int:
    """The first, unless the declaration shows another."""
    dims = _dims(declared)
    if not dims or dims[0] == 1 or "batch" in str(dims[0]).lower():  # one row suits any axis
        return 0
    meanings = declared.dim_denotations or ("",) * len(dims)
    for axis, (dim, meaning) in enumerate(zip(dims, meanings, strict=True)):
        if meaning == "DATA_BATCH" or _BATCH_NAME.fullmatch(str(dim)):
            return axis
    named = [axis for axis, dim in enumerate(dims) if dim and dim in leading]
    if len(named) == 1:
        return named[0]
    # The state of a recurrent network is [layers, batch, width].
    return int(bool(leading) and list(map(type, dims)) == [int, type(None), int])


def _growing(name: str, shape: Shape, count: int, trial: _Trial) -> Sequence[int | None]:
    """The one axis that has the size of other batches too."""
    axes, measured = [axis for axis, length in enumerate(shape) if length == count], False
    if not axes and count > 1:
        return []
    # Two rows alone, as an output may have one item for some rows only, such as their detections.
    for places in ((0,), (count - 1,), (0,) * (3 if count == 2 else 2)):
        if len(places) == count or (len(places) > 1 and measured and len(axes) < 2):
            continue
        other = _shape(trial(places).get(name))
        if len(other) == len(shape):
            axes, measured = [axis for axis in axes if other[axis] == len(places)], True
        elif count == 1 and any(
            n == 2 and _without(other, a) == shape for a, n in enumerate(other)
        ):
            return [None]
    if count == 1 and not measured:  # the model takes one row only, and does not say so
        return axes[:1]
    return axes if measured and len(axes) == 1 else []


def _repeating(
    name: str, result: Any, axes: list[int], size: int, count: int, trial: _Trial
) -> list[int]:
    """For a batch that cannot change its size: the axis along which copies of a row repeat that
    row's result. Several are left only if each gives every row its own."""
    if size == 1 or not axes:
        return axes[:1]
    for place in range(count):
        copies = trial((place,) * size).get(name)
        if len(shape := _shape(copies)) != len(_shape(result)):
            return []
        even = [a for a in axes if shape[a] == size and _all_like(_along(copies, a), None, _close)]
        if not even and axes == [0] and shape[0] == size:
            again = trial(tuple(range(count))).get(name, result)
            random = not _all_like(again[:1], result[0], _close)  # then copies differ anyway
            return axes if random else []
        if len(even) < 2:
            return even
        for alike in (partial(np.array_equal, equal_nan=True), _close):
            axes = [
                a for a in even if _all_like(_along(copies, a), _along(result, a)[place], alike)
            ]
            if axes:
                break
        if len(axes) < 2:
            break
    return axes


def _close(one: Array, other: Array) -> bool:
    """A kernel may round differently at each place in the batch."""
    scale = np.abs(other[np.isfinite(other)]).max(initial=0)
    return np.allclose(one, other, rtol=0, atol=float(scale) / 200, equal_nan=True)


def _all_like(items: Any, model: Any, alike: Callable[[Any, Any], Any]) -> bool:
    """Whether each item is like `model`, or with None like the first. `alike` compares floats."""
    model, *arrays = (
        np.asarray(list(each.values()) if isinstance(each, dict) else each)
        for each in (items[0] if model is None else model, *items)
    )
    same = alike if model.dtype.kind == "f" else np.array_equal
    return all(each.shape == model.shape and same(each, model) for each in arrays)


def _not_by_row(name: str, shape: Shape, size: int) -> OptionError:
    return OptionError(
        f"The output {name!r} has shape {list(shape)} for a batch of {size}, so it has no value "
        f"for each row, along any axis that is known to be the batch. "
        f"Choose others with {option('outputs')}."
    )


def _shape(result: Any) -> Shape:
    if isinstance(result, np.ndarray):
        return tuple(result.shape)
    return (len(result),) if isinstance(result, list) else ()


def _along(result: Any, axis: int) -> Any:
    return np.moveaxis(result, axis, 0) if axis else result


def _without(dims: Sequence[Any], axis: int) -> tuple[Any, ...]:
    return (*dims[:axis], *dims[axis + 1 :])
