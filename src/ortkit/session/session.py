"""`Session`. Each way to run it but `run` is imported when it is first used."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from inspect import Signature
from pathlib import Path
from typing import Any, Self, Unpack

import ortkit.errors  # for annotations by public name, which import nothing until they are read
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.pickles import public
from ortkit._base.signatures import LazySignature
from ortkit._base.wording import listing, quoted, redirecting
from ortkit.errors import Error, OptionError
from ortkit.loading.description import Metadata, Placement, read_placement
from ortkit.loading.source import open_source
from ortkit.options.session_options import Optimize, SessionKeywords, SessionOptions
from ortkit.providers.catalogue import CPU
from ortkit.runtime import Runtime, RuntimeLike, environment_of, runtime_of
from ortkit.session.cancellation import CancelToken, check_timeout, controlled
from ortkit.session.loaded import Loaded
from ortkit.session.names import MOST_PLANS, chosen_outputs
from ortkit.session.plan import Plan
from ortkit.types import ValueType

_WINDOW_IN_BATCHES = 32


def _new_plan(loaded: Loaded, outputs: Sequence[str]) -> Plan:
    if not loaded.session.replays:
        return Plan.by_name(loaded, outputs)
    from ortkit.session.replay import ReplayingPlan

    return ReplayingPlan.by_name(loaded, outputs)


def _run_sharing(
    plan: Plan, shared: Mapping[str, Any], feed: dict[str, Any], options: int = 0
) -> dict[str, Any]:
    return plan._run({**feed, **shared}, options)


def _signature(kind: type[Session]) -> Signature | None:
    """With each option spelled out, which is how a notebook completes them."""
    from ortkit.session.display import with_options

    return with_options(Session.__init__) if kind.__init__ is Session.__init__ else None


@public
@redirecting(
    get_inputs="session.inputs",
    get_outputs="session.outputs",
    get_overridable_initializers="session.initializers",
    get_modelmeta="session.metadata",
    get_session_options="session.options",
    get_providers="session.providers",
    get_provider_options="session.options.providers",
    get_provider_graph_assignment_info="session.placement",
    get_profiling_start_time_ns="session.profiling_start_ns",
    set_providers="a new Session with providers=",
    io_binding="session.bind()",
    run_with_iobinding="session.bind(...).run()",
    run_with_ort_values="session.run(), which takes an ortkit.Tensor too",
)
class Session:
    """A loaded model. Any number of threads may run it at once.

    - `model` is a path, an hf:// address, bytes or any other buffer, a binary file, a ModelProto or
      a `Graph`.
    - Every field of `SessionOptions` is a keyword here, and wins over `options`.
    - `runtime` chooses the library, as for `load_runtime`.
    - `tuning` is a file that `ortkit tune` wrote. Options given here win over it.

    A text model needs the locale `en_US.UTF-8`, which most containers lack. There its nodes get
    `C.UTF-8`, which changes case alike; a model saved from that session keeps it.
    """

    __signature__ = LazySignature(of_class=_signature)

    def __init__(
        self,
        model: Any,
        options: SessionOptions | None = None,
        *,
        runtime: RuntimeLike = None,
        tuning: PathLike | None = None,
        **keywords: Unpack[SessionKeywords],
    ) -> None:
        known = [*SessionOptions.__dataclass_fields__, "runtime", "options", "tuning"]
        checks.known_keywords("Session()", keywords, known)
        base = SessionOptions() if options is None else options
        merged = checks.instance_of(SessionOptions)("options", base).replace(**keywords)
        source, env = open_source(model), environment_of(runtime)
        if tuning is not None:
            from ortkit.options.tuning import with_tuning

            with source.view() as data:
                merged = with_tuning(merged, tuning, data, runtime_of(env))
        try:
            self._adopt(Loaded(env, source, merged))
        except Error as error:
            if tuning is not None:
                error.add_note(f"The options include those of the tuning file {quoted(tuning)}.")
            raise

    def _adopt(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._plan = _new_plan(loaded, tuple(loaded.description.outputs))
        self._plans: dict[Any, Plan] = {}

    @property
    def inputs(self) -> Mapping[str, ValueType]:
        """The type of each input, by name, in the model's order."""
        return self._loaded.description.inputs

    @property
    def outputs(self) -> Mapping[str, ValueType]:
        """The type of each output, by name, in the model's order."""
        return self._loaded.description.outputs

    @property
    def initializers(self) -> Mapping[str, ValueType]:
        """The weights that a run may override, by feeding them like inputs."""
        return self._loaded.description.initializers

    @property
    def labels(self) -> Mapping[str, tuple[int, ...] | tuple[str, ...]]:
        """For each ZipMap output: the class of each column that `zipmap=False` returns."""
        return self._loaded.description.labels

    @property
    def metadata(self) -> Metadata:
        """What the model's author wrote about it."""
        return self._loaded.description.metadata

    @property
    def options(self) -> SessionOptions:
        """The options that it was loaded with."""
        return self._loaded.options

    @property
    def runtime(self) -> Runtime:
        """The ONNX Runtime library that runs it."""
        return runtime_of(self._loaded.env)

    @property
    def providers(self) -> tuple[str, ...]:
        """The active execution providers, in order of preference."""
        chosen = self._loaded.session.providers
        if self.options.device_policy:
            chosen = tuple(n.provider for n in self.placement if n.provider != CPU.official)
        return tuple(dict.fromkeys([*chosen, CPU.official]))

    @property
    def placement(self) -> tuple[Placement, ...]:
        """Which provider runs each node. It needs ONNX Runtime 1.24.

        The nodes are those from before each provider's own fusions. The list is empty for an
        ORT-format model.
        """
        self._loaded.env.api.require(24, "Session.placement")
        with self._loaded.current() as session:
            return tuple(read_placement(self._loaded.env, session))

    @property
    def threads(self) -> int:
        """How many threads an operator may use, the calling one included."""
        return self._loaded.threads

    @property
    def optimize(self) -> Optimize:
        """The level to which the graph was optimised."""
        return self.options.optimize

    @property
    def dims(self) -> Mapping[str, int]:
        """The sizes that the `dims` option fixed, by name."""
        return self.options.dims

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._loaded.closed

    def run(
        self,
        inputs: Mapping[str, Any] | Any,
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: ortkit.RunOptions | None = None,
    ) -> dict[str, Any]:
        """Run the model, and return its outputs by name: all of them, or those in `outputs`.

        `inputs` is a dictionary by name, or a pandas, Polars or Arrow table of rows. A value that
        fits its input is not copied. Any other is converted if that changes nothing but a float's
        rounding, and otherwise raises `InputError`.

        `timeout` (in seconds), `cancel` and Ctrl-C stop the run before its next node. Only an
        optional output can be None: if any other is left unwritten, the run raises `FailError`.

        As the value of one input, a column of lists gives a row for each list, a categorical column
        its values, and `bytes` one string or the items of a uint8 tensor. Memory that is strided,
        byte-swapped or unaligned is copied into order.

        Inputs that disagree on a named dimension are refused only with `strict`, since exporters
        also give one name to sizes that differ. `?`, `-1`, `None`, and a name with two sizes in one
        input, bind nothing.

        If no input starts with the batch, as in `[time, batch]`, and a pandas frame has only the
        inputs' columns, this warns and takes each column as a whole input.
        """
        plan = self._plan if outputs is None else self._plan_for(outputs)
        if timeout is None and cancel is None and options is None:
            return plan._run(inputs)
        with controlled(self._loaded, options, timeout, cancel) as run_options:
            return plan._run(inputs, run_options)

    def run_one(
        self,
        row: Any,
        outputs: Sequence[str] | None = None,
        *,
        pad: Mapping[str, Any] | None = None,
        shared: Mapping[str, Any] | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: ortkit.RunOptions | None = None,
    ) -> dict[str, Any]:
        """Run one example, given without the batch axis. The outputs have none either.

        `row` is a dictionary, or the bare value if the model needs one input. `pad`, `shared` and
        `columns` are as for `map`, and the other keywords as for `run`.
        """
        plan = self._plan if outputs is None else self._plan_for(outputs)
        batches = plan._rows(pad, shared, columns)
        run = plan._run if not shared else partial(_run_sharing, plan, shared)
        if timeout is None and cancel is None and options is None:
            return batches.run_one(row, run)
        with controlled(self._loaded, options, timeout, cancel) as run_options:
            return batches.run_one(row, lambda feed: run(feed, run_options))

    async def run_async(
        self,
        inputs: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: ortkit.RunOptions | None = None,
    ) -> dict[str, Any]:
        """Await a `run`, which happens on one of ortkit's threads. Cancelling the task stops it.

        All sessions share those threads: four more than there are cores, and 32 at most. `timeout`
        includes the wait for one.
        """
        from ortkit.session.aio import run_off_the_loop

        feed = inputs.copy() if type(inputs) is dict else self._plan._as_dict(inputs)

        def run(loaded: Loaded, token: CancelToken) -> dict[str, Any]:
            with controlled(loaded, options, None, token) as run_options:
                return self._plan_on(loaded, outputs)._run(feed, run_options)

        return await run_off_the_loop(self._loaded, run, timeout, cancel)

    def function(
        self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> ortkit.Function:
        """Return the model as a call with positional arguments: the fastest way to run it.

        `inputs` and `outputs` choose the names and their order. By default they are all of the
        model's, in its order.
        """
        from ortkit.session.function import Function

        return Function(self._loaded, inputs, outputs)

    def map(
        self,
        rows: Iterable[Any],
        batch_size: int | None = None,
        *,
        outputs: Sequence[str] | None = None,
        pad: Mapping[str, Any] | None = None,
        window: int | None = None,
        shared: Mapping[str, Any] | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        timeout: float | None = None,
        options: ortkit.RunOptions | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Run single examples in batches, and lazily yield each one's outputs, in order.

        - `rows` is a table, or an iterable of what `run_one` takes. It may be endless.
        - `batch_size` is the most rows in a run, 32 by default. A size that the model fixes wins.
        - `pad` gives the value to fill each input of varying size with, and outputs are trimmed
          again. Without it, only rows of the same shape share a batch.
        - `window` is how many rows are read ahead and grouped by size: by default one batch, or 32
          batches with `pad`.
        - `shared` holds the inputs that have no batch axis. They go to every batch as they are.
        - `columns` names the fields of a row that make up an input, in order.
        - `outputs`, `timeout` and `options` are those of `run`, for each batch.

        Rows are copied, so a buffer may be reused. Padding goes at the end of each axis, and a
        batch of fixed size is filled with copies of its last row. Closing or dropping the iterator
        cancels its run, and a forked child that continues it gets `ClosedError`.
        """
        from ortkit.options.run_options import RunOptions
        from ortkit.session.batches import Batches
        from ortkit.session.map import map_rows, prepared_rows

        count = checks.optional(checks.integer(1, 2**31))
        checks.optional(checks.instance_of(RunOptions))("options", options)
        check_timeout(timeout)
        self._loaded.refuse_if_closed()
        asked, names = count("batch_size", batch_size), chosen_outputs(self._loaded, outputs)
        batches = Batches(self._loaded, pad, shared, columns)
        size = batches.fixed or asked or 32
        reach = count("window", window) or size * (_WINDOW_IN_BATCHES if pad else 1)

        def run(feed: dict[str, Any], token: CancelToken) -> dict[str, Any]:
            return self.run(feed, names, timeout=timeout, cancel=token, options=options)

        return map_rows(run, batches, prepared_rows(batches, rows), size, reach)

    def batcher(
        self,
        *,
        max_batch: int = 64,
        max_queue: int = 1024,
        outputs: Sequence[str] | None = None,
        pad: Mapping[str, Any] | None = None,
        shared: Mapping[str, Any] | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        options: ortkit.RunOptions | None = None,
        counters: ortkit.Counters | None = None,
    ) -> ortkit.Batcher:
        """Make a `Batcher`, which runs the examples of concurrent callers together.

        A batch has up to `max_batch` of them, and at most `max_queue` may wait. `counters` counts
        the calls. The other keywords are those of `map`.
        """
        from ortkit.session.batcher import Batcher
        from ortkit.session.requests import Settings

        settings = Settings(max_batch, max_queue, outputs, pad, shared, columns, options, counters)
        return Batcher(self._loaded, self._plan_on, settings)

    def bind(
        self,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        *,
        in_place: bool = False,
    ) -> ortkit.Binding:
        """Fix inputs and outputs for repeated runs. An output goes to a device or a buffer.

        With `in_place`, a buffer that is both an input and an output is updated with no copy
        where the graph allows it. A run that fails may then have changed it.

        Such a buffer must be exactly one input, and a layer's keys and values must both be shared.
        """
        from ortkit.session.binding import Binding

        return Binding(self._loaded, in_place).bind(inputs, outputs)

    def stateful(
        self,
        feedback: Mapping[str, str] | None = None,
        initial: Mapping[str, Any] | None = None,
        *,
        shared: Mapping[str, Any] | None = None,
        dims: Mapping[str, int] | None = None,
        in_place: bool = False,
        capacity: int | None = None,
    ) -> ortkit.Stateful:
        """Start a stream of steps, in which some outputs of each step are inputs of the next.

        - `feedback` maps each such state input to the output that feeds it. By default, each
          `past_key_values.*` is fed by its `present.*`.
        - `initial` gives the first state. What it leaves out starts as zeros, with the sizes in
          `dims`, and a key-value cache starts empty.
        - `shared` inputs go to every step.
        - With `in_place` each state keeps its shape, and is updated with no copy where the graph
          allows it. `capacity` is how many tokens a cache then has room for.

        A shorter cache, as `initial` or as `state`, is padded to the capacity, which by default is
        the length of `initial`. An encoder's cache is not paired by default.
        """
        if checks.flag("in_place", in_place):
            from ortkit.session.stateful_in_place import InPlace

            return InPlace(self._loaded, feedback, initial, shared, dims, capacity)
        if capacity is not None:
            raise OptionError("capacity= needs in_place=True. Any other cache grows as it must.")
        from ortkit.session.stateful import Stateful

        return Stateful(self._loaded, feedback, initial, shared, dims)

    def allocator(self, info: ortkit.MemoryInfo | None = None) -> ortkit.Allocator:
        """The allocator that this session uses for a kind of memory; by default, the host's.

        The model stays loaded until the allocator, its tensors and their views are gone.
        """
        from ortkit.runtime.memory import session_allocator

        return session_allocator(self._loaded.env, self._loaded.current(), info)

    @property
    def profiling_start_ns(self) -> int:
        """The clock reading, in nanoseconds, that the times in a profile's trace count from."""
        with self._loaded.current() as session:
            return int(self._loaded.env.api.checked.SessionGetProfilingStartTimeNs(session))

    def end_profiling(self) -> Path:
        """Complete the trace, in Chrome's format, and return its file. Tracing ends here."""
        if self.options.profile is None:
            raise OptionError("This session is not profiling: load it with profile=True.")
        return self._loaded.end_profiling()

    def close(self) -> None:
        """Free the model, once the runs under way have ended. Their outputs stay valid."""
        self._loaded.close()

    def __enter__(self) -> Self:
        self._loaded.refuse_if_closed()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        from ortkit.session.pickles import stored

        state: Any = object.__getstate__(self)  # a pair, if a subclass has filled slots
        every = state[0] | state[1] if isinstance(state, tuple) else state
        added = {k: v for k, v in every.items() if k not in ("_loaded", "_plan", "_plans")}
        return stored(self._loaded) | ({"attributes": added} if added else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        from ortkit.session.pickles import restored

        self._adopt(restored(state))
        for name, value in state.get("attributes", {}).items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        if not hasattr(self, "_loaded"):
            return "<ortkit.Session, not loaded>"
        ports = f"({listing(self.inputs, 4)}) -> {listing(self.outputs, 4)}"
        return f"<ortkit.Session {self._loaded.label}: {ports}{', closed' * self.closed}>"

    def _repr_html_(self) -> str:
        from ortkit._base.display import as_html
        from ortkit.session.display import sections

        running = {"state": "closed"}
        if not self.closed:
            running = {"providers": ", ".join(self.providers), "threads": str(self.threads)}
        return as_html(sections(self._loaded, {"runtime": self.runtime.version, **running}))

    def _plan_on(self, loaded: Loaded, outputs: Any) -> Plan:
        """For a call with an `Admission`, which may have to run on a stand-in."""
        if loaded is not self._loaded:
            return _new_plan(loaded, chosen_outputs(loaded, outputs))
        return self._plan if outputs is None else self._plan_for(outputs)

    def _plan_for(self, outputs: Any) -> Plan:
        try:
            return self._plans[tuple(outputs) if type(outputs) is list else outputs]
        except (KeyError, TypeError):
            names = chosen_outputs(self._loaded, outputs)
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        return self._plans.get(names) or self._plans.setdefault(
            names, _new_plan(self._loaded, names)
        )
