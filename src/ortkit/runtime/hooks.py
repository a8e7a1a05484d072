"""Machine code of the caller's own that the engine calls: thread hooks and allocators."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ortkit.capi.cdata import CData, address, ffi
from ortkit.errors import Error, OptionError


def address_of(thing: Any, name: str, error: type[Error] = OptionError) -> int:
    """Of a ctypes or cffi function or pointer, a Numba cfunc, or a plain address."""
    if isinstance(thing, ffi.CData):
        number = address(thing)
    elif isinstance(thing, ctypes._CFuncPtr | ctypes._Pointer | ctypes.c_void_p):  # type: ignore[attr-defined]
        number = ctypes.cast(thing, ctypes.c_void_p).value or 0
    else:
        number = getattr(thing, "address", thing)
    if type(number) is not int or not 0 < number < 2**64:
        raise error(f"{name} must be a pointer or an address; got {thing!r}.")
    return number


@dataclass(frozen=True, init=False)
class ThreadHooks:
    """Native functions that start and join the engine's workers. What is given is kept alive."""

    create: int
    """`void *create(void *argument, void (*work)(void *), void *parameter)`. It must not fail."""
    join: int
    """`void join(void *thread)`, given what `create` returned."""
    argument: int
    _owners: object = field(repr=False, compare=False)

    def __init__(
        self, create: Any, join: Any, argument: Any = None, *, owner: object = None
    ) -> None:
        self.__dict__.update(
            create=address_of(create, "create"),
            join=address_of(join, "join"),
            argument=0 if argument is None else address_of(argument, "argument"),
            _owners=(create, join, argument, owner),
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("ThreadHooks holds addresses in this process, and cannot be pickled.")


def hook_pointers(hooks: ThreadHooks) -> tuple[CData, CData, CData]:
    """`create`, `join` and `argument`, in the engine's types."""
    return (
        ffi.cast("OrtCustomCreateThreadFn", hooks.create),
        ffi.cast("OrtCustomJoinThreadFn", hooks.join),
        ffi.cast("void*", hooks.argument),
    )


def native_allocator(given: Any) -> CData:
    """An `OrtAllocator` that the caller filled in. The engine calls its slots unchecked."""
    allocator = ffi.cast("OrtAllocator*", address_of(given, "An allocator that is not an Arena"))
    if not (allocator.Alloc and allocator.Free and allocator.Info and allocator.Info(allocator)):
        raise OptionError("An OrtAllocator needs Alloc, Free, and an Info that is not NULL.")
    return allocator
