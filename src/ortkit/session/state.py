"""What a stream's state is: which outputs feed which inputs, and the values that it starts from."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ortkit._base.wording import listing, no_such
from ortkit.errors import InputError, OptionError
from ortkit.runtime import runtime_of
from ortkit.session import buffers
from ortkit.session.in_place import LENGTH_AXIS, SIZE_AXIS, writers
from ortkit.session.loaded import Loaded
from ortkit.session.names import chosen_names, feedable
from ortkit.types import Dimension, OptionalType, SequenceType, TensorType, ValueType
from ortkit.values import dense
from ortkit.values.tensor import Tensor

# As in past_key_values.0.key, past_key_self_0 and past_3.
_PAST = re.compile(r"past(?:_key_values)?([._].+)", re.DOTALL)
# An encoder's keys and values never change. A merged decoder gives them once, then empty ones.
_OF_THE_ENCODER = re.compile(r"[._](?:encoder|cross)[._]")
_A_LENGTH = re.compile(r"seq|len|past", re.IGNORECASE)


def paired_by_name(loaded: Loaded) -> dict[str, str]:
    """Each `past_key_values.X` or `past_X` with its `present.X` or `present_X`."""
    inputs, outputs = loaded.description.inputs, loaded.description.outputs
    pairs = {
        name: output
        for name in inputs
        if (found := _PAST.fullmatch(name)) and not _OF_THE_ENCODER.search(name)
        for output in (f"present{found[1]}", f"present_key_values{found[1]}")
        if output in outputs
    }
    if not pairs:
        raise InputError(
            "No input is named like 'past_key_values.0.key' with an output like 'present.0.key', "
            f"so pass feedback={{input: the output that feeds it}}. The model's inputs: "
            f"{listing(inputs)}. Its outputs: {listing(outputs)}."
        )
    return pairs


def checked_feedback(loaded: Loaded, feedback: Mapping[str, str]) -> dict[str, str]:
    """A copy, in which each output has the type of its input."""
    types, results = feedable(loaded), loaded.description.outputs
    chosen_names(list(feedback), types, "input")
    chosen_names(list(dict.fromkeys(feedback.values())), results, "output", loaded)
    for name, source in feedback.items():
        if getattr(types[name], "dtype", None) != getattr(results[source], "dtype", None):
            given = f"{source!r} ({results[source]})"
            raise InputError(f"The output {given} cannot feed {name!r} ({types[name]}).")
    return dict(feedback)


def own_copies(loaded: Loaded, values: Mapping[str, Any]) -> dict[str, Any]:
    """Inputs, converted, in memory that the caller cannot change."""
    types = feedable(loaded)
    return {name: _own_copy(loaded, name, types[name], value) for name, value in values.items()}


def _own_copy(loaded: Loaded, name: str, declared: ValueType, value: Any) -> Any:
    fed = buffers.to_feed(loaded, name, declared, value)
    if isinstance(fed, np.ndarray):
        return fed.copy()
    if isinstance(declared, TensorType) and not isinstance(value, Tensor):
        value = Tensor(value, declared.dtype, runtime=runtime_of(loaded.env))
    if loaded.session.replays:  # a tensor on the device would be recorded as it is
        return on_host(value)
    return copy.deepcopy(value)


def on_host(value: Any) -> Any:
    """Always a copy."""
    return value.to("cpu", copy=True).numpy() if isinstance(value, Tensor) else copy.deepcopy(value)


def refuse_unknown_dims(types: list[ValueType], dims: Mapping[str, int]) -> None:
    """`types` are those of the state."""
    shapes = (getattr(declared, "shape", None) or () for declared in types)
    known = dict.fromkeys(dim for shape in shapes for dim in shape if isinstance(dim, str))
    for name in dims:
        if name not in known:
            raise OptionError(no_such("free dimension", name, known, "The state"))


def is_cache(name: str) -> bool:
    """Whether a state is named as a decoder's cache is."""
    return bool(_PAST.fullmatch(name))


def length_axis(declared: ValueType, result: ValueType) -> int | None:
    """The free axis along which a cache grows, as far as the names of its dimensions show."""
    shape, after = (getattr(each, "shape", None) or () for each in (declared, result))
    free = [axis for axis, dim in enumerate(shape) if axis and not isinstance(dim, int)]
    named = [axis for axis in free if _A_LENGTH.search(shape[axis] or "")]
    changing = [
        axis for axis in free if not shape[axis] or after[axis : axis + 1] != (shape[axis],)
    ]
    found = named or changing or free
    return found[0] if len(found) == 1 else None


def cache_sizes(loaded: Loaded, name: str, output: str, length: int) -> dict[int, int]:
    """By axis, what the free dimensions of a cache for one sequence must be."""
    declared, sizes = feedable(loaded)[name], {0: 1}
    if (axis := length_axis(declared, loaded.description.outputs[output])) is not None:
        sizes[axis] = length
    shape = getattr(declared, "shape", None) or ()
    # The graph is read only if the types leave something open.
    unsettled = any(at not in sizes and not isinstance(dim, int) for at, dim in enumerate(shape))
    if unsettled and (writer := writers(loaded).get(output)) and writer.head_size:
        return {0: 1, LENGTH_AXIS: length, SIZE_AXIS: writer.head_size}
    return sizes


def empty(name: str, declared: ValueType, dims: Mapping[str, int], sizes: Mapping[int, int]) -> Any:
    """Zeros. A free dimension is found in `dims`, by name, or else in `sizes`, by axis."""
    if isinstance(declared, OptionalType | SequenceType):
        return None if isinstance(declared, OptionalType) else []
    advice = ""
    if isinstance(declared, TensorType) and declared.shape is not None:
        shape: list[Dimension] = [
            dim if isinstance(dim, int) else dims.get(dim or "", sizes.get(axis, dim))
            for axis, dim in enumerate(declared.shape)
        ]
        unknown = [dim for dim in shape if not isinstance(dim, int)]
        if not unknown:
            zeros = allocated(name, dense.checked_shape(shape), declared.dtype)
            return np.full(zeros.shape, "", object) if declared.dtype.kind == "O" else zeros
        if all(unknown):
            advice = f", or dims= the size of {listing(unknown)}"
    raise InputError(
        f"The state {name!r} is {declared}, so initial= must give its first value{advice}."
    )


def allocated(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Zeros, whose pages take no memory until they are written."""
    try:
        return np.zeros(shape, dtype)
    except (MemoryError, ValueError):
        raise InputError(f"There is no memory for the state {name!r}, of shape {shape}.") from None
