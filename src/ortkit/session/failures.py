"""What the inputs of a failed run say about its cause."""

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ortkit._base.wording import flags, listing, option
from ortkit.capi import messages
from ortkit.errors import Error
from ortkit.loading.errors import missing_locale
from ortkit.session.dimensions import disagreement, shape_of, shared_dimensions
from ortkit.types import PLACEHOLDERS, Array, TensorType, ValueType
from ortkit.types.descriptions import format_shape
from ortkit.types.retyped import Retyped

_MOST_LISTED = 12
_USUAL_STRIDE = 32


class _Input(NamedTuple):
    name: str
    declared: TensorType
    value: Any
    shape: tuple[int, ...]


class _Axis(NamedTuple):
    """One that the model leaves free."""

    label: str
    position: int
    size: int


def explanation(error: Error, types: Mapping[str, ValueType], feed: Mapping[str, Any]) -> str:
    """A line for each of: the engine's message, the inputs, and the likely cause and remedy."""
    values = {
        name: each.value if isinstance(each, Retyped) else each for name, each in feed.items()
    }
    inputs = [
        _Input(name, declared, value, shape_of(value))
        for name, value in values.items()
        if isinstance(declared := types.get(name), TensorType)
    ]
    cause = (
        _no_locale(error)
        or _bad_id(error, inputs)
        or disagreement(shared_dimensions(types.items()), values)
        or _bad_position(error, inputs)
        or _bad_size(error, inputs)
        or _odd_picture(error, inputs)
        or _too_short(error, inputs)
        or _bad_channels(error, inputs)
        or _fixed_size(error, inputs)
        or _too_large(error, inputs)
        or _hidden(error)
    )
    said = re.sub(messages.NODE_FAILED, _failed_node, str(error))
    return "\n".join(filter(None, [said, _listed(inputs), cause]))


def _failed_node(found: re.Match[str]) -> str:
    op, name = found.groups()
    return f"The {op} node '{name}' failed: " if name else f"A node of {op} failed: "


def _listed(inputs: list[_Input]) -> str | None:
    shown = [f"{each.name!r} {format_shape(each.shape)}" for each in inputs[:_MOST_LISTED]]
    rest = f" and {len(inputs) - len(shown)} more" if len(inputs) > len(shown) else ""
    return f"The inputs' shapes: {', '.join(shown)}{rest}." if shown else None


def _free_axes(inputs: list[_Input]) -> Iterator[_Axis]:
    for name, declared, _, shape in inputs:
        for position, (dim, size) in enumerate(zip(declared.shape or (), shape, strict=False)):
            if not isinstance(dim, int):
                axis = f"Axis {position}" if dim in (None, *PLACEHOLDERS) else f"The axis {dim!r}"
                yield _Axis(f"{axis} of {name!r}", position, size)


def _no_locale(error: Error) -> str | None:
    """A node that is sensitive to case asks for its locale only when it runs."""
    return (reason := missing_locale(error)) and f"The cause: {reason}"


def _bad_id(error: Error, inputs: list[_Input]) -> str | None:
    """The engine reports the first index that is out of range, so look for whose first that is."""
    if not (found := messages.says(error, messages.INDEX_OUT_OF_RANGE)):
        return None
    index, last = int(found[1]), int(found[2])
    places = {}
    for name, declared, value, _ in inputs:
        if declared.dtype.kind in "iu" and (ids := _numbers(value)) is not None:
            outside = (ids > last) | (ids < -last - 1)
            if outside.any() and ids.flat[first := outside.argmax()] == index:
                places[name] = list(map(int, np.unravel_index(first, ids.shape)))
    if not places:
        return None
    name, place = next(iter(places.items()))
    others = f" So does {listing(list(places)[1:])}." if len(places) > 1 else ""
    return (
        f"Input {name!r} has {index} at {place}.{others} The table that the node looks it up in "
        f"ends at {last}. Ids must come from this model's own tokenizer or encoder, and a text "
        "must be cut to its greatest length."
    )


def _numbers(value: Any) -> Array | None:
    """None for what lies on a device, or is no array. A binding keeps its own as `memory`."""
    with suppress(Exception):
        if (array := np.asarray(getattr(value, "memory", value))).dtype.kind in "iuf":
            return array
    return None


def _bad_position(error: Error, inputs: list[_Input]) -> str | None:
    """The model counts along an axis, and runs off the end of its table of positions."""
    found = messages.says(error, messages.INDEX_OUT_OF_RANGE)
    if not found or int(found[1]) != int(found[2]) + 1:
        return None
    rows = int(found[1])
    axis = next((each for each in _free_axes(inputs) if each.size > rows), None)
    return axis and _too_long(axis, rows)


def _bad_size(error: Error, inputs: list[_Input]) -> str | None:
    """Of two sizes that do not broadcast, one is an input's and the other the model's own."""
    if not (found := messages.says(error, messages.NO_BROADCAST)):
        return None
    sizes = {int(size) for size in found.groups()}
    own = sizes - {size for each in inputs for size in each.shape}
    axis = next((each for each in _free_axes(inputs) if each.size in sizes), None)
    if not axis or not own:
        return None
    if axis.position and (parts := _adding_up_to(min(own), inputs)):
        return (
            f"{axis.label} has size {axis.size}, where the node needs {min(own)}. It seems to span "
            f"two other axes, of {parts[0]} and {parts[1]}, as a mask spans past and new tokens."
        )
    if axis.position and axis.size > (most := min(own)):
        return _too_long(axis, most)
    return (
        f"{axis.label} has size {axis.size}, where the node needs {min(own)}. The model may have "
        f"been exported for that size alone.{'' if axis.position else _in_batches(min(own))}"
    )


def _adding_up_to(total: int, inputs: list[_Input]) -> tuple[int, int] | None:
    """The sizes of two free axes, on inputs of different shapes."""
    unlike = list({each.shape: each for each in inputs}.values())
    sizes = [{axis.size for axis in _free_axes([each]) if axis.position} for each in unlike]
    pairs = itertools.combinations(sizes, 2)
    return next(((n, total - n) for a, b in pairs for n in sorted(a) if total - n in b), None)


def _too_long(axis: _Axis, most: int) -> str:
    return (
        f"{axis.label} has size {axis.size}, and the model seems to take at most {most}. Truncate "
        "the input, or split it."
    )


def _odd_picture(error: Error, inputs: list[_Input]) -> str | None:
    """Halving rounds, so a branch that is doubled again no longer fits the one that it joins."""
    found = messages.says(error, messages.NO_BROADCAST) or messages.says(error, messages.NO_CONCAT)
    if not found or abs(int(found[1]) - int(found[2])) != 1:
        return None
    sides = _free_axes([each for each in inputs if len(each.shape) > 3])
    axis = next((each for each in sides if each.position > 1 and each.size % _USUAL_STRIDE), None)
    return axis and (
        f"{axis.label} has size {axis.size}. A model that halves a picture and doubles it again "
        f"often needs sides that are multiples of {_USUAL_STRIDE}. Pad or resize the input."
    )


def _too_short(error: Error, inputs: list[_Input]) -> str | None:
    if not messages.says(error, messages.KERNEL_TOO_LARGE):
        return None
    if not any(axis.position for axis in _free_axes(inputs)):
        return None
    return "Too little is left for the node's kernel to cover. Give a longer or larger input."


def _bad_channels(error: Error, inputs: list[_Input]) -> str | None:
    if not (found := messages.says(error, messages.WRONG_CHANNELS)):
        return None
    got, wanted = int(found[1]), int(found[2]) * int(found[3])
    for name, _, _, shape in inputs:
        if len(shape) > 2 and shape[1] == got:
            last = " They seem to come last: np.moveaxis(x, -1, 1)." * (shape[-1] == wanted)
            return f"Input {name!r} needs {wanted} channels on axis 1, and has {got}.{last}"
    return None


def _fixed_size(error: Error, inputs: list[_Input]) -> str | None:
    """An exporter that traces a run writes its sizes into Reshape nodes."""
    found = messages.says(error, messages.NO_RESHAPE)
    if not found or not (axes := list(_free_axes(inputs))):
        return None
    reason = "The model leaves an axis free, but may have been exported for one size of it."
    batch = next((each.size for each in axes if each.position == 0), 1)
    return reason + (_in_batches(1) if batch > 1 and found[1] == "1" else "")


def _in_batches(size: int) -> str:
    """A command has no `map`, and only some have a size of batch."""
    if not flags:
        return f" session.map(rows, batch_size={size}) runs that many rows at a time."
    return f" Try {option('batch_size', size)}." if "batch_size" in flags else ""


def _hidden(error: Error) -> str | None:
    if not messages.says(error, messages.DIRECTML_HIDES_REASON):
        return None
    return "DirectML hides the reason. It may be an output's buffer of the wrong shape."


def _too_large(error: Error, inputs: list[_Input]) -> str | None:
    if not messages.says(error, messages.OUT_OF_MEMORY):
        return None
    rows = next((each.size for each in _free_axes(inputs) if each.position == 0), 1)
    return "Memory ran out." + (_in_batches(max(rows // 8, 1)) if rows > 1 else "")
