"""Helping threads that Ctrl-C cannot leave stuck.

Futures, events and `Thread.start` take locks in Python code, where KeyboardInterrupt can leave them
held. So the caller's side of this uses only locks and queues that are written in C. Besides,
`ThreadPoolExecutor` refuses work once the main thread has ended, and makes the exit wait for a run
that nobody wants any more.
"""

import _thread
import collections
import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

# A signal that comes just before a wait, or lands on another thread, does not end the wait.
LOOK_FOR_SIGNALS = 0.05


def refuse_during_exit() -> None:
    """Work that is given to another thread now would never be done."""
    if sys.is_finalizing():
        raise RuntimeError("No other thread can run, because Python is exiting.")


def start_thread(name: str, work: Callable[[], object]) -> int:
    """Start a daemon thread, and return its identity. A bare thread makes it: no signal's handler
    runs there."""
    started: queue.SimpleQueue[int] = queue.SimpleQueue()

    def run() -> None:
        started.put(threading.get_ident())
        work()

    def start() -> None:
        try:
            threading.Thread(target=run, name=name, daemon=True).start()
        except RuntimeError:  # there is no room for another thread
            run()

    refuse_during_exit()
    _thread.start_new_thread(start, ())
    return started.get()


class Task(Generic[T]):
    """A call that was given to a `Worker`."""

    def __init__(self, work: Callable[..., T], arguments: tuple[Any, ...]) -> None:
        self._call = [(work, arguments)]
        self._outcome: list[T] | BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended, after at most that long."""
        return self._outcome is not None or self._running.acquire(timeout=seconds)

    def result(self) -> T:
        while self._outcome is None:
            self.wait(LOOK_FOR_SIGNALS)
        if isinstance(self._outcome, list):
            return self._outcome[0]
        try:
            raise self._outcome
        finally:
            del self  # the traceback holds this frame

    def _run(self) -> None:
        work, arguments = self._call.pop()
        try:
            self._outcome = [work(*arguments)]
        except BaseException as error:
            self._outcome = error
        self._running.release()
        del self


class Worker:
    """Starts calls in order, on up to `threads` threads. A thread ends `linger` seconds after its
    last call, even if `close` is never reached."""

    def __init__(self, name: str, threads: int = 1, linger: float = 0.5) -> None:
        self._name, self._threads, self._process = name, threads, os.getpid()
        self._linger = linger
        self._lock = threading.Lock()
        self._tasks: collections.deque[Task[Any]] = collections.deque()
        self._serving: set[int] = set()
        self._busy: set[int] = set()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._left: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._closed = False

    def submit(self, work: Callable[..., T], *arguments: Any) -> Task[T]:
        refuse_during_exit()
        task = Task(work, arguments)
        with self._lock:
            wanted = min(len(self._busy) + len(self._tasks) + 1, self._threads)
            if len(self._serving) < wanted:
                self._serving.add(start_thread(self._name, self._serve))
            self._wake.put(None)  # first, or Ctrl-C could leave a call that wakes no thread
            self._tasks.append(task)
        return task

    def dismiss(self) -> None:
        """Have the threads end as soon as they have no call to make."""
        self._linger = 0
        for _ in range(self._threads):
            self._wake.put(None)

    def close(self) -> None:
        """Wait for the calls to end. If that is interrupted, a second `close` does not wait."""
        was_closed, self._closed = self._closed, True
        self.dismiss()
        # The collector may end a generator that holds this on any thread, and during the exit.
        in_vain = sys.is_finalizing() or os.getpid() != self._process
        if was_closed or in_vain or threading.get_ident() in self._serving:
            return
        while self._tasks or self._serving:
            with suppress(queue.Empty):
                self._left.get(timeout=LOOK_FOR_SIGNALS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _serve(self) -> None:
        while task := self._next():
            task._run()
            del task  # an idle thread must not hold a batch
            self._busy.discard(threading.get_ident())
        self._left.put(None)

    def _next(self) -> Task[Any] | None:
        with suppress(queue.Empty):
            self._wake.get(timeout=self._linger)
        with self._lock:
            if self._tasks:
                self._busy.add(threading.get_ident())
                return self._tasks.popleft()
            self._serving.discard(threading.get_ident())
            return None
