"""`Batcher`: the callers' side of batching concurrent requests. `requests.py` has the other."""

import asyncio
import math
import queue
import time
from contextlib import suppress
from typing import Any, NoReturn, Self

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit._base.worker import LOOK_FOR_SIGNALS, refuse_during_exit
from ortkit.errors import ClosedError, RunCancelled
from ortkit.options.run_options import RunOptions
from ortkit.session import aio
from ortkit.session.cancellation import CancelToken, check_timeout, check_token, timed_out
from ortkit.session.counters import check_counters
from ortkit.session.loaded import Loaded
from ortkit.session.requests import PlanMaker, Request, RequestQueue, Settings, Waiter

_check_count = checks.integer(1, 2**31)


@public
class Batcher:
    """Runs the examples of concurrent callers together. Get one from `Session.batcher`.

    Coroutines on any number of loops, and threads, may share it. A request that is bad, cancelled
    or timed out fails alone. Leaving a `with` or `async with` block closes it, and waits for the
    requests that it has accepted.
    """

    def __init__(self, loaded: Loaded, plan_on: PlanMaker, settings: Settings) -> None:
        self._settings = settings._replace(
            max_batch=_check_count("max_batch", settings.max_batch),
            max_queue=_check_count("max_queue", settings.max_queue),
            options=checks.optional(checks.instance_of(RunOptions))("options", settings.options),
        )
        self._counters = check_counters("counters", settings.counters)
        self._queue = RequestQueue(loaded, plan_on, self._settings)  # a swap replaces it
        self._closed = False

    @property
    def waiting(self) -> int:
        """How many requests are in the queue. Those of the batch that is running have left it."""
        return len(self._queue.waiting)

    @property
    def closed(self) -> bool:
        """Whether it, or its session, has been closed."""
        requests = self._queue
        return self._closed or (requests.loaded.closed and requests is self._queue)

    async def run(
        self, row: Any, *, timeout: float | None = None, cancel: CancelToken | None = None
    ) -> dict[str, Any]:
        """As `Session.run_one`. `timeout` includes the wait, and cancelling the task withdraws the
        request. A full queue raises `QueueFullError` at once."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        call = _Call(self, timeout, cancel)
        with call:
            if (seconds := call.submit(row, future)) < math.inf:
                call.alarm = aio.Alarm(future, seconds)
            await future
            return call.result()

    def run_sync(
        self, row: Any, *, timeout: float | None = None, cancel: CancelToken | None = None
    ) -> dict[str, Any]:
        """As `run`, for a thread, which it blocks."""
        refuse_during_exit()
        woken: queue.SimpleQueue[None] = queue.SimpleQueue()
        call = _Call(self, timeout, cancel)
        with call:
            deadline = time.monotonic() + call.submit(row, woken)
            while (left := deadline - time.monotonic()) > 0:
                with suppress(queue.Empty):
                    woken.get(timeout=min(left, LOOK_FOR_SIGNALS))
                    break
            return call.result()

    def close(self) -> None:
        """Refuse new requests, and return at once. Those in the queue are still answered."""
        self._closed = True
        self._queue.worker.dismiss()

    def __enter__(self) -> Self:
        self._refuse_if_closed()
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self.close()
        if error is None:
            self._queue.worker.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            self._closed = True
            loop = asyncio.get_running_loop()
            drained: asyncio.Future[None] = loop.create_future()
            self._queue.worker.submit(aio.call_on, loop, aio.wake, drained)
        self.close()
        if error is None:
            await drained

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Batcher cannot be pickled. Pickle its session, and make another.")

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{self.waiting} waiting"
        most = self._settings.max_batch
        return f"<ortkit.Batcher of {self._queue.loaded.label}: up to {most} a batch, {state}>"

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise ClosedError("This batcher is closed.")


class _Call:
    """One caller's wait. However it ends, the request is left in no queue, token or timer."""

    __slots__ = ("_batcher", "_began", "_cancel", "_queue", "_request", "_timeout", "alarm")

    def __init__(self, batcher: Batcher, timeout: float | None, cancel: CancelToken | None) -> None:
        self._batcher, self._timeout = batcher, timeout
        self._cancel = None if cancel is None else check_token("cancel", cancel)
        self._began = 0.0 if batcher._counters is None else time.perf_counter()
        self._request: Request | None = None
        self.alarm: aio.Alarm | None = None

    def submit(self, row: Any, waiter: Waiter) -> float:
        """Returns how many seconds to wait."""
        batcher, cancel = self._batcher, self._cancel
        seconds = math.inf if self._timeout is None else check_timeout(self._timeout)
        while True:
            batcher._refuse_if_closed()
            self._queue = batcher._queue
            self._request = request = self._queue.request(row, waiter)
            if cancel is not None:
                cancel._runs.add(request)
            if not seconds or (cancel is not None and cancel.cancelled):
                self._give_up()
            try:
                self._queue.add(request)
                return seconds
            except ClosedError:
                if self._queue is batcher._queue:  # else its model has just been swapped out
                    raise
            if cancel is not None:
                cancel._runs.discard(request)

    def result(self) -> dict[str, Any]:
        outcome = None if self._request is None else self._request.outcome
        if isinstance(outcome, dict):
            return outcome
        if outcome is None:
            self._give_up()
        try:
            raise outcome
        finally:
            del outcome  # the traceback holds this frame

    def _give_up(self) -> NoReturn:
        if self._cancel is not None and self._cancel.cancelled:
            raise RunCancelled("The run was cancelled.")
        raise timed_out(self._timeout)

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if self.alarm is not None:
            self.alarm.cancel()
        if (request := self._request) is not None:
            if self._cancel is not None:
                self._cancel._runs.discard(request)
            if error is not None:
                self._queue.withdraw(request)
                request.outcome = None  # an error's traceback holds the request
        if (counters := self._batcher._counters) is not None:
            counters._count_call(time.perf_counter() - self._began, error)
