"""What every object of one library shares. `Runtime` is its public face."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ortkit import lifecycle
from ortkit._native import native
from ortkit.capi import Api
from ortkit.capi.cdata import NULL, CData, address, decode, ffi
from ortkit.capi.generated import enums
from ortkit.capi.search import version_key
from ortkit.errors import OptionError
from ortkit.memory import Arena, MemoryInfo, engine_arena, engine_memory_info, read_memory_info
from ortkit.runtime import logs
from ortkit.runtime.cpus import default_threads
from ortkit.runtime.hooks import ThreadHooks, hook_pointers
from ortkit.types import elements
from ortkit.types.elements import Element
from ortkit.types.reading import read_layout

if TYPE_CHECKING:
    from ortkit.runtime.devices import Device

MOST_THREADS = 1024


def check_thread_count(name: str, count: object) -> None:
    """The engine takes negative counts in silence, and aborts when it cannot start a thread."""
    if count is not None and (type(count) is not int or not 1 <= count <= MOST_THREADS):
        raise OptionError(f"{name} must be from 1 to {MOST_THREADS}, or None; got {count!r}.")


@dataclass(frozen=True, kw_only=True)
class ThreadPool:
    """Worker threads that the sessions of a runtime share, instead of each starting its own."""

    threads: int | None = None
    """Inside one operator. None follows the affinity mask and the cgroup quota."""
    inter_op_threads: int = 1
    """Across operators, for sessions with `parallel=True`."""
    spin: bool = False
    """Whether idle workers spin for a while before they sleep."""
    flush_denormals: bool = False
    """Whether the workers treat denormal floats as zero."""
    hooks: ThreadHooks | None = None
    """Native functions that start and join the workers."""

    def __post_init__(self) -> None:
        check_thread_count("threads", self.threads)
        check_thread_count("inter_op_threads", self.inter_op_threads)
        if self.inter_op_threads is None:
            raise OptionError("inter_op_threads must be a number of threads; got None.")
        if not isinstance(self.hooks, ThreadHooks | None):
            raise OptionError(f"hooks must be an ortkit.ThreadHooks; got {self.hooks!r}.")
        for name in ("spin", "flush_denormals"):
            if not isinstance(value := getattr(self, name), bool):
                raise OptionError(f"{name} must be True or False; got {value!r}.")


class Environment:
    """The Env is never released: sessions do not keep it alive, and crash without it."""

    def __init__(
        self, api: Api, log_level: logs.LogLevel, pool: ThreadPool | None, telemetry: bool
    ) -> None:
        self.api = api
        self.log_level = log_level
        self.pool = pool
        self.telemetry = telemetry
        self.pool_threads = (pool.threads or default_threads()) if pool else 0
        self.has_workers = False  # a child never uses the shared pool, parked or not
        self.shares_allocators = False
        self.plugins: dict[Path, tuple[Device, ...]] = {}
        self.arena: Arena | None = None  # registered, though a forked child may not use it
        self.own_allocator: CData | None = None  # registered in place of an arena
        self._allocator_owners: dict[int, object] = {}  # for good: sessions outlast the sharing
        checked = api.checked
        with native.Flight():
            self.pointer = self._create()
        # Windows' tracing backend ignores the environment variable.
        (checked.EnableTelemetryEvents if telemetry else checked.DisableTelemetryEvents)(
            self.pointer
        )
        checked.SetLanguageProjection(
            self.pointer, enums.OrtLanguageProjection.ORT_PROJECTION_PYTHON
        )
        self.allocator = checked.GetAllocatorWithDefaultOptions()
        self._recycler = native.new_recycler(address(self.allocator)) if api.version >= 16 else 0
        self.recycles = False
        self._register_recycler(True)
        self.cpu_memory = checked.CreateCpuMemoryInfo(
            enums.OrtAllocatorType.OrtDeviceAllocator, enums.OrtMemType.OrtMemTypeDefault
        )
        self.engine = native.Engine(api, address(self.cpu_memory), address(self.allocator))
        lifecycle.watch_forks(self)

    def _create(self) -> CData:
        checked = self.api.checked
        logger = (logs.SINK, NULL, logs.severity(self.log_level), b"ortkit")
        if self.pool is None:
            return checked.CreateEnvWithCustomLogger(*logger)
        with self.api.owning(checked.CreateThreadingOptions()) as threading:
            checked.SetGlobalIntraOpNumThreads(threading, self.pool_threads)
            checked.SetGlobalInterOpNumThreads(threading, self.pool.inter_op_threads)
            checked.SetGlobalSpinControl(threading, self.pool.spin)
            if self.pool.flush_denormals:
                checked.SetGlobalDenormalAsZero(threading)
            if self.pool.hooks:
                create, join, argument = hook_pointers(self.pool.hooks)
                checked.SetGlobalCustomCreateThreadFn(threading, create)
                checked.SetGlobalCustomJoinThreadFn(threading, join)
                checked.SetGlobalCustomThreadCreationOptions(threading, argument)
            return checked.CreateEnvWithCustomLoggerAndGlobalThreadPools(*logger, threading)

    def after_fork(self, fork: lifecycle.Fork) -> None:
        """The shared workers are gone, and a shared arena's lock may be held by a lost thread."""
        if self.pool_threads:
            lifecycle.skip_static_destructors()  # they would join those workers, and crash
        self.pool_threads = 0
        self.shares_allocators = self.shares_allocators and not fork.busy_sessions

    def _register_recycler(self, wanted: bool) -> None:
        """An Env has room for one allocator of host memory, and the caller's comes first."""
        if self._recycler and wanted and not self.recycles:
            self.api.checked.RegisterAllocator(
                self.pointer, ffi.cast("OrtAllocator*", self._recycler)
            )
        elif self.recycles and not wanted:
            self.api.checked.UnregisterAllocator(self.pointer, self.allocator.Info(self.allocator))
        self.recycles = wanted and bool(self._recycler)

    def give_back_memory(self) -> None:
        if self._recycler:
            native.empty_recycler(self._recycler)

    def set_shared_arena(self, arena: Arena | None) -> None:
        api = self.api
        self._register_recycler(False)
        if own := self.own_allocator:
            api.checked.UnregisterAllocator(self.pointer, own.Info(own))
            self.own_allocator, self.shares_allocators = None, False
        with engine_memory_info(api, MemoryInfo(allocator="arena")) as memory:
            if self.arena is not None:
                api.checked.UnregisterAllocator(self.pointer, memory)
                self.arena, self.shares_allocators = None, False
            if arena is not None:
                with engine_arena(api, arena) as config:
                    api.checked.CreateAndRegisterAllocator(self.pointer, memory, config)
                self.arena, self.shares_allocators = arena, True
        self._register_recycler(arena is None)

    def share_own_allocator(self, allocator: CData, owners: tuple[object, ...]) -> None:
        info = read_memory_info(self.api, allocator.Info(allocator))
        if info != MemoryInfo():
            raise OptionError(f"A shared allocator's Info must be {MemoryInfo()}; got {info}.")
        self.set_shared_arena(None)
        self._register_recycler(False)
        self._allocator_owners.update((id(owner), owner) for owner in owners)
        self.api.checked.RegisterAllocator(self.pointer, allocator)
        self.own_allocator, self.shares_allocators = allocator, True

    def built_in_providers(self) -> tuple[str, ...]:
        names, count = self.api.checked.GetAvailableProviders()
        try:
            return tuple(decode(names[index]) for index in range(count))
        finally:
            self.api.checked.ReleaseAvailableProviders(names, count)

    def take_string(self, pointer: CData) -> str:
        """Decode and free a string that the default allocator made."""
        try:
            return decode(pointer)
        finally:
            self.free(pointer)

    def free(self, pointer: CData) -> None:
        if pointer:
            self.allocator.Free(self.allocator, pointer)

    def creation_number(self, element: Element) -> int:
        """The number to create a tensor with. Raises if this library lacks the type."""
        elements.refuse_unusable(element)
        if element.since > version_key(self.api.release)[1]:
            self.api.require(element.since, f"The type {element.name}")
        if element.number != element.onnx_number and self._creates_by_onnx_number:
            return element.onnx_number
        return element.number

    @cached_property
    def _creates_by_onnx_number(self) -> bool:
        """1.24 to 1.26 take a file's type numbers and return the C API's; later ones agree."""
        api, uint2 = self.api, elements.element_of("uint2")
        create = api.checked.CreateTensorAsOrtValue
        with (
            api.owning(create(self.allocator, [1], 1, uint2.onnx_number)) as value,
            api.owning(api.checked.GetTensorTypeAndShape(value)) as info,
        ):
            return read_layout(api, info)[0] is uint2
