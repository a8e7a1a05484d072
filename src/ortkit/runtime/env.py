"""What every object of one library shares. `Runtime` is its public face."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from ortkit import lifecycle
from ortkit._base.cpus import default_threads
from ortkit._native import native
from ortkit.capi import Api
from ortkit.capi.cdata import NULL, CData, address, constant, decode, ffi
from ortkit.capi.search import version_key
from ortkit.errors import Error
from ortkit.runtime import logs
from ortkit.types import elements
from ortkit.types.elements import Element
from ortkit.types.from_engine import read_layout

if TYPE_CHECKING:
    from ortkit.runtime.threads import ThreadPool


class HostMemory:
    """The one allocator of host memory that an Env has room for.

    It is the caller's `choice`, an Arena or a native `OrtAllocator`, or else ortkit's recycler.
    """

    def __init__(self, api: Api, env: CData, default: CData) -> None:
        self._api, self._env, self._default = api, env, default
        self._recycler = native.new_recycler(address(default)) if api.version >= 16 else 0
        self._owners: dict[int, object] = {}  # kept for good: sessions outlast the sharing
        self.choice: Any = None
        self.shared = False
        """Whether new sessions take the caller's choice. A forked child may have to leave it."""
        self._register(None)

    @property
    def recycles(self) -> bool:
        return self.choice is None and bool(self._recycler)

    def share(self, choice: Any, owners: tuple[object, ...] = ()) -> None:
        """Put the caller's choice in place; with None, the recycler again."""
        if isinstance(choice, ffi.CData):
            self._owners.update((id(owner), owner) for owner in owners)
        self._unregister()
        self.choice, self.shared = None, False
        try:
            self._register(choice)
        except Error:
            self._register(None)
            raise
        self.choice, self.shared = choice, choice is not None

    def _register(self, choice: Any) -> None:
        allocator = choice or ffi.cast("OrtAllocator*", self._recycler)
        if not isinstance(allocator, ffi.CData):
            allocator._register(self._api, self._env)
        elif allocator:
            self._api.checked.RegisterAllocator(self._env, allocator)

    def _unregister(self) -> None:
        allocator = self.choice or self._default
        if not isinstance(allocator, ffi.CData):
            allocator._unregister(self._api, self._env)
        elif self.choice or self._recycler:
            self._api.checked.UnregisterAllocator(self._env, allocator.Info(allocator))


class Environment:
    """A library's Env, never released: sessions do not keep it alive, and crash without it."""

    def __init__(
        self, api: Api, log_level: logs.LogLevel, pool: ThreadPool | None, telemetry: bool
    ) -> None:
        self.api = api
        self.log_level = log_level
        self.pool = pool
        self.telemetry = telemetry
        self.pool_threads = (pool.threads or default_threads()) if pool else 0
        self.has_workers = False  # a child never uses the shared pool, parked or not
        checked = api.checked
        with native.Flight():
            self.pointer = self._create()
        # Windows' tracing backend ignores the environment variable.
        (checked.EnableTelemetryEvents if telemetry else checked.DisableTelemetryEvents)(
            self.pointer
        )
        checked.SetLanguageProjection(self.pointer, constant("ORT_PROJECTION_PYTHON"))
        self.allocator = checked.GetAllocatorWithDefaultOptions()
        self.host_memory = HostMemory(api, self.pointer, self.allocator)
        self.cpu_memory = checked.CreateCpuMemoryInfo(
            constant("OrtDeviceAllocator"), constant("OrtMemTypeDefault")
        )
        self.engine = native.Engine(api, address(self.cpu_memory), address(self.allocator))
        lifecycle.watch_forks(self)

    def _create(self) -> CData:
        checked = self.api.checked
        logger = (logs.SINK, NULL, logs.severity(self.log_level), b"ortkit")
        if self.pool is None:
            return checked.CreateEnvWithCustomLogger(*logger)
        with self.api.owning(checked.CreateThreadingOptions()) as threading:
            self.pool._configure(self.api, threading, self.pool_threads)
            return checked.CreateEnvWithCustomLoggerAndGlobalThreadPools(*logger, threading)

    def after_fork(self, fork: lifecycle.Fork) -> None:
        """The shared workers are gone, and a shared arena's lock may be held by a lost thread."""
        if self.pool_threads:
            lifecycle.skip_static_destructors()  # they would join those workers, and crash
        self.pool_threads = 0
        self.host_memory.shared &= not fork.busy_sessions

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
