"""Run a model with the raw C API alone, as a C program would.

    python examples/raw_api.py [MODEL]

The model's inputs and its first output must be float tensors. Nothing here is checked or released
for you: the ExitStack releases each object, newest first.
"""

import math
import sys
from contextlib import ExitStack
from pathlib import Path

from ortkit.capi import enums, load_api

api = load_api()
ffi = api.ffi

ElementType = enums.ONNXTensorElementDataType
FLOAT = ElementType.ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT


def call(function, *arguments, returns):
    """Call a function whose last parameter receives a value of the C type `returns`."""
    result = ffi.new(f"{returns} *")
    api.check(function(*arguments, result))
    return result[0]


def create(cleanup, kind, function, *arguments):
    """Call a function that makes an Ort<kind>, and schedule its Release<kind>."""
    pointer = call(function, *arguments, returns=f"Ort{kind} *")
    cleanup.callback(getattr(api, f"Release{kind}"), pointer)
    return pointer


def get_name(cleanup, function, session, index):
    allocator = call(api.GetAllocatorWithDefaultOptions, returns="OrtAllocator *")
    name = call(function, session, index, allocator, returns="char *")
    cleanup.callback(lambda: api.check(api.AllocatorFree(allocator, name)))
    return name


def describe(type_info):
    """The element type and dimensions of a float tensor. A dynamic dimension is -1."""
    # This belongs to type_info, and is NULL for anything but a tensor.
    info = call(api.CastTypeInfoToTensorInfo, type_info, returns="OrtTensorTypeAndShapeInfo *")
    if not info:
        sys.exit("This example handles tensors only.")
    element_type = call(api.GetTensorElementType, info, returns="ONNXTensorElementDataType")
    if element_type != FLOAT:
        sys.exit("This example handles float tensors only.")
    rank = call(api.GetDimensionsCount, info, returns="size_t")
    dimensions = ffi.new("int64_t[]", rank)
    api.check(api.GetDimensions(info, dimensions, rank))
    return ElementType(element_type), list(dimensions)


def make_input(cleanup, dimensions):
    """A tensor whose element i of n is i / (n + 1)."""
    shape = [1 if size < 0 else size for size in dimensions]
    count = math.prod(shape)
    data = ffi.new("float[]", [i / (count + 1) for i in range(count)])
    cleanup.callback(ffi.release, data)  # the tensor only borrows it
    arena, default = enums.OrtAllocatorType.OrtArenaAllocator, enums.OrtMemType.OrtMemTypeDefault
    cpu = create(cleanup, "MemoryInfo", api.CreateCpuMemoryInfo, arena, default)
    layout = (ffi.sizeof(data), shape, len(shape), FLOAT)
    return create(cleanup, "Value", api.CreateTensorWithDataAsOrtValue, cpu, data, *layout)


def main(cleanup, model):
    warning = enums.OrtLoggingLevel.ORT_LOGGING_LEVEL_WARNING
    env = create(cleanup, "Env", api.CreateEnv, warning, b"raw_api")
    options = create(cleanup, "SessionOptions", api.CreateSessionOptions)
    api.check(api.SetIntraOpNumThreads(options, 1))
    session = create(cleanup, "Session", api.CreateSession, env, api.path(model), options)

    names, values = [], []
    for index in range(call(api.SessionGetInputCount, session, returns="size_t")):
        name = get_name(cleanup, api.SessionGetInputName, session, index)
        type_info = create(cleanup, "TypeInfo", api.SessionGetInputTypeInfo, session, index)
        element_type, dimensions = describe(type_info)
        label = ffi.string(name).decode(errors="replace")
        print(f"input {index}: name={label!r} type={element_type.name} dimensions={dimensions}")
        names.append(name)
        values.append(make_input(cleanup, dimensions))

    output_name = get_name(cleanup, api.SessionGetOutputName, session, 0)
    feed = (names, values, len(names))
    output = create(cleanup, "Value", api.Run, session, ffi.NULL, *feed, [output_name], 1)

    _, shape = describe(create(cleanup, "TypeInfo", api.GetTypeInfo, output))
    scores = ffi.cast("float *", call(api.GetTensorMutableData, output, returns="void *"))
    for index in range(min(5, math.prod(shape))):
        print(f"score {index}: {scores[index]:.6g}")


if __name__ == "__main__":
    default_model = Path(__file__).parent / "digits" / "digits.onnx"
    with ExitStack() as stack:
        main(stack, sys.argv[1] if len(sys.argv) > 1 else default_model)
