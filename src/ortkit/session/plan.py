"""The Python half of the hot path: what it calls on for anything but an exact fit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ortkit._base.wording import listing
from ortkit._native import native
from ortkit.capi import messages
from ortkit.capi.cdata import encode, ffi
from ortkit.capi.search import version_key
from ortkit.errors import Error, FailError, InputError
from ortkit.handle import Handle
from ortkit.loading import zipmap
from ortkit.loading.job import Labels
from ortkit.session.loaded import Loaded
from ortkit.session.names import chosen_names, feedable, refuse_missing, required_inputs
from ortkit.types import Array, OptionalType, TensorType, ValueType, elements

if TYPE_CHECKING:
    from ortkit.session.batches import Batches

# The PORT_ traits of plan.h.
_WRITABLE, _LENDABLE, _CONVERTS = 1, 2, 4
_CHECKS_MASKS = 32
"""The first runtime that is known to keep attention within its cache, whatever the mask."""


@functools.cache
def _buffers() -> Any:
    """Imported on first use, and kept: a `__del__` during the exit could not import it again."""
    from ortkit.session import buffers

    return buffers


def feed_checks(loaded: Loaded) -> list[Callable[[Mapping[str, Any]], None]]:
    """What a whole feed must pass before the engine sees it. For most models, nothing."""
    found: list[Callable[[Mapping[str, Any]], None]] = []
    if loaded.options.strict and len(types := feedable(loaded)) > 1:
        from ortkit.session.dimensions import refuse_disagreement, shared_dimensions

        if shared := shared_dimensions(types.items()):
            found.append(functools.partial(refuse_disagreement, shared))
    trusting = version_key(loaded.env.api.release)[1] < _CHECKS_MASKS and not loaded.session.devices
    # Only a likely decoder is worth reading the graph for.
    if trusting and any(name.startswith("past") for name in loaded.description.inputs):
        from ortkit.session.masks import Mask

        if mask := Mask.of(loaded):
            found.append(mask.check)
    return found


def refuse_absent(loaded: Loaded, name: str) -> None:
    """For an output that the engine has left without a value, which it takes for no failure."""
    if not isinstance(declared := loaded.description.outputs[name], OptionalType):
        raise FailError(
            f"The run gave no value for the output {name!r} ({declared}), which is not optional. "
            "Its operator or provider does not compute it: ask only for the other outputs."
        )


class Plan(native.Plan):
    """A session with a fixed list of inputs, of which the first `required` must be fed, and of
    outputs."""

    def __init__(
        self, loaded: Loaded, inputs: Sequence[str], required: int, outputs: Sequence[str]
    ) -> None:
        types, results = feedable(loaded), loaded.description.outputs
        self._loaded = loaded
        self._input_types = [(name, types[name]) for name in inputs]
        # The engine hands back an input that is also an output as it is, and writes nothing.
        traits = _WRITABLE | (_LENDABLE if loaded.session.lends_outputs else 0)
        self._output_ports = tuple(
            _zipmap_port(name, loaded.description.labels[name])
            if name in loaded.description.labels and loaded.options.zipmap
            else _port(name, results[name], 0 if name in types else traits)
            for name in outputs
        )
        converts = 0 if loaded.options.strict else _CONVERTS
        ports = tuple(_port(name, declared, converts) for name, declared in self._input_types)
        self._batches: dict[Any, Batches] = {}
        self._checks = feed_checks(loaded)
        engine, vetted = loaded.env.engine, bool(self._checks)
        super().__init__(engine, loaded.current(), ports, required, self._output_ports, vetted)

    @classmethod
    def by_name(cls, loaded: Loaded, outputs: Sequence[str]) -> Plan:
        required = required_inputs(loaded)
        kind = _PlanInTurn if loaded.takes_turns and cls is Plan else cls
        return kind(
            loaded, list(dict.fromkeys([*required, *feedable(loaded)])), len(required), outputs
        )

    def _renew(self) -> Handle:
        return self._loaded.current()

    def _rows(self, pad: Any = None, shared: Any = None, columns: Any = None) -> Batches:
        """For `run_one` and tables. It is kept, as it learns from runs, but not what is shared."""
        plain = pad is None and shared is None and columns is None
        if plain and (batches := self._batches.get(None)):
            return batches
        from ortkit.session.batches import kept_batches

        return kept_batches(self._batches, self._loaded, pad, shared, columns)

    def _as_dict(self, feed: Any) -> dict[str, Any]:
        if not isinstance(feed, Mapping):
            from ortkit.rows.tables import library_of

            if library := library_of(feed):
                from ortkit.session.batches import holds_whole_inputs

                if library != "pandas" or not holds_whole_inputs(self._loaded, feed):
                    return self._rows().feed_of(feed)
        return self._by_name(feed)

    def _by_name(self, feed: Any) -> dict[str, Any]:
        if isinstance(feed, Mapping) or (hasattr(feed, "keys") and hasattr(feed, "__getitem__")):
            names = feed.keys()
            return {name: feed[name] for name in names}
        raise InputError(
            f"The inputs must be a dictionary by name, got {type(feed).__name__}. "
            f"The model's inputs: {listing(self._loaded.description.inputs)}."
        )

    def _convert(self, index: int, value: Any) -> Array | Handle | None:
        name, declared = self._input_types[index]
        fed: Array | Handle | None = _buffers().to_feed(self._loaded, name, declared, value)
        return fed

    def _unpack(self, index: int, value: int) -> Any:
        result = _buffers().convert.to_python(self._loaded.env, ffi.cast("OrtValue*", value))
        if result is None:
            refuse_absent(self._loaded, self._output_ports[index][0])
        return result

    def _zip(self, name: str, scores: Array) -> list[dict[Any, float]]:
        return zipmap.zipped(scores, self._loaded.description.labels[name])

    def _refuse_names(self, feed: dict[Any, Any]) -> NoReturn:
        chosen_names(list(feed), feedable(self._loaded), "input")
        refuse_missing(self._loaded, feed)
        raise InputError("The dictionary of inputs changed during the call.")

    def _refuse_string(self, index: int, array: Array, position: int) -> NoReturn:
        from ortkit.values import policy

        with policy.naming(f"Input {self._input_types[index][0]!r}"):
            policy.refuse_string(self._loaded.env.api, array, position)

    def _named(self, inputs: dict[str, Any] | tuple[Any, ...]) -> dict[str, Any]:
        if isinstance(inputs, dict):
            return inputs
        return {name: value for (name, _), value in zip(self._input_types, inputs, strict=True)}

    def _vet(self, inputs: Any) -> None:
        for check in self._checks:
            check(self._named(inputs))

    def _fail(self, status: int, inputs: Any) -> NoReturn:
        # An error in a local would form a cycle with its traceback, and hold the session.
        loaded, outputs = self._loaded, [port[0] for port in self._output_ports]
        raise explain_failed_run(loaded, loaded.env.api.error(status), self._named(inputs), outputs)


class _PlanInTurn(Plan):
    """For a device that serves one thread at a time. A subclass, so that others pay nothing."""

    def _run(self, *arguments: Any) -> dict[str, Any]:
        with self._loaded.turn():
            return super()._run(*arguments)


def explain_failed_run(
    loaded: Loaded, error: Error, feed: Mapping[str, Any], outputs: Sequence[str]
) -> BaseException:
    """A buffer of the wrong shape, or what the inputs say of the cause."""
    found = messages.says(error, messages.WRONG_BUFFER)
    if not found:
        from ortkit.session.failures import explanation

        # The error keeps its class: what the inputs suggest may not be the cause.
        error.args = (explanation(error, feedable(loaded), feed),)
        return error
    names = [
        name for name in outputs if messages.OUTPUT_NAMED.format(name) in str(error.detail)
    ] or outputs
    given, needed = (f"[{sizes.replace(',', ', ')}]" for sizes in found.groups())
    return InputError(
        f"The buffer for output {' or '.join(map(repr, names))} has shape {given}, "
        f"but the result has {needed}."
    ).caused_by(error)


def _port(name: str, declared: ValueType, traits: int) -> tuple[Any, ...]:
    """As plan.c reads it. Without a dtype, every value of the port goes through Python."""
    if isinstance(declared, TensorType):
        element = elements.matching(declared.dtype)
        if element.kind not in ("complex", "unknown") and not element.packed:
            dims = declared.shape and tuple(s if isinstance(s, int) else -1 for s in declared.shape)
            traits = traits & _CONVERTS if element is elements.STRING else traits
            return name, encode(name), declared.dtype, element.number, dims, traits
    return name, encode(name), None, 0, None, 0


def _zipmap_port(name: str, labels: Labels) -> tuple[Any, ...]:
    scores = TensorType("float32", (None, len(labels)))
    return *_port(name, scores, 0), zipmap.columns(labels)
