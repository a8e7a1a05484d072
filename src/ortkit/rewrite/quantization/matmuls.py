"""MatMul and Gemm with a matrix of weights, in 8 or 4 bits."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortkit.rewrite.editing import Editor, input_at, key_of, weight_at
from ortkit.rewrite.quantization import rounding
from ortkit.rewrite.quantization.layers import FEWEST_WEIGHTS, UNREACHED, Layer, Recipe
from ortkit.rewrite.quantization.observing import Channels, Watch
from ortkit.rewrite.workshop import Workshop
from ortkit.types import Array

_TINY = np.float32(1e-20)
_ROWS_FOR_ERROR = 64


class _MatMuls(Recipe):
    """Nodes with the same input are one layer, since they share the work of converting it."""

    def __init__(self, workshop: Workshop) -> None:
        super().__init__(workshop)
        groups: dict[tuple[int, str | None], list[ir.Node]] = {}
        for node in self.nodes("MatMul", "Gemm"):
            weights = weight_at(node, 1)
            if weights is None or len(weights.shape) != 2 or weights.size < FEWEST_WEIGHTS:
                continue
            if node.attributes.get_int("transA"):
                self.refused[key_of(node)] = "its input is transposed"
            else:
                groups.setdefault((id(node.graph), input_at(node, 0).name), []).append(node)
        self._groups = [(nodes, Channels()) for nodes in groups.values()]
        self.watches = [
            Watch(key_of(nodes[0]), 0, partial(_see, seen)) for nodes, seen in self._groups
        ]

    def plan(self) -> Iterator[Layer]:
        while self._groups:
            nodes, seen = self._groups.pop(0)
            keys, matrices = tuple(map(key_of, nodes)), list(map(self._matrix, nodes))
            if not seen.rows:
                self.refused |= dict.fromkeys(keys, UNREACHED)
            elif not (seen.is_finite and all(np.isfinite(each).all() for each in matrices)):
                self.refused |= dict.fromkeys(keys, "its numbers are not all finite")
            else:
                size = sum(each.size for each in matrices)
                yield Layer(keys, self._convert(keys, matrices, seen), size, size * seen.rows)

    def _matrix(self, node: ir.Node) -> Array:
        weights = self.workshop.read(input_at(node, 1))
        weights *= np.float32(node.attributes.get_float("alpha", 1.0))
        return np.ascontiguousarray(weights.T) if node.attributes.get_int("transB") else weights

    @abstractmethod
    def _convert(self, keys: tuple[str, ...], matrices: list[Array], seen: Channels) -> float:
        """Store a layer's weights, and return its error."""


def _see(seen: Channels, value: Array) -> None:
    """Each row is scaled on its own at run time, so only its direction matters."""
    rows = value.reshape(-1, value.shape[-1])
    seen.add(rows / np.maximum(np.sqrt(np.square(rows).mean(axis=1, keepdims=True)), _TINY))


def _replace(editor: Editor, node: ir.Node, product: ir.Value) -> None:
    if len(node.inputs) > 2 and (bias := node.inputs[2]):
        if (beta := node.attributes.get_float("beta", 1.0)) != 1:
            bias = editor.add(node, "Mul", bias, np.float32(beta))
        product = editor.add(node, "Add", product, bias)
    editor.replace(node.outputs[0], product)


class _Int8Weights(NamedTuple):
    whole: ir.TensorProtocol
    steps: ir.TensorProtocol
    outlying: ir.TensorProtocol
    """The rows that stay in float."""


class _Int8Layer(NamedTuple):
    inverse_scales: ir.TensorProtocol
    outliers: Array
    weights: dict[str, _Int8Weights]


class Int8MatMuls(_MatMuls):
    """Each row of the input gets its own scale at run time, so no row affects another.

    A few channels are often far larger than the rest, and would take the whole range. So each
    channel is first divided by a scale, which the weights make up for. If a handful still stand
    far out, they are multiplied in float.
    """

    _MOST_OUTLIERS, _CHANNELS_FOR_ONE, _FAR_OUT = 8, 32, 6

    def __init__(self, workshop: Workshop) -> None:
        super().__init__(workshop)
        self._layers: list[_Int8Layer] = []

    def _convert(self, keys: tuple[str, ...], matrices: list[Array], seen: Channels) -> float:
        weights, rows = np.hstack(matrices), seen.some[:_ROWS_FOR_ERROR]
        expected = rows @ weights
        inverse, outliers = self._balance(seen, np.linalg.norm(weights, axis=1))
        outlying = weights[outliers]
        weights *= np.divide(1, inverse, np.zeros_like(inverse), where=inverse > 0)[:, None]
        steps, products = rounding.pair_safe_steps(weights), seen.products(inverse)
        whole = rounding.rounded(weights, steps[None], products, (-127, 127), paired=True)

        store, ends = self.workshop.store, np.cumsum([each.shape[1] for each in matrices])[:-1]
        parts = zip(
            *(np.hsplit(each, ends) for each in (whole, steps / 127, outlying)), strict=True
        )
        stored = (_Int8Weights(*map(store, each)) for each in parts)
        self._layers.append(
            _Int8Layer(store(inverse), outliers, dict(zip(keys, stored, strict=True)))
        )
        row_steps = (np.abs(rows * inverse).max(axis=1, keepdims=True) + _TINY) / 127
        actual = np.rint(rows * inverse / row_steps) @ whole * row_steps * steps
        return rounding.relative_error(actual + rows[:, outliers] @ outlying, expected)

    def _balance(self, seen: Channels, norms: Array) -> tuple[Array, Array]:
        """What to multiply each channel by, and the outliers, for which that is 0."""
        sizes = np.sqrt(seen.rms * seen.peak)
        # A channel that the samples left quiet may be loud on other inputs.
        sizes = np.maximum(sizes, max(np.median(sizes) / 4, sizes.mean() / 20, _TINY))
        norms = np.maximum(norms, max(norms.mean() / 100, _TINY))
        inverse, effects = np.sqrt(norms / sizes), sizes * norms
        most = min(self._MOST_OUTLIERS, len(sizes) // self._CHANNELS_FOR_ONE)
        order = np.argsort(-effects).astype(np.int64)
        stand_out = effects[order[0]] > self._FAR_OUT * effects[order[most]]
        outliers = np.sort(order[: most * bool(stand_out)])
        inverse /= inverse.mean()
        inverse[outliers] = 0
        return inverse.astype(np.float32), outliers

    def apply(self, editor: Editor, chosen: Collection[str]) -> None:
        zero = np.uint8(128)
        for inverse_scales, outliers, weights in self._layers:
            if (first := next(iter(weights))) not in chosen:
                continue
            add, floats = partial(editor.add, editor.nodes[first]), editor.nodes[first].inputs[0]
            scaled = add("Mul", floats, inverse_scales)
            if editor.opset >= 18:
                peaks = add("ReduceMax", add("Abs", scaled), np.array([-1], np.int64))
            else:
                peaks = add("ReduceMax", add("Abs", scaled), axes=[-1])
            peaks = add("Add", peaks, _TINY)
            rows = add("QuantizeLinear", add("Div", scaled, peaks), np.float32(1 / 127), zero)
            apart = add("Gather", floats, outliers, axis=-1) if outliers.size else None
            for key, (whole, steps, outlying) in weights.items():
                add = partial(editor.add, editor.nodes[key])
                # The op could take `peaks` itself, but would round a lone row another way.
                operands = rows, whole, np.float32(1), steps, zero
                product = add("Mul", add("com.microsoft.MatMulIntegerToFloat", *operands), peaks)
                if apart:
                    product = add("Add", product, add("MatMul", apart, outlying))
                _replace(editor, editor.nodes[key], product)


class _Int4Weights(NamedTuple):
    packed: ir.TensorProtocol
    steps: ir.TensorProtocol
    shape: tuple[int, ...]


class Int4MatMuls(_MatMuls):
    """Four bits for each weight, and a step for each 32 of a column."""

    _BLOCK = 32
    _INT8_ARITHMETIC = 4

    def __init__(self, workshop: Workshop) -> None:
        super().__init__(workshop)
        self._weights: dict[str, _Int4Weights] = {}

    def _convert(self, keys: tuple[str, ...], matrices: list[Array], seen: Channels) -> float:
        rows, errors = seen.some[:_ROWS_FOR_ERROR], []
        products = list(seen.products(np.ones(rows.shape[1])))
        for key, weights in zip(keys, matrices, strict=True):
            count, columns = weights.shape
            padding = ((0, -count % self._BLOCK), (0, 0))
            steps = self._steps(np.pad(weights, padding).reshape(-1, self._BLOCK, columns))
            each_row = np.repeat(steps, self._BLOCK, axis=0)[:count]
            whole = rounding.rounded(weights, each_row, products, (-8, 7), paired=False)
            errors.append(rounding.relative_error(rows @ (whole * each_row), rows @ weights))
            codes = (
                (np.pad(whole, padding) + 8).astype(np.uint8).T.reshape(columns, -1, self._BLOCK)
            )
            store, packed = self.workshop.store, codes[..., ::2] | codes[..., 1::2] << 4
            self._weights[key] = _Int4Weights(store(packed), store(steps.T.ravel()), weights.shape)
        return max(errors)

    @staticmethod
    def _steps(blocks: Array) -> Array:
        """The greatest weight gets the side that reaches to -8, and is clipped where that pays."""
        highest, lowest = blocks.max(axis=1), blocks.min(axis=1)
        peaks = np.where(highest > -lowest, highest, lowest)
        peaks[np.abs(peaks) < _TINY] = 1
        best: Array = peaks
        least = np.full_like(peaks, np.inf)
        for reach in (7.5, 8, 8.5, 9):
            steps = (peaks / -reach)[:, None]
            errors = np.square(np.rint(blocks / steps).clip(-8, 7) * steps - blocks).sum(axis=1)
            best, least = np.where(errors < least, steps[:, 0], best), np.minimum(errors, least)
        return best

    def apply(self, editor: Editor, chosen: Collection[str]) -> None:
        settings = {"bits": 4, "block_size": self._BLOCK, "accuracy_level": self._INT8_ARITHMETIC}
        for key, (packed, steps, (count, columns)) in self._weights.items():
            if key in chosen:
                node, sizes = editor.nodes[key], {"K": count, "N": columns}
                operands = node.inputs[0], packed, steps
                product = editor.add(
                    node, "com.microsoft.MatMulNBits", *operands, **settings | sizes
                )
                _replace(editor, node, product)
