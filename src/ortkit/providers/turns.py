"""Devices that only one thread at a time may use."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from ortkit.capi.cdata import CData

# WebGPU's sessions, allocators and copies share a command encoder and buffer caches, unguarded.
_webgpu_turn = threading.RLock()


def _renew_turn() -> None:
    global _webgpu_turn
    _webgpu_turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_turn)


def takes_turns(device_names: Iterable[str]) -> bool:
    """Whether only one thread at a time may use these devices."""
    return any(name.startswith("webgpu") for name in device_names)


def turn_on(device_names: Iterable[str]) -> AbstractContextManager[object]:
    """Hold it around any use of these devices. Take it before a Flight, which a fork waits for."""
    return _webgpu_turn if takes_turns(device_names) else nullcontext()


def in_turn(
    device_names: Iterable[str], release: Callable[[CData], None]
) -> Callable[[CData], None]:
    """`release`, for a Handle: the last reference can go on any thread."""

    def release_in_turn(pointer: CData) -> None:
        with turn_on(device_names):
            release(pointer)

    return release_in_turn
