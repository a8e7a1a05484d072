"""A device's driver does not survive a fork: a child that calls it waits on threads it lacks."""

from __future__ import annotations

from collections.abc import Iterable

from ortkit import lifecycle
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
