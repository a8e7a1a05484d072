"""A lossy copy of a model against its original, over a data set."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import ortkit
from ortkit._base import checks
from ortkit._base.wording import no_such, option_name
from ortkit.analysis.commands.compare import Side, checked_pair, run_second, side_of, with_times
from ortkit.analysis.fidelity import Fidelity, Limits, Meter
from ortkit.analysis.inputs.samples import origin_of
from ortkit.analysis.layers import Layer, LayerMeter
from ortkit.analysis.model_spec import Model, checked_model, opened
from ortkit.analysis.probes import accepted
from ortkit.analysis.timing import race

_Feed = Mapping[str, Any]


@dataclass(frozen=True)
class SampleComparison:
    """How near a model's outputs are to a reference's, over many samples."""

    agree: bool
    """Whether there is no failure."""
    a: Side
    """The reference."""
    b: Side
    """The model that was judged."""
    samples: int
    """How many samples ran."""
    outputs: dict[str, Fidelity]
    """How near each output is, by name."""
    limits: dict[str, float]
    """The limits that were given, by their keywords."""
    failures: tuple[str, ...]
    """A sentence for each way in which an output fails."""
    layers: tuple[Layer, ...] = ()
    """The layers, starting with the one that adds the most error."""
    no_layers: str | None = None
    """Why the layers could not be ranked, if so."""
    speedup: float | None = None
    """A's time over B's on the first sample, from rounds in which they take turns."""
    speedup_quartiles: tuple[float, float] | None = None
    """Half of the rounds gave a ratio between these."""


def compare_samples(
    reference: Model | Callable[[dict[str, Any]], Any],
    model: Model,
    samples: Iterable[_Feed],
    *,
    max_error: float | None = None,
    min_cosine: float | None = None,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    layers: bool = True,
    seconds: float = 0,
) -> SampleComparison:
    """Run a reference and a model on each of `samples`, and measure how far their outputs differ.

    Every output is held to the limits that are given; `Fidelity` defines the figures. `reference`
    may be a function of a feed, which returns the outputs by name, in the model's order, or just
    one. Between two models, `layers` ranks the layers by the error that each adds, and the two are
    timed for `seconds`.

    A limit that applies to no output is an error. Samples are read one at a time.

    Each layer of the reference is run on the inputs that the copy's layer got, so its error holds
    nothing from earlier layers, and does not say how much reaches the outputs. Values are matched
    by name, also through QuantizeLinear and DequantizeLinear, and as the official quantiser's
    `NAME_quantized`. Ranking loads each model again, and has the limits of `find_divergence`.
    """
    limits = Limits(max_error, min_cosine, min_agreement, min_sqnr)
    seconds = seconds and checks.not_negative("seconds", seconds)
    feeds = _checked(samples)
    first = next(feeds, None)
    if first is None:
        raise ortkit.InputError("There are no samples.")
    meter, ranking = Meter(), None
    with ExitStack() as stack:
        if callable(reference) and not isinstance(reference, ortkit.Session):
            b = checked_model(model)
            session = stack.enter_context(opened(b))
            call, side = reference, Side(getattr(reference, "__name__", type(reference).__name__))
        else:
            a, b = checked_pair(reference, model)
            original, session = (stack.enter_context(opened(each)) for each in (a, b))
            call, side = original.run, side_of(a, original)
            ranking = _Ranking(a, b, stack) if layers else None
        for number, feed in enumerate(itertools.chain([first], feeds)):
            with _naming(feed, number):
                actual = run_second(session, accepted(session, feed))
                if ranking:
                    ranking.add(feed)
                # The reference goes last, as a function may write to its arguments.
                meter.add(actual, _by_name(call(dict(feed)), session))
            count = number + 1
        outputs = meter.result()
        _refuse_idle(limits, outputs)
        failures = (*_incomparable(outputs), *limits.broken_by(outputs))
        given = {name: limit for name, limit in vars(limits).items() if limit is not None}
        ranked = ranking.result() if ranking else ()
        sides = side, side_of(b, session)
        result = SampleComparison(not failures, *sides, count, outputs, given, failures, *ranked)
        if seconds:
            own, same = dict(first), accepted(session, first)
            calls = {"a": lambda: call(own), "b": lambda: session.run(same)}
            result = with_times(result, race(calls, seconds=seconds))
    return result


class _Ranking:
    """If it fails, the comparison stands without it."""

    def __init__(self, a: Model, b: Model, stack: ExitStack) -> None:
        self._start = partial(LayerMeter, a, b, stack=stack)
        self._meter: LayerMeter | None = None
        self._failure: str | None = None

    def add(self, feed: _Feed) -> None:
        if self._failure:
            return
        try:
            self._meter = self._meter or self._start(feed)
            self._meter.add(feed)
        except (ortkit.Error, MemoryError) as error:
            self._meter, self._failure = None, str(error) or "There is not enough memory."

    def result(self) -> tuple[tuple[Layer, ...], str | None]:
        layers = self._meter.result() if self._meter else ()
        return layers, None if layers else self._failure or "The graphs share no float value."


def _checked(samples: Iterable[_Feed]) -> Iterator[_Feed]:
    if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
        checks.refuse("samples", "an iterable of feeds, such as read_samples gives", samples)
    for feed in samples:
        if not isinstance(feed, Mapping):
            checks.refuse("samples", "dictionaries of values by name", feed)
        yield feed


@contextmanager
def _naming(feed: _Feed, number: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"The inputs were those of {origin_of(feed, number)}.")
        raise


def _by_name(result: Any, session: ortkit.Session) -> dict[str, Any]:
    names = list(session.outputs)
    if not isinstance(result, Mapping):
        is_sequence = len(names) == 1 and isinstance(session.outputs[names[0]], ortkit.SequenceType)
        several = isinstance(result, tuple) or (isinstance(result, list) and not is_sequence)
        values = result if several else [result]
        if len(values) > len(names):
            message = f"The reference gives {len(values)} outputs, and the model {len(names)}."
            raise ortkit.InputError(message)
        result = dict(zip(names, values, strict=False))
    if unknown := [name for name in result if name not in names]:
        raise ortkit.InputError(no_such("output", unknown[0], names, "B"))
    if all(value is None for value in result.values()):
        raise ortkit.InputError("The reference gives no output.")
    return {name: _on_host(value) for name, value in result.items()}


def _on_host(value: Any) -> Any:
    """numpy cannot take a PyTorch tensor that has a gradient, is on a device, or is bfloat16."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return (value.double() if value.is_floating_point() else value).numpy()


def _refuse_idle(limits: Limits, outputs: Mapping[str, Fidelity]) -> None:
    """A limit that judges nothing would pass any model."""
    has_floats = any(each.max_error is not None for each in outputs.values())
    has_answers = any(each.agreement is not None for each in outputs.values())
    for name, limit in vars(limits).items():
        if limit is not None and not (has_answers if name == "min_agreement" else has_floats):
            lacking = "a choice of answers" if name == "min_agreement" else "floats"
            raise ortkit.OptionError(f"No output has {lacking} for {option_name(name)} to judge.")


def _incomparable(outputs: Mapping[str, Fidelity]) -> Iterator[str]:
    for name, found in outputs.items():
        # Against an original of zeros the error is infinite too, but the cosine is 0.
        if found.max_error == math.inf and found.min_cosine == -1:
            yield f"{name!r} has another shape, NaN or infinity in sample {found.worst_sample}"
