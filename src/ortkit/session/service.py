"""`Service`: a model that can be replaced while it is being called."""

from __future__ import annotations

import ctypes
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NoReturn, Self

import ortkit.errors  # for annotations by public name, which import nothing until they are read
from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit._native import native
from ortkit.errors import ClosedError, InputError, OptionError
from ortkit.rows.tables import library_of
from ortkit.session import forks
from ortkit.session.batcher import Batcher
from ortkit.session.counters import Counted, Counters, check_counters
from ortkit.session.names import feedable, required_inputs
from ortkit.session.requests import RequestQueue
from ortkit.session.session import Session
from ortkit.types import TensorType, ValueType

Feed = Mapping[str, Any]
WarmUp = Feed | Iterable[Feed] | Callable[[Session], object]

_UNCOUNTED = nullcontext()
_WEIGHT_OPTIONS = ("initializers", "external_initializers", "external_data")


@public
class Service:
    """Passes each call to its current session, which `swap` replaces without losing a call.

    It owns its sessions, and closes each one that it is done with. `counters` counts its calls and
    those of its batchers.
    """

    def __init__(self, session: Session, *, counters: Counters | None = None) -> None:
        self._session = checks.instance_of(Session)("session", session)
        session._loaded.refuse_if_closed()
        self._counters = check_counters("counters", counters)
        self._batchers: set[weakref.ref[Batcher]] = set()
        self._after_fork()
        forks.renew_in_children(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()  # held for a switch, and never by a run

    @property
    def session(self) -> Session:
        """The session that serves calls now. Do not keep it: the next swap closes it."""
        return self._session

    @property
    def closed(self) -> bool:
        """Whether it has been closed."""
        with self._lock:
            return self._session.closed

    def run(
        self, inputs: Feed, outputs: Sequence[str] | None = None, **keywords: Any
    ) -> dict[str, Any]:
        """Run the current model, as `Session.run` does."""
        return self._call("run", inputs, outputs, keywords)

    def run_one(
        self, row: Any, outputs: Sequence[str] | None = None, **keywords: Any
    ) -> dict[str, Any]:
        """Run one example on the current model, as `Session.run_one` does."""
        return self._call("run_one", row, outputs, keywords)

    async def run_async(
        self, inputs: Feed, outputs: Sequence[str] | None = None, **keywords: Any
    ) -> dict[str, Any]:
        """Await a run of the current model, as `Session.run_async` does."""
        with self._counted():
            while True:
                session = self._session
                try:
                    return await session.run_async(inputs, outputs, **keywords)
                except ClosedError:
                    if session is self._session:
                        raise

    def batcher(self, **keywords: Any) -> ortkit.Batcher:
        """Make a batcher as `Session.batcher` does. After a swap it gives the same outputs, from
        the new model."""
        with self._lock:
            batcher = self._session.batcher(**{"counters": self._counters, **keywords})
            self._batchers.add(weakref.ref(batcher, self._batchers.discard))
        return batcher

    def swap(self, model: Any, *, warm_up: WarmUp | None = None) -> None:
        """Load a model, warm it up, and send all later calls to it.

        If this raises, the old model goes on serving. Otherwise the old one is freed once the calls
        that it has accepted end.

        `model` is a `Session`, or anything that `Session` takes, which is then loaded with the
        current one's options. It must take the old model's inputs and have its outputs. `warm_up`
        is a dictionary of inputs to run, or several, or a function that tries the new session and
        raises to reject it.
        """
        if model is self._session:
            return
        new = model if isinstance(model, Session) else self._load(model)
        try:
            self._refuse_misfit(new)
            _warm_up(new, warm_up)
            with self._lock:
                self._refuse_misfit(new)  # another swap, or `close`, may have come first
                queues = {
                    batcher: batcher._queue_for(new._loaded, new._plan_on)
                    for each in self._batchers.copy()
                    if (batcher := each()) is not None and not batcher.closed
                }
                if (old := self._session) is not new:
                    old._loaded.session.handle.after_release(_give_back_memory)
                    native.shielded(self._switch, old, new, queues)
        except BaseException:
            if new is not model and new is not self._session:
                new.close()
            raise

    def close(self) -> None:
        """Close the session. The calls that have begun still finish."""
        with self._lock:
            self._session.close()

    def __enter__(self) -> Self:
        self._refuse_if_closed()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Service cannot be pickled. Pickle its session, and make another.")

    def __repr__(self) -> str:
        return f"<ortkit.Service of {self._session!r}>"

    def _counted(self) -> Counted | nullcontext[None]:
        return _UNCOUNTED if self._counters is None else Counted(self._counters)

    def _call(
        self, method: str, given: Any, outputs: Any, keywords: dict[str, Any]
    ) -> dict[str, Any]:
        with self._counted():
            while True:
                session = self._session
                try:
                    return getattr(session, method)(given, outputs, **keywords)  # type: ignore[no-any-return]
                except ClosedError:
                    if session is self._session:  # else it has just been swapped out
                        raise

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise ClosedError("This service is closed.")

    def _load(self, model: Any) -> Session:
        self._refuse_if_closed()
        session = self._session
        for name in _WEIGHT_OPTIONS:
            if getattr(session.options, name):
                raise OptionError(
                    f"The current session has {name}=, which would give the new model the old "
                    "one's weights. Load the new model yourself, and pass swap its Session."
                )
        return Session(model, session.options, runtime=session.runtime)

    def _refuse_misfit(self, new: Session) -> None:
        self._refuse_if_closed()
        new._loaded.refuse_if_closed()
        if misfits := list(_misfits(self._session, new)):
            raise InputError(
                f"The new model ({new._loaded.label}) cannot take over the old one's calls: "
                f"{'; '.join(misfits[:4])}. To change the interface, make another Service."
            )

    def _switch(self, old: Session, new: Session, queues: dict[Batcher, RequestQueue]) -> None:
        """The old one closes last, so a call that finds it closed also finds its successor."""
        self._session = new
        for batcher, queue in queues.items():
            batcher._switch_to(queue)
        old.close()


def _warm_up(session: Session, given: Any) -> None:
    if callable(given):
        if inspect.iscoroutine(outcome := given(session)):
            outcome.close()
            raise OptionError("swap cannot await warm_up. Write it with def, not async def.")
    elif hasattr(given, "keys") or library_of(given):
        session.run(given)
    elif isinstance(given, Iterable):
        for feed in given:
            session.run(feed)
    elif given is not None:
        checks.refuse("warm_up", "a feed, a list of feeds or a function", given)


def _give_back_memory() -> None:
    """glibc keeps what each thread has freed, which comes to several models after a few swaps."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


def _misfits(old: Session, new: Session) -> Iterator[str]:
    """The ways in which a call that suits the old model could fail with the new."""
    takes, needed = feedable(new._loaded), required_inputs(old._loaded)
    for name in required_inputs(new._loaded):
        if name not in needed:
            yield f"it needs the input {name!r}"
    for name, declared in old.inputs.items():
        if name not in takes:
            yield f"it has no input {name!r}"
        elif not _covers(takes[name], declared):
            yield f"its input {name!r} is {takes[name]}, not {declared}"
    for name in old.outputs:
        if name not in new.outputs:
            yield f"it has no output {name!r}"


def _covers(new: ValueType, old: ValueType) -> bool:
    if isinstance(new, TensorType) and isinstance(old, TensorType):
        known = old.shape is not None and new.accepts_shape(old.shape)  # type: ignore[arg-type]
        return new.dtype == old.dtype and (new.shape is None or known)
    return type(new) is type(old)
