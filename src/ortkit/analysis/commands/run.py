"""One run of a model, from loading the library to the outputs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import ortkit
from ortkit._base import checks
from ortkit.analysis.commands.runtimes import LibraryInfo
from ortkit.analysis.inputs import Inputs, feed_for
from ortkit.analysis.model_spec import Model, ModelSpec, checked_model, other_options, spec_of
from ortkit.analysis.nan_origin import NanOrigin, explain
from ortkit.analysis.summary import Summary, summarize


@dataclass(frozen=True)
class Trial:
    """One run of a model, from `try_model`."""

    runtime: LibraryInfo
    """The library that ran the model."""
    providers: tuple[str, ...]
    """The providers that were active."""
    device: str
    """The device on which the inputs and outputs lay."""
    generated: tuple[str, ...]
    """The names of the inputs that were made up."""
    free_size: int
    """The size of free dimensions that the model accepted."""
    inputs: dict[str, Summary]
    """A summary of each input, by name."""
    outputs: dict[str, Summary]
    """A summary of each output, by name."""
    seconds: dict[str, float]
    """The time of each phase, in order. A session that was passed in has none for loading."""
    values: dict[str, Any] = field(repr=False)
    """The outputs themselves."""
    nan_origin: NanOrigin | None = None
    """Where the NaN or the infinity in the outputs starts."""
    no_nan_origin: str | None = None
    """Why the search for `nan_origin` failed, if it did."""


def try_model(
    model: Model,
    inputs: Inputs = None,
    *,
    top: int = 5,
    labels: Sequence[str] = (),
    extra_outputs: Sequence[str] = (),
    locate: bool = True,
) -> Trial:
    """Run a model once and summarise its outputs, as `ortkit run` does.

    Inputs that a `FeedSpec` does not give are made up. `top` and `labels` are those of `summarize`,
    and `extra_outputs` that of `Session`. If an output is not finite, `locate` looks for the cause
    as `find_nan` does.
    """
    locate = checks.flag("locate", locate)
    with trying(model, inputs, top, labels, extra_outputs) as (trial, located):
        return located() if locate else trial


@contextmanager
def trying(
    model: Model, inputs: Inputs, top: int, labels: Sequence[str], extra_outputs: Sequence[str]
) -> Iterator[tuple[Trial, Callable[[], Trial]]]:
    """The run, and a call that adds where its NaN starts. Only that one writes temporary files."""
    extra = checks.tuple_of(checks.text)("extra_outputs", extra_outputs)
    summarize(None, top=top, labels=labels)  # which checks them, before the work
    seconds: dict[str, float] = {}
    outputs: dict[str, Any] = {}
    with ExitStack() as stack:
        session = spec_of(model, "Adding outputs") if extra else checked_model(model)
        if isinstance(session, ModelSpec):
            with _timed(seconds, "load_runtime"):
                runtime = ortkit.load_runtime(session.runtime)
            with _timed(seconds, "create_session"):
                extra = (*other_options(session).get("extra_outputs", ()), *extra)
                session = stack.enter_context(session.open(runtime=runtime, extra_outputs=extra))
        device = _device(session)

        def attempt(feed: dict[str, Any]) -> None:
            outputs.update(_run(session, feed, device, seconds))

        feed = feed_for(session, inputs, attempt)
        trial = Trial(
            runtime=LibraryInfo.of(session.runtime),
            providers=session.providers,
            device=device,
            generated=feed.generated,
            free_size=feed.free_size,
            inputs={name: _of_input(session, name, value) for name, value in feed.values.items()},
            outputs={n: summarize(value, top=top, labels=labels) for n, value in outputs.items()},
            seconds=seconds,
            values=outputs,
        )

        def located() -> Trial:
            try:
                return replace(trial, nan_origin=explain(session, feed.values, outputs))
            except (ortkit.Error, MemoryError) as error:  # the run stands without it
                return replace(trial, no_nan_origin=str(error) or "There is not enough memory.")

        yield trial, located


def _device(session: ortkit.Session) -> str:
    """The memory of the first provider that has its own."""
    asked = {p.name: p for p in session.options.providers if isinstance(p, ortkit.Provider)}
    for name in session.providers[:-1]:
        provider = asked.get(name) or ortkit.Provider(name)
        place = provider.device or f"{name}:{provider.options.get('device_id', 0)}"
        try:
            return ortkit.Tensor.zeros(1, device=place, runtime=session.runtime).device
        except (ortkit.ProviderError, ortkit.UnsupportedError, ortkit.InputError):
            continue
    return "cpu"


def _run(
    session: ortkit.Session, feed: dict[str, Any], device: str, seconds: dict[str, float]
) -> dict[str, Any]:
    with _timed(seconds, "create_tensors"):
        values = {name: _tensor(session, name, value) for name, value in feed.items()}
    if device == "cpu":
        with _timed(seconds, "run"):
            return session.run(values)
    with session.bind() as binding:
        with _timed(seconds, "upload"):
            binding.bind({n: v.to(device) if _movable(v) else v for n, v in values.items()})
            binding.synchronize()
        with _timed(seconds, "run"):
            results = binding.run()
        with _timed(seconds, "synchronize"):
            binding.synchronize()
        with _timed(seconds, "download"):
            return {n: v.numpy() if isinstance(v, ortkit.Tensor) else v for n, v in results.items()}


def _tensor(session: ortkit.Session, name: str, value: Any) -> Any:
    """Converted ahead of the run, unless the session is to judge it as it is."""
    declared = session.inputs.get(name) or session.initializers.get(name)
    if not isinstance(declared, ortkit.TensorType) or session.options.strict:
        return value
    try:
        return ortkit.Tensor(value, declared.dtype, runtime=session.runtime)
    except ortkit.InputError as error:
        raise ortkit.InputError(f"Input {name!r}: {error}") from error


def _movable(value: Any) -> bool:
    return isinstance(value, ortkit.Tensor) and value.dtype.kind != "O"


def _of_input(session: ortkit.Session, name: str, value: Any) -> Summary:
    """As the model saw it."""
    fed = _tensor(session, name, value)
    return summarize(fed.numpy() if isinstance(fed, ortkit.Tensor) else fed, top=0)


@contextmanager
def _timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[phase] = time.perf_counter() - start
