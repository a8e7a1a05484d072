"""`Batcher`: the callers' side of batching concurrent requests. `requests.py` has the other."""

import asyncio
import math
import queue
import time
import weakref
from contextlib import suppress
from typing import Any, NoReturn, Self

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit._base.worker import LOOK_FOR_SIGNALS, Worker, refuse_during_exit
from ortkit.errors import ClosedError, Error, RunCancelled
from ortkit.options.run_options import RunOptions
from ortkit.session import aio
from ortkit.session.cancellation import CancelToken, check_timeout, check_token, timed_out
from ortkit.session.counters import check_counters
from ortkit.session.loaded import Loaded
from ortkit.session.names import chosen_outputs
from ortkit.session.requests import PlanMaker, Request, RequestQueue, Settings

_check_count = checks.integer(1, 2**31)


@public
class Batcher:
    """Runs the examples of concurrent callers together. Get one from `Session.batcher`.

    Coroutines on any number of loops, and threads, may share it. A request that is bad, cancelled
    or timed out fails alone. Leaving a `with` or `async with` block closes it, and waits for the
    requests that it has accepted.

    With `pad`, a batch takes the rows whose size is within a quarter of the oldest one's. A batch
    that fails is halved until the row at fault stands alone. One that has begun goes on when a
    request leaves it, unless it takes far longer than the last, and at least a second more: then it
    is stopped and run again without that row. It cannot be pickled, but may be made before a fork.
    """

    def __init__(self, loaded: Loaded, plan_on: PlanMaker, settings: Settings) -> None:
        self._settings = settings._replace(
            max_batch=_check_count("max_batch", settings.max_batch),
            max_queue=_check_count("max_queue", settings.max_queue),
            outputs=chosen_outputs(loaded, settings.outputs),  # a later model may have more
            options=checks.optional(checks.instance_of(RunOptions))("options", settings.options),
        )
        self._counters = check_counters("counters", settings.counters)
        self._queue = RequestQueue(loaded, plan_on, self._settings)  # a swap replaces it
        self._replaced: set[weakref.ref[RequestQueue]] = set()  # each lasts until it is empty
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
        """Run one example in the next batch, and return its outputs, as `Session.run_one` does.

        `timeout` includes the wait, and cancelling the task withdraws the request. A full queue
        raises `QueueFullError` at once.
        """
        began = 0.0 if self._counters is None else time.perf_counter()
        loop, timer = asyncio.get_running_loop(), None
        request = Request(asyncio.Future(loop=loop), loop)
        try:
            if (seconds := self._submit(request, row, timeout, cancel)) < math.inf:
                timer = loop.call_later(seconds, aio.wake, request.waiter)
            aio.keep_awake(loop)
            await request.waiter
            if cancel is None and self._counters is None and isinstance(request.outcome, dict):
                return request.outcome
            return self._result(request, began, timeout, cancel)
        except BaseException as error:
            self._fail(request, began, cancel, type(error))
            raise
        finally:
            if timer is not None:
                timer.cancel()

    def run_sync(
        self, row: Any, *, timeout: float | None = None, cancel: CancelToken | None = None
    ) -> dict[str, Any]:
        """The same as `run`, without asyncio: it blocks the thread until the result is in."""
        refuse_during_exit()
        began = 0.0 if self._counters is None else time.perf_counter()
        request = Request(queue.SimpleQueue(), None)
        try:
            deadline = time.monotonic() + self._submit(request, row, timeout, cancel)
            while (left := deadline - time.monotonic()) > 0:
                with suppress(queue.Empty):
                    request.waiter.get(timeout=min(left, LOOK_FOR_SIGNALS))
                    break
            return self._result(request, began, timeout, cancel)
        except BaseException as error:
            self._fail(request, began, cancel, type(error))
            raise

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
            for worker in self._workers():
                worker.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, error: type[BaseException] | None, *details: object) -> None:
        self.close()
        if error is None:
            loop = asyncio.get_running_loop()
            for worker in self._workers():
                drained: asyncio.Future[None] = loop.create_future()
                worker.submit(aio.call_on, loop, aio.wake, drained)  # after the last batch
                await drained

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Batcher cannot be pickled. Pickle its session, and make another.")

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{self.waiting} waiting"
        most = self._settings.max_batch
        return f"<ortkit.Batcher of {self._queue.loaded.label}: up to {most} a batch, {state}>"

    def _queue_for(self, loaded: Loaded, plan_on: PlanMaker) -> RequestQueue:
        """It raises if that model does not suit this batcher's settings."""
        return RequestQueue(loaded, plan_on, self._settings)

    def _switch_to(self, requests: RequestQueue) -> None:
        if (old := self._queue) is not requests:
            self._replaced.add(weakref.ref(old, self._replaced.discard))
            old.worker.dismiss()
            self._queue = requests

    def _workers(self) -> list[Worker]:
        """Those that may still owe an answer."""
        queues = [self._queue, *[each() for each in self._replaced.copy()]]
        return [each.worker for each in queues if each is not None]

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise ClosedError(f"This {'batcher' if self._closed else 'session'} is closed.")

    def _submit(
        self, request: Request, row: Any, timeout: float | None, cancel: CancelToken | None
    ) -> float:
        """Returns how many seconds to wait."""
        seconds = math.inf if timeout is None else check_timeout(timeout)
        if cancel is not None:
            check_token("cancel", cancel)._runs.add(request)
        if self._closed or not seconds or (cancel is not None and cancel.cancelled):
            self._refuse_if_closed()
            raise _reason_to_give_up(timeout, cancel)
        while True:
            requests = self._queue
            try:
                requests.add(request, row)
                return seconds
            except ClosedError:
                if requests is self._queue:  # else its model has just been swapped out
                    raise

    def _result(
        self, request: Request, began: float, timeout: float | None, cancel: CancelToken | None
    ) -> dict[str, Any]:
        if not isinstance(request.outcome, dict):
            raise (
                _reason_to_give_up(timeout, cancel) if request.outcome is None else request.outcome
            )
        if cancel is not None:
            cancel._runs.discard(request)
        if self._counters is not None:
            self._counters._count_call(time.perf_counter() - began, None)
        return request.outcome

    def _fail(
        self, request: Request, began: float, cancel: CancelToken | None, error: type[BaseException]
    ) -> None:
        if request.queue is not None:
            request.queue.withdraw(request)
        request.outcome = None  # an error's traceback holds the request
        if isinstance(cancel, CancelToken):
            cancel._runs.discard(request)
        if self._counters is not None:
            self._counters._count_call(time.perf_counter() - began, error)


def _reason_to_give_up(timeout: float | None, cancel: CancelToken | None) -> Error:
    cancelled = cancel is not None and cancel.cancelled
    return RunCancelled("The run was cancelled.") if cancelled else timed_out(timeout)
