"""The requests that wait for one model, and the thread that runs them in batches.

There is no timer: a batch is what queued while the last one ran. So a lone request waits for
nothing, and batches grow with the load.
"""

import asyncio
import collections
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ortkit import lifecycle
from ortkit._base.worker import Worker
from ortkit.errors import QueueFullError, RunCancelled
from ortkit.options.run_options import RunOptions
from ortkit.session import aio, forks
from ortkit.session.batches import Batches, Row
from ortkit.session.cancellation import CancelToken, controlled, watchdog
from ortkit.session.counters import Counters
from ortkit.session.loaded import Admission, Loaded
from ortkit.session.plan import Plan

PlanMaker = Callable[[Loaded, Sequence[str] | None], Plan]
Outcome = dict[str, Any] | BaseException

_GRACE = 1.0
"""The fewest seconds that a batch gets to end, once one of its callers has given up."""
_LOOK_AHEAD = 32
"""How many batches' worth of the queue is searched for rows that can join the oldest."""
_SIMILAR = 1.25
"""By what factor a padded row's size may differ from the oldest's. Sentences that were padded
together as they came ran nearly three times slower than one by one."""


class Settings(NamedTuple):
    """The arguments of `Session.batcher`."""

    max_batch: int
    max_queue: int
    outputs: Sequence[str] | None
    pad: Mapping[str, Any] | None
    shared: Mapping[str, Any] | None
    columns: Mapping[str, Sequence[str]] | None
    options: RunOptions | None
    counters: Counters | None


class Request:
    __slots__ = ("loop", "outcome", "queue", "row", "size", "waiter")

    row: Row
    size: float

    def __init__(self, waiter: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        self.waiter, self.loop = waiter, loop
        """A future and its loop or, for a thread, a queue and None."""
        self.queue: RequestQueue | None = None
        """None again once the caller has given up."""
        self.outcome: Outcome | None = None

    def stop(self) -> None:
        """Wake the caller, who then finds its token cancelled."""
        _wake_callers([self])


class _Batch:
    def __init__(self, requests: list[Request]) -> None:
        self.requests, self.token, self.began = requests, CancelToken(), time.monotonic()

    def stop(self) -> None:
        self.token.cancel()


class RequestQueue:
    def __init__(self, loaded: Loaded, plan_on: PlanMaker, settings: Settings) -> None:
        loaded.refuse_if_closed()
        self.loaded, self._plan_on, self._settings = loaded, plan_on, settings
        self._batches = Batches(loaded, settings.pad, settings.shared, settings.columns)
        by_size = settings.pad and not self._batches.fixed  # a fixed batch is best filled
        self._size_of = self._batches.padded_size if by_size else None
        self._most = min(settings.max_batch, self._batches.fixed or settings.max_batch)
        self._last_rows, self._last_seconds = 1, 0.0  # of the last batch that was not stopped
        self._start()
        forks.renew_in_children(self)

    def _start(self) -> None:
        self.worker = Worker("ortkit-batcher", linger=aio.LINGER)
        # Any one can leave at no cost. A plain dict would search for its first.
        self.waiting: collections.OrderedDict[Request, None] = collections.OrderedDict()
        self._lock = threading.RLock()
        self._running: _Batch | None = None

    _after_fork = _start

    def add(self, request: Request, row: Any) -> None:
        """The row is checked and copied here, so that a bad one never meets another."""
        request.row = self._batches.prepare(row)
        request.size = 0.0 if self._size_of is None else self._size_of(request.row)
        with self._lock:
            if self.loaded.closed:
                self.loaded.refuse_if_closed()
            if len(self.waiting) >= self._settings.max_queue:
                raise QueueFullError(
                    f"The batcher's queue is full (max_queue={self._settings.max_queue}): requests "
                    "come faster than the model answers them. Try again later."
                )
            if self not in aio.under_way:
                self.worker.submit(self._serve, Admission(self.loaded))
                aio.under_way.add(self)
            request.queue = self
            self.waiting[request] = None

    def withdraw(self, request: Request) -> None:
        """For a caller that has given up. Its batch goes on for the others, but not for ever: this
        row may be why it does not end."""
        with self._lock:
            request.queue = None
            self.waiting.pop(request, None)
            if (batch := self._running) is None or request not in batch.requests:
                return
            if all(each.queue is None for each in batch.requests):
                batch.stop()
            elif batch not in watchdog.deadlines:
                now = time.monotonic()
                usual = self._last_seconds * max(len(batch.requests) / self._last_rows, 1)
                watchdog.watch(batch, now + max(now - batch.began, 2 * usual, _GRACE))

    def _serve(self, admission: Admission) -> None:
        again: list[Request] = []
        while batch := self._next(again):
            again = self._answer(batch, self._outcomes(batch, admission))
            del batch
        admission.close()

    def _next(self, again: list[Request]) -> _Batch | None:
        with self._lock:
            requests = [each for each in again if each.queue is self] or self._take()
            self._running = _Batch(requests) if requests else None
            if not requests:
                aio.under_way.discard(self)
            return self._running

    def _take(self) -> list[Request]:
        """The oldest request, and those that can share its batch."""
        if not self.waiting:
            return []
        oldest = next(iter(self.waiting))
        kind, least, most = oldest.row[0], oldest.size / _SIMILAR, oldest.size * _SIMILAR
        taken = []
        for each in itertools.islice(self.waiting, self._most * _LOOK_AHEAD):
            if each.row[0] == kind and least <= each.size <= most:
                taken.append(each)
                if len(taken) == self._most:
                    break
        if len(taken) == len(self.waiting):
            self.waiting.clear()
            return taken
        for each in taken:
            del self.waiting[each]
        return taken

    def _outcomes(self, batch: _Batch, admission: Admission) -> Sequence[Outcome]:
        """No local here or in `_serve` holds an error, whose traceback holds both frames."""
        if self._settings.counters is not None:
            self._settings.counters._count_batch(len(batch.requests))

        def run(feed: dict[str, Any]) -> dict[str, Any]:
            return admission.run(self._run, feed, batch.token)

        rows = [each.row for each in batch.requests]
        try:
            # Any other error may be one row's doing, or spare each row that runs alone.
            return self._batches.outcomes(rows, run, stops=(RunCancelled,))
        except BaseException as error:
            # At the exit only daemon threads are still waiting, and they are best left asleep.
            return [error] * len(batch.requests) if lifecycle.may_release() else []

    def _answer(self, batch: _Batch, outcomes: Sequence[Outcome]) -> list[Request]:
        """Returns the requests that must run again, because the batch was stopped."""
        watchdog.deadlines.pop(batch, None)
        answered, again, stopped = [], [], batch.token.cancelled
        if not stopped:
            self._last_rows = len(batch.requests)
            self._last_seconds = time.monotonic() - batch.began
        for request, outcome in zip(batch.requests, outcomes, strict=False):
            if stopped and isinstance(outcome, RunCancelled):
                again.append(request)
            elif request.queue is self:
                request.outcome = outcome
                answered.append(request)
        _wake_callers(answered)
        return again

    def _run(self, loaded: Loaded, feed: dict[str, Any], token: CancelToken) -> dict[str, Any]:
        plan, results = self._plan_on(loaded, self._settings.outputs), None
        try:
            with controlled(loaded, self._settings.options, None, token) as run_options:
                results = plan._run(feed, run_options)
        except RunCancelled:
            if results is None:  # else the stop came during the last node: the work is done
                raise
        return results


def _wake_callers(requests: Iterable[Request]) -> None:
    """A loop is woken once for all of its futures, which is most of what batching saves."""
    waiters = collections.defaultdict(list)
    for request in requests:
        waiters[request.loop].append(request.waiter)
    for loop, each in waiters.items():
        if loop is not None:
            aio.call_on(loop, _wake_all, each)
        else:
            for waiter in each:
                waiter.put(None)


def _wake_all(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
