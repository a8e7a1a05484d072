"""What a device's driver cannot bear: a fork, and for some, two threads at once.

A child that calls an inherited driver waits on threads that it lacks.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from ortkit import lifecycle
from ortkit.capi.cdata import CData
from ortkit.errors import ProviderError
from ortkit.providers import catalogue

_DRIVERLESS = ("cpu", "azure", "dnnl", "xnnpack")
_started_in: dict[str, int] = {}  # driver -> the generation of the process that opened it


def _driver(provider: str) -> str:
    entry = catalogue.look_up(provider)
    return entry.device or entry.short


def note_started(providers: Iterable[str]) -> None:
    for driver in map(_driver, providers):
        if driver not in _DRIVERLESS:
            _started_in.setdefault(driver, lifecycle.generation())


def inherited() -> list[str]:
    """The drivers that an ancestor of this process opened."""
    now = lifecycle.generation()
    return [driver for driver, generation in _started_in.copy().items() if generation != now]


def refuse_inherited(provider: str | None = None) -> None:
    """With no provider named, the engine is to choose, and it might choose any."""
    for driver in inherited():
        if provider is None or _driver(provider) == driver:
            raise inherited_error(driver)


def inherited_error(driver: str) -> ProviderError:
    return ProviderError(
        f"The provider {driver!r} was started before this process forked, and its driver "
        "does not survive that. Start workers with the 'spawn' method."
    )


# WebGPU's sessions, allocators and copies share a command encoder and buffer caches, unguarded.
# So do the runs of one DirectML session, and its allocator, whose blocks any thread may free.
_turn = threading.RLock()


@lifecycle.in_forked_child
def _renew_turn() -> None:
    global _turn
    _turn = threading.RLock()


def takes_turns(device_names: Iterable[str]) -> bool:
    """Whether only one thread at a time may use these devices."""
    return any(name.startswith(("webgpu", "directml")) for name in device_names)


def turn_on(device_names: Iterable[str]) -> AbstractContextManager[object]:
    """Hold it around any use of these devices. Take it before a Flight, which a fork waits for."""
    return _turn if takes_turns(device_names) else nullcontext()


def in_turn(
    device_names: Iterable[str], release: Callable[[CData], None]
) -> Callable[[CData], None]:
    """`release`, for a Handle: the last reference can go on any thread."""

    def release_in_turn(pointer: CData) -> None:
        with turn_on(device_names):
            release(pointer)

    return release_in_turn
