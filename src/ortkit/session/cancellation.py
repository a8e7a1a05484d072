"""Stop a run from outside: by a token, or by a deadline.

The engine checks its stop flag between nodes, and reports a stop as it does any failure. So the
reason is remembered here.
"""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, Protocol

import ortkit.errors  # for annotations by public name, which import nothing until they are read
from ortkit import lifecycle
from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit.capi.cdata import address
from ortkit.errors import ClosedError, Error, RunCancelled, RunTimeout
from ortkit.runtime import Environment
from ortkit.session.loaded import Loaded


class Stoppable(Protocol):
    def stop(self) -> None:
        """Called from any thread, and perhaps more than once."""


class _Address(int):
    """Of `OrtRunOptions`. A session that replays runs needs to know what they were made from."""

    options: ortkit.RunOptions | None


class _Run:
    """The engine's options for one run at a time."""

    def __init__(self, env: Environment, options: ortkit.RunOptions | None) -> None:
        from ortkit.options.run_options import engine_run_options

        self._options = options  # held, so that its id stays a valid key of `idle_runs`
        self._api = env.api
        self.handle = engine_run_options(env, options)
        self.address = _Address(address(self.handle.pointer))
        self.address.options = options

    def stop(self) -> None:
        with suppress(ClosedError), self.handle as pointer:  # closed: the run has ended
            self._api.checked.RunOptionsSetTerminate(pointer)


@public
class CancelToken:
    """Stops runs from another thread. Pass it as `cancel=`, and call `cancel` later.

    A token stays cancelled, and stops later runs before they start.

    Ctrl-C needs no token. It stops the main thread's run, and from ONNX Runtime 1.22 its load,
    unless SIGINT is ignored or has a handler of the program's own. It leaves no lock, thread or
    session behind, with these limits:

    - A value that the engine had just made, such as one output, may stay allocated.
    - ortkit looks at the handler at most every 50 microseconds, so a run that starts just after
      `signal.signal` may notice Ctrl-C only when it ends.
    - Python's imports, fork handlers, log handlers and event loop can themselves drop a
      `KeyboardInterrupt` or keep a lock. So can entering a `with` block on Python 3.14.
    - Without the compiled extension, Ctrl-C is noticed only when the call ends, and the session may
      stay loaded. One that lands while an unfinished `map` is dropped is lost.
    """

    def __init__(self) -> None:
        self._cancelled = False
        self._runs: set[Stoppable] = set()

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Make each run that has this token raise `RunCancelled`. It does not wait for them."""
        self._cancelled = True
        for run in self._runs.copy():
            run.stop()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A CancelToken cannot be copied: the copy would not follow it.")

    def __repr__(self) -> str:
        return f"<ortkit.CancelToken{', cancelled' * self._cancelled}>"


class _Watchdog:
    """One thread for all deadlines. It ends when idle, and is woken only for an earlier one."""

    _IDLE_SECONDS = 1.0

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.deadlines: dict[Stoppable, float] = {}
        self._lock = threading.RLock()
        # Not a Condition, which Ctrl-C can leave held. Released, this wakes the thread.
        self._alarm = threading.Lock()
        self._wakes_at: float | None = None

    def watch(self, run: Stoppable, deadline: float) -> None:
        if sys.is_finalizing():  # no other thread can run
            return
        with self._lock:
            self.deadlines[run] = deadline
            if self._wakes_at is None:
                from ortkit._base.worker import start_thread

                start_thread("ortkit-timeouts", self._patrol)
                self._wakes_at = deadline
            elif deadline < self._wakes_at and self._alarm.locked():
                self._alarm.release()

    def _patrol(self) -> None:
        idle = False
        while True:
            with self._lock:
                if idle and not self.deadlines:
                    self._wakes_at = None
                    return
                self._alarm.acquire(blocking=False)
                idle, now = not self.deadlines, time.monotonic()
                self._wakes_at = until = min(self._stop_overdue(now), now + self._IDLE_SECONDS)
            self._alarm.acquire(timeout=until - now)

    def _stop_overdue(self, now: float) -> float:
        """Returns the next deadline. A function apart, so that no run is held during the wait."""
        soonest = math.inf
        for run, deadline in self.deadlines.copy().items():
            if deadline > now:
                soonest = min(soonest, deadline)
            else:
                self.deadlines.pop(run, None)
                run.stop()
        return soonest


watchdog = _Watchdog()
lifecycle.in_forked_child(watchdog.reset)


_check_seconds = checks.number(0, unit="seconds")
check_token = checks.instance_of(CancelToken)


def check_timeout(timeout: float | None) -> float:
    """The timeout in seconds; infinite for none."""
    seconds = math.inf if timeout is None else _check_seconds("timeout", timeout)
    return seconds if seconds < threading.TIMEOUT_MAX else math.inf


def timed_out(timeout: float | None) -> RunTimeout:
    return RunTimeout(f"The run did not end within its timeout of {timeout} s.")


def _idle_run(loaded: Loaded, options: ortkit.RunOptions | None) -> _Run | None:
    try:
        return loaded.idle_runs[id(options)].pop()  # type: ignore[no-any-return]
    except LookupError:
        return None


@contextmanager
def controlled(
    loaded: Loaded,
    options: ortkit.RunOptions | None,
    timeout: float | None,
    *cancels: CancelToken | None,
) -> Iterator[int]:
    """Yield the address of `OrtRunOptions` for one run, and raise if that run was to stop."""
    deadline = math.inf if timeout is None else time.monotonic() + check_timeout(timeout)
    tokens = [check_token("cancel", t) for t in cancels if t is not None]

    def raise_if_stopped(cause: Error | None = None) -> None:
        for token in tokens:
            if token._cancelled:
                raise RunCancelled("The run was cancelled.").caused_by(cause or Error()) from None
        if timeout is not None and time.monotonic() >= deadline:
            raise timed_out(timeout).caused_by(cause or Error()) from None

    run = _idle_run(loaded, options) or _Run(loaded.env, options)
    try:
        for token in tokens:
            token._runs.add(run)
        raise_if_stopped()
        if deadline < math.inf:
            watchdog.watch(run, deadline)
        yield run.address
    except BaseException as error:
        run.handle.close()
        if isinstance(error, Error) and error.detail is not None:
            raise_if_stopped(error)
        raise
    finally:
        watchdog.deadlines.pop(run, None)
        for token in tokens:
            token._runs.discard(run)
    raise_if_stopped()  # a last node cannot be interrupted, but the outcome is the same
    # Nothing has set its flag, and nothing can now. Adapters must stay free to be closed.
    if not (loaded.closed or (options and options.adapters)):
        idle = loaded.idle_runs.get(id(options), [])
        idle.append(run)  # one for each run that has overlapped, of the latest options only
        loaded.idle_runs = {id(options): idle}
