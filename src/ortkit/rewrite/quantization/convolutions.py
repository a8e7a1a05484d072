"""Convolutions in 8 bits, with ranges that the samples fix.

Values stay 8-bit from one convolution to the next, through Relu, Add and MaxPool. Each channel is
divided by a scale of its own, so that all use more of the range. That is free as the model runs:
the convolution that makes a channel and those that read it take the scale into their weights.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortkit.rewrite.editing import Editor, input_at, key_of, weight_at
from ortkit.rewrite.quantization import rounding
from ortkit.rewrite.quantization.layers import UNREACHED, Layer, Recipe
from ortkit.rewrite.quantization.observing import Channels, Watch
from ortkit.rewrite.workshop import Workshop
from ortkit.types import Array

_BALANCE = 0.75
"""0 would even out the weights alone, and 1 the values alone."""
_FLOOR = 0.1
_LARGEST_BIAS = 2**30
_ROWS_FOR_ERROR = 64


@dataclass(eq=False)
class _Tensor:
    """A value that may be held in 8 bits: `(byte - zero) * step * scales[channel]`."""

    seen: Channels
    joined: list["_Tensor"] = field(default_factory=list)
    """All that must have the same `scales`, itself included."""
    may_scale: bool = True
    pooled_from: "_Tensor | None" = None
    readers: list[ir.Node] = field(default_factory=list)
    rank: int = 0
    scales: Array = field(init=False)
    step: np.float32 = field(init=False)
    zero: np.uint8 = field(init=False)

    def see(self, value: Array) -> None:
        self.rank = value.ndim
        if value.ndim > 2:
            self.seen.add(np.moveaxis(value, 1, -1).reshape(-1, value.shape[1]))

    @property
    def is_usable(self) -> bool:
        return bool(self.seen.rows) and self.seen.is_finite

    def fit_range(self) -> None:
        """Clip the rare extremes, where finer steps for all the others make up for that."""
        if source := self.pooled_from:
            self.step, self.zero = source.step, source.zero
            return
        low, high = (self.seen.low / self.scales).min(), (self.seen.high / self.scales).max()
        values, span = self.seen.some / self.scales, max(high - low, 1e-20)
        self.zero = np.uint8(round(-255 * low / span))
        errors = {}
        for share in (1, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2):
            self.step = np.float32(span * share / 255)
            errors[self.step] = np.square(self.rounded(values) - values).sum()
        self.step = min(errors, key=errors.__getitem__)

    def rounded(self, values: Array) -> Array:
        zero = int(self.zero)
        result: Array = np.rint(values / self.step).clip(-zero, 255 - zero) * self.step
        return result


class _Step(NamedTuple):
    """A node that can work on bytes."""

    node: ir.Node
    inputs: list[_Tensor]
    output: _Tensor
    last: ir.Node
    """Itself, or the Relu or Clip after it, which the output's range stands in for."""


class Convolutions(Recipe):
    def __init__(self, workshop: Workshop) -> None:
        super().__init__(workshop)
        self._tensors: dict[tuple[int, ir.Value], _Tensor] = {}
        self._steps: list[_Step] = []
        self._weights: dict[str, list[ir.TensorProtocol]] = {}
        for node in self.nodes("Conv", "Add", "MaxPool"):
            self._add(node)

    def _add(self, node: ir.Node) -> None:
        count = 2 if node.op_type == "Add" else 1
        places = [(id(node.graph), input_at(node, index)) for index in range(count)]
        if node.op_type == "Conv":
            has_bias = len(node.inputs) > 2 and node.inputs[2] is not None
            if weight_at(node, 1) is None or (has_bias and weight_at(node, 2) is None):
                return
            if places[0] not in self._tensors:
                self._track(places[0], key_of(node), is_output=False).may_scale = False
            self._tensors[places[0]].readers.append(node)
        elif (
            not all(place in self._tensors for place in places)
            or len(node.outputs) > 1
            or (node.op_type == "MaxPool" and self.workshop.model.opset_imports[""] < 12)
        ):
            return
        inputs = [self._tensors[place] for place in places]
        last = node if node.op_type == "MaxPool" else self._activation_after(node) or node
        output = self._track((id(node.graph), last.outputs[0]), key_of(last), is_output=True)
        output.may_scale = last.op_type != "Clip"  # its bound is the same for every channel
        if node.op_type == "MaxPool":
            output.pooled_from = inputs[0]
        if node.op_type != "Conv":
            joined = list({each: None for one in (*inputs, output) for each in one.joined})
            for each in joined:
                each.joined = joined
        self._steps.append(_Step(node, inputs, output, last))

    def _track(self, place: tuple[int, ir.Value], key: str, *, is_output: bool) -> _Tensor:
        is_read = any(node.op_type == "Conv" for node in place[1].consumers())
        tensor = self._tensors[place] = _Tensor(Channels(with_products=is_read))
        tensor.joined.append(tensor)
        self.watches.append(Watch(key, 0, tensor.see, is_output))
        return tensor

    def _activation_after(self, node: ir.Node) -> ir.Node | None:
        readers = node.outputs[0].consumers()
        if len(readers) != 1 or node.outputs[0].is_graph_output():
            return None
        (after,) = readers
        if after.domain or after.graph is not node.graph:
            return None
        if after.op_type == "Clip" and weight_at(after, 1) and weight_at(after, 2):
            return after if self.workshop.read(input_at(after, 1)) == 0 else None
        return after if after.op_type == "Relu" else None

    def plan(self) -> Iterator[Layer]:
        for tensor in self._tensors.values():
            if tensor is tensor.joined[0]:
                self._choose_scales([each for each in tensor.joined if each.is_usable])
        for tensor in self._tensors.values():
            if tensor.is_usable and (not tensor.pooled_from or tensor.pooled_from.is_usable):
                tensor.fit_range()
        for step in (each for each in self._steps if each.node.op_type == "Conv"):
            if step.inputs[0].is_usable and step.output.is_usable:
                yield self._convert(step.node, step.inputs[0], step.output)
            else:
                reached = step.output.seen.rows
                self.refused[key_of(step.node)] = (
                    "its numbers are not all finite" if reached else UNREACHED
                )

    def _choose_scales(self, joined: list[_Tensor]) -> None:
        widths = {len(each.seen.peak) for each in joined}
        if len(widths) != 1 or not all(each.may_scale for each in joined):
            for each in joined:
                each.scales = np.ones_like(each.seen.peak)
            return
        sizes = np.mean([_normalised(each.seen.peak) for each in joined], axis=0)
        readers = [self._channel_norms(node) for each in joined for node in each.readers]
        norms = np.mean(readers, axis=0) if readers else np.ones_like(sizes)
        for each in joined:
            each.scales = (sizes**_BALANCE / norms ** (1 - _BALANCE)).astype(np.float32)

    def _channel_norms(self, node: ir.Node) -> Array:
        weights = np.nan_to_num(self._by_group(node).astype(np.float64), posinf=0, neginf=0)
        return _normalised(np.sqrt(np.square(weights).sum(axis=(1, 3))).ravel())

    def _by_group(self, node: ir.Node) -> Array:
        """The weights as [group, output channel, input channel, place in the kernel]."""
        weights, groups = self.workshop.read(input_at(node, 1)), node.attributes.get_int("group", 1)
        return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)

    def _convert(self, node: ir.Node, source: _Tensor, output: _Tensor) -> Layer:
        weights = self._by_group(node)
        groups, _, channels, places = weights.shape
        weights *= source.scales.reshape(groups, 1, channels, 1)
        outputs = len(output.scales)
        has_bias = len(node.inputs) > 2 and node.inputs[2] is not None
        bias = self.workshop.read(input_at(node, 2)) if has_bias else np.zeros(outputs, np.float32)
        least = np.abs(bias) / source.step / _LARGEST_BIAS

        if groups == 1 and channels % 2 == 0:
            matrix = weights[0].transpose(1, 2, 0).reshape(channels, -1)
            steps = np.maximum(
                rounding.pair_safe_steps(matrix).reshape(places, -1).max(axis=0), least
            )
            products = source.seen.products(1 / source.scales)
            whole = rounding.rounded(
                matrix, np.tile(steps, (1, places)), products, (-127, 127), paired=True
            )
            whole = whole.reshape(1, channels, places, -1).transpose(0, 3, 1, 2)
        else:  # which weights the engine pairs is not certain here, so any two must be safe
            peaks = np.abs(weights).max(axis=(2, 3)).ravel() + 1e-20
            steps = np.maximum(peaks / (rounding.PAIR_LIMIT // 2), least)
            whole = np.rint(weights / steps.reshape(groups, -1, 1, 1)).astype(np.int8)

        nearest = whole * steps.reshape(groups, -1, 1, 1)
        means = (source.seen.mean / source.scales).reshape(groups, channels)
        bias = bias + np.einsum("gocp,gc->go", weights - nearest, means).ravel()
        self._weights[key_of(node)] = [
            self.workshop.store(each)
            for each in (
                whole.reshape(self.workshop.read(input_at(node, 1)).shape),
                (steps / output.scales).astype(np.float32),
                np.rint(bias / steps / source.step).astype(np.int32),
            )
        ]
        rows = (source.seen.some[:_ROWS_FOR_ERROR] / source.scales).reshape(-1, groups, channels)
        actual, expected = (
            np.einsum("rgc,gocp->rgop", *pair, optimize=True)
            for pair in ((source.rounded(rows), nearest), (rows, weights))
        )
        error = rounding.relative_error(actual, expected)
        return Layer((key_of(node),), error, weights.size, weights.size * output.seen.rows)

    def apply(self, editor: Editor, chosen: Collection[str]) -> None:
        in_bytes: dict[_Tensor, ir.Value] = {}
        for original, inputs, output, last in self._steps:
            node = editor.nodes[key := key_of(original)]
            add, attributes = partial(editor.add, node), dict(node.attributes)
            if node.op_type == "Conv" and key in chosen:
                if inputs[0] not in in_bytes:
                    in_bytes[inputs[0]] = _to_bytes(editor, node, inputs[0])
                whole, steps, bias = self._weights[key]
                x = in_bytes[inputs[0]], inputs[0].step, inputs[0].zero
                operands = *x, whole, steps, np.int8(0), output.step, output.zero, bias
                in_bytes[output] = add("QLinearConv", *operands, **attributes)
            elif node.op_type == "Conv" or not (
                output.is_usable and in_bytes.keys() >= set(inputs)
            ):
                continue
            elif node.op_type == "MaxPool":
                in_bytes[output] = add("MaxPool", in_bytes[inputs[0]], **attributes)
            elif len({each.rank for each in inputs}) == 1:
                a, b = ((in_bytes[each], each.step, each.zero) for each in inputs)
                in_bytes[output] = add("com.microsoft.QLinearAdd", *a, *b, output.step, output.zero)
            else:
                continue
            floats = add("DequantizeLinear", in_bytes[output], output.step, output.zero)
            if (output.scales != 1).any():
                floats = add("Mul", floats, _along_channels(output.scales, output.rank))
            editor.replace(editor.nodes[key_of(last)].outputs[0], floats)


def _to_bytes(editor: Editor, reader: ir.Node, tensor: _Tensor) -> ir.Value:
    floats = reader.inputs[0]
    if (tensor.scales != 1).any():
        floats = editor.add(reader, "Mul", floats, _along_channels(1 / tensor.scales, tensor.rank))
    return editor.add(reader, "QuantizeLinear", floats, tensor.step, tensor.zero)


def _along_channels(values: Array, rank: int) -> Array:
    return values.reshape(1, -1, *[1] * (rank - 2))


def _normalised(sizes: Array) -> Array:
    """Around 1. None is far below, since a channel that the samples left quiet may yet be loud."""
    result: Array = np.maximum(sizes / (sizes.mean() + 1e-20), _FLOOR)
    return result
