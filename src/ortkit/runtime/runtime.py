"""`load_runtime` and `Runtime`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import ortkit.errors  # for annotations by public name, which import nothing until they are read
from ortkit import lifecycle
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.pickles import public
from ortkit._native import COMPILED
from ortkit.capi import Api, loading
from ortkit.capi.cdata import decode, ffi
from ortkit.capi.search import ENVIRONMENT_VARIABLE
from ortkit.errors import Error, OptionError, ProviderError
from ortkit.runtime import logs
from ortkit.runtime.env import Environment
from ortkit.runtime.logs import LogLevel


@public
class Runtime:
    """One loaded ONNX Runtime library. Get it from `load_runtime`."""

    def __init__(self, environment: Environment, origin: str) -> None:
        self._environment = environment
        self._origin = origin

    @property
    def api(self) -> Api:
        """The raw C API: every function of this library, under its C name."""
        return self._environment.api

    @property
    def version(self) -> str:
        """The library's version, such as "1.20.1"."""
        return self.api.release

    @property
    def api_version(self) -> int:
        """The newest version of the C API that both the library and ortkit know."""
        return self.api.version

    @property
    def path(self) -> Path:
        """The library's file."""
        return self.api.library_path

    @property
    def origin(self) -> str:
        """How the library was found, such as "bundled"."""
        return self._origin

    @property
    def compiled(self) -> bool:
        """Whether calls go through ortkit's C extension, and not its slower stand-in in Python."""
        return COMPILED

    @property
    def build_info(self) -> str:
        """The library's own account of how it was built. It needs ONNX Runtime 1.15."""
        return decode(self.api.GetBuildInfoString())

    @property
    def providers(self) -> tuple[str, ...]:
        """The providers built into the library, and the plug-ins registered. Not all may start."""
        from ortkit.runtime.devices import plugin_devices

        env = self._environment
        plugins = (device.provider for device in plugin_devices(env))
        return tuple(dict.fromkeys([*plugins, *env.built_in_providers()]))

    @property
    def devices(self) -> tuple[ortkit.Device, ...]:
        """Each piece of hardware, once for each provider that offers it.

        Reading this registers every installed plug-in package. It needs ONNX Runtime 1.22.
        """
        from ortkit.runtime.devices import register_all_packages

        self.api.require(22, "Runtime.devices")
        register_all_packages(self._environment)
        return self.registered_devices

    @property
    def registered_devices(self) -> tuple[ortkit.Device, ...]:
        """The devices of the providers known so far. Unlike `devices`, it registers no plug-in."""
        from ortkit.runtime.devices import engine_devices

        self.api.require(22, "Runtime.registered_devices")
        return tuple(engine_devices(self._environment))

    @property
    def current_gpu(self) -> int:
        """The number of the CUDA or ROCm device that this thread uses. Assign to change it."""
        with _needing_gpu():
            return int(self.api.checked.GetCurrentGpuDeviceId())

    @current_gpu.setter
    def current_gpu(self, index: int) -> None:
        index = checks.integer(0, 2**15 - 1)("current_gpu", index)
        with _needing_gpu():
            self.api.checked.SetCurrentGpuDeviceId(index)

    def register_plugin(self, library: PathLike, *, name: str | None = None) -> tuple[str, ...]:
        """Load a plug-in provider from its path. Returns the names of the providers it brings.

        Some plug-ins call their provider by the `name` that they are first registered under.
        """
        from ortkit.runtime.devices import provider_names, register_plugin

        return provider_names(register_plugin(self._environment, library, name))

    @property
    def thread_pool(self) -> ortkit.ThreadPool | None:
        """The pool that sessions share, if `load_runtime` was given one."""
        return self._environment.pool

    @property
    def log_level(self) -> LogLevel:
        """The least severe records that the engine makes; "warning" by default.

        They go to the `ortkit` logger as each call returns, at most 100,000 for one call. Sessions
        take the level as they load. Assigning to it needs ONNX Runtime 1.14.
        """
        return self._environment.log_level

    @log_level.setter
    def log_level(self, level: LogLevel) -> None:
        environment, severity = self._environment, logs.severity(level)
        if level != environment.log_level:
            self.api.checked.UpdateEnvWithCustomLogLevel(environment.pointer, severity)
            environment.log_level = level

    @property
    def allocator(self) -> ortkit.Allocator:
        """The library's plain allocator of host memory."""
        from ortkit.runtime.memory import default_allocator

        return default_allocator(self._environment)

    @property
    def shared_arena(self) -> ortkit.Arena | None:
        """The arena that new sessions share, if `share_allocator` set one."""
        memory = self._environment.host_memory
        return memory.choice if memory.shared and not isinstance(memory.choice, ffi.CData) else None

    def share_allocator(self, arena: ortkit.Arena | Any = None, *, owner: object = None) -> None:
        """Have the sessions that load from now on share one arena of host memory.

        In place of an `Arena`, give a pointer to your own `OrtAllocator`, whose `Info` is plain
        "Cpu" memory. `owner` is then kept until the process ends. Do not share or unshare while
        another thread loads a session.
        """
        from ortkit.runtime.memory import Arena, native_allocator

        memory = self._environment.host_memory
        choice = arena if isinstance(arena, Arena | None) else native_allocator(self.api, arena)
        with _registry.lock:
            if not memory.shared:
                memory.share(choice or Arena(), owners=(arena, owner))
            elif choice is not None and choice != memory.choice:
                raise OptionError(
                    f"This runtime already shares {memory.choice}. Call unshare_allocator() first."
                )

    def unshare_allocator(self) -> None:
        """Stop sharing. Sessions that have the arena keep it, and the last of them frees it."""
        with _registry.lock:
            self._environment.host_memory.share(None)

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle_runtime, (str(self.path),)

    def __repr__(self) -> str:
        return f"<ortkit.Runtime {self.version} at {self.path}>"


@contextmanager
def _needing_gpu() -> Iterator[None]:
    try:
        yield
    except Error as error:
        message = f"current_gpu needs a working CUDA or ROCm provider: {error}"
        raise ProviderError(message).caused_by(error) from None


RuntimeLike: TypeAlias = Runtime | PathLike | None
"""What a `runtime=` takes: a `Runtime`, a path, a folder, a version, or None for the default."""


class _Registry:
    def __init__(self) -> None:
        self.runtimes: dict[Api, Runtime] = {}
        # By the value of ORTKIT_LIBRARY, so that a session need not search again.
        self.defaults: dict[str | None, tuple[Api, str]] = {}
        self.replace_lock()

    def replace_lock(self) -> None:
        self.lock = threading.RLock()

    def find(self, library: PathLike | None) -> tuple[Api, str]:
        if library is not None:
            return loading.find_and_open(library)
        chosen = os.environ.get(ENVIRONMENT_VARIABLE)
        if chosen not in self.defaults:
            self.defaults[chosen] = loading.find_and_open(None)
        return self.defaults[chosen]


_registry = _Registry()
lifecycle.in_forked_child(_registry.replace_lock)


@public
def load_runtime(
    library: RuntimeLike = None,
    *,
    log_level: LogLevel | None = None,
    thread_pool: ortkit.ThreadPool | None = None,
    telemetry: bool | None = None,
) -> Runtime:
    """Load an ONNX Runtime library, 1.10 or later, and return its one `Runtime`.

    `library` is a path, a folder or a version such as "1.20". Without it, the variable
    `ORTKIT_LIBRARY` decides; neither choice ever falls back. Otherwise the first that loads is
    taken: of an installed official package, ortkit's bundled copy, the conda prefix and the
    system's folders. The current directory is never searched.

    `thread_pool` starts workers that all sessions share. `telemetry=True` lets an official build
    upload usage data, unless `ORT_DISABLE_TELEMETRY` is set; by default ortkit sets that variable.
    Only the call that loads the library can choose these two: a later call that asks for something
    else raises `OptionError`.
    """
    if not isinstance(library, Runtime | str | os.PathLike | None):
        raise OptionError(f"A runtime is a path, or a version such as '1.20'; got {library!r}.")
    if thread_pool is not None:
        from ortkit.runtime.threads import ThreadPool

        checks.instance_of(ThreadPool)("thread_pool", thread_pool)
    telemetry = checks.optional(checks.flag)("telemetry", telemetry)
    if log_level is not None:
        logs.severity(log_level)
    with _registry.lock:
        if telemetry:
            loading.allow_telemetry()
        api, origin = (library.api, "") if isinstance(library, Runtime) else _registry.find(library)
        if api not in _registry.runtimes:
            fresh = Environment(api, log_level or "warning", thread_pool, bool(telemetry))
            _registry.runtimes[api] = Runtime(fresh, origin)
        runtime = _registry.runtimes[api]
    _refuse_late(runtime, "thread_pool", thread_pool, runtime.thread_pool)
    _refuse_late(runtime, "telemetry", telemetry, runtime._environment.telemetry)
    if log_level is not None:
        runtime.log_level = log_level
    return runtime


@public
def _unpickle_runtime(path: str) -> Runtime:
    """The library that a pickle names. Where it is gone, the usual search decides."""
    return load_runtime(path if os.path.exists(path) else None)


def environment_of(runtime: RuntimeLike) -> Environment:
    """The way from the public object to the inside; `runtime_of` is the way back."""
    return (runtime if isinstance(runtime, Runtime) else load_runtime(runtime))._environment


def runtime_of(environment: Environment) -> Runtime:
    return _registry.runtimes[environment.api]


def _refuse_late(runtime: Runtime, name: str, asked: object, actual: object) -> None:
    """A second Env would be the first again, with its new settings dropped in silence."""
    if asked is not None and asked != actual:
        raise OptionError(
            f"{name}={asked!r} comes too late: {runtime.path} is loaded with {name}={actual!r}. "
            "Pass it to load_runtime() before the first session or tensor is made."
        )
