"""`Stateful`: a session whose outputs feed its inputs on the next step."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit._base.wording import listing
from ortkit.errors import InputError, UnsupportedError
from ortkit.options.run_options import RunOptions
from ortkit.session.binding import Binding
from ortkit.session.cancellation import CancelToken, controlled
from ortkit.session.loaded import Loaded
from ortkit.session.names import MOST_PLANS, chosen_names, chosen_outputs, feedable
from ortkit.session.plan import Plan
from ortkit.session.state import (
    cache_sizes,
    checked_feedback,
    empty,
    is_cache,
    on_host,
    own_copies,
    paired_by_name,
    refuse_unknown_dims,
)
from ortkit.types import ValueType
from ortkit.values.tensor import Tensor

State = dict[str, Any]


def _refuse_interference() -> NoReturn:
    raise UnsupportedError("A step of this stream is under way. Await it, or cancel it, first.")


@public
class Stateful:
    """One stream of steps. Get it from `Session.stateful`; several can share a session.

    The state stays on the session's device, and a step that fails leaves it as it was, unless
    it is updated in place.
    """

    def __init__(
        self,
        loaded: Loaded,
        feedback: Mapping[str, str] | None,
        initial: Mapping[str, Any] | None,
        shared: Mapping[str, Any] | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> None:
        if not all(isinstance(each, Mapping | None) for each in (feedback, initial, shared)):
            raise InputError(
                "Expected {input: the output that feeds it}, and {input: value} for initial= and "
                "shared=."
            )
        loaded.refuse_if_closed()
        feedback = paired_by_name(loaded) if feedback is None else feedback
        self._loaded, self._feedback = loaded, checked_feedback(loaded, feedback)
        self._sources = tuple(dict.fromkeys(self._feedback.values()))
        self._shown = tuple(
            each for each in loaded.description.outputs if each not in self._sources
        )
        self._plans: dict[tuple[str, ...], Plan] = {}
        self._on_device = bool(loaded.session.devices)
        self._awaited = False
        types, initial, shared = feedable(loaded), initial or {}, shared or {}
        chosen_names(list(initial), feedback, "state input")
        for name in chosen_names(list(shared), types, "input"):
            if name in feedback:
                raise InputError(f"{name!r} is state, so it cannot be shared. Use initial=.")
        sizes = checks.mapping_of(checks.integer(0))("dims", dims)
        refuse_unknown_dims([types[name] for name in feedback], sizes)
        self._shared, given = own_copies(loaded, shared), own_copies(loaded, initial)
        self._held = frozenset([*feedback, *shared])
        self._begin(
            {
                name: given[name] if name in given else self._empty(name, types[name], sizes)
                for name in feedback
            }
        )

    @property
    def feedback(self) -> dict[str, str]:
        """For each input that is state, the name of the output that feeds it in the next step."""
        return dict(self._feedback)

    @property
    def in_place(self) -> tuple[str, ...]:
        """The outputs that a step writes straight over their state."""
        return ()

    @property
    def state(self) -> dict[str, Any]:
        """A copy, on the host, of what the next step will be fed. Assign a dictionary to replace
        the values that it names; if one is refused, none changes."""
        return self._read()

    @state.setter
    def state(self, values: Mapping[str, Any]) -> None:
        if not isinstance(values, Mapping):
            raise InputError(f"The state is a dictionary by input, got {type(values).__name__}.")
        if self._awaited:
            _refuse_interference()
        chosen_names(list(values), self._feedback, "state input")
        self._replace(own_copies(self._loaded, values))

    def reset(self) -> None:
        """Go back to the initial state."""
        if self._awaited:
            _refuse_interference()
        self._replace(self._initial)

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: RunOptions | None = None,
    ) -> dict[str, Any]:
        """Run one step. The outputs that are state are returned only if `outputs` names them."""
        state = self._state
        shown, feed = self._request(inputs, outputs)
        results = self._step(self._loaded, state, feed, shown, timeout, cancel, options)
        return self._advance(results, shown)

    async def run_async(
        self,
        inputs: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: RunOptions | None = None,
    ) -> dict[str, Any]:
        """As `run`, on one of ortkit's threads. Cancelling the task stops the step, as a failure
        would. Until it ends, the stream refuses other steps and changes of state."""
        from ortkit.session.aio import run_off_the_loop

        state = self._state
        shown, feed = self._request(inputs, outputs)

        def step(loaded: Loaded, token: CancelToken) -> dict[str, Any]:
            return self._step(loaded, state, feed, shown, None, token, options)

        try:
            self._awaited = True
            results = await run_off_the_loop(self._loaded, step, timeout, cancel)
        finally:
            self._awaited = False
        return self._advance(results, shown)

    def __copy__(self) -> Self:
        """A branch that goes on from the same state."""
        branch = object.__new__(type(self))
        vars(branch).update(vars(self), _plans={}, _awaited=False)
        return branch

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A Stateful cannot be pickled. Pickle its session and its .state, and pass that as "
            "initial=."
        )

    def __repr__(self) -> str:
        return f"<ortkit.Stateful ({listing(self._feedback, 4)}) <- {listing(self._sources, 4)}>"

    def _empty(self, name: str, declared: ValueType, dims: Mapping[str, int]) -> Any:
        """A cache starts with no length."""
        sizes = cache_sizes(self._loaded, name, self._feedback[name], 0) if is_cache(name) else {}
        return empty(name, declared, dims, sizes)

    def _begin(self, initial: State) -> None:
        self._initial = self._state = initial

    def _read(self) -> State:
        return {name: on_host(value) for name, value in self._state.items()}

    def _replace(self, values: State) -> None:
        self._state = self._state | values

    def _request(self, inputs: Any, outputs: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
        """The outputs to return, and the feed apart from the state."""
        if self._awaited:
            _refuse_interference()
        shown = self._shown if outputs is None else chosen_outputs(self._loaded, outputs)
        if type(inputs) is not dict:
            inputs = {} if inputs is None else self._plan(self._loaded, shown)._by_name(inputs)
        if not self._held.isdisjoint(inputs):
            name = next(name for name in inputs if name in self._held)
            raise InputError(
                f"{name!r} is shared by all steps, so a step cannot give it."
                if name in self._shared
                else f"{name!r} is state: it comes from the last step, or initial=."
            )
        return shown, self._shared | inputs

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
        feed |= state
        if self._on_device:
            binding = Binding(loaded).bind(feed, self._places(shown))
            return self._fetched(binding.run(timeout=timeout, cancel=cancel, options=options))
        plan = self._plan(loaded, shown)
        if timeout is None and cancel is None and options is None:
            return plan._run(feed)
        with controlled(loaded, options, timeout, cancel) as run_options:
            return plan._run(feed, run_options)

    def _advance(self, results: dict[str, Any], shown: tuple[str, ...]) -> dict[str, Any]:
        """Take the next state out of a step's results."""
        following = {}
        for name, source in self._feedback.items():
            following[name] = results[source]
        for source in self._sources:
            if source in shown:
                results[source] = on_host(results[source])
            else:
                del results[source]
        self._state = following
        return results

    def _plan(self, loaded: Loaded, shown: tuple[str, ...]) -> Plan:
        """`loaded` may be the stand-in for a session that was closed during `run_async`."""
        plans = self._plans if loaded is self._loaded else {}
        if (plan := plans.get(shown)) is None:
            if len(plans) >= MOST_PLANS:
                plans.clear()
            plan = plans[shown] = Plan.by_name(loaded, list(self._places(shown)))
        return plan

    def _places(self, shown: tuple[str, ...]) -> dict[str, Any]:
        """Every output of a step, and where it goes: the state stays on the session's device."""
        return dict.fromkeys(shown, "cpu") | dict.fromkeys(self._sources)

    def _fetched(self, results: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value.numpy()
            if isinstance(value, Tensor) and name not in self._sources
            else value
            for name, value in results.items()
        }
