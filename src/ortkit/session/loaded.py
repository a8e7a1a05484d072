"""What a session and its functions share: the engine's session, and the means to make it again."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ortkit import lifecycle
from ortkit._base.cpus import default_threads
from ortkit._base.wording import quoted
from ortkit._native import native
from ortkit.capi.cdata import address
from ortkit.errors import ClosedError, FailError, UnsupportedError
from ortkit.handle import Cleanup, Handle
from ortkit.loading import weights
from ortkit.loading.load import load
from ortkit.loading.source import BytesSource, Source
from ortkit.options.session_options import SessionOptions
from ortkit.providers import drivers
from ortkit.runtime import Environment

T = TypeVar("T")

_XNNPACK = "XnnpackExecutionProvider"


class Loaded:
    """It refers to none of its users, so the last to go frees the model at once, without waiting
    for the cycle collector."""

    def __init__(self, env: Environment, source: Source, options: SessionOptions) -> None:
        self.env, self.source, self.options = env, source, weights.anchored(options)
        self.label = source.label
        self.closed = False
        self.idle_runs: dict[int, Any] = {}  # see cancellation.py
        self.recordings: dict[int, Any] = {}  # see recording.py
        self.digests: dict[str, str] = {}  # see pickles.py
        self._lock = threading.RLock()
        self._trace: Path | None = None
        self.session, self.description = load(env, source, options)
        lifecycle.watch_forks(self)

    @property
    def has_workers(self) -> bool:
        return self.session.threads > 1

    @property
    def threads(self) -> int:
        """As the next run will find it: a forked child has no workers, unless it loads again."""
        handle = self.session.handle
        if not handle.inherited:
            return self.session.threads
        return (self.options.threads or default_threads()) if handle.closed else 1

    @property
    def takes_turns(self) -> bool:
        """Whether its provider serves one run at a time, so that each needs `turn`."""
        session = self.session
        return drivers.takes_turns(session.touched) or _XNNPACK in session.providers

    def turn(self) -> AbstractContextManager[object]:
        """Hold it around a run. The engine's own lock would wait for ever inside another."""
        session = self.session
        if self.takes_turns and (self.options.ops or any(self.options._in_python)):
            flight = (threading.get_ident(), address(session.handle.pointer))
            if flight in native.list_flights():
                raise UnsupportedError(
                    f"An op cannot run its own session ({self.label}), whose provider serves one "
                    "run at a time. Load a second session for the op to run."
                )
        return drivers.turn_on(session.touched)

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise ClosedError(f"This session ({self.label}) is closed.")

    def check_unchanged(self) -> None:
        """Raise if a file that the load read has changed."""
        self.source.check_unchanged()
        before = self.description.weight_files
        for path, stamp in weights.stamps(before).items():
            if stamp != before[path]:
                raise FailError(
                    f"The external data {quoted(path)} has changed since this session loaded it, "
                    "so the session cannot be made again from it."
                )

    def current(self) -> Handle:
        """The session's handle, made again first if a fork left it unusable."""
        if self.session.handle.closed:
            with self._lock:
                source = self.source  # `close` replaces it, but only once `closed` is set
                if self.session.handle.closed and not self.closed:
                    self.check_unchanged()
                    session, _ = load(self.env, source, self.options, again=True)
                    self.check_unchanged()  # a file may have been replaced during the load
                    self.session = session
                if self.closed:  # perhaps by another thread, during the load
                    self.session.handle.close()
        self.refuse_if_closed()
        return self.session.handle

    def close(self) -> None:
        self.closed = True
        self.idle_runs, self.recordings = {}, {}
        self.session.handle.close()
        self.source = BytesSource(b"")  # a closed session must not hold a model's bytes

    def after_fork(self, fork: lifecycle.Fork) -> None:
        """An idle, sequential session works without its workers, and keeps sharing the parent's
        weights. Any other could wait for ever on a thread that is gone."""
        self._lock, session = threading.RLock(), self.session
        if (
            not session.outlives_fork
            or address(session.handle.pointer) in fork.busy_sessions
            or (self.has_workers and not fork.workers_were_parked)
            or (session.shares_allocator and fork.busy_sessions)
        ):
            session.handle.close()

    def end_profiling(self) -> Path:
        with self._lock, self.current() as session:
            if self._trace is None:
                name = self.env.api.checked.SessionEndProfiling(session, self.env.allocator)
                self._trace = Path(self.env.take_string(name))
                if self.session.trace_labels and self._trace.is_file():
                    from ortkit.python_providers.traces import relabel

                    relabel(self._trace, self.session.trace_labels)
            return self._trace


class Admission(native.Counter):
    """Lets a call that has begun, but must wait for a thread, run even if the session is closed
    meanwhile. It keeps the model loaded until it is closed or dropped itself."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded, self._recordings = loaded, loaded.recordings
        handle = loaded.current()
        self.pointer = handle.pointer
        super().__init__(0, (handle,))

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """`work(loaded, *arguments)`. Once the session is closed it gets a stand-in, and must make
        its plans from that: the session's own have to refuse the calls that came too late."""
        loaded = self.loaded
        if not loaded.closed:
            try:
                return work(loaded, *arguments)
            except ClosedError:
                if not loaded.closed:
                    raise
        stand_in = self._stand_in()
        with Cleanup(stand_in.close):
            return work(stand_in, *arguments)

    def _stand_in(self) -> Loaded:
        session, stand_in = self.loaded.session, object.__new__(Loaded)
        vars(stand_in).update(vars(self.loaded), closed=False, recordings=self._recordings)
        api = stand_in.env.api
        handle = Handle(api, self.pointer, "session", parents=[self], release=lambda _: None)  # type: ignore[list-item]
        stand_in.session, stand_in.idle_runs = session._replace(handle=handle), {}
        return stand_in

    def _destroy(self) -> None:
        self._recordings = {}

    def _refuse(self) -> NoReturn:
        raise ClosedError(f"This session ({self.loaded.label}) is closed.")
