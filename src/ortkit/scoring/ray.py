"""The engine that scores on Ray Data's actor pool.

The driver reads and writes, as it does for the local engine. It puts a bounded number of chunks on
a shelf, and the data set is their tickets. A chunk stays there until its result has been yielded,
so a task that is tried again finds it.
"""

import asyncio
import itertools
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Self
from unittest import mock

import pyarrow as pa

import ortkit
from ortkit._base.wording import flags, import_extra, speaking_of_flags
from ortkit.analysis.model_spec import ModelSpec
from ortkit.errors import FailError, OptionError
from ortkit.scoring.reading.chunk import Chunk
from ortkit.scoring.scorer import Scored, Scorer, Task, open_for_scoring

_CHUNKS_FOR_A_WORKER = 4
# Ray's default is no limit, so a chunk that kills every worker would hold the job for ever.
_RETRIES = 3
NO_REPORTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
}
# Despite its name this holds on Linux too. Without it Ray swaps a loopback address for the one
# that faces the internet, which it finds by opening a socket towards a public host.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Ray lowers its workers' priority so far that any other busy program would all but stop the job.
_PRIORITY = {"RAY_worker_niceness": "0"}
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_OBJECT_STORE_BYTES = 1 << 30


def score_on_ray(
    model: ModelSpec | ortkit.Session,
    task: Task,
    chunks: Iterable[tuple[int, Chunk]],
    address: str | None,
) -> Generator[tuple[int, Scored], None, None]:
    """Yield each chunk's number and result once, in order. A session travels as its pickle."""
    parcel = Parcel.of(model) if isinstance(model, ModelSpec) else model
    with connected(address) as ray, ExitStack() as stack:
        share, workers = _pool_size(ray, model.threads)
        shelf = ray.remote(num_cpus=0)(_Shelf).options(**_on_this_node(ray)).remote()
        stack.callback(ray.kill, shelf)
        job = task, [ray.put(parcel)], dict(flags)
        dataset = _dataset(ray, stack, shelf, job, share, workers)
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
    def __init__(self, shelf: Any, task: Task, parcel: list[Any], spoken: dict[str, str]) -> None:
        self._shelf, self._task, self._parcel, self._flags = shelf, task, parcel, spoken
        self._score: Scorer | None = None

    def __call__(self, batch: Any) -> Any:
        tickets = batch["ticket"].tolist()
        outcomes = pa.array(map(self._outcome, tickets), pa.large_binary())
        return pa.table({"ticket": tickets, "outcome": outcomes})

    def _outcome(self, ticket: int) -> bytes:
        """An exception is a result too, so that the driver raises it as it is, and in its turn."""
        import ray

        chunks = ray.get(ray.get(self._shelf.get.remote(ticket)))
        if not chunks:  # a second try, of a chunk that the driver has finished with
            return b""
        try:
            with speaking_of_flags(self._flags):
                self._score = self._score or Scorer(self._open(ray), self._task)
                return pickle.dumps(self._score(chunks[0]))
        except Exception as error:
            return _pickled_error(error)

    def _open(self, ray: Any) -> ortkit.Session:
        parcel = ray.get(self._parcel[0])
        if isinstance(parcel, ortkit.Session):
            return parcel
        threads = int(ray.get_runtime_context().get_assigned_resources()["CPU"])
        # Removed at once, since a worker that is killed could not remove it later.
        with tempfile.TemporaryDirectory(prefix="ortkit-", ignore_cleanup_errors=True) as folder:
            return open_for_scoring(parcel.unpack(Path(folder)), threads=threads)


def _pickled_error(error: Exception) -> bytes:
    """The class of a Python op's exception may exist only in this process."""
    if type(error).__module__.partition(".")[0] not in ("builtins", "ortkit"):
        notes = getattr(error, "__notes__", ())
        error = FailError(" ".join([f"{type(error).__name__}: {error}", *notes]))
    return pickle.dumps(error)


@dataclass(frozen=True)
class Parcel:
    """A model with the contents of all its files, for a machine that has none of them."""

    spec: ModelSpec
    """Where it names a file of the parcel, the name is a key of `files`."""
    files: dict[str, bytes] = field(repr=False)

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        files: dict[str, bytes] = {}
        names: dict[Path, str] = {}

        def add(path: Path) -> str:
            name = names.setdefault(path.resolve(), f"{len(names)}/{path.name}")
            files[name] = path.read_bytes()
            return name

        def operators(reference: str) -> str:
            source, selector = _split(reference)
            path = Path(source if source.endswith(".py") else f"{source}.py").expanduser()
            return add(path) + selector if path.is_file() else reference

        path = spec.path()
        model = add(path)
        for location in map(PurePath, ortkit.read_header(files[model]).external_files):
            # The engine refuses a location outside the model's folder.
            if not location.anchor and ".." not in location.parts:
                files[f"0/{location.as_posix()}"] = (path.parent / location).read_bytes()
        ops = tuple(map(operators, spec.ops))
        libraries = tuple(add(Path(n)) if Path(n).is_file() else n for n in spec.op_libraries)
        tuning = spec.tuning and add(Path(spec.tuning))
        return cls(
            replace(spec, tuning=tuning, model=model, ops=ops, op_libraries=libraries), files
        )

    def unpack(self, folder: Path) -> ModelSpec:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

        def placed(name: str) -> str:
            return str(folder / name) if name in self.files else name

        return replace(
            self.spec,
            model=placed(self.spec.model),
            tuning=self.spec.tuning and placed(self.spec.tuning),
            ops=tuple(placed(source) + rest for source, rest in map(_split, self.spec.ops)),
            op_libraries=tuple(map(placed, self.spec.op_libraries)),
        )


def _split(reference: str) -> tuple[str, str]:
    """A module or file, and the `:name` that may follow it."""
    source, colon, name = reference.rpartition(":")
    return (source, colon + name) if colon and name.isidentifier() else (reference, "")


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module, connected to the caller's instance, a cluster, or one on loopback.

    Only a connection that was made here is ended.
    """
    with ExitStack() as stack:
        stack.enter_context(_environment(NO_REPORTS))
        ray = import_extra("ray", extra="ray", purpose="The Ray engine")
        if not ray.is_initialized():
            if address in (None, "local") or str(address).rpartition(":")[0] in _LOCAL_HOSTS:
                stack.enter_context(_environment(_LOOPBACK))
                constants = ray._private.ray_constants  # read at import, for this process
                stack.enter_context(mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False))
            stack.callback(ray.shutdown)
            with _stdout_to_stderr():
                _start(ray) if address in (None, "local") else _join(ray, str(address))
        elif address not in (None, "auto", current := ray.get_runtime_context().gcs_address):
            raise OptionError(f"This process already uses Ray at {current}, not at {address}.")
        yield ray


def _start(ray: Any) -> None:
    from ray._private import accelerators, node

    # A count that is given is not probed for. For a TPU, Ray would ask the cloud's metadata host.
    absent = dict.fromkeys(accelerators.get_all_accelerator_resource_names() - {"GPU"}, 0)
    # The API server starts even with no dashboard, and asks the metadata hosts of three clouds
    # even with usage statistics off. No setting prevents that, and Ray Data does not need it.
    with (
        mock.patch.object(node.Node, "start_api_server", return_value=None),
        _environment(_PRIORITY),
    ):
        ray.init(
            "local",
            num_gpus=0,
            resources=absent,
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )


def _join(ray: Any, address: str) -> None:
    if "://" in address:
        raise OptionError(f"Ray Data cannot run through {address}. Give the head's HOST:PORT.")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise FailError(f"Cannot join the Ray cluster at {address}: {error}") from error


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """By descriptor, which also covers Ray's C++ and the processes that it starts."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
