"""Keep the engine safe across the two events that cut threads short: fork and exit.

Every long call into the engine is a *flight*. Both events close a gate to new flights and deal
with those under way.
"""

import atexit
import functools
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from ortkit._native import COMPILED, native

# A load holds locks that the whole library shares, so a fork waits for it. A run holds only its
# session's, so a fork waits a moment and otherwise leaves the child to rebuild that session.
_FORK_WAITS_FOR_LOAD = 60.0
_FORK_WAITS_FOR_RUN = 0.05
# A call held at the gate may own a lock that another library's fork handler is waiting for.
_GATE_WAITS_FOR_FORK = 2.0
# At exit a stopped call has only its current node to finish, but that node may be a long one.
_EXIT_WAITS_FOR_RUN = 1.0


class Fork(NamedTuple):
    """What the engine was doing as the process forked."""

    busy_sessions: frozenset[int]
    workers_were_parked: bool


class ForkAware(Protocol):
    @property
    def has_workers(self) -> bool: ...

    def after_fork(self, fork: Fork) -> None: ...


class _Process:
    def __init__(self) -> None:
        self.generation = 0
        self.exiting_thread: int | None = None
        self.forking = threading.RLock()
        self.waiting_for_loads = False
        self.workers_were_parked = False
        self.watchers: set[weakref.ref[ForkAware]] = set()


_process = _Process()


def generation() -> int:
    """How many forks lie between the first process and this one."""
    return _process.generation


def watch_forks(watcher: ForkAware) -> None:
    # Not a WeakSet: its callback is Python code, in which a Ctrl-C would be lost.
    _process.watchers.add(weakref.ref(watcher, _process.watchers.discard))


def _watchers() -> list[ForkAware]:
    return [watcher for each in _process.watchers.copy() if (watcher := each()) is not None]


def in_forked_child(renew: Callable[[], None]) -> Callable[[], None]:
    """Have each forked child call this first: a lock may be held by a thread that it lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)
    return renew


def may_release() -> bool:
    """Once the interpreter is on its way out, leaving an object alone is the safe choice."""
    return _process.exiting_thread in (None, threading.get_ident()) and not sys.is_finalizing()


def _foreign_flights() -> list[tuple[int, int]]:
    return [flight for flight in native.list_flights() if flight[0] != threading.get_ident()]


def _no_foreign_load() -> bool:
    return all(session for _, session in _foreign_flights())


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.0005)
    return True


def _gate() -> None:
    thread = threading.get_ident()
    if _process.exiting_thread not in (None, thread):
        raise SystemExit  # ends a daemon thread without a traceback
    if all(flight[0] != thread for flight in native.list_flights()):
        while not _process.forking.acquire(timeout=_GATE_WAITS_FOR_FORK):
            if not _process.waiting_for_loads:
                _process.workers_were_parked = False
                return
        _process.forking.release()


def _native_threads_sleep() -> bool:
    """A worker on its way to sleep holds a lock that the child would wait on for ever."""
    python_threads = {str(thread.native_id) for thread in threading.enumerate()}
    python_threads.add(str(threading.get_native_id()))
    try:
        return all(
            (task / "stat").read_bytes().rpartition(b")")[2].split()[0] == b"S"
            for task in Path("/proc/self/task").iterdir()
            if task.name not in python_threads
        )
    except (OSError, IndexError):
        return False


def _before_fork() -> None:
    _process.forking.acquire()
    _process.workers_were_parked = False
    native.set_gate(_gate)
    _process.waiting_for_loads = True
    try:
        _wait_until(_no_foreign_load, _FORK_WAITS_FOR_LOAD)
    finally:
        _process.waiting_for_loads = False
    _wait_until(lambda: not _foreign_flights(), _FORK_WAITS_FOR_RUN)
    if sys.platform == "linux" and any(each.has_workers for each in _watchers()):
        _process.workers_were_parked = _wait_until(_native_threads_sleep, _FORK_WAITS_FOR_RUN)


def _after_fork_in_parent() -> None:
    if _process.exiting_thread is None:
        native.set_gate(None)
    with suppress(RuntimeError):  # however often an interrupted `_before_fork` took it
        while True:
            _process.forking.release()


def _forget_lost_imports() -> None:
    """Let the child import what another thread was importing: Python would wait for that thread.

    ortkit imports much on first use, so a program that forks as its threads start meets this.
    """
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, lock in list(locks.items()):
        if getattr(lock(), "owner", None) != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


def _after_fork_in_child() -> None:
    _forget_lost_imports()
    fork = Fork(frozenset(s for _, s in _foreign_flights()), _process.workers_were_parked)
    _process.generation += 1
    _process.exiting_thread = None
    _process.forking = threading.RLock()
    native.reset_after_fork()
    native.set_gate(None)
    native.watch_interrupts(threading.get_ident(), _presses_needed)
    for watcher in _watchers():
        watcher.after_fork(fork)


def _presses_needed() -> int:
    """How many Ctrl-Cs make SIGINT's handler raise KeyboardInterrupt; 0 for a program's own."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        return 1
    # That of `asyncio.run` answers the first by cancelling the main task.
    module = getattr(getattr(handler, "func", None), "__module__", None)
    return 2 if module == "asyncio.runners" else 0


def skip_static_destructors() -> bool:
    """Have the process end, with its status and its output flushed, before any C++ global is
    destroyed. False where that cannot be done: only glibc's `on_exit` passes the status on."""
    import ctypes

    libc = ctypes.CDLL(None) if os.name == "posix" else None
    if libc is None or not hasattr(libc, "on_exit"):
        return False
    libc.on_exit(libc["_exit"], None)
    libc["__cxa_atexit"](libc.fflush, None, None)
    return True


def _stop_other_threads() -> None:
    """A daemon thread still in the engine would meet its destroyed globals."""
    _process.exiting_thread = threading.get_ident()
    native.set_gate(_gate)

    def landed() -> bool:
        flights = _foreign_flights()
        for thread, _ in flights:
            native.fail_flight(thread, SystemExit())
        return not flights

    while not _wait_until(landed, _EXIT_WAITS_FOR_RUN):
        # The twin's logger is Python code, which a run that is left behind must not enter.
        in_python = native.python_ops_running()  # which may block for ever
        may_leave = in_python or (COMPILED and _no_foreign_load())
        if may_leave and (skip_static_destructors() or in_python):
            if COMPILED:  # the twin's flights do not lie on a thread's stack
                native.forget_other_threads()  # type: ignore[attr-defined]
            return


class _AfterExitHandlers:
    """`atexit` drops its handlers' arguments once the last has run. Until then the program's own
    handlers may need its threads, say to drain a queue, whichever was registered first."""

    def __del__(self) -> None:
        _stop_other_threads()


native.watch_interrupts(threading.main_thread().ident or 0, _presses_needed)
atexit.register(lambda: atexit.register(id, _AfterExitHandlers()))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=functools.partial(native.shielded, _before_fork),
        after_in_parent=functools.partial(native.shielded, _after_fork_in_parent),
        after_in_child=_after_fork_in_child,
    )
