"""The memory of one device: allocating in it, and copying to and from it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from ortkit import lifecycle
from ortkit._native import native
from ortkit.capi import Api
from ortkit.capi.cdata import NULL, CData, address, encode, ffi
from ortkit.capi.enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from ortkit.errors import Error, InputError, ProviderError
from ortkit.handle import Handle
from ortkit.providers import append, catalogue, drivers, selection
from ortkit.providers.drivers import in_turn, turn_on
from ortkit.providers.provider import Provider
from ortkit.runtime import Environment, devices
from ortkit.types import Element, elements

HOST = "cpu"
# The least `maxBufferSize` that the WebGPU specification lets a device have.
_WEBGPU_SURE_BYTES = 2**28
# A copy to or from the host is staged in the copier's arena, which never shrinks.
_PIECE_BYTES = 2**23
_BYTE = elements.element_of("uint8")
_HUAWEI = 0x19E5


class DeviceMemory:
    """Lives as long as the Env, with a tiny session that keeps the device open.

    That session comes first: it fails with a status where the device is absent, whereas WebGPU's
    allocator aborts the process.
    """

    def __init__(self, env: Environment, kind: str, index: int) -> None:
        self.env, self._generation = env, lifecycle.generation()
        self._provider = Provider(kind, device_id=index) if index else Provider(kind)
        self._session, added = selection.start(env, self._provider)
        if added.device is None:
            raise ProviderError(f"{kind!r} computes in host memory: use the device 'cpu'.")
        self.name, self.kind, self.index = added.device, added.device.partition(":")[0], index
        self.info: CData = added.memory or memory_info(env.api, kind, index)
        checked = env.api.checked
        shared = checked.GetSharedAllocator(env.pointer, self.info) if added.memory else NULL
        self._copies_directly = bool(shared)
        self.allocator: CData = shared or checked.CreateAllocator(self._session.pointer, self.info)
        self._copier: Handle | None = None

    @property
    def has_addresses(self) -> bool:
        """False if a tensor's "address" is a handle, to which no offset can be added."""
        return self.kind not in ("webgpu", "directml")

    def refuse_if_inherited(self) -> None:
        if self._generation != lifecycle.generation():
            raise drivers.inherited_error(self.name)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.refuse_if_inherited()
        with turn_on([self.name]), native.Flight(address(self._session.pointer)):
            yield

    def allocate(self, element: Element, shape: tuple[int, ...]) -> Handle:
        """A tensor whose content is undefined."""
        api, number = self.env.api, self.env.creation_number(element)
        with self.in_use():
            value = api.checked.CreateTensorAsOrtValue(self.allocator, shape, len(shape), number)
            handle = Handle(api, value, "tensor", release=in_turn([self.name], api.ReleaseValue))
        size = element.bytes_for(math.prod(shape))
        if self.kind == "webgpu" and size > _WEBGPU_SURE_BYTES and not self._holds_data(value):
            handle.close()
            raise InputError(f"{size:,} bytes are more than {self.name!r} can hold in one tensor.")
        return handle

    def _holds_data(self, value: CData) -> bool:
        """Past its limit, WebGPU hands out a buffer that drops what is written, without a word."""
        api, host = self.env.api, self.env.cpu_memory
        sent, received = ffi.new("char[]", b"is anyone there"), ffi.new("char[16]")
        with (
            self._wrapped(host, sent, 16) as source,
            self._wrapped(self.info, api.checked.GetTensorMutableData(value), 16) as start,
            self._wrapped(host, received, 16) as target,
            suppress(Error),
        ):
            self.copy(source, start, _BYTE)
            self.copy(start, target, _BYTE)
        return bool(ffi.string(received) == ffi.string(sent))

    def copy(self, source: CData, target: CData, element: Element) -> None:
        """Between two tensors of one type and shape, here or on the host. It waits for the end."""
        with self.in_use():
            if self._copies_directly:
                self.env.api.checked.CopyTensors(self.env.pointer, [source], [target], NULL, 1)
            else:
                self.copy_by_running(source, target, element)

    def synchronize(self) -> None:
        """Wait for other libraries' work too: the provider's streams do not."""
        api, session = self.env.api, self._session.pointer
        with self.in_use(), api.owning(api.checked.CreateIoBinding(session)) as io:
            on_own_gpu(self.env, [self.name], lambda: api.checked.SynchronizeBoundInputs(io))

    def copy_by_running(self, source: CData, target: CData, element: Element) -> None:
        """Only plug-ins offer `CopyTensors`. Any provider copies what is bound to a session.

        It copies bytes, because Identity lacks the newer types.
        """
        api, checked = self.env.api, self.env.api.checked
        with api.owning(checked.GetTensorTypeAndShape(source)) as layout:
            size = element.bytes_for(checked.GetTensorShapeElementCount(layout))
        step = _PIECE_BYTES if self.has_addresses else max(size, 1)
        self._copier = self._copier or selection.start(self.env, self._provider, _BYTE)[0]
        with self._copier as session, api.owning(checked.CreateIoBinding(session)) as io:
            for start in range(0, size, step):
                count = min(step, size - start)
                with self._bytes(source, start, count) as x, self._bytes(target, start, count) as y:
                    checked.BindInput(io, b"x", x)
                    checked.BindOutput(io, b"y", y)
                    on_own_gpu(self.env, [self.name], lambda: checked.SynchronizeBoundInputs(io))
                    checked.RunWithBinding(session, NULL, io)
                    on_own_gpu(self.env, [self.name], lambda: checked.SynchronizeBoundOutputs(io))
                    api.ClearBoundInputs(io)

    def _bytes(self, value: CData, start: int, count: int) -> AbstractContextManager[CData]:
        """A part of a tensor's memory, as a tensor of bytes."""
        checked = self.env.api.checked
        info, data = checked.GetTensorMemoryInfo(value), checked.GetTensorMutableData(value)
        return self._wrapped(info, ffi.cast("char*", data) + start, count)

    def _wrapped(self, info: CData, data: CData, count: int) -> AbstractContextManager[CData]:
        create = self.env.api.checked.CreateTensorWithDataAsOrtValue
        return self.env.api.owning(create(info, data, count, [count], 1, _BYTE.number))


def memory_info(api: Api, kind: str, index: int) -> CData:
    """A new `OrtMemoryInfo` for the device of a built-in provider."""
    name, allocator = encode(catalogue.look_up(kind).memory), OrtAllocatorType.OrtDeviceAllocator
    if kind == "cann":  # the older function does not know that name
        npu = OrtMemoryInfoDeviceType.OrtMemoryInfoDeviceType_NPU
        own = OrtDeviceMemoryType.OrtDeviceMemoryType_DEFAULT
        return api.checked.CreateMemoryInfo_V2(name, npu, _HUAWEI, index, own, 0, allocator)
    if kind == "directml":  # its allocator is device 0 on any adapter
        index = 0
    return api.checked.CreateMemoryInfo(name, allocator, index, OrtMemType.OrtMemTypeDefault)


def on_own_gpu(env: Environment, device_names: Sequence[str], wait: Callable[[], object]) -> None:
    """CUDA and ROCm wait for the calling thread's current GPU, whichever the session is on."""
    kind, _, index = next(iter(device_names), "").partition(":")
    if (
        kind not in ("cuda", "rocm")
        or catalogue.look_up(kind).official not in env.built_in_providers()
    ):
        wait()
        return
    checked = env.api.checked
    before = checked.GetCurrentGpuDeviceId()
    try:
        checked.SetCurrentGpuDeviceId(int(index or 0))
        wait()
    finally:
        checked.SetCurrentGpuDeviceId(before)


_open: dict[tuple[Environment, str], DeviceMemory] = {}


def device_memory(env: Environment, device: object) -> DeviceMemory | None:
    """From "webgpu", "cuda:1" or a Device. None for the host."""
    if isinstance(device, devices.Device):
        device = f"{device.provider}:{device.index}"
    found = re.fullmatch(r"(\w+)(?::(\d{1,4}))?", device) if isinstance(device, str) else None
    if not found:
        raise ProviderError(
            f"A device is a name such as 'cpu', 'webgpu' or 'cuda:1'; got {device!r}."
        )
    entry, index = catalogue.look_up(found[1]), int(found[2] or 0)
    if entry is catalogue.CPU:
        return None
    key = (env, append.device_name(entry.device or entry.short, index))
    if key not in _open:
        with turn_on([key[1]]), devices.lock:
            _open[key] = _open.get(key) or DeviceMemory(env, entry.device or entry.short, index)
    return _open[key]
