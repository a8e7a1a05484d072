"""A whole feed from a partial one: the other inputs are made up, at sizes the model accepts."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit._base import checks
from ortkit._base.wording import no_such, option
from ortkit.analysis.inputs.formulas import Formulas
from ortkit.analysis.memory import require_room
from ortkit.analysis.model_spec import Model, opened
from ortkit.types.elements import matching

Shapes = Mapping[str, tuple[int, ...]]
Attempt = Callable[[dict[str, Any]], object]

USUAL_SIZES = (32, 48, 64, 224, 256, 512)
_MOST_ELEMENTS_TO_TRY = 2**22
_REFUSALS = (ortkit.FailError, ortkit.InvalidArgumentError, ortkit.RuntimeExceptionError)
FILLS = ("auto", "zeros", "ones", "sequence", "ramp", "random")
_RANDOM_INTEGERS = 100
_BYTES_PER_STRING = 100  # the Python object, and the engine's copy
_CHUNK = 2**20


@dataclass(frozen=True)
class Feed:
    """A full set of inputs for a model, some of which may be made up."""

    values: dict[str, Any]
    """The inputs by name, as `Session.run` takes them."""
    generated: tuple[str, ...]
    """The names of the inputs that were made up."""
    free_size: int = 1
    """The size of free dimensions that the model accepted."""


def complete_inputs(
    session: Model,
    given: Mapping[str, Any] | None = None,
    *,
    shapes: Shapes | None = None,
    fill: str = "auto",
    seed: int = 0,
    attempt: Attempt | None = None,
) -> Feed:
    """Make up every required input that `given` lacks.

    `shapes`, `fill` and `seed` are those of `FeedSpec`. A named dimension takes its size in a given
    input, and other free ones start at 1. If the model refuses that, they are tried at 32, 48, 64,
    224, 256 and 512. `attempt` stands in for `session.run` in those tries, and is called even if
    there is nothing to find out.

    A name such as `past_sequence_length + sequence_length` is worked out from the others, or they
    from it. A sequence or map gets one item. Inputs larger than the machine's memory are refused.
    """
    given = checks.mapping_of(lambda _, each: each)("given", given)
    attempt = checks.optional(checks.function)("attempt", attempt)
    shapes, fill, seed = making_options(shapes, fill, seed).values()
    with opened(session) as live:
        wanted = _wanted(live, given, shapes)
        candidates = list(_candidates(live, wanted, given, shapes))
        if attempt is None and len(candidates) > 1:
            attempt = live.run
        refusals = []
        for size, chosen in candidates:
            made = _made_up(wanted, chosen, fill, seed)
            # The rest of `given` overrides an initializer, or is a mistake that the run will name.
            values = {**made, **given}
            values = {name: values[name] for name in live.inputs if name in values} | values
            try:
                if attempt:
                    attempt(values)
                return Feed(values, tuple(made), size)
            except _REFUSALS as error:
                refusals.append(error)
        if wanted:
            refusals[0].add_note(_advice(live, candidates))
    raise refusals[0]


def making_options(shapes: Shapes | None, fill: str, seed: int) -> dict[str, Any]:
    """The three, checked, by name."""
    try:
        np.random.default_rng(seed)
    except (TypeError, ValueError):
        checks.refuse("seed", "an integer, 0 or more", seed)
    return {
        "shapes": dict(checks.mapping_of(checks.tuple_of(checks.integer(0)))("shapes", shapes)),
        "fill": checks.one_of(FILLS)("fill", fill),
        "seed": seed,
    }


def _wanted(session: ortkit.Session, given: Mapping[str, Any], shapes: Shapes) -> dict[str, Any]:
    """The type of each input to make up. An optional one is left out unless it has a shape."""
    declared = {**session.inputs, **session.initializers}
    for name, shape in shapes.items():
        if name not in declared:
            raise ortkit.InputError(no_such("input", name, declared))
        tensor = _tensor_in(name, declared[name])
        if not tensor.accepts_shape(shape):
            raise ortkit.InputError(f"Input {name!r} is {tensor}, so it cannot be {list(shape)}.")
    required = [n for n, t in session.inputs.items() if not isinstance(t, ortkit.OptionalType)]
    return {name: declared[name] for name in [*required, *shapes] if name not in given}


def _tensor_in(name: str, declared: Any) -> ortkit.TensorType:
    inner = declared
    while isinstance(inner, ortkit.SequenceType | ortkit.OptionalType | ortkit.MapType):
        inner = inner.value if isinstance(inner, ortkit.MapType) else inner.element
    if not isinstance(inner, ortkit.TensorType):
        raise ortkit.InputError(f"Cannot make up a value for input {name!r}, a {declared}.")
    return inner


def _candidates(
    session: ortkit.Session, wanted: dict[str, Any], given: Mapping[str, Any], shapes: Shapes
) -> Iterator[tuple[int, Shapes]]:
    """Shapes to try. A first dimension is usually the batch, so it is the last to grow."""
    known = {**session.dims, **_named_sizes(session, {**shapes, **_shapes_of(given)})}
    declared = {name: shapes.get(name, _tensor_in(name, t).shape) for name, t in wanted.items()}
    free = {
        name: [known.get(d, d) if isinstance(d, str) else d for d in ([None] if s is None else s)]
        for name, s in declared.items()
    }
    batches = {shape[0] for shape in free.values() if shape} - {None, "?"}
    batched = any(shape and not isinstance(shape[0], int) for shape in free.values())

    names = {d for shape in free.values() for d in shape if isinstance(d, str)} - {"?"}
    formulas = Formulas([*known, *sorted(names)])

    def sized(shape: list[Any], size: int, batch: int, inner_batch: bool) -> tuple[int, ...]:
        axes = [axis for axis, each in enumerate(shape) if not isinstance(each, int)]
        # A recurrent state, such as [2, ?, 128], has the other inputs' batch further in.
        inner = inner_batch and batched and axes and shape[axes[0]] in (None, "?")
        batch_axis = axes[0] if inner else 0
        named = formulas.settled(known, {d: batch if d in batches else size for d in names})
        sizes = {a: named.get(shape[a], batch if a == batch_axis else size) for a in axes}
        return tuple(sizes.get(axis, each) for axis, each in enumerate(shape))

    seen: list[Shapes] = []
    for size, batch, inner_batch in [
        *((n, 1, True) for n in (1, *USUAL_SIZES)),
        *((n, 1, False) for n in USUAL_SIZES),
        *((n, n, False) for n in USUAL_SIZES),
    ]:
        chosen = {name: sized(shape, size, batch, inner_batch) for name, shape in free.items()}
        growth = sum(math.prod(s) - math.prod(seen[0][n]) for n, s in chosen.items()) if seen else 0
        if chosen not in seen and growth <= _MOST_ELEMENTS_TO_TRY:
            seen.append(chosen)
            yield size, chosen


def _shapes_of(given: Mapping[str, Any]) -> Shapes:
    return {
        name: tuple(v.shape) if hasattr(v, "shape") else np.array(v, object).shape
        for name, v in given.items()
        if not (isinstance(v, list) and any(hasattr(item, "shape") for item in v))
    }


def _named_sizes(session: ortkit.Session, shapes: Shapes) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        declared = session.inputs.get(name)
        if isinstance(declared, ortkit.TensorType) and declared.shape:
            for dimension, size in zip(declared.shape, shape, strict=False):
                if isinstance(dimension, str) and dimension != "?":  # Paddle's name for any size
                    sizes.setdefault(dimension, size)
    return sizes


def _made_up(wanted: dict[str, Any], shapes: Shapes, fill: str, seed: int) -> dict[str, Any]:
    needed = 0
    for name, declared in wanted.items():
        needed += bytes_needed(shapes[name], _tensor_in(name, declared).dtype)
        require_room(f"With {name!r} of shape {list(shapes[name])}, the inputs", needed)
    random = np.random.default_rng(seed)

    def make(declared: Any, shape: tuple[int, ...]) -> Any:
        if isinstance(declared, ortkit.TensorType):
            return filled(shape, declared.dtype, fill, random)
        if isinstance(declared, ortkit.MapType):
            return {filled((), declared.key, fill, random).item(): make(declared.value, ()).item()}
        item = make(declared.element, shape)
        return [item] if isinstance(declared, ortkit.SequenceType) else item

    return {name: make(declared, shapes[name]) for name, declared in wanted.items()}


def _advice(session: ortkit.Session, candidates: list[tuple[int, Shapes]]) -> str:
    first, last = candidates[0][1], candidates[-1][1]
    shown = ", ".join(f"{name!r} {list(shape)}" for name, shape in first.items())
    lines = [f"These inputs were made up, and may not suit the model: {shown}."]
    if len(candidates) > 1:
        sizes = ", ".join(map(str, sorted({size for size, _ in candidates})))
        free = {n: _placeholders(session.inputs[n], n) for n in first if first[n] != last[n]}
        example = option("shapes", free)
        lines.append(f"It refused free sizes of {sizes}. Use {example} with a size for each N.")
    lines.append(f"Give values with {option('inputs')}, or try another {option('fill')}.")
    return "\n".join(lines)


def _placeholders(declared: Any, name: str) -> tuple[int | str, ...]:
    shape = _tensor_in(name, declared).shape or [None]
    return tuple(size if isinstance(size, int) else "N" for size in shape)


def filled(
    shape: tuple[int, ...], dtype: np.dtype[Any], fill: str, random: np.random.Generator
) -> NDArray[Any]:
    if fill == "auto" and dtype.kind == "O":
        return np.full(shape, "text", dtype)
    if fill == "auto":
        fill = "random" if _is_real(dtype) else "ones"
    flat = np.empty(math.prod(shape), dtype)
    for positions in _chunks(flat.size):  # so that the wide numbers take little memory
        numbers = _numbers(positions, flat.size, dtype, fill, random)
        flat[positions[0] : positions[-1] + 1] = _as_elements(numbers, dtype)
    return flat.reshape(shape)


def bytes_needed(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * (_BYTES_PER_STRING if dtype.kind == "O" else dtype.itemsize)


def _chunks(size: int) -> Iterator[NDArray[np.int64]]:
    for start in range(0, size, _CHUNK):
        yield np.arange(start, min(start + _CHUNK, size))


def _is_real(dtype: np.dtype[Any]) -> bool:
    return matching(dtype).kind not in ("integer", "bool", "string")


def _numbers(
    positions: NDArray[Any], size: int, dtype: np.dtype[Any], fill: str, random: np.random.Generator
) -> NDArray[Any]:
    if fill == "ramp":
        return np.asarray(positions / (size + 1))
    if fill == "sequence":
        return np.asarray(positions % min(_largest(dtype) + 1, size))
    if fill != "random":
        return np.full(positions.size, int(fill == "ones"))
    if _is_real(dtype):
        return random.random(positions.size, np.float32)
    return random.integers(min(_largest(dtype) + 1, _RANDOM_INTEGERS), size=positions.size)


def _largest(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "bO":
        return 1 if dtype.kind == "b" else sys.maxsize
    return int(_limits(dtype).max)


def _limits(dtype: np.dtype[Any]) -> Any:
    import ml_dtypes  # slow to import

    describe: Any = ml_dtypes.finfo if _is_real(dtype) else ml_dtypes.iinfo
    return describe(dtype)


def _as_elements(numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "O":
        return numbers.astype(str)
    if not _is_real(dtype):
        return numbers.astype(np.int64).astype(dtype)
    # One 8-bit type has no zero, and would give NaN.
    return np.asarray(np.maximum(numbers, float(_limits(dtype).min), dtype=np.float64), dtype)
