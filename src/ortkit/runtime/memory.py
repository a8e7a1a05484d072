"""Where memory lies, how an arena takes it, and the allocator that sessions share."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeVar

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit._native import native
from ortkit.capi import Api
from ortkit.capi.cdata import CData, address, address_of, c_strings, decode, encode, ffi
from ortkit.capi.enums import OrtAllocatorType, OrtMemType
from ortkit.errors import Error, OptionError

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
    _: KW_ONLY
    allocator: AllocatorKind = "device"
    """Whether it comes straight from the device, or through an arena."""
    kind: MemoryKind = "default"
    """The two others are host memory that a device's provider reads or writes."""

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
    """How an arena takes memory from the system. Sizes are bytes; None is the engine's default."""

    limit: int | None = None
    """The most it may hold. A run that needs more fails."""
    growth: Literal["double", "exact"] = "double"
    """Whether each new region doubles the last, or is just what was asked for."""
    first_chunk: int | None = None
    """The first region, when doubling."""
    regrowth_chunk: int | None = None
    """The first region after the arena has shrunk, when doubling."""
    largest_doubling: int | None = None
    """Where the doubling stops."""
    most_waste: int | None = None
    """A chunk is split if more than this would lie unused."""

    def __post_init__(self) -> None:
        sizes = {
            name: checks.optional(checks.integer(1, most))
            for name, (_, most) in _ARENA_SIZES.items()
        }
        checks.fields(self, growth=checks.one_of(_GROWTH), **sizes)


def engine_arena(api: Api, arena: Arena) -> AbstractContextManager[CData]:
    """An `OrtArenaCfg` for the length of a `with` block."""
    if arena.largest_doubling is not None:
        api.require(16, "Arena(largest_doubling=...)")
    sizes = {key: getattr(arena, name) for name, (key, _) in _ARENA_SIZES.items()}
    entries = {key: size for key, size in sizes.items() if size is not None}
    entries["arena_extend_strategy"] = _GROWTH.index(arena.growth)
    keys, values = c_strings(entries), list(entries.values())
    return api.owning(api.checked.CreateArenaCfgV2(keys, values, len(keys)))


class HostMemory:
    """The one allocator of host memory that an Env has room for.

    It is the caller's `choice`, an Arena or a native `OrtAllocator`, or else ortkit's recycler.
    """

    def __init__(self, api: Api, env: CData, default: CData) -> None:
        self._api, self._env, self._default = api, env, default
        self._recycler = native.new_recycler(address(default)) if api.version >= 16 else 0
        self._owners: dict[int, object] = {}  # kept for good: sessions outlast the sharing
        self.choice: Arena | CData | None = None
        self.shared = False
        """Whether new sessions take the caller's choice. A forked child may have to leave it."""
        self._register(None)

    @property
    def recycles(self) -> bool:
        return self.choice is None and bool(self._recycler)

    def give_back(self) -> None:
        """Free the blocks that the recycler keeps."""
        if self._recycler:
            native.empty_recycler(self._recycler)

    def share(self, choice: Arena | CData | None, owners: tuple[object, ...] = ()) -> None:
        """Put the caller's choice in place; with None, the recycler again."""
        if not isinstance(choice, Arena | None):
            self._owners.update((id(owner), owner) for owner in owners)
        if self.choice is not None or self.recycles:
            with self._info_of(self.choice) as info:
                self._api.checked.UnregisterAllocator(self._env, info)
        self.choice, self.shared = None, False
        try:
            self._register(choice)
        except Error:
            self._register(None)
            raise
        self.choice, self.shared = choice, choice is not None

    def _register(self, choice: Arena | CData | None) -> None:
        checked = self._api.checked
        if isinstance(choice, Arena):
            with self._info_of(choice) as info, engine_arena(self._api, choice) as config:
                checked.CreateAndRegisterAllocator(self._env, info, config)
        elif allocator := choice or ffi.cast("OrtAllocator*", self._recycler):
            checked.RegisterAllocator(self._env, allocator)

    def _info_of(self, choice: Arena | CData | None) -> AbstractContextManager[CData]:
        if isinstance(choice, Arena):
            return engine_memory_info(self._api, MemoryInfo(allocator="arena"))
        allocator = choice or self._default
        return nullcontext(allocator.Info(allocator))


def native_allocator(api: Api, given: Any) -> CData:
    """An `OrtAllocator` that the caller filled in. The engine calls its slots unchecked."""
    allocator = ffi.cast("OrtAllocator*", address_of(given, "An allocator that is not an Arena"))
    if not (allocator.Alloc and allocator.Free and allocator.Info and allocator.Info(allocator)):
        raise OptionError("An OrtAllocator needs Alloc, Free, and an Info that is not NULL.")
    if (info := read_memory_info(api, allocator.Info(allocator))) != MemoryInfo():
        raise OptionError(f"A shared allocator's Info must be {MemoryInfo()}; got {info}.")
    return allocator
