"""Runs for asyncio, on threads of ortkit's own that call the plain `Run`.

The loop's default executor would leave `getaddrinfo` and `to_thread` waiting behind the runs. The
engine's `RunAsync` needs two threads or more, blocks its caller once its queue is full, and crashes
if the session is released or the interpreter exits with callbacks pending.
"""

import asyncio
import contextvars
import math
import os
import threading
from collections.abc import Callable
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
under_way: set[object] = set()
"""The calls that are being awaited, and the batchers' queues that are being served."""
_stirred: asyncio.AbstractEventLoop | None = None
_exiting = False


@lifecycle.in_forked_child
def _make_worker() -> None:
    global _worker
    _worker = Worker("ortkit-run-async", THREADS, LINGER)
    under_way.clear()


_make_worker()


def _stop_abandoned_runs() -> None:
    """Tell a daemon thread's calls of the exit while its loop can still act on that."""
    global _exiting
    _exiting = True  # first, so that a call either is in the set or sees this
    for call in under_way.copy():
        if isinstance(call, _Call) and call.abandoned:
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
    try:
        loop.call_soon_threadsafe(function, argument)
    except RuntimeError:  # the loop is closed, so nobody is waiting
        return


def keep_awake(loop: asyncio.AbstractEventLoop) -> None:
    """Wake the main thread's loop now and then, for as long as anything is `under_way`. It would
    sleep through a Ctrl-C that came just before it did."""
    if loop is not _stirred and threading.current_thread() is threading.main_thread():
        _stir(loop)


def _stir(loop: asyncio.AbstractEventLoop) -> None:
    global _stirred
    _stirred = loop if under_way else None
    if _stirred is not None:
        loop.call_later(_LOOK_FOR_SIGNALS, _stir, loop)


class _Call:
    __slots__ = ("abandoned", "admission", "ended", "loop", "outcome", "token")

    def __init__(self, loaded: Loaded) -> None:
        self.admission, self.token = Admission(loaded), CancelToken()
        self.abandoned = threading.current_thread().daemon  # by the exit, should that come
        self.loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self.loop.create_future()
        self.outcome: list[Any] | BaseException | None = None

    def run(self, work: Callable[[Loaded, CancelToken], Any]) -> None:
        if self.token._cancelled:
            return
        try:
            self.outcome = [self.admission.run(work, self.token)]
        except BaseException as error:
            self.outcome = None if self.token._cancelled else error
        self.admission.close()  # here, so that the loop does not wait for a model to be freed

    def end(self) -> None:
        call_on(self.loop, wake, self.ended)

    def stop(self) -> None:
        self.token.cancel()
        self.end()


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
    seconds = math.inf if timeout is None else check_timeout(timeout)
    followed = set() if cancel is None else check_token("cancel", cancel)._runs
    call = _Call(loaded)
    timer = call.loop.call_later(seconds, wake, call.ended) if seconds < math.inf else None
    try:
        followed.add(call)
        under_way.add(call)
        keep_awake(call.loop)
        if seconds and not (_exiting and call.abandoned) and not (cancel and cancel.cancelled):
            _worker.submit(contextvars.copy_context().run, call.run, work, then=call.end)
            await call.ended
        if isinstance(call.outcome, list):
            return call.outcome[0]  # type: ignore[no-any-return]
        if _exiting and call.abandoned:
            raise RunCancelled("The run was cancelled, because Python is exiting.")
        if cancel and cancel.cancelled:
            raise RunCancelled("The run was cancelled.")
        raise timed_out(timeout) if call.outcome is None else call.outcome
    finally:
        if call.outcome is None:
            call.token.cancel()
            call.admission.close()
        call.outcome = None  # an error's traceback holds the call
        followed.discard(call)
        under_way.discard(call)
        if timer is not None:
            timer.cancel()
