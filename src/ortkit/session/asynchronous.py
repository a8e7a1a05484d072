"""Runs for asyncio, on Python threads that call the plain `Run`.

The engine's `RunAsync` needs two threads or more, blocks its caller once its queue is full, and
crashes if the session is released or the interpreter exits with callbacks pending.
"""

from __future__ import annotations

import asyncio
import importlib
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ortkit.session.control import CancelToken, check_timeout, timed_out

T = TypeVar("T")

_on_daemon_threads: set[CancelToken] = set()


def _stop_abandoned_runs() -> None:
    """Python joins an executor's threads before `atexit`, even those of a daemon thread's loop."""
    for token in _on_daemon_threads.copy():
        token.cancel()


# These hooks run in reverse, so the executors' own must be registered first.
importlib.import_module("concurrent.futures.thread")
with suppress(RuntimeError, AttributeError):  # already exiting, or a Python without the hook
    threading._register_atexit(_stop_abandoned_runs)  # type: ignore[attr-defined]


async def run_off_the_loop(run: Callable[[CancelToken], T], timeout: float | None) -> T:
    """The timeout includes the wait for a free thread of the loop's default executor."""
    seconds, token = check_timeout(timeout), CancelToken()

    def outcome() -> list[T] | BaseException:
        """Returned, not raised: a future cannot carry StopIteration, and the run's own
        TimeoutError must not pass for this one's."""
        try:
            return [run(token)]
        except BaseException as error:
            return error

    if threading.current_thread().daemon:
        _on_daemon_threads.add(token)
    try:
        async with asyncio.timeout(seconds if seconds < math.inf else None):
            result = await asyncio.to_thread(outcome)
    except TimeoutError:
        raise timed_out(timeout) from None
    finally:
        token.cancel()
        _on_daemon_threads.discard(token)
    if isinstance(result, BaseException):
        raise result
    return result[0]
