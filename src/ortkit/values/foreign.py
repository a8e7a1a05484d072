"""Device memory that someone else owns, and ortkit's as others see it."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ortkit.capi.cdata import CData, address, ffi
from ortkit.errors import InputError, ProviderError
from ortkit.formats import dlpack
from ortkit.handle import Handle
from ortkit.providers import append
from ortkit.providers.device_memory import DeviceMemory
from ortkit.runtime import Environment
from ortkit.types import Array, Element, elements
from ortkit.values import dense
from ortkit.values.array_like import brief

DLPACK_TYPES = {"cuda": 2, "rocm": 10, "migraphx": 10, "webgpu": dlpack.WEBGPU}


class Memory(NamedTuple):
    """A contiguous tensor at an address, which may be a device's handle rather than a pointer."""

    device: str
    address: int
    element: Element
    shape: tuple[int, ...]
    owner: object
    read_only: bool = False


def is_foreign(value: Any) -> bool:
    """Whether it is another library's array, in memory that the host cannot read."""
    try:
        if hasattr(value, "__cuda_array_interface__"):
            return True
    except Exception:  # PyTorch's raises for a tensor that it cannot describe, but DLPack may
        if not hasattr(value, "__dlpack_device__"):
            return hasattr(type(value), "__cuda_array_interface__")
    try:
        return int(value.__dlpack_device__()[0]) not in dlpack.HOST_DEVICE_TYPES
    except Exception:  # it has no such method, or none for this content
        return False


def describe(env: Environment, value: Any) -> Memory:
    """DLPack comes first: it names the device, and has more types."""
    try:
        if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
            return _from_dlpack(env, value)
        return _from_cuda_interface(value)
    except InputError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError, KeyError) as error:
        raise InputError(f"Cannot share {type(value).__name__}'s memory: {error}") from error


def _from_dlpack(env: Environment, value: Any) -> Memory:
    number, index = map(int, value.__dlpack_device__())
    kinds = [kind for kind, each in DLPACK_TYPES.items() if each == number]
    if not kinds:
        raise ProviderError(f"No provider takes memory of DLPack device type {number}.")
    kind = kinds[-1] if "MIGraphXExecutionProvider" in env.built_in_providers() else kinds[0]
    layout = dlpack.to_array(value, on_device=True)
    return _described(append.device_name(kind, index), layout, layout)


def _from_cuda_interface(value: Any) -> Memory:
    """It does not say which GPU, so this takes the first."""
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise InputError("it is masked.")
    kept = ("shape", "typestr", "data", "strides")
    view = _View({"version": 3} | {key: interface[key] for key in kept if key in interface})
    return _described("cuda", np.asarray(view).view(dlpack.DeviceLayout), value)


class _View:
    """Lets numpy do the bookkeeping for memory that it must never read."""

    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def _described(device: str, layout: Array, owner: object) -> Memory:
    element = elements.matching(layout.dtype)
    if not (layout.flags.c_contiguous and layout.dtype.isnative):
        raise InputError("device memory can be shared only if it is contiguous, in native order.")
    pointer = layout.__array_interface__["data"][0]
    return Memory(device, pointer, element, layout.shape, owner, not layout.flags.writeable)


def checked_address(pointer: Any) -> int:
    number = address(pointer) if isinstance(pointer, ffi.CData) else pointer
    if not hasattr(number, "__index__") or not 0 <= operator.index(number) < 2**64:
        raise InputError(f"Expected an address, got {brief(pointer)}.")
    return operator.index(number)


def wrap(
    env: Environment,
    device: DeviceMemory | None,
    memory: Memory,
    after_release: Callable[[], object] = lambda: None,
) -> Handle:
    element, shape = memory.element, dense.checked_shape(memory.shape)
    number, size = env.creation_number(element), element.bytes_for(math.prod(shape))
    if element is elements.STRING:
        raise InputError("strings cannot be wrapped: the engine keeps them as C++ objects.")
    if size and not memory.address:
        raise InputError("the address is NULL.")
    if device is None and memory.address % max(element.bits // 8, 1):
        raise InputError(f"the address is not aligned for {element.name}.")
    info = device.info if device else env.cpu_memory
    # Producers give any address for an empty tensor, and a device may take it for a handle.
    data = ffi.cast("void*", memory.address if size or not device else 0)
    value = env.api.checked.CreateTensorWithDataAsOrtValue(
        info, data, size, shape, len(shape), number
    )

    def release(pointer: CData) -> None:
        env.api.ReleaseValue(pointer)
        after_release()

    return Handle(env.api, value, "tensor", keep=memory.owner, release=release)


def wrap_d3d12(device: DeviceMemory, resource: Memory) -> Handle:
    """DirectML takes an allocation object, made from the `ID3D12Resource`, as the address."""
    api, allocation = device.env.api, ffi.new("void**")
    create = append.dml_function(
        api, append.DML_ALLOCATION_FROM_RESOURCE, "OrtStatus*(*)(void*, void**)"
    )
    free = append.dml_function(api, append.DML_FREE_ALLOCATION, "OrtStatus*(*)(void*)")
    api.check(create(ffi.cast("void*", resource.address), allocation))
    try:
        memory = resource._replace(address=address(allocation[0]))
        return wrap(device.env, device, memory, lambda: api.check(free(allocation[0])))
    except BaseException:
        api.ReleaseStatus(free(allocation[0]))
        raise
