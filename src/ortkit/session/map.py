"""`Session.map`: stream single examples through a model in batches.

The caller's thread reads, converts and stacks rows while a second thread runs the batch before.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ortkit import lifecycle
from ortkit._base.worker import Task, Worker
from ortkit.errors import ClosedError, Error, InputError, OptionError
from ortkit.handle import Cleanup
from ortkit.rows.layout import Columns
from ortkit.rows.tables import library_of
from ortkit.session.batches import Batches, Row
from ortkit.session.cancellation import CancelToken
from ortkit.session.records import in_row

Run = Callable[[dict[str, Any], CancelToken], dict[str, Any]]
Outcomes = dict[int, dict[str, Any] | Exception]
"""By the number of the row."""


def prepared_rows(batches: Batches, rows: Any) -> Iterator[Row]:
    """Lazily, but what is no source of rows is refused at once."""
    if library_of(rows):
        prepared = batches.rows_of(rows)
        return _numbering(lambda _: next(prepared), range(len(rows)))
    if hasattr(rows, "columns"):
        raise InputError(
            f"Expected an iterable of rows, got a {type(rows).__name__}, which iterates over "
            "columns. Pass a pandas, Polars or Arrow table, or the rows as dictionaries."
        )
    if isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
        raise InputError(f"Expected an iterable of rows, got {type(rows).__name__}.")
    return _numbering(batches.prepare, rows)


def _numbering(prepare: Callable[[Any], Row], rows: Iterable[Any]) -> Iterator[Row]:
    """An error names its row, unless it is the iterable's own."""
    for number, given in enumerate(rows):
        try:
            yield prepare(given)
        except InputError as error:
            raise in_row(number, error) from error.__cause__


def map_rows(
    run: Run, batches: Batches, rows: Iterator[Row], size: int, window: int
) -> Iterator[dict[str, Any]]:
    """Rows before one that fails are still yielded."""
    token, worker = CancelToken(), Worker("ortkit-map")
    pending: collections.deque[Task[Outcomes]] = collections.deque()
    ready: Outcomes = {}
    numbers = itertools.count()
    wanted, generation = next(numbers), lifecycle.generation()

    def collect(leaving: int) -> Iterator[dict[str, Any]]:
        nonlocal wanted
        while len(pending) > leaving:
            ready.update(pending.popleft().result())
            while wanted in ready:
                if isinstance(ready[wanted], Exception):
                    raise _naming(wanted, ready.pop(wanted))  # type: ignore[arg-type]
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
        for first in itertools.count(0, window):
            read, failure = _read(rows, window)
            for places in batches.groups(read, size):
                batch = {first + place: read[place] for place in places}
                columns = batches.stack(list(batch.values()))
                pending.append(worker.submit(_outcomes, run, token, batches, batch, columns))
                yield from collect(leaving=1)
            if len(read) < window:
                break
        yield from collect(leaving=0)
        if failure is not None:
            raise failure


def _read(source: Iterator[Row], count: int) -> tuple[list[Row], Exception | None]:
    rows: list[Row] = []
    try:
        rows.extend(itertools.islice(source, count))  # it keeps those before a failure
    except Exception as error:
        return rows, error
    return rows, None


def _outcomes(
    run: Run, token: CancelToken, batches: Batches, batch: Mapping[int, Row], columns: Columns
) -> Outcomes:
    outcomes = batches.outcomes(list(batch.values()), lambda feed: run(feed, token), columns)
    return dict(zip(batch, outcomes, strict=True))


def _naming(number: int, error: Exception) -> Exception:
    if isinstance(error, ClosedError | OptionError):  # no row is to blame
        return error
    if isinstance(error, Error) and not hasattr(error, "__notes__"):
        return type(error)(f"Row {number}: {error}").caused_by(error)
    error.add_note(f"In row {number}.")  # a Python op's exception stays itself
    return error
