"""A convolution with few output positions, as one matrix product.

The engine packs a Gemm's weights once, as it loads, but a convolution's in every run. With few
positions that costs more than the arithmetic.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortkit.rewrite.editing import Editor, Operand, input_at, key_of, weight_at
from ortkit.rewrite.specializing.folding import Shapes
from ortkit.rewrite.workshop import Workshop
from ortkit.types import Array

_PADDING = -1


class Small(NamedTuple):
    key: str
    given: tuple[int, ...]
    made: tuple[int, ...]
    """The shapes of its input and its output."""

    @property
    def positions(self) -> int:
        return self.made[0] * math.prod(self.made[2:])


def find(model: ir.Model, shapes: Shapes) -> list[Small]:
    """The plain float32 convolutions that have fixed shapes."""
    found = []
    for node in model.graph.all_nodes():
        if node.op_identifier()[:2] != ("", "Conv") or node.attributes.get_int("group", 1) != 1:
            continue
        weights = [weight_at(node, n) for n, each in enumerate(node.inputs) if n and each]
        given, made = shapes.get(input_at(node, 0)), shapes.get(node.outputs[0])
        if given and made and None not in weights and 0 not in (*given, *made):
            found.append(Small(key_of(node), given, made))
    return found


def convert(shop: Workshop, editor: Editor, small: Small) -> None:
    """With channels last, each position reads runs of the input: gathered, those are one row."""
    node, (batch, channels, *lengths), (_, filters, *places) = editor.nodes[small.key], *small[1:]
    kernel = shop.read(input_at(node, 1))
    bias: list[Operand] = [each for each in node.inputs[2:] if each]
    if not bias and editor.opset < 11:  # where a Gemm must have one
        bias = [shop.store(np.zeros(filters, np.float32))]
    sources = _sources(node, small, kernel.shape[2:])
    # A tap that only ever meets the padding adds nothing, unless it makes NaN.
    live = (sources != _PADDING).any(axis=0)
    live |= not (live.any() and np.isfinite(kernel).all())
    sources = sources[:, live]
    matrix = kernel.reshape(filters, channels, -1)[:, :, live].transpose(2, 1, 0)

    def reshaped(value: ir.Value, *shape: int) -> ir.Value:
        return editor.add(node, "Reshape", value, np.array(shape, np.int64))

    last = [0, *range(2, len(small.given)), 1]
    value, cells = input_at(node, 0), batch * math.prod(lengths)
    if channels > 1 and math.prod(lengths) > 1:
        value = editor.add(node, "Transpose", value, perm=last)
    if not np.array_equal(sources.ravel(), np.arange(cells)):
        run = _run_length(sources.ravel(), cells)
        value, starts = reshaped(value, cells // run, run * channels), sources.ravel()[::run]
        if _PADDING in starts:  # as an index, it finds this last row
            zeros = shop.store(np.zeros((1, run * channels), np.float32))
            value = editor.add(node, "Concat", value, zeros, axis=0)
        value = editor.add(node, "Gather", value, np.where(starts < 0, cells, starts) // run)
    value = reshaped(value, small.positions, sources.shape[1] * channels)
    value = editor.add(node, "Gemm", value, shop.store(matrix.reshape(-1, filters)), *bias)
    if filters > 1 and math.prod(places) > 1:
        value = reshaped(value, batch, *places, filters)
        value = editor.add(node, "Transpose", value, perm=np.argsort(last).tolist())
    else:
        value = reshaped(value, *small.made)
    editor.replace(node.outputs[0], value)


def _sources(node: ir.Node, small: Small, taps: tuple[int, ...]) -> Array:
    """For each output position and each tap of the kernel: which input position it reads."""
    batch, lengths, places, ones = small.given[0], small.given[2:], small.made[2:], [1] * len(taps)
    strides, dilations = (node.attributes.get_ints(n, ones) for n in ("strides", "dilations"))
    pads = node.attributes.get_ints("pads", [0] * len(taps))
    rule = node.attributes.get_string("auto_pad", "NOTSET")
    example, *grid = np.indices((batch, *places, *taps))
    sources, inside = example, np.ones(example.shape, bool)
    for axis, length in enumerate(lengths):
        reach = (places[axis] - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1
        spare = max(reach - length, 0)
        before = {"VALID": 0, "SAME_UPPER": spare // 2, "SAME_LOWER": spare - spare // 2}
        at = grid[axis] * strides[axis] + grid[len(taps) + axis] * dilations[axis]
        at -= before.get(rule, pads[axis])
        inside &= (at >= 0) & (at < length)
        sources = sources * length + at
    return np.where(inside, sources, _PADDING).reshape(small.positions, -1)


def _run_length(sources: Array, cells: int) -> int:
    """The most positions that can be gathered as one: the engine copies item by item."""
    padded = sources == _PADDING
    goes_on = np.where(padded[1:], padded[:-1], (np.diff(sources) == 1) & ~padded[:-1])
    breaks = np.flatnonzero(np.append(True, ~goes_on))
    return math.gcd(cells, sources.size, *breaks, *sources[breaks][~padded[breaks]])
