"""Runs for asyncio, on Python threads that call the plain `Run`.

The engine's `RunAsync` needs two threads or more, blocks its caller once its queue is full, and
crashes if the session is released or the interpreter exits with callbacks pending.
"""

import asyncio
import importlib
import math
import threading
from collections.abc import Callable
from typing import TypeVar

from ortkit.errors import RunCancelled
from ortkit.session.cancellation import CancelToken, check_timeout, timed_out

T = TypeVar("T")

_on_daemon_threads: set[CancelToken] = set()
_exiting = False
_LOOK_FOR_SIGNALS = 0.25


def _stop_abandoned_runs() -> None:
    """Python joins an executor's threads before `atexit`, even those of a daemon thread's loop."""
    global _exiting
    _exiting = True  # first, so that a run either is in the set or sees this
    for token in _on_daemon_threads.copy():
        token.cancel()


try:
    # These hooks run in reverse, so the executors' own must be registered first.
    importlib.import_module("concurrent.futures.thread")
    threading._register_atexit(_stop_abandoned_runs)  # type: ignore[attr-defined]
except RuntimeError:
    _exiting = True
except AttributeError:  # a Python without the hook
    pass


class _Waking:
    """Wakes the loop now and then. It would sleep through a Ctrl-C that came just before it did."""

    def __init__(self) -> None:
        self._again()

    def _again(self) -> None:
        self.timer = asyncio.get_running_loop().call_later(_LOOK_FOR_SIGNALS, self._again)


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
        if _exiting:
            token.cancel()
    waking = _Waking()
    try:
        async with asyncio.timeout(seconds if seconds < math.inf else None):
            result = await asyncio.to_thread(outcome)
    except TimeoutError:
        raise timed_out(timeout) from None
    except RuntimeError as error:  # the executor takes no more work
        result = error
    finally:
        abandoned = token.cancelled
        token.cancel()
        _on_daemon_threads.discard(token)
        waking.timer.cancel()
    if abandoned:
        raise RunCancelled("The run was cancelled, because Python is exiting.")
    if isinstance(result, BaseException):
        raise result
    return result[0]
