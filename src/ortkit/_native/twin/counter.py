"""The twin of counter.c and shield.c."""

import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from ortkit.capi.cdata import CData

T = TypeVar("T")

# Re-entrant, because a finalizer can run at any point and drop another count.
_lock = threading.RLock()


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_lock)


def shielded(function: Callable[..., T], *arguments: Any) -> T:
    """Only C can put an interruption off, so here it is raised once the second call has ended."""
    try:
        return function(*arguments)
    except BaseException:
        function(*arguments)
        raise


def _close_when_dropped(
    heir: "Counter", is_finalizing: Callable[[], bool] = sys.is_finalizing
) -> Iterator[None]:
    """A finalizer that Ctrl-C is not lost in. A `__del__` can be interrupted before its `try`."""
    try:
        yield
    except GeneratorExit:
        try:
            if not is_finalizing():
                shielded(heir.close)
        except KeyboardInterrupt:
            # Send it again. After a call Python would look for signals, but not after unpacking.
            [_] = map(_thread.interrupt_main, [signal.SIGINT])


class Counter:
    __slots__ = ("__dict__", "__finalizer", "__weakref__")
    pointer: CData
    closed = True

    def __init__(self, address: int, parents: tuple["Counter", ...] = ()) -> None:
        self.__parents: list[Counter] = []
        self._count = 1
        self.closed = False
        # It has the same attributes, but for the finalizer, which must not hold its own owner.
        heir = object.__new__(type(self))
        heir.__dict__ = self.__dict__
        self.__finalizer = _close_when_dropped(heir)
        next(self.__finalizer)
        try:
            for parent in parents:
                parent.acquire()
                self.__parents.append(parent)
        except BaseException:
            self.close()
            raise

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
            try:
                shielded(self._destroy)
            finally:
                while self.__parents:
                    self.__parents.pop().drop()

    def close(self, *ignored: object) -> None:
        with _lock:
            was_closed, self.closed = self.closed, True
        if not was_closed:
            self.drop()

    def _destroy(self) -> None:
        raise NotImplementedError

    def _refuse(self) -> NoReturn:
        raise NotImplementedError
