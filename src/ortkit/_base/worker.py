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
Then = Callable[[], object] | None
Bell = queue.SimpleQueue[None]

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
            thread = threading.Thread(target=run, name=name, daemon=True)
            # An error's traceback can carry it to the main thread, to be freed there. Ctrl-C would
            # be lost in the callback of this WeakSet, which only a thread yet to start needs.
            getattr(threading, "_dangling", set()).discard(thread)
            thread.start()
        except RuntimeError:  # there is no room for another thread
            run()

    refuse_during_exit()
    _thread.start_new_thread(start, ())
    return started.get()


class Task(Generic[T]):
    """A call that was given to a `Worker`."""

    def __init__(self, work: Callable[..., T], arguments: tuple[Any, ...], then: Then) -> None:
        self._call, self._then = [(work, arguments)], then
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
        del self

    def _announce(self) -> None:
        self._running.release()
        if self._then is not None:
            self._then()


class Worker:
    """Starts calls in order, on up to `threads` threads. A thread ends `linger` seconds after its
    last call, even if `close` is never reached."""

    def __init__(self, name: str, threads: int = 1, linger: float = 0.5) -> None:
        self._name, self._threads, self._process = name, threads, os.getpid()
        self._linger = linger
        self._lock = threading.Lock()
        self._tasks: collections.deque[Task[Any]] = collections.deque()
        self._serving: set[int] = set()
        self._idle: list[Bell] = []  # the last is woken first, since its caches are warm
        self._left: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._closed = False

    def submit(self, work: Callable[..., T], *arguments: Any, then: Then = None) -> Task[T]:
        """The thread calls `then` once it is free for another call. That must not raise."""
        refuse_during_exit()
        task = Task(work, arguments, then)
        with self._lock:  # in this order, Ctrl-C can at worst wake a thread for nothing
            if self._idle:
                self._idle[-1].put(None)
                self._idle.pop()
            elif len(self._serving) < self._threads:
                self._serving.add(start_thread(self._name, self._serve))
            self._tasks.append(task)
        return task

    def dismiss(self) -> None:
        """Have the threads end as soon as they have no call to make."""
        self._linger = 0
        for bell in self._idle.copy():
            bell.put(None)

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
        bell: Bell = queue.SimpleQueue()
        task = self._take(bell)
        while task is not None or self._rest(bell):
            if (done := task) is not None:
                done._run()
            task = self._take(bell)
            if done is not None:
                done._announce()
            del done  # an idle thread must not hold a batch
        self._left.put(None)

    def _take(self, bell: Bell) -> Task[Any] | None:
        """The next call. Without one, the thread counts as idle from now on."""
        with self._lock:
            if bell in self._idle:
                self._idle.remove(bell)
            if self._tasks:
                return self._tasks.popleft()
            self._idle.append(bell)
            return None

    def _rest(self, bell: Bell) -> bool:
        """Whether there may be another call. If not, the thread has been struck off."""
        try:
            bell.get(timeout=self._linger)
        except queue.Empty:
            with self._lock:
                if bell in self._idle:
                    self._idle.remove(bell)
                    self._serving.discard(threading.get_ident())
                    return False
        return True
