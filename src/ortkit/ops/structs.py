"""`OrtCustomOp` structs for declared ops.

The engine uses a struct in place, and calls its fields without a test for NULL. All structs share
one set of callbacks, which find their op by the struct's address.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from ortkit._native import native
from ortkit.capi.cdata import NULL, CData, address, encode, ffi
from ortkit.capi.enums import OrtCustomOpInputOutputCharacteristic as Characteristic
from ortkit.ops import inference
from ortkit.ops.declaration import NativeOp, Op
from ortkit.ops.kernel import Failures, Kernel
from ortkit.ops.signature import ANY, Formal, Signature
from ortkit.runtime import Environment

_ALL_OPSETS = range(1, 2**31)
_by_address: WeakValueDictionary[int, OpStruct] = WeakValueDictionary()


class OpStruct:
    """One signature of one op, for one session, with the kernels of its nodes."""

    def __init__(
        self,
        env: Environment,
        op: Op | NativeOp,
        signature: Signature,
        opsets: range | None,
        inferring: inference.Inferring | None,
        failures: Failures,
    ) -> None:
        self.env, self.op, self.signature, self.failures = env, op, signature, failures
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
        _by_address[address(self.pointer)] = self

    def create_kernel(self, info: CData) -> CData:
        kernel: native.Kernel
        if isinstance(self.op, NativeOp):
            inputs = tuple((None, 0) for _ in self.signature.inputs)
            outputs = tuple((None, like) for like in self.op._like)
            kernel = native.Kernel(self.env.engine, inputs, outputs, None, (), self.op._function)
        else:
            kernel = Kernel(self.env, self.op, self.signature, info, self.failures)
        self.kernels.append(kernel)
        return ffi.cast("void*", id(kernel))


_FIELDS = dict(ffi.typeof("OrtCustomOp").fields)
_NO_NAME = ffi.new("char[]", b"?")


def _fail_the_load(kind: type, error: BaseException, traceback: Any) -> None:
    """Even a trivial callback can meet KeyboardInterrupt. cffi would print it, and carry on."""
    native.fail_flight(threading.get_ident(), error.with_traceback(traceback))


def _callback(field: str, answer: Callable[..., Any], **fallback: Any) -> CData:
    def call(struct: CData, *arguments: Any) -> Any:
        return answer(_by_address[address(struct)], *arguments)

    return ffi.callback(_FIELDS[field].type, call, onerror=_fail_the_load, **fallback)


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
    inference.infer(struct.env, struct.inferring, context)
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
