"""The twin of counter.c."""

import os
import threading
from typing import NoReturn

from ortkit.capi.cdata import CData

# Re-entrant, because a finalizer can run at any point and drop another count.
_lock = threading.RLock()


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_lock)


class Counter:
    pointer: CData
    closed = True

    def __init__(self, address: int) -> None:
        self._count = 1
        self.closed = False

    def acquire(self) -> CData:
        with _lock:
            if not self.closed:
                self._count += 1
                return self.pointer
        return self._refuse()

    __enter__ = acquire

    def __exit__(self, *exception: object) -> None:
        self.drop()

    def drop(self) -> None:
        with _lock:
            self._count -= 1
            last = self._count == 0
        if last:
            self._destroy()

    def close(self) -> None:
        with _lock:
            was_closed, self.closed = self.closed, True
        if not was_closed:
            self.drop()

    def _destroy(self) -> None:
        raise NotImplementedError

    def _refuse(self) -> NoReturn:
        raise NotImplementedError
