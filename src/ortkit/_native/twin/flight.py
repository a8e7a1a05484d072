"""The twin of flight.c and log_queue.c."""

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

from ortkit.capi.cdata import CData, address, ffi

Record: TypeAlias = tuple[int, bytes, bytes, bytes]
Receiver: TypeAlias = Callable[[list[Record], int], None]

_MOST_QUEUED = 100_000


class _State:
    def __init__(self) -> None:
        # Weak, so that a flight ends even if Ctrl-C lands at the start of its `__exit__`.
        self.flights: dict[int, weakref.ref[Flight]] = {}
        self.lock = threading.RLock()
        self.gate: Callable[[], None] | None = None
        self.gate_changes = 0
        self.records: deque[Record] = deque()
        self.dropped = 0
        self.receiver: Receiver | None = None
        self.sinks: list[CData] = []


_state = _State()


class Flight:
    def __init__(self, session: int = 0, stop: int = 0, stop_argument: int = 0) -> None:
        self.session, self.stop, self.stop_argument = session, stop, stop_argument
        self.thread = threading.get_ident()
        self.error: BaseException | None = None

    def __enter__(self) -> None:
        while True:
            seen = _state.gate_changes
            if gate := _state.gate:
                gate()
            with _state.lock:
                if seen == _state.gate_changes:
                    forget = functools.partial(_state.flights.pop, id(self))
                    _state.flights[id(self)] = weakref.ref(self, forget)
                    return

    def __exit__(self, *exception: object) -> None:
        with _state.lock:
            del _state.flights[id(self)]
        _deliver_logs()
        error, self.error = self.error, None
        if error is not None:
            raise error


def _newest_first() -> list[Flight]:
    return [flight for each in reversed(_state.flights.copy().values()) if (flight := each())]


def set_gate(gate: Callable[[], None] | None) -> None:
    with _state.lock:
        _state.gate = gate
        _state.gate_changes += 1


def list_flights() -> list[tuple[int, int]]:
    return [(flight.thread, flight.session) for flight in _newest_first()]


def fail_flight(thread: int, error: BaseException) -> bool:
    with _state.lock:
        flight = next((each for each in _newest_first() if each.thread == thread), None)
        if flight and (flight.error is None or _outranks(error, flight.error)):
            flight.error = error
            if flight.stop:
                stop = ffi.cast("OrtStatus*(*)(void*, bool)", flight.stop)
                stop(ffi.cast("void*", flight.stop_argument), True)
    return flight is not None


def _outranks(error: BaseException, earlier: BaseException) -> bool:
    return isinstance(earlier, Exception) and not isinstance(error, Exception)


def reset_after_fork() -> None:
    _state.lock = threading.RLock()
    for flight in _newest_first():
        if flight.thread != threading.get_ident():
            del _state.flights[id(flight)]
    _state.records.clear()


def watch_interrupts(main_thread: int, presses_needed: Callable[[], int]) -> None:
    """Only C can act on a signal while the main thread is inside the engine."""


def open_log_queue(receiver: Receiver) -> int:
    _state.receiver = receiver
    _state.sinks.append(ffi.callback("OrtLoggingFunction", _enqueue, onerror=raise_after_call))
    return address(_state.sinks[-1])


def raise_after_call(kind: object, error: BaseException, traceback: object) -> None:
    """For a callback's `onerror`: a signal handler may run, and raise, in the simplest of them."""
    fail_flight(threading.get_ident(), error)


def _enqueue(_: CData, severity: int, _category: CData, *texts: CData) -> None:
    log_id, location, message = (ffi.string(text) if text else b"" for text in texts)
    if len(_state.records) < _MOST_QUEUED:
        _state.records.append((severity, log_id, location, message))
    else:
        _state.dropped += 1


def _deliver_logs() -> None:
    if _state.records and _state.receiver:
        with _state.lock:
            records = [_state.records.popleft() for _ in range(len(_state.records))]
            dropped, _state.dropped = _state.dropped, 0
        _state.receiver(records, dropped)
