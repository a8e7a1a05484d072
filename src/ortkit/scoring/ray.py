"""A pool of Ray actors with a session each, and the connection that it needs."""

import logging
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from unittest import mock

import ortkit
from ortkit._base.wording import flags, import_extra, speaking_of_flags
from ortkit.analysis.model_spec import ModelSpec
from ortkit.errors import FailError, OptionError
from ortkit.scoring.parcel import packed, unpacked
from ortkit.scoring.scorer import Scorer, Task
from ortkit.scoring.shares import Cursor, Place

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD_FOR_A_WORKER = 4
_RETRIES = 3  # with no limit, rows that kill every worker would hold the job for ever
NO_REPORTS = {"ORT_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
# Despite its name this holds on Linux too. Without it Ray swaps a loopback address for the one
# that faces the internet, which it finds by opening a socket towards a public host.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Ray lowers its workers' priority so far that any other busy program would all but stop the job.
_PRIORITY = {"RAY_worker_niceness": "0"}
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_OBJECT_STORE_BYTES = 1 << 30


@contextmanager
def pool_on_ray(
    model: ModelSpec | ortkit.Session, task: Task, address: str | None
) -> Iterator["Pool"]:
    """As many workers as the free CPUs hold."""
    parcel = packed(model)
    with connected(address) as ray, ExitStack() as stack:
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        threads = max(1, min(model.threads or 1, int(largest or model.threads or 1)))
        kind = ray.remote(
            num_cpus=threads,
            max_restarts=-1,
            max_task_retries=_RETRIES,
            runtime_env={"env_vars": NO_REPORTS},
        )(_Worker)
        job = ray.put(_Job(ray.put(parcel), threads, task, dict(flags), os.getcwd()))
        del parcel
        actors = []
        for _ in range(
            workers_that_fit(ray._private.state.available_resources_per_node(), threads)
        ):
            actors.append(kind.remote())
            stack.callback(ray.kill, actors[-1])
        yield Pool(ray, actors, job)


def workers_that_fit(free: Mapping[str, Mapping[str, float]], threads: int) -> int:
    """Node by node: the job would wait for ever on a worker whose CPUs lie on several."""
    return max(1, sum(int(node.get("CPU", 0)) // threads for node in free.values()))


class Pool:
    """Each function is called in a worker, with that worker first."""

    def __init__(self, ray: Any, actors: list[Any], job: Any) -> None:
        self._ray, self._actors, self._warned = ray, actors, set[str]()
        self._job = [job]  # in a list, a reference is passed on without being fetched

    def __len__(self) -> int:
        return len(self._actors)

    def on_each(self, function: Callable[[Place, Item], Result], item: Item) -> list[Result]:
        calls = [actor.call.remote(self._job, function, item) for actor in self._actors]
        return list(map(self._result, calls))

    def map(
        self, function: Callable[[Place, Item], Result], items: Iterable[Item], *, queued: int = 1
    ) -> Generator[Result, None, None]:
        """In order. A failure, also one of `items`, is raised after the results before it.

        A worker is given `queued` items at a time.
        """
        items, failure = iter(items), None
        calls: deque[Any] = deque()
        running: dict[Any, Any] = {}
        free = deque(self._actors * queued)
        while True:
            while free and not failure and len(calls) < len(self) * _AHEAD_FOR_A_WORKER:
                try:
                    item = next(items)
                except Exception as error:
                    failure = error
                else:
                    calls.append(free[0].call.remote(self._job, function, item))
                    running[calls[-1]] = free.popleft()
            if not calls:
                break
            if calls[0] in running:
                free += map(running.pop, self._ray.wait(list(running))[0])
            else:
                yield self._result(calls.popleft())
        if failure and not isinstance(failure, StopIteration):
            raise failure

    def _result(self, call: Any) -> Any:
        try:
            result, error, notices = self._ray.get(call)
        except self._ray.exceptions.RayError as lost:
            raise FailError(f"Ray could not finish the job: {lost}") from lost
        for text, category in notices:
            if text not in self._warned:
                self._warned.add(text)
                warnings.warn(text, category, stacklevel=2)
        if error:
            raise error
        return result


class _Job(NamedTuple):
    parcel: Any
    """A reference to it."""
    threads: int
    task: Task
    flags: dict[str, str]
    folder: str


class _Place:
    def __init__(self, job: _Job) -> None:
        self.job, self.task, self.cursor = job, job.task, Cursor()
        with suppress(OSError):  # a machine that lacks it is sent its rows
            os.chdir(job.folder)

    @cached_property
    def scorer(self) -> Scorer:
        import ray

        return Scorer(unpacked(ray.get(self.job.parcel), self.job.threads), self.task)


class _Worker:
    """The job comes with each call: Ray complains of a reference in a constructor it may repeat."""

    _place: _Place | None = None

    def call(self, job: list[Any], function: Callable[[Place, Any], Any], item: Any) -> Any:
        """An exception is a result too, so that the driver raises it as it is, and in its turn."""
        import ray

        place = self._place = self._place or _Place(ray.get(job[0]))
        result = failure = None
        with warnings.catch_warnings(record=True) as caught, speaking_of_flags(place.job.flags):
            try:
                result = function(place, item)
            except Exception as error:
                failure = _portable(error)
        ours = [each for each in caught if each.category in (UserWarning, UnicodeWarning)]
        return result, failure, [(str(each.message), each.category) for each in ours]


def _portable(error: Exception) -> Exception:
    """The class of a Python op's exception may exist only in this process."""
    if type(error).__module__.partition(".")[0] in ("builtins", "ortkit"):
        return error
    return FailError(
        " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
    )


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
            # Ray tells of a lost worker on stdout, where results may go. No setting stops it.
            stack.enter_context(mock.patch.object(ray._private.worker, "print_to_stdstream", _drop))
            stack.callback(ray.shutdown)
            _start(ray) if address in (None, "local") else _join(ray, str(address))
        elif address not in (None, "auto", current := ray.get_runtime_context().gcs_address):
            raise OptionError(f"This process already uses Ray at {current}, not at {address}.")
        yield ray


def _drop(*_: Any, **__: Any) -> None:
    pass


def _start(ray: Any) -> None:
    from ray._private import accelerators, node

    # A count that is given is not probed for. For a TPU, Ray would ask the cloud's metadata host.
    absent = dict.fromkeys(accelerators.get_all_accelerator_resource_names() - {"GPU"}, 0)
    # The API server starts even with no dashboard, and asks the metadata hosts of three clouds
    # even with usage statistics off. No setting prevents that, and actors do not need it.
    with (
        mock.patch.object(node.Node, "start_api_server", return_value=None),
        _environment(_PRIORITY),
        open(os.devnull, "wb") as nowhere,  # a failure is raised, and is in Ray's logs
        _redirected(1, nowhere.fileno()),
        _redirected(2, nowhere.fileno()),
    ):
        try:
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
        except Exception as error:  # Ray raises even the bare class
            raise FailError(f"Cannot start a local Ray instance: {error}") from error


def _join(ray: Any, address: str) -> None:
    if "://" in address:
        raise OptionError(
            f"The Ray engine cannot run through {address}. Give the head's HOST:PORT."
        )
    try:
        with _redirected(1, 2):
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
def _redirected(descriptor: int, to: int) -> Iterator[None]:
    """By descriptor, which also covers Ray's C++ and the processes that it starts."""
    stream = sys.stdout if descriptor == 1 else sys.stderr
    stream.flush()
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        stream.flush()
        os.dup2(saved, descriptor)
        os.close(saved)
