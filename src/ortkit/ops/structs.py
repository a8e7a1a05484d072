"""`OrtCustomOp` structs for declared ops, and their answers to the engine, shapes included.

The engine uses a struct in place, and calls its fields without a test for NULL. All structs share
one set of callbacks, which find their op by the struct's address.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ortkit._native import native
from ortkit.capi.cdata import NULL, CData, address, c_strings, encode, ffi
from ortkit.capi.enums import OrtCustomOpInputOutputCharacteristic as Characteristic
from ortkit.errors import OpError
from ortkit.ops import attributes
from ortkit.ops.attributes import read_parameters
from ortkit.ops.declaration import NativeOp, Op
from ortkit.ops.kernel import Kernel, annotate
from ortkit.ops.signature import ANY, Formal, Signature, formal_at
from ortkit.runtime import Environment
from ortkit.types import Element, TensorType
from ortkit.types.descriptions import Dimension
from ortkit.types.from_engine import read_shape

_ALL_OPSETS = range(1, 2**31)
# Not a WeakValueDictionary: its callback is Python code, in which a Ctrl-C would be lost.
_by_address: dict[int, weakref.ref[OpStruct]] = {}


class Inferring(NamedTuple):
    """The engine asks one struct for the shapes of all overloads."""

    overloads: list[tuple[Op, Signature]]
    outputs: int
    """How many every node has. The engine does not say, and some abort if one more is set."""


Input = tuple[Element, list[Dimension] | None]


class OpStruct:
    """One signature of one op, for one session, with the kernels of its nodes."""

    def __init__(
        self,
        env: Environment,
        op: Op | NativeOp,
        signature: Signature,
        opsets: range | None,
        inferring: Inferring | None,
    ) -> None:
        self.env, self.op, self.signature = env, op, signature
        self.opsets, self.inferring = opsets or _ALL_OPSETS, inferring
        self.name = ffi.new("char[]", encode(op.name))
        self.input_types, self.output_types = (
            [env.creation_number(each.element) if each.element else 0 for each in side]
            for side in (signature.inputs, signature.outputs)
        )
        self.kernels: list[native.Kernel] = []
        if any(each.variadic for each in (*signature.inputs, *signature.outputs)):
            env.api.require(14, f"The variadic op {op.name}")
        if any(each.variable == ANY and not each.variadic for each in signature.outputs):
            env.api.require(16, f"The output of type 'any' of {op.name}")
        if self.opsets != _ALL_OPSETS:
            env.api.require(17, f"An opset range for {op.name}, in an ORT-format model,")
        fields = dict(_CALLBACKS, version=env.api.version)
        if isinstance(op, NativeOp):
            env.api.require(16, "A native kernel")
        if inferring:
            fields["InferOutputShapeFn"] = _INFER
        # Only one of the two: given both, 1.16 calls the one whose status it ignores.
        compute = "KernelComputeV2" if env.api.version >= 16 else "KernelCompute"
        fields[compute] = ffi.cast(_FIELDS[compute].type, native.KERNEL_COMPUTE)
        self.pointer = ffi.new("OrtCustomOp*", fields)
        key = address(self.pointer)
        _by_address[key] = weakref.ref(self, functools.partial(_by_address.pop, key))

    def create_kernel(self, info: CData) -> CData:
        kernel: native.Kernel
        if isinstance(self.op, NativeOp):
            inputs = tuple((None, 0) for _ in self.signature.inputs)
            outputs = tuple((None, like) for like in self.op._like)
            kernel = native.Kernel(self.env.engine, inputs, outputs, None, (), self.op._function)
        else:
            kernel = Kernel(self.env, self.op, self.signature, info)
        self.kernels.append(kernel)
        return ffi.cast("void*", id(kernel))


_FIELDS = dict(ffi.typeof("OrtCustomOp").fields)
_NO_NAME = ffi.new("char[]", b"?")


def fail_the_load(kind: type, error: BaseException, traceback: Any) -> None:
    """cffi would print the error, and carry on."""
    native.fail_flight(threading.get_ident(), error.with_traceback(traceback))


def _callback(field: str, answer: Callable[..., Any], **fallback: Any) -> CData:
    """The engine cannot bear a wrong answer to a plain question, so Ctrl-C waits for those."""

    def call(struct: CData, *arguments: Any) -> Any:
        return answer(_by_address[address(struct)](), *arguments)

    whole = functools.partial(native.shielded, call) if field.startswith("Get") else call
    return ffi.callback(_FIELDS[field].type, whole, onerror=fail_the_load, **fallback)


def _characteristic(formal: Formal) -> int:
    if formal.variadic:
        return Characteristic.INPUT_OUTPUT_VARIADIC
    if formal.optional:
        return Characteristic.INPUT_OUTPUT_OPTIONAL
    return Characteristic.INPUT_OUTPUT_REQUIRED


def _output_characteristic(struct: OpStruct, index: int) -> int:
    """The model says what an "any" output is. The engine insists on deriving the type of a required
    output, and gives an optional one that of a generic input, but leaves a variadic one alone."""
    formal = struct.signature.outputs[index]
    if formal.variable == ANY:
        last = index == len(struct.output_types) - 1
        formal = formal._replace(optional=True, variadic=last)
    return _characteristic(formal)


def _create_kernel(struct: OpStruct, api: CData, info: CData, kernel: CData) -> CData:
    """It never returns a status: a failure fails the flight, and the session is then dropped."""
    kernel[0] = NULL
    kernel[0] = struct.create_kernel(info)
    return NULL


def _infer(struct: OpStruct, context: CData) -> CData:
    assert struct.inferring
    infer(struct.env, struct.inferring, context)
    return NULL


_ANSWERS: dict[str, Callable[..., Any]] = {
    "GetExecutionProviderType": lambda struct: NULL,
    "GetInputTypeCount": lambda struct: len(struct.input_types),
    "GetOutputTypeCount": lambda struct: len(struct.output_types),
    "GetInputType": lambda struct, index: struct.input_types[index],
    "GetOutputType": lambda struct, index: struct.output_types[index],
    "GetInputCharacteristic": lambda struct, i: _characteristic(struct.signature.inputs[i]),
    "GetOutputCharacteristic": _output_characteristic,
    "GetInputMemoryType": lambda struct, index: 0,
    "GetVariadicInputMinArity": lambda struct: int(len(struct.input_types) == 1),
    "GetVariadicOutputMinArity": lambda struct: int(len(struct.output_types) == 1),
    "GetVariadicInputHomogeneity": lambda struct: struct.signature.inputs[-1].variable != ANY,
    "GetVariadicOutputHomogeneity": lambda struct: struct.signature.outputs[-1].variable != ANY,
    "GetStartVersion": lambda struct: struct.opsets[0],
    "GetEndVersion": lambda struct: struct.opsets[-1],
    "CreateKernel": lambda struct, api, info: struct.create_kernel(info),
    "CreateKernelV2": _create_kernel,
}
_INFER = _callback("InferOutputShapeFn", _infer)
_CALLBACKS = {field: _callback(field, answer) for field, answer in _ANSWERS.items()} | {
    "GetName": _callback("GetName", lambda struct: struct.name, error=_NO_NAME),
    "KernelDestroy": ffi.cast(_FIELDS["KernelDestroy"].type, native.KERNEL_DESTROY),
}


_unknowns = itertools.count()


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
