"""The engine that scores on Ray Data's actor pool.

The driver reads and writes, as it does for the local engine. It puts a bounded number of chunks on
a shelf, and the data set is their tickets. A chunk stays there until its result has been yielded,
so a task that is tried again finds it.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ortkit.errors import FailError
from ortkit.scoring.ray_cluster import NO_REPORTS, connected
from ortkit.scoring.shipping import Parcel

if TYPE_CHECKING:
    from ortkit.scoring.engine import Scored, Scorer
    from ortkit.scoring.reading import Chunk

_CHUNKS_FOR_A_WORKER = 4
# Ray's default is no limit, so a chunk that kills every worker would hold the job for ever.
_RETRIES = 3


def run(
    scorer: Scorer, chunks: Iterable[tuple[int, Chunk]], *, address: str | None = None
) -> Iterator[tuple[int, Scored]]:
    """Yield each chunk's number and result once, in order."""
    parcel = Parcel.of(scorer.model)
    with connected(address) as ray, ExitStack() as stack:
        share, workers = _pool_size(ray, scorer.model.threads)
        shelf = ray.remote(num_cpus=0)(_Shelf).options(**_on_this_node(ray)).remote()
        stack.callback(ray.kill, shelf)
        dataset = _dataset(ray, stack, shelf, (scorer, [ray.put(parcel)]), share, workers)
        del parcel
        results = stack.enter_context(closing(_results(ray, dataset)))
        yield from _in_order(ray, shelf, iter(chunks), results, workers * _CHUNKS_FOR_A_WORKER)


def _pool_size(ray: Any, threads: int | None) -> tuple[int, int]:
    """The CPUs of one worker, and how many workers the free CPUs hold."""
    largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    share = max(1, min(threads or 1, int(largest or threads or 1)))
    return share, max(1, int(ray.available_resources().get("CPU", 0)) // share)


def _on_this_node(ray: Any) -> dict[str, Any]:
    """Any other node may be lost."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    node = ray.get_runtime_context().get_node_id()
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True)}


def _dataset(
    ray: Any, stack: ExitStack, shelf: Any, job: tuple[Any, ...], share: int, workers: int
) -> Any:
    from ray import data

    logger = logging.getLogger("ray.data")
    stack.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.CRITICAL)
    seed: Any = data.from_items([0])
    context = seed.context  # a copy: the caller's own settings stay
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # or tickets would be held back to fill a block
    context.max_errored_blocks = 0
    common: dict[str, Any] = {"batch_size": None, "runtime_env": {"env_vars": NO_REPORTS}}
    return seed.map_batches(_tickets, fn_args=(shelf,), num_cpus=0, **common).map_batches(
        _Worker,
        fn_constructor_args=(shelf, *job),
        compute=data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
        num_cpus=share,
        max_task_retries=_RETRIES,
        **common,
    )


def _results(ray: Any, dataset: Any) -> Generator[tuple[int, bytes], None, None]:
    batches = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    try:
        for batch in batches:
            yield from zip(batch["ticket"].to_pylist(), batch["outcome"].to_pylist(), strict=True)
    except ray.exceptions.RayError as error:
        raise FailError(f"Ray could not finish the job: {error}") from error


def _in_order(
    ray: Any,
    shelf: Any,
    chunks: Iterator[tuple[int, Chunk]],
    results: Iterator[tuple[int, bytes]],
    window: int,
) -> Iterator[tuple[int, Scored]]:
    """A failure, also one of reading, is raised after all chunks before it."""
    numbers: dict[int, int] = {}
    ready: dict[int, bytes] = {}
    unreadable: Exception | None = None
    for wanted in itertools.count():
        try:
            for number, chunk in itertools.islice(chunks, window - len(numbers)):
                ticket = wanted + len(numbers)
                ray.get(shelf.put.remote(ticket, [ray.put(chunk)]))
                numbers[ticket] = number
        except Exception as error:
            unreadable, chunks = error, iter(())
        if not numbers:
            break
        while wanted not in ready:
            ticket, pickled = next(results)
            if ticket in numbers:
                ready[ticket] = pickled
        outcome = pickle.loads(ready.pop(wanted))
        if isinstance(outcome, Exception):
            raise outcome
        shelf.drop.remote(wanted)
        yield numbers.pop(wanted), outcome
    if unreadable:
        raise unreadable
    if wanted:  # let the data set end by itself, which releases its workers
        shelf.close.remote()
        for _ in results:
            pass


class _Shelf:
    """References travel in lists, which Ray passes on without fetching them."""

    def __init__(self) -> None:
        self._chunks: dict[int, list[Any]] = {}
        self._issued, self._closed = 0, False
        self._changed = asyncio.Condition()

    async def put(self, ticket: int, chunk: list[Any]) -> None:
        async with self._changed:
            self._chunks[ticket], self._issued = chunk, ticket + 1
            self._changed.notify_all()

    async def close(self) -> None:
        async with self._changed:
            self._closed = True
            self._changed.notify_all()

    async def issues(self, ticket: int) -> bool:
        async with self._changed:
            await self._changed.wait_for(lambda: ticket < self._issued or self._closed)
            return ticket < self._issued

    async def get(self, ticket: int) -> list[Any]:
        return self._chunks.get(ticket, [])

    async def drop(self, ticket: int) -> None:
        del self._chunks[ticket]


def _tickets(_: Any, shelf: Any) -> Iterator[dict[str, list[int]]]:
    """Always from 0, since Ray skips what an earlier try has already yielded."""
    import ray

    for ticket in itertools.count():
        if not ray.get(shelf.issues.remote(ticket)):
            return
        yield {"ticket": [ticket]}


class _Worker:
    def __init__(self, shelf: Any, scorer: Scorer, parcel: list[Any]) -> None:
        self._shelf, self._scorer, self._parcel = shelf, scorer, parcel
        self._score: Callable[[Chunk], Scored] | None = None

    def __call__(self, batch: Any) -> Any:
        import pyarrow

        tickets = batch["ticket"].tolist()
        outcomes = pyarrow.array(map(self._outcome, tickets), pyarrow.large_binary())
        return pyarrow.table({"ticket": tickets, "outcome": outcomes})

    def _outcome(self, ticket: int) -> bytes:
        """An exception is a result too, so that the driver raises it as it is, and in its turn."""
        import ray

        chunks = ray.get(ray.get(self._shelf.get.remote(ticket)))
        if not chunks:  # a second try, of a chunk that the driver has finished with
            return b""
        try:
            self._score = self._score or self._open()
            return pickle.dumps(self._score(chunks[0]))
        except Exception as error:
            return _pickled_error(error)

    def _open(self) -> Callable[[Chunk], Scored]:
        import ray

        context: Any = ray.get_runtime_context()
        threads = int(context.get_assigned_resources()["CPU"])
        # Removed at once, since a worker that is killed could not remove it later.
        with tempfile.TemporaryDirectory(prefix="ortkit-", ignore_cleanup_errors=True) as folder:
            model = ray.get(self._parcel[0]).unpack(Path(folder))
            return replace(self._scorer, model=model).open(threads=threads)


def _pickled_error(error: Exception) -> bytes:
    """The class of a Python op's exception may exist only in this process."""
    if type(error).__module__.partition(".")[0] not in ("builtins", "ortkit"):
        notes = getattr(error, "__notes__", ())
        error = FailError(" ".join([f"{type(error).__name__}: {error}", *notes]))
    return pickle.dumps(error)
