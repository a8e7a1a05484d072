"""Embedding tables in 8 bits, with a step for each row."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from ortkit.rewrite.editing import Editor, input_at, key_of, weight_at
from ortkit.rewrite.quantization.layers import FEWEST_WEIGHTS, Layer, Recipe
from ortkit.rewrite.quantization.rounding import relative_error
from ortkit.rewrite.workshop import Workshop

_NARROWEST = 8  # a step takes the room of four values


class Tables(Recipe):
    def __init__(self, workshop: Workshop) -> None:
        super().__init__(workshop)
        self._tables: dict[tuple[str, ...], tuple[ir.TensorProtocol, ir.TensorProtocol]] = {}

    def plan(self) -> Iterator[Layer]:
        readers: dict[ir.Value, list[str]] = {}
        for node in self.nodes("Gather"):
            table = weight_at(node, 0)
            if not table or len(table.shape) != 2 or node.attributes.get_int("axis"):
                continue
            if table.size >= FEWEST_WEIGHTS and table.shape.numpy()[1] >= _NARROWEST:
                readers.setdefault(input_at(node, 0), []).append(key_of(node))
        for value, keys in readers.items():
            rows = self.workshop.read(value)
            if not np.isfinite(rows).all():
                self.refused |= dict.fromkeys(keys, "its numbers are not all finite")
                continue
            steps = np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-20) / 127
            whole = np.rint(rows / steps).astype(np.int8)
            self._tables[tuple(keys)] = self.workshop.store(whole), self.workshop.store(steps)
            yield Layer(tuple(keys), relative_error(whole * steps, rows), rows.size, work=0)

    def apply(self, editor: Editor, chosen: Collection[str]) -> None:
        for keys, tensors in self._tables.items():
            if keys[0] not in chosen:
                continue
            table = input_at(editor.nodes[keys[0]], 0)
            whole, steps = (editor.weight(table, each) for each in tensors)
            for node in (editor.nodes[key] for key in keys):
                add, indices = partial(editor.add, node), node.inputs[1]
                rows = add("Cast", add("Gather", whole, indices), to=int(ir.DataType.FLOAT))
                editor.replace(node.outputs[0], add("Mul", rows, add("Gather", steps, indices)))
