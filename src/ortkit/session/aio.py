"""Runs for asyncio, on threads of ortkit's own that call the plain `Run`.

The loop's default executor would leave `getaddrinfo` and `to_thread` waiting behind the runs. The
engine's `RunAsync` needs two threads or more, blocks its caller once its queue is full, and crashes
if the session is released or the interpreter exits with callbacks pending.
"""

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ortkit import lifecycle
from ortkit._base.worker import Worker
from ortkit.errors import RunCancelled
from ortkit.session.cancellation import CancelToken, check_timeout, check_token, timed_out
from ortkit.session.loaded import Admission, Loaded

T = TypeVar("T")

THREADS = min(32, (os.cpu_count() or 1) + 4)
"""As many as asyncio's default executor has."""
LINGER = 5.0
"""How many seconds an idle thread waits for work. Starting one costs more than a small run."""
_LOOK_FOR_SIGNALS = 0.25

_worker: Worker
_on_daemon_threads: set["_Call"] = set()
_exiting = False


@lifecycle.in_forked_child
def _make_worker() -> None:
    global _worker
    _worker = Worker("ortkit-run-async", THREADS, LINGER)


_make_worker()


def _stop_abandoned_runs() -> None:
    """Tell a daemon thread's calls of the exit while its loop can still act on that."""
    global _exiting
    _exiting = True  # first, so that a call either is in the set or sees this
    for call in _on_daemon_threads.copy():
        call.stop()


try:
    threading._register_atexit(_stop_abandoned_runs)  # type: ignore[attr-defined]
except RuntimeError:
    _exiting = True
except AttributeError:  # a Python without the hook
    pass


def wake(future: asyncio.Future[None]) -> None:
    """Futures carry no outcome here. One cannot carry StopIteration, and logs an error that a
    cancelled task never came for."""
    if not future.done():
        future.set_result(None)


def call_on(loop: asyncio.AbstractEventLoop, function: Callable[[T], None], argument: T) -> None:
    """From any thread."""
    with suppress(RuntimeError):  # the loop is closed, so nobody is waiting
        loop.call_soon_threadsafe(function, argument)


class Alarm:
    """Wakes a future after some seconds. Until then it stirs the loop now and then, which would
    sleep through a Ctrl-C that came just before it did."""

    def __init__(self, future: asyncio.Future[None], seconds: float) -> None:
        self._future, self._deadline = future, time.monotonic() + seconds
        self._set(seconds)

    def cancel(self) -> None:
        self._timer.cancel()

    def _set(self, seconds: float) -> None:
        self._timer = self._future.get_loop().call_later(
            min(seconds, _LOOK_FOR_SIGNALS), self._ring
        )

    def _ring(self) -> None:
        if (left := self._deadline - time.monotonic()) > 0:
            self._set(left)
        else:
            wake(self._future)


class _Call:
    def __init__(self, loaded: Loaded) -> None:
        self.admission, self.token = Admission(loaded), CancelToken()
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.outcome: list[Any] | BaseException | None = None

    def run(self, work: Callable[[Loaded, CancelToken], Any]) -> None:
        if self.token.cancelled:
            return
        try:
            self.outcome = [self.admission.run(work, self.token)]
        except BaseException as error:
            self.outcome = None if self.token.cancelled else error
        self.admission.close()  # here, so that the loop does not wait for a model to be freed
        call_on(self.ended.get_loop(), wake, self.ended)

    def stop(self) -> None:
        self.token.cancel()
        call_on(self.ended.get_loop(), wake, self.ended)


async def run_off_the_loop(
    loaded: Loaded,
    work: Callable[[Loaded, CancelToken], T],
    timeout: float | None,
    cancel: CancelToken | None,
) -> T:
    """`work(loaded, token)` on another thread, in the caller's context.

    The work gives the token to its run, and needs neither `timeout` nor `cancel`. It is passed a
    stand-in for `loaded` if the session has been closed since: see `Admission.run`. A caller that
    gives up does not wait for the work to end, so keep the result only once this has returned.
    """
    seconds = check_timeout(timeout)
    followed = set() if cancel is None else check_token("cancel", cancel)._runs
    call, abandoned = _Call(loaded), threading.current_thread().daemon
    alarm = Alarm(call.ended, seconds)
    try:
        followed.add(call)
        if abandoned:
            _on_daemon_threads.add(call)
        if seconds and not (abandoned and _exiting) and not (cancel and cancel.cancelled):
            _worker.submit(contextvars.copy_context().run, call.run, work)
            await call.ended
        if isinstance(call.outcome, list):
            return call.outcome[0]  # type: ignore[no-any-return]
        if abandoned and _exiting:
            raise RunCancelled("The run was cancelled, because Python is exiting.")
        if cancel and cancel.cancelled:
            raise RunCancelled("The run was cancelled.")
        raise timed_out(timeout) if call.outcome is None else call.outcome
    finally:
        call.token.cancel()
        call.outcome = None  # an error's traceback holds the call
        call.admission.close()
        alarm.cancel()
        followed.discard(call)
        _on_daemon_threads.discard(call)
