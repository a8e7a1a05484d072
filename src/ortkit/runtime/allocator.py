"""`Allocator`: a source of memory, as the caller holds one."""

from __future__ import annotations

import functools
from typing import NoReturn

import numpy as np

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit.capi.cdata import address, read_pairs
from ortkit.errors import Error, FailError, ProviderError
from ortkit.handle import Handle, Resource
from ortkit.runtime.env import Environment
from ortkit.runtime.memory import MemoryInfo, engine_memory_info, read_memory_info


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
        return self._info

    def allocate(self, size: int) -> memoryview:
        """Zeroed bytes of host memory. They go back to the allocator with their last view."""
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
        """Counters under the engine's names, such as "InUse". Only an arena keeps any."""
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
