"""Where memory lies, and who hands it out."""

import functools
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NoReturn, TypeVar

import numpy as np

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit.capi import Api
from ortkit.capi.cdata import CData, address, address_of, c_strings, decode, encode, ffi, read_pairs
from ortkit.capi.enums import OrtAllocatorType, OrtMemType
from ortkit.errors import Error, FailError, OptionError, ProviderError
from ortkit.handle import Handle, Resource
from ortkit.runtime.env import Environment

AllocatorKind = Literal["device", "arena", "read_only"]
MemoryKind = Literal["default", "cpu_input", "cpu_output"]
_Name = TypeVar("_Name", bound=str)

_ALLOCATOR_KINDS: dict[AllocatorKind, int] = {
    "device": OrtAllocatorType.OrtDeviceAllocator,
    "arena": OrtAllocatorType.OrtArenaAllocator,
    "read_only": OrtAllocatorType.OrtReadOnlyAllocator,
}
_MEMORY_KINDS: dict[MemoryKind, int] = {
    "default": OrtMemType.OrtMemTypeDefault,
    "cpu_input": OrtMemType.OrtMemTypeCPUInput,
    "cpu_output": OrtMemType.OrtMemTypeCPUOutput,
}
_GROWTH = ("double", "exact")
_LARGEST_INT, _LARGEST_SIZE = 2**31 - 1, 2**63 - 1
# Each size of an Arena: its key, and the most that the engine keeps without cutting it short.
_ARENA_SIZES = {
    "limit": ("max_mem", _LARGEST_SIZE),
    "first_chunk": ("initial_chunk_size_bytes", _LARGEST_INT),
    "regrowth_chunk": ("initial_growth_chunk_size_bytes", _LARGEST_INT),
    "largest_doubling": ("max_power_of_two_extend_bytes", _LARGEST_SIZE),
    "most_waste": ("max_dead_bytes_per_chunk", _LARGEST_INT),
}


@public
@dataclass(frozen=True)
class MemoryInfo:
    """A kind of memory on one device. The default is ordinary host memory."""

    name: str = "Cpu"
    """The engine's name for it, such as "Cpu", "Cuda" or "CudaPinned"."""
    device_id: int = 0
    """Which device of its kind the memory is on."""
    _: KW_ONLY
    allocator: AllocatorKind = "device"
    """How it is allocated: straight from the "device", through an "arena", or as "read_only"
    memory, which needs ONNX Runtime 1.23."""
    kind: MemoryKind = "default"
    """It is "default" for the device's own memory. "cpu_input" and "cpu_output" are host memory
    that a device's provider reads or writes."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or "\0" in self.name:
            raise OptionError(f"name must be a name such as 'Cpu'; got {self.name!r}.")
        checks.fields(
            self,
            device_id=checks.integer(0, 2**15 - 1),
            allocator=checks.one_of(_ALLOCATOR_KINDS),
            kind=checks.one_of(_MEMORY_KINDS),
        )

    @property
    def on_host(self) -> bool:
        """Whether the processor can read it."""
        return self.name == "Cpu" or self.name.endswith("Pinned")


def read_memory_info(api: Api, info: CData) -> MemoryInfo:
    """A copy of a borrowed `OrtMemoryInfo`."""
    checked = api.checked
    return MemoryInfo(
        decode(checked.MemoryInfoGetName(info)),
        checked.MemoryInfoGetId(info),
        allocator=_name_of(checked.MemoryInfoGetType(info), _ALLOCATOR_KINDS),
        kind=_name_of(checked.MemoryInfoGetMemType(info), _MEMORY_KINDS),
    )


def _name_of(number: int, names: dict[_Name, int]) -> _Name:
    return {each: name for name, each in names.items()}[number]


def engine_memory_info(api: Api, info: MemoryInfo) -> AbstractContextManager[CData]:
    """An `OrtMemoryInfo` for the length of a `with` block."""
    allocator, kind = _ALLOCATOR_KINDS[info.allocator], _MEMORY_KINDS[info.kind]
    if info.allocator == "read_only":
        api.require(23, "A read-only allocator")
    return api.owning(
        api.checked.CreateMemoryInfo(encode(info.name), allocator, info.device_id, kind)
    )


@public
@dataclass(frozen=True, kw_only=True)
class Arena:
    """The settings of a pool of memory that sessions share, for `Runtime.share_allocator`.

    Sizes are bytes, and None leaves the engine's default.
    """

    limit: int | None = None
    """The most it may hold. A run that needs more fails."""
    growth: Literal["double", "exact"] = "double"
    """Whether each new region doubles the last, or is just what was asked for."""
    first_chunk: int | None = None
    """The size of the first region, when regions double."""
    regrowth_chunk: int | None = None
    """The size of the first region after the arena has shrunk, when regions double."""
    largest_doubling: int | None = None
    """The size at which regions stop doubling. It needs ONNX Runtime 1.16."""
    most_waste: int | None = None
    """A chunk is split if more than this would lie unused."""

    def __post_init__(self) -> None:
        sizes = {
            name: checks.optional(checks.integer(1, most))
            for name, (_, most) in _ARENA_SIZES.items()
        }
        checks.fields(self, growth=checks.one_of(_GROWTH), **sizes)

    def _register(self, api: Api, env: CData) -> None:
        with engine_memory_info(api, _IN_ARENA) as info, _engine_arena(api, self) as config:
            api.checked.CreateAndRegisterAllocator(env, info, config)

    def _unregister(self, api: Api, env: CData) -> None:
        with engine_memory_info(api, _IN_ARENA) as info:
            api.checked.UnregisterAllocator(env, info)


_IN_ARENA = MemoryInfo(allocator="arena")


def _engine_arena(api: Api, arena: Arena) -> AbstractContextManager[CData]:
    """An `OrtArenaCfg` for the length of a `with` block."""
    if arena.largest_doubling is not None:
        api.require(16, "Arena(largest_doubling=...)")
    sizes = {key: getattr(arena, name) for name, (key, _) in _ARENA_SIZES.items()}
    entries = {key: size for key, size in sizes.items() if size is not None}
    entries["arena_extend_strategy"] = _GROWTH.index(arena.growth)
    keys, values = c_strings(entries), list(entries.values())
    return api.owning(api.checked.CreateArenaCfgV2(keys, values, len(keys)))


def native_allocator(api: Api, given: Any) -> CData:
    """An `OrtAllocator` that the caller filled in. The engine calls its slots unchecked."""
    allocator = ffi.cast("OrtAllocator*", address_of(given, "An allocator that is not an Arena"))
    if not (allocator.Alloc and allocator.Free and allocator.Info and allocator.Info(allocator)):
        raise OptionError("An OrtAllocator needs Alloc, Free, and an Info that is not NULL.")
    if (info := read_memory_info(api, allocator.Info(allocator))) != MemoryInfo():
        raise OptionError(f"A shared allocator's Info must be {MemoryInfo()}; got {info}.")
    return allocator


class _Block:
    """The base of an array, and the only owner of its memory."""

    def __init__(self, handle: Handle, size: int) -> None:
        self._handle, data = handle, (address(handle.pointer), False)
        self.__array_interface__ = {"shape": (size,), "typestr": "u1", "data": data, "version": 3}


@public
class Allocator(Resource):
    """A source of memory, from `Runtime.allocator` or `Session.allocator()`.

    `Tensor.zeros(shape, dtype, allocator=...)` takes memory from it.
    """

    def __init__(self, env: Environment, handle: Handle) -> None:
        self._env, self._handle = env, handle
        with handle as allocator:
            self._info = read_memory_info(env.api, env.api.checked.AllocatorGetInfo(allocator))

    @property
    def info(self) -> MemoryInfo:
        """The kind of memory that it gives."""
        return self._info

    def allocate(self, size: int) -> memoryview:
        """Take `size` zeroed bytes of host memory. They are given back with their last view."""
        size = checks.integer(1, 2**62 - 1)("size", size)
        if not self._info.on_host:
            raise ProviderError(f"The processor cannot reach {self._info}: use Tensor.zeros.")
        api = self._env.api
        with self._handle as allocator:
            pointer = api.checked.AllocatorAlloc(allocator, size)
            if not pointer:
                raise FailError(f"Cannot allocate {size:,} bytes.")
            free = functools.partial(api.checked.AllocatorFree, allocator)
            handle = Handle(api, pointer, "buffer", parents=[self._handle], release=free)
        block = np.asarray(_Block(handle, size))
        block.fill(0)
        return block.data

    def stats(self) -> dict[str, int]:
        """An arena's counters, under the engine's names, such as "InUse". Other allocators keep
        none. It needs ONNX Runtime 1.23."""
        api = self._env.api
        api.require(23, "Allocator.stats()")
        with self._handle as pointer, api.owning(api.checked.AllocatorGetStats(pointer)) as pairs:
            return {name: int(count) for name, count in read_pairs(api, pairs).items()}

    def __reduce__(self) -> NoReturn:
        raise TypeError("An Allocator cannot be copied or pickled.")

    def __repr__(self) -> str:
        return f"<ortkit.Allocator {self._info.name}:{self._info.device_id} {self._info.allocator}>"


def default_allocator(env: Environment) -> Allocator:
    """The library owns it, and crashes if it is released."""
    return Allocator(env, Handle(env.api, env.allocator, "allocator", release=lambda _: None))


def session_allocator(
    env: Environment, session_handle: Handle, info: MemoryInfo | None = None
) -> Allocator:
    """The allocator that a session uses for a kind of memory. It keeps the session alive."""
    api, info = (
        env.api,
        MemoryInfo() if info is None else checks.instance_of(MemoryInfo)("info", info),
    )
    with session_handle as session:
        try:
            with engine_memory_info(api, info) as memory:
                pointer = api.checked.CreateAllocator(session, memory)
        except Error as error:
            if error.detail is None:
                raise
            raise ProviderError(f"This session has no allocator for {info}.").caused_by(
                error
            ) from None
        return Allocator(env, Handle(api, pointer, "allocator", parents=[session_handle]))
