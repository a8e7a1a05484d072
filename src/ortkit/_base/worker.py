"""One helping thread.

`ThreadPoolExecutor` will not do: it refuses work once the main thread has ended, and makes the
exit wait for a run that nobody wants any more.
"""

import functools
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Worker:
    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put(functools.partial(_settle, future, work, arguments))
        return future

    def __enter__(self) -> Self:
        if sys.is_finalizing():  # Python 3.11 would wait for ever
            raise RuntimeError("No thread can start, because Python is exiting.")
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        """The collector may end a generator that holds this on any thread, and during the exit."""
        self._jobs.put(None)
        if not sys.is_finalizing() and threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # an idle thread must not hold a batch


def _settle(future: Future[T], work: Callable[..., T], arguments: tuple[Any, ...]) -> None:
    try:
        future.set_result(work(*arguments))
    except BaseException as error:
        future.set_exception(error)
        del future  # the traceback holds this frame
