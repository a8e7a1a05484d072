"""Call an op's `shapes` function as the engine resolves the graph."""

import itertools
from typing import Any, NamedTuple

from ortkit.capi.cdata import CData, c_strings
from ortkit.errors import OpError
from ortkit.ops import attributes
from ortkit.ops.attributes import read_parameters
from ortkit.ops.declaration import Op
from ortkit.ops.kernel import annotate
from ortkit.ops.signature import ANY, Signature, formal_at
from ortkit.runtime import Environment
from ortkit.types import Element, TensorType
from ortkit.types.descriptions import Dimension
from ortkit.types.from_engine import read_shape

_unknowns = itertools.count()


Input = tuple[Element, list[Dimension] | None]


class Inferring(NamedTuple):
    """The engine asks one struct for the shapes of all overloads."""

    overloads: list[tuple[Op, Signature]]
    outputs: int
    """How many every node has. The engine does not say, and some abort if one more is set."""


def infer(env: Environment, inferring: Inferring, context: CData) -> None:
    count = env.api.checked.ShapeInferContext_GetInputCount(context)
    inputs = {i: found for i in range(count) if (found := _input(env, context, i))}
    op = next((op for op, signature in inferring.overloads if _takes(signature, inputs)), None)
    # The engine shows an unknown rank as a scalar. A guess could fold a wrong shape into the model.
    if not op or not op._settings["shapes"] or not all(s for _, s in inputs.values()):
        return
    declared = op._signature
    shapes: list[Any] = [None] * max(count, sum(not each.variadic for each in declared.inputs))
    for index, (_, sizes) in inputs.items():
        shapes[index] = tuple(sizes or ())
    variables = {formal_at(declared.inputs, i).variable: e for i, (e, _) in inputs.items()}
    for index, shape in enumerate(_call(env, op, shapes, context)[: inferring.outputs]):
        formal = formal_at(declared.outputs, index)
        element = formal.element or variables.get(formal.variable)
        if shape is not None and element and formal.variable != ANY:
            _set_output(env, context, index, element, shape)


def _input(env: Environment, context: CData, index: int) -> Input | None:
    """None for one that the node skips."""
    checked = env.api.checked
    info = checked.ShapeInferContext_GetInputTypeShape(context, index)
    return read_shape(env.api, info, None) if info and checked.GetTensorElementType(info) else None


def _takes(signature: Signature, inputs: dict[int, Input]) -> bool:
    return all(formal_at(signature.inputs, i).element in (None, e) for i, (e, _) in inputs.items())


def _call(env: Environment, op: Op, shapes: list[Any], context: CData) -> list[Any]:
    function, read = op._settings["shapes"], attributes.inference_reader(env, context)
    try:
        keywords = attributes.read_attributes(read_parameters(function).attributes, read)
        return _one_for_each(function(*shapes, **keywords), op._signature)
    except BaseException as error:
        annotate(error, f"the shape function of the op {op.domain}:{op.name}")
        raise


def _one_for_each(result: Any, signature: Signature) -> list[Any]:
    count, variadic = len(signature.outputs), signature.outputs[-1].variadic
    if result is None:
        return []
    results = [result] if count == 1 and not variadic else list(result)
    if len(results) != count and not variadic:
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
