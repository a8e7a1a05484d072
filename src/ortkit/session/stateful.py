"""`Stateful`: a session whose outputs feed its inputs on the next step."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from ortkit._base.pickles import public
from ortkit.errors import InputError
from ortkit.options.run_options import RunOptions
from ortkit.runtime import runtime_of
from ortkit.session import buffers
from ortkit.session.binding import Binding
from ortkit.session.cancellation import CancelToken, controlled
from ortkit.session.loaded import Loaded
from ortkit.session.plan import MOST_PLANS, Plan, chosen_names, chosen_outputs, feedable
from ortkit.types import OptionalType, SequenceType, TensorType, ValueType
from ortkit.values.tensor import Tensor


@public
class Stateful:
    """One stream of steps. Get it from `Session.stateful`; several can share a session.

    The state stays on the session's device, and a step that fails leaves it as it was.
    """

    def __init__(
        self, loaded: Loaded, feedback: Mapping[str, str], initial: Mapping[str, Any] | None
    ) -> None:
        if not isinstance(feedback, Mapping) or not isinstance(initial, Mapping | None):
            raise InputError(
                "Expected {input: the output that feeds it}, and {input: first value}."
            )
        loaded.refuse_if_closed()
        self._loaded, self._feedback = loaded, dict(feedback)
        types, results = feedable(loaded), loaded.description.outputs
        chosen_names(list(feedback), types, "input")
        self._sources = chosen_names(list(dict.fromkeys(feedback.values())), results, "output")
        chosen_names(list(initial or {}), feedback, "state input")
        for name, source in feedback.items():
            if getattr(types[name], "dtype", None) != getattr(results[source], "dtype", None):
                given = f"{source!r} ({results[source]})"
                raise InputError(f"The output {given} cannot feed {name!r} ({types[name]}).")
        self._initial = {name: self._first(name, types[name], initial or {}) for name in feedback}
        self._state = self._initial
        self._shown = tuple(name for name in results if name not in self._sources)
        self._plans: dict[tuple[str, ...], Plan] = {}
        self._integers: dict[str, tuple[int, Any]] = {}
        self._on_device = bool(loaded.session.devices)

    @property
    def state(self) -> dict[str, Any]:
        """A copy, on the host, of what the next step will be fed."""
        return {name: _on_host(value) for name, value in self._state.items()}

    def reset(self) -> None:
        """Go back to the initial state."""
        self._state = self._initial

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: RunOptions | None = None,
    ) -> dict[str, Any]:
        """One step. The outputs that are state are returned only if `outputs` names them."""
        loaded, state = self._loaded, self._state
        shown = self._shown if outputs is None else chosen_outputs(loaded, outputs)
        plan = self._plans.get(shown) or self._new_plan(shown)
        given = inputs if type(inputs) is dict else {} if inputs is None else plan._by_name(inputs)
        feed = state.copy()
        for name, value in given.items():
            if name in state:
                raise InputError(f"{name!r} is state: it comes from the last step, or initial=.")
            if type(value) is int:
                last = self._integers.get(name)
                feed[name] = last[1] if last and last[0] == value else self._integer(name, value)
            else:
                feed[name] = value
        if self._on_device:
            results = self._step_on_device(feed, shown, timeout, cancel, options)
        elif timeout is None and cancel is None and options is None:
            results = plan._run(feed)
        else:
            with controlled(loaded, options, timeout, cancel) as run_options:
                results = plan._run(feed, run_options)
        state = {}
        for name, source in self._feedback.items():
            state[name] = results[source]
        for source in self._sources:
            if source in shown:
                results[source] = _on_host(results[source])
            else:
                del results[source]
        self._state = state
        return results

    def __copy__(self) -> Self:
        """A branch that goes on from the same state. No step changes a state in place."""
        branch = object.__new__(type(self))
        vars(branch).update(vars(self), _plans={}, _integers={})
        return branch

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A Stateful cannot be pickled. Pickle its session and its .state, and pass that as "
            "initial=."
        )

    def __repr__(self) -> str:
        return f"<ortkit.Stateful {self._feedback}>"

    def _integer(self, name: str, value: int) -> Any:
        """A setting such as a sample rate comes at every step, and is converted only once."""
        declared = feedable(self._loaded).get(name)
        fed = declared and buffers.to_feed(self._loaded, name, declared, value)
        self._integers[name] = value, fed if isinstance(fed, np.ndarray) else value
        return self._integers[name][1]

    def _new_plan(self, shown: tuple[str, ...]) -> Plan:
        plan = Plan.by_name(self._loaded, list(dict.fromkeys([*shown, *self._sources])))
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        self._plans[shown] = plan
        return plan

    def _step_on_device(
        self,
        feed: dict[str, Any],
        shown: tuple[str, ...],
        timeout: float | None,
        cancel: CancelToken | None,
        options: RunOptions | None,
    ) -> dict[str, Any]:
        places = dict.fromkeys(shown, "cpu") | dict.fromkeys(self._sources)
        binding = Binding(self._loaded).bind(feed, places)
        return {
            name: value.numpy() if places[name] and isinstance(value, Tensor) else value
            for name, value in binding.run(timeout=timeout, cancel=cancel, options=options).items()
        }

    def _first(self, name: str, declared: ValueType, initial: Mapping[str, Any]) -> Any:
        """A copy, so that `reset` finds it unchanged."""
        if name not in initial:
            return _empty(name, declared)
        value = initial[name]
        fed = buffers.to_feed(self._loaded, name, declared, value)
        if isinstance(fed, np.ndarray):
            return fed.copy()
        if isinstance(declared, TensorType) and not isinstance(value, Tensor):
            value = Tensor(value, declared.dtype, runtime=runtime_of(self._loaded.env))
        if self._loaded.session.replays:  # a tensor on the device would be recorded as it is
            return _on_host(value)
        return copy.deepcopy(value)


def _empty(name: str, declared: ValueType) -> Any:
    if isinstance(declared, OptionalType | SequenceType):
        return None if isinstance(declared, OptionalType) else []
    if isinstance(declared, TensorType) and declared.shape is not None:
        sizes = [size for size in declared.shape if isinstance(size, int)]
        if len(sizes) == len(declared.shape):
            return np.full(sizes, "" if declared.dtype.kind == "O" else 0, declared.dtype)
    raise InputError(f"The state {name!r} is {declared}, so initial= must give its first value.")


def _on_host(value: Any) -> Any:
    return value.to("cpu", copy=True).numpy() if isinstance(value, Tensor) else copy.deepcopy(value)
