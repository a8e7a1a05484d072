"""Call an op's `shapes` function as the engine resolves the graph."""

from __future__ import annotations

import itertools
from typing import Any

from ortkit.capi.cdata import CData, c_strings
from ortkit.errors import OpError
from ortkit.ops import attributes
from ortkit.ops.declaration import Op
from ortkit.ops.kernel import annotate
from ortkit.ops.parameters import read_parameters
from ortkit.ops.signature import Signature, formal_at
from ortkit.runtime import Environment
from ortkit.types import Element, TensorType
from ortkit.types.reading import read_shape

_unknowns = itertools.count()


def infer(env: Environment, op: Op, signature: Signature, context: CData) -> None:
    checked, function = env.api.checked, op._settings["shapes"]
    inputs = [
        read_shape(env.api, checked.ShapeInferContext_GetInputTypeShape(context, index), None)
        for index in range(checked.ShapeInferContext_GetInputCount(context))
    ]
    shapes = [None if shape is None else tuple(shape) for _, shape in inputs]
    try:
        read = attributes.inference_reader(env, context)
        keywords = attributes.read_attributes(read_parameters(function).attributes, read)
        # An unknown rank goes no further: few shape functions would expect it.
        result = None if None in shapes else function(*shapes, **keywords)
        results = _one_for_each(result, signature)
    except BaseException as error:
        annotate(error, f"the shape function of the op {op.domain}:{op.name}")
        raise
    variables = {formal_at(op._signature.inputs, i).variable: e for i, (e, _) in enumerate(inputs)}
    for index, (formal, shape) in enumerate(zip(op._signature.outputs, results, strict=True)):
        if shape is not None and (element := formal.element or variables.get(formal.variable)):
            _set_output(env, context, index, element, shape)


def _one_for_each(result: Any, signature: Signature) -> list[Any]:
    count = len(signature.outputs)
    results = [result] * count if count == 1 or result is None else list(result)
    if len(results) != count:
        raise OpError(f"Expected {count} shapes, got {len(results)}.")
    try:
        return [TensorType("float32", shape).shape for shape in results]
    except TypeError:
        raise OpError(f"A shape is made of integers, names and None; got {result!r}.") from None


def _set_output(env: Environment, context: CData, index: int, element: Element, shape: Any) -> None:
    checked = env.api.checked
    # The engine would take an unnamed -1 for a fixed size.
    names = [
        "" if isinstance(size, int) else size or f"unknown_{next(_unknowns)}" for size in shape
    ]
    with env.api.owning(checked.CreateTensorTypeAndShapeInfo()) as info:
        checked.SetTensorElementType(info, env.creation_number(element))
        checked.SetDimensions(info, [s if isinstance(s, int) else -1 for s in shape], len(shape))
        checked.SetSymbolicDimensions(info, c_strings(names), len(names))
        checked.ShapeInferContext_SetOutputTypeShape(context, index, info)
