"""Devices, kinds of memory and arenas."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import ortkit
from ortkit._base.wording import listing
from ortkit.compat.enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from ortkit.compat.exceptions import as_runtime_error

_Type, _Vendor = OrtMemoryInfoDeviceType, OrtDeviceVendorId
_OFFICIAL_DEVICES = {
    "cpu": (_Type.CPU, _Vendor.NONE),
    "cuda": (_Type.GPU, _Vendor.NVIDIA),
    "dml": (_Type.GPU, _Vendor.MICROSOFT),
    "webgpu": (_Type.GPU, _Vendor.NONE),
    "gpu": (_Type.GPU, _Vendor.NONE),
    "cann": (_Type.NPU, _Vendor.HUAWEI),
    "npu": (_Type.NPU, _Vendor.NONE),
}
_DIRECTML = 4
"""The type that the official extension module has for it. To the engine it is a GPU."""
_PROVIDERS: dict[tuple[int, int], str] = {
    (_Type.GPU, _Vendor.NVIDIA): "cuda",
    (_Type.GPU, _Vendor.AMD): "migraphx",
    (_Type.GPU, _Vendor.MICROSOFT): "directml",
    (_Type.GPU, _Vendor.NONE): "webgpu",
    (_Type.NPU, _Vendor.HUAWEI): "cann",
}


@dataclass(frozen=True)
class Place:
    """How the engine tells one device's memory from another's."""

    type: int
    vendor: int
    index: int
    memory: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT

    @property
    def device(self) -> str:
        """As ortkit names it."""
        if self.type == _Type.CPU or self.memory == OrtDeviceMemoryType.HOST_ACCESSIBLE:
            return "cpu"
        if (self.type, self.vendor) not in _PROVIDERS:
            kind = _Type(self.type).name
            raise RuntimeError(f"No provider has memory on a {kind} of vendor {self.vendor:#x}.")
        return f"{_PROVIDERS[self.type, self.vendor]}:{self.index}"


def _official_device(name: str) -> tuple[OrtMemoryInfoDeviceType, OrtDeviceVendorId]:
    if name not in _OFFICIAL_DEVICES:
        raise Exception(f"Unsupported device type: {name}. They are: {listing(_OFFICIAL_DEVICES)}.")
    return _OFFICIAL_DEVICES[name]


def get_ort_device_type(device_type: str) -> int:
    return _DIRECTML if device_type == "dml" else int(_official_device(device_type)[0])


def get_vendor_id_for_device_type(device_type: str) -> OrtDeviceVendorId | None:
    own = device_type in ("cuda", "dml", "cann", "webgpu")
    return _OFFICIAL_DEVICES[device_type][1] if own else None


def _numbered_place(kind: int, memory: int, *ids: int) -> Place:
    """`ids` are a vendor and an index, or only an index: the vendor is then the library's."""
    *vendors, index = ids
    if kind == _DIRECTML:
        kind, *vendors = _OFFICIAL_DEVICES["dml"]
    if not vendors and kind != _Type.CPU:
        built = {name.casefold() for name in ortkit.load_runtime().providers}
        vendors = [
            vendor
            for (its_kind, vendor), name in _PROVIDERS.items()
            if its_kind == kind and f"{name}executionprovider" in built
        ]
    return Place(int(kind), int(vendors[0] if vendors else 0), index, OrtDeviceMemoryType(memory))


def _type_of(name: str) -> Any:
    return staticmethod(lambda: get_ort_device_type(name))


class OrtDevice:
    """Get one from `make`.

    The official extension module's class is this one too. That is made from numbers: a type such
    as `OrtDevice.cpu()`, a kind of memory, optionally a vendor, and an index.
    """

    cpu, cuda, dml, webgpu, gpu, cann, npu = map(_type_of, _OFFICIAL_DEVICES)

    def __init__(self, c_ort_device: Any, *numbers: int) -> None:
        if len(numbers) in (2, 3):
            c_ort_device = _numbered_place(c_ort_device, *numbers)
        self._place: Place = getattr(c_ort_device, "_place", c_ort_device)
        if not isinstance(self._place, Place):
            raise ValueError("Use OrtDevice.make(name, device_id).")

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        kind, vendor = _official_device(ort_device_name)
        own = vendor_id < 0 or ort_device_name == "dml"  # DirectML hides the hardware's vendor
        return OrtDevice(Place(int(kind), int(vendor if own else vendor_id), device_id))

    @staticmethod
    def fpga() -> int:
        return int(_Type.FPGA)

    @staticmethod
    def default_memory() -> int:
        return int(OrtDeviceMemoryType.DEFAULT)

    def _get_c_device(self) -> Self:
        return self

    def device_id(self) -> int:
        return self._place.index

    def device_type(self) -> int:
        return self._place.type

    def device_vendor_id(self) -> int:
        return self._place.vendor

    def device_mem_type(self) -> int:
        return int(self._place.memory)

    vendor_id, mem_type = device_vendor_id, device_mem_type


def device_named(device_type: str | OrtDevice, device_id: int, vendor_id: int = -1) -> str:
    """ortkit's name for a device that is given either official way."""
    if isinstance(device_type, OrtDevice):
        return device_type._place.device
    return OrtDevice.make(device_type, device_id, vendor_id)._place.device


class OrtMemoryInfo:
    """A kind of memory on one device. The engine says what a name stands for."""

    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType, /
    ) -> None:
        with as_runtime_error():
            api = ortkit.load_runtime().api
            made = api.checked.CreateMemoryInfo(
                name.encode(), int(allocator_type), device_id, int(mem_type)
            )
            with api.owning(made):
                self._read(made)

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
        /,
    ) -> OrtMemoryInfo:
        with as_runtime_error():
            api = ortkit.load_runtime().api
            place = int(device_type), int(vendor_id), device_id, int(device_mem_type)
            made = api.checked.CreateMemoryInfo_V2(
                name.encode(), *place, alignment, int(allocator_type)
            )
            with api.owning(made):
                return OrtMemoryInfo._of(made)

    @classmethod
    def _of(cls, pointer: Any) -> Self:
        info = cls.__new__(cls)
        info._read(pointer)
        return info

    def _read(self, pointer: Any) -> None:
        api = ortkit.load_runtime().api
        self.name: str = api.ffi.string(api.checked.MemoryInfoGetName(pointer)).decode()
        self.device_id: int = api.checked.MemoryInfoGetId(pointer)
        self.mem_type = OrtMemType(api.checked.MemoryInfoGetMemType(pointer))
        self.allocator_type = OrtAllocatorType(api.checked.MemoryInfoGetType(pointer))
        if api.version >= 23:
            kind = api.checked.MemoryInfoGetDeviceType(pointer)
            vendor = api.MemoryInfoGetVendorId(pointer)
            on_host = api.MemoryInfoGetDeviceMemType(pointer) != OrtDeviceMemoryType.DEFAULT
        else:
            known = self.name.lower().removesuffix("pinned")
            kind, vendor = _OFFICIAL_DEVICES.get(known, _OFFICIAL_DEVICES["npu"])
            on_host = self.name.endswith("Pinned")
        self.device_vendor_id = int(vendor)
        self.device_mem_type = OrtDeviceMemoryType["HOST_ACCESSIBLE" if on_host else "DEFAULT"]
        self._place = Place(kind, vendor, self.device_id, self.device_mem_type)


class OrtArenaCfg:
    """From a dictionary of these attributes, or from the first four. Below 1 is the default."""

    max_mem = 0
    arena_extend_strategy = -1
    initial_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = -1
    max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: Any) -> None:
        names = [name for name in vars(OrtArenaCfg) if not name.startswith("_")]
        if len(settings) == 4:
            settings = (dict(zip(names, settings, strict=False)),)
        if len(settings) != 1 or not isinstance(settings[0], Mapping):
            raise TypeError(f"OrtArenaCfg takes a dictionary, or {', '.join(names[:4])}.")
        for name, value in settings[0].items():
            if name not in names:
                raise RuntimeError(f"Invalid OrtArenaCfg option: {name}")
            setattr(self, name, value)

    def _arena(self) -> ortkit.Arena:
        if self.arena_extend_strategy not in (-1, 0, 1):
            raise RuntimeError("arena_extend_strategy must be -1, 0 or 1.")
        return ortkit.Arena(
            limit=_size(self.max_mem),
            growth="exact" if self.arena_extend_strategy == 1 else "double",
            first_chunk=_size(self.initial_chunk_size_bytes),
            regrowth_chunk=_size(self.initial_growth_chunk_size_bytes),
            largest_doubling=_size(self.max_power_of_two_extend_bytes),
            most_waste=_size(self.max_dead_bytes_per_chunk),
        )


def _size(setting: int) -> int | None:
    return int(setting) if 0 < setting < 2**63 else None


def create_and_register_allocator(
    mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None, /
) -> None:
    """Share one arena among the sessions that set `session.use_env_allocators`."""
    if mem_info._place.type != _Type.CPU:
        raise RuntimeError("Only an allocator of host memory can be shared between sessions.")
    with as_runtime_error():
        runtime, arena = ortkit.load_runtime(), (arena_cfg or OrtArenaCfg({}))._arena()
        runtime.unshare_allocator()
        runtime.share_allocator(arena)


def create_and_register_allocator_v2(
    provider_type: str,
    mem_info: OrtMemoryInfo,
    provider_options: Mapping[str, str],
    arena_cfg: OrtArenaCfg | None,
    /,
) -> None:
    if provider_type != "CPUExecutionProvider":
        raise RuntimeError(f"Only the CPU's allocator can be shared, not that of {provider_type}.")
    create_and_register_allocator(mem_info, arena_cfg)
