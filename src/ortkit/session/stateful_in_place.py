"""A stream whose state keeps its shape, and is updated where it lies if the graph allows that."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np

from ortkit import lifecycle
from ortkit._base import checks
from ortkit.capi import messages
from ortkit.errors import FailError, InputError, OptionError, UnsupportedError
from ortkit.handle import Handle
from ortkit.options.run_options import RunOptions
from ortkit.runtime import runtime_of
from ortkit.session.binding import Binding
from ortkit.session.cancellation import CancelToken, controlled
from ortkit.session.in_place import CONCAT, LENGTH_AXIS, Writer, safe_to_share, writers
from ortkit.session.loaded import Loaded
from ortkit.session.masks import Mask
from ortkit.session.names import MOST_PLANS, chosen_names, feedable, refuse_missing
from ortkit.session.plan import Plan
from ortkit.session.state import allocated, cache_sizes, empty, is_cache, length_axis, on_host
from ortkit.session.stateful import State, Stateful
from ortkit.types import Array, TensorType, ValueType, elements
from ortkit.types.descriptions import format_shape
from ortkit.values.tensor import Tensor

_WITHOUT = "Leave out in_place=True"
_FULL = "The cache is full: call reset(), or pass its .state as initial= with a larger capacity=."


class _Guard:
    """Over a stream's buffers. A cancelled `run_async` may still be writing to them."""

    has_workers = False

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.torn: State | None = None
        """The state that a step has begun to change, and has not handed over."""
        lifecycle.watch_forks(self)

    def after_fork(self, fork: lifecycle.Fork) -> None:
        self.lock = threading.RLock()


class _SharingPlan(Plan):
    """Its first inputs are also its first outputs. As an array, a small one would be copied."""

    shared = 0

    def _convert(self, index: int, value: Any) -> Array | Handle | None:
        return value._handle if index < self.shared else super()._convert(index, value)


class InPlace(Stateful):
    """A state that the engine may update is a Tensor that lasts from step to step. Any other is
    replaced by each step's output, as in an ordinary stream."""

    def __init__(
        self,
        loaded: Loaded,
        feedback: Mapping[str, str] | None,
        initial: Mapping[str, Any] | None,
        shared: Mapping[str, Any] | None,
        dims: Mapping[str, int] | None,
        capacity: int | None,
    ) -> None:
        self._capacity = checks.optional(checks.integer(1, 2**31 - 1))("capacity", capacity)
        self._guard = _Guard()
        self._calls: dict[tuple[tuple[str, ...], ...], _SharingPlan] = {}
        self._bound: tuple[object, Binding] | None = None
        self._sized = False
        """Whether `capacity` has set the size of anything."""
        self._mask = Mask.of(loaded)
        self._filled: list[int] | None = None
        """How many tokens of each sequence the cache holds, at most."""
        super().__init__(loaded, feedback, initial, shared, dims)

    @property
    def in_place(self) -> tuple[str, ...]:
        return tuple(self._updated.values())

    def __copy__(self) -> Self:
        """A branch, with a copy of each buffer."""
        branch = super().__copy__()
        branch._guard, branch._calls, branch._bound = _Guard(), {}, None
        with self._guard.lock:
            state = self._whole(self._state)
            copies = {name: state[name].to(state[name].device, copy=True) for name in self._updated}
        branch._state = state | copies
        return branch

    def _writer(self, name: str) -> Writer | None:
        """The node that makes a state's next value from its last."""
        writer = writers(self._loaded).get(self._feedback[name])
        if writer is None or writer.pairs.get(name) != self._feedback[name]:
            return None
        if writer.op == CONCAT:
            raise InputError(
                f"The state {name!r} cannot be updated in place: a Concat makes it longer at each "
                f"step. {_WITHOUT}, or export the model with GroupQueryAttention."
            )
        if writer.appends and writer.other_readers:
            raise InputError(
                f"The state {name!r} cannot be updated in place: {min(writer.other_readers)!r} "
                f"also reads it, and would take the spare room for a part of the cache. {_WITHOUT}."
            )
        return writer

    def _empty(self, name: str, declared: ValueType, dims: Mapping[str, int]) -> Any:
        writer, shape = self._writer(name), getattr(declared, "shape", None) or ()
        loaded, output = self._loaded, self._feedback[name]
        if writer and writer.appends:  # it gets its spare room later
            return empty(name, declared, dims, cache_sizes(loaded, name, output, 0))
        axis = length_axis(declared, loaded.description.outputs[output])
        if axis is None or shape[axis] in dims or not (writer or is_cache(name)):
            return super()._empty(name, declared, dims)
        if writer is None:
            raise InputError(
                f"The state {name!r} cannot be updated in place: in the model's file as it is now, "
                f"no GroupQueryAttention or scatter makes its output straight from it. {_WITHOUT}."
            )
        self._sized = True
        return empty(name, declared, dims, cache_sizes(loaded, name, output, self._room(name, 0)))

    def _room(self, name: str, length: int) -> int:
        if not (room := self._capacity or length):
            raise OptionError(f"The cache {name!r} needs capacity=: the most tokens it is to hold.")
        return room

    def _begin(self, initial: State) -> None:
        types = feedable(self._loaded)
        for name in initial:
            if not isinstance(types[name], TensorType):
                raise InputError(f"The state {name!r} is {types[name]}, not a tensor. {_WITHOUT}.")
        self._rooms = {
            name: self._room(name, value.shape[LENGTH_AXIS])
            for name, value in initial.items()
            if (writer := self._writer(name)) and writer.appends and value.ndim > LENGTH_AXIS
        }
        if self._capacity and not (self._rooms or self._sized):
            raise OptionError("capacity= has nothing to set: each state has its whole shape.")
        sources = list(self._feedback.values())
        self._updated = safe_to_share(
            self._loaded,
            {
                name: source
                for name, source in self._feedback.items()
                if sources.count(source) == 1 and elements.matching(initial[name].dtype).bits >= 8
            },
        )
        self._replaced = [name for name in initial if name not in self._updated]
        self._tears = not self._updated.keys() <= self._rooms.keys()
        self._initial, self._state = initial, {}
        self._replace(initial)

    def _whole(self, state: State) -> State:
        if self._guard.torn is state:
            raise FailError(
                "A step failed or was stopped after it had begun to update the state in place. "
                "Call reset(), or assign the whole .state."
            )
        return state

    def _read(self) -> State:
        with self._guard.lock:
            return {name: on_host(value) for name, value in self._whole(self._state).items()}

    def _replace(self, values: State) -> None:
        fresh = {name: self._buffer(name, value) for name, value in values.items()}
        with self._guard.lock:
            state = self._state if len(fresh) == len(self._feedback) else self._whole(self._state)
            if self._loaded.session.replays:  # the recording keeps to the first buffers
                for name in self._updated.keys() & fresh.keys() & state.keys():
                    if state[name].shape == fresh[name].shape:
                        state[name].copy_from(fresh[name])
                        fresh[name] = state[name]
            self._state, self._bound, self._guard.torn = state | fresh, None, None
            if self._mask and (length := self._mask.length_in(values)) is not None:
                self._filled = [length]

    def _buffer(self, name: str, value: Any) -> Any:
        """The value with its spare room, and in new memory if a step will write to it."""
        if name in self._rooms:
            value = _with_room(name, np.asarray(on_host(value)), self._rooms[name])
            self._refuse_shape(name, value)
        elif name in self._updated:
            value = on_host(value)
        if name not in self._updated:
            return value
        device = next(iter(self._loaded.session.devices), None)
        return Tensor(value, device=device, runtime=runtime_of(self._loaded.env))

    def _refuse_shape(self, name: str, value: Any) -> None:
        declared = self._loaded.description.inputs.get(name)
        if isinstance(declared, TensorType) and not declared.accepts_shape(value.shape):
            raise OptionError(f"The state {name!r} is {declared}, so capacity= cannot change it.")

    def _step(
        self,
        loaded: Loaded,
        state: State,
        feed: dict[str, Any],
        shown: tuple[str, ...],
        timeout: float | None,
        cancel: CancelToken | None,
        options: RunOptions | None,
    ) -> dict[str, Any]:
        guard, free = self._guard, timeout is None and cancel is None and options is None
        control = nullcontext(0) if free else controlled(loaded, options, timeout, cancel)
        with guard.lock:
            if state is not self._state:
                raise UnsupportedError(
                    "Another thread changed this stream's state. Use it from one at a time."
                )
            self._whole(state)
            span = self._mask and self._mask.span(feed)
            if span and self._mask and self._filled:
                self._mask.refuse_beyond(span, self._filled)
            try:
                if self._on_device:
                    results = self._run_on_device(loaded, state, feed, shown, control, options)
                else:
                    results = self._run_on_host(loaded, state, feed, shown, control)
            except InputError as error:
                if error.detail is None and not loaded.options.ops:
                    guard.torn = None  # the engine never ran
                _explain_full_cache(error)
                raise
            self._filled = span.after if span else None
        for name in self._replaced:
            if (shape := results[self._feedback[name]].shape) != state[name].shape:
                raise InputError(
                    f"The state {name!r} cannot be updated in place: this step changes its shape "
                    f"from {format_shape(state[name].shape)} to {format_shape(shape)}. "
                    + (_FULL if name in self._rooms else f"{_WITHOUT}.")
                )
        return results

    def _run_on_host(
        self,
        loaded: Loaded,
        state: State,
        feed: State,
        shown: tuple[str, ...],
        control: AbstractContextManager[int],
    ) -> dict[str, Any]:
        plan = self._call_for(loaded, tuple(feed), shown)
        shared = [state[name] for name in self._updated]
        arguments = (*shared, *[state[name] for name in self._replaced], *feed.values())
        handles = [each._handle for each in shared]
        targets = (*handles, *[None] * (len(plan._output_ports) - len(handles)))
        with control as run_options:
            self._guard.torn = state if self._tears else None
            made = plan._call(arguments, targets, run_options)
        results = {port[0]: each for port, each in zip(plan._output_ports, made, strict=True)}
        for name, source in self._updated.items():
            results[source] = state[name]
        return results

    def _call_for(
        self, loaded: Loaded, given: tuple[str, ...], shown: tuple[str, ...]
    ) -> _SharingPlan:
        calls = self._calls if loaded is self._loaded else {}
        if (plan := calls.get((given, shown))) is None:
            inputs = (*self._updated, *self._replaced, *given)
            refuse_missing(loaded, chosen_names(inputs, feedable(loaded), "input"))
            if len(calls) >= MOST_PLANS:
                calls.clear()
            outputs = list(dict.fromkeys([*self._updated.values(), *shown, *self._sources]))
            plan = _SharingPlan(loaded, inputs, len(inputs), outputs)
            plan.shared, calls[given, shown] = len(self._updated), plan
        return plan

    def _run_on_device(
        self,
        loaded: Loaded,
        state: State,
        feed: State,
        shown: tuple[str, ...],
        control: AbstractContextManager[int],
        options: RunOptions | None,
    ) -> dict[str, Any]:
        key = loaded, tuple(feed), shown
        if self._bound is None or self._bound[0] != key:
            into = self._places(shown) | {out: state[name] for name, out in self._updated.items()}
            self._bound = key, Binding(loaded, in_place=True).bind(state, into)
        binding = self._bound[1].bind(feed | {name: state[name] for name in self._replaced})
        with control as run_options:
            self._guard.torn = state if self._tears else None
            return self._fetched(binding._run(nullcontext(run_options), options))

    def _advance(self, results: dict[str, Any], shown: tuple[str, ...]) -> dict[str, Any]:
        results = super()._advance(results, shown)
        self._guard.torn = None
        return {name: results[name] for name in shown}


def _with_room(name: str, value: Any, room: int) -> Any:
    shape = list(value.shape)
    if len(shape) <= LENGTH_AXIS or shape[LENGTH_AXIS] > room:
        raise InputError(
            f"The value for {name!r} has shape {format_shape(value.shape)}, "
            f"which does not fit a cache of capacity {room}."
        )
    length, shape[LENGTH_AXIS] = shape[LENGTH_AXIS], room
    buffer = allocated(name, tuple(shape), value.dtype)
    buffer[:, :, :length] = value
    return buffer


def _explain_full_cache(error: InputError) -> None:
    """The engine finds that a buffer is too short before it writes to any."""
    if found := messages.says(error, messages.WRONG_BUFFER):
        given, needed = (sizes.split(",") for sizes in found.groups())
        if len(given) == len(needed) > LENGTH_AXIS and given[LENGTH_AXIS] != needed[LENGTH_AXIS]:
            room = f"{needed[LENGTH_AXIS]} tokens, and the capacity is {given[LENGTH_AXIS]}"
            error.args = (f"This step needs room for {room}. {_FULL}",)
