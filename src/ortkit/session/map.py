"""`Session.map`: stream single examples through a model in batches.

The caller's thread reads, converts and stacks rows while a second thread runs the batch before.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ortkit import lifecycle
from ortkit._base.worker import Task, Worker
from ortkit.errors import ClosedError, Error, InputError, OptionError
from ortkit.handle import Cleanup
from ortkit.session.batches import Batcher, Row
from ortkit.session.cancellation import CancelToken

Run = Callable[[dict[str, Any], CancelToken], dict[str, Any]]
Outcomes = dict[int, dict[str, Any] | BaseException]
"""By the number of the row."""


def check_rows(rows: Any) -> None:
    if hasattr(rows, "columns"):
        raise InputError(
            f"Expected an iterable of rows, got a {type(rows).__name__}, which iterates over "
            "columns. Pass its rows as an array or as dictionaries, or use ortkit.scoring."
        )
    if isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
        raise InputError(f"Expected an iterable of rows, got {type(rows).__name__}.")


def map_rows(
    run: Run, batcher: Batcher, rows: Iterable[Any], window: int
) -> Iterator[dict[str, Any]]:
    """Rows before one that fails are still yielded."""
    token, worker, source = CancelToken(), Worker("ortkit-map"), enumerate(rows)
    pending: collections.deque[Task[Outcomes]] = collections.deque()
    ready: Outcomes = {}
    numbers = itertools.count()
    wanted, generation = next(numbers), lifecycle.generation()

    def collect(leaving: int) -> Iterator[dict[str, Any]]:
        nonlocal wanted
        while len(pending) > leaving:
            ready.update(pending.popleft().result())
            while wanted in ready:
                if isinstance(ready[wanted], BaseException):
                    raise ready.pop(wanted)  # type: ignore[misc]
                yield ready.pop(wanted)  # type: ignore[misc]
                if lifecycle.generation() != generation:
                    raise ClosedError(
                        "This map began before the process forked, and its thread stayed behind. "
                        "Call map again in the child."
                    )
                wanted = next(numbers)

    def stop() -> None:
        token.cancel()
        worker.close()

    with Cleanup(stop):
        failure, taken = None, window
        while failure is None and taken == window:
            converted, failure = _read(batcher, source, window)
            taken = len(converted)
            for batch in batcher.batches(converted):
                pending.append(
                    worker.submit(_outcomes, run, token, batcher, batch, batcher.stack(batch))
                )
                yield from collect(leaving=1)
        yield from collect(leaving=0)
        if failure is not None:
            raise failure


def _read(
    batcher: Batcher, source: Iterator[tuple[int, Any]], count: int
) -> tuple[list[Row], Exception | None]:
    rows = []
    try:
        for number, given in itertools.islice(source, count):
            rows.append(batcher.row(number, given))
    except Exception as error:
        return rows, error
    return rows, None


def _outcomes(
    run: Run, token: CancelToken, batcher: Batcher, rows: Sequence[Row], feed: dict[str, Any]
) -> Outcomes:
    """A batch that fails is halved until the row to blame stands alone."""
    try:
        singles = batcher.outputs(rows, feed, lambda each: run(each, token))
        return {row.number: single for row, single in zip(rows, singles, strict=True)}
    except (ClosedError, OptionError):
        raise
    except Exception as error:
        if len(rows) == 1 or token.cancelled:
            return {rows[0].number: _naming(rows[0].number, error)}
    outcomes: Outcomes = {}
    for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
        outcomes |= _outcomes(run, token, batcher, half, batcher.stack(half))
    return outcomes


def _naming(number: int, error: Exception) -> Exception:
    if isinstance(error, Error) and not hasattr(error, "__notes__"):
        return type(error)(f"Row {number}: {error}").caused_by(error)
    error.add_note(f"In row {number}.")  # a Python op's exception stays itself
    return error
