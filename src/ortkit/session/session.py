"""`Session`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

from ortkit.capi.cdata import address
from ortkit.errors import OptionError, listing
from ortkit.model.source import open_source
from ortkit.options import Optimize, SessionKeywords, SessionOptions, checks
from ortkit.options.run_options import RunOptions, engine_run_options
from ortkit.runtime import Runtime, RuntimeLike, environment_of, runtime_of
from ortkit.session.description import Metadata
from ortkit.session.function import Function
from ortkit.session.loaded import Loaded
from ortkit.session.plan import Plan, chosen_outputs
from ortkit.types import ValueType

_MOST_PLANS = 64


class Session:
    """A loaded model. Any number of threads may run it at once.

    `model` is a path, bytes or any other buffer, a binary file or a ModelProto. The keywords are
    those of `SessionOptions`, and override `options`.
    """

    def __init__(
        self,
        model: Any,
        options: SessionOptions | None = None,
        *,
        runtime: RuntimeLike = None,
        **keywords: Unpack[SessionKeywords],
    ) -> None:
        known = [*SessionOptions.__dataclass_fields__, "runtime", "options"]
        checks.known_keywords("Session()", keywords, known)
        base = SessionOptions() if options is None else options
        merged = checks.instance_of(SessionOptions)("options", base).replace(**keywords)
        source = open_source(model)
        self._loaded = loaded = Loaded(environment_of(runtime), source, merged)
        self._plan = Plan.by_name(loaded, tuple(loaded.description.outputs))
        self._plans: dict[Any, Plan] = {}

    @property
    def inputs(self) -> Mapping[str, ValueType]:
        return self._loaded.description.inputs

    @property
    def outputs(self) -> Mapping[str, ValueType]:
        return self._loaded.description.outputs

    @property
    def initializers(self) -> Mapping[str, ValueType]:
        """The weights that a run may override, by feeding them like inputs."""
        return self._loaded.description.initializers

    @property
    def metadata(self) -> Metadata:
        return self._loaded.description.metadata

    @property
    def options(self) -> SessionOptions:
        return self._loaded.options

    @property
    def runtime(self) -> Runtime:
        return runtime_of(self._loaded.env)

    @property
    def providers(self) -> tuple[str, ...]:
        """The active execution providers, in order of preference."""
        return ("CPUExecutionProvider",)

    @property
    def threads(self) -> int:
        """How many threads an operator may use, the calling one included."""
        return self._loaded.threads

    @property
    def optimize(self) -> Optimize:
        return self.options.optimize

    @property
    def dims(self) -> Mapping[str, int]:
        return self.options.dims

    @property
    def closed(self) -> bool:
        return self._loaded.closed

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        *,
        options: RunOptions | None = None,
    ) -> dict[str, Any]:
        """Run the model. The result has all outputs in the model's order, or those named."""
        plan = self._plan if outputs is None else self._plan_for(outputs)
        if options is None:
            return plan._run(inputs)
        with engine_run_options(self._loaded.env, options) as pointer:
            return plan._run(inputs, address(pointer))

    def function(
        self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> Function:
        """The model as a positional call: the fastest way to run it. None means all, in order."""
        return Function(self._loaded, inputs, outputs)

    @property
    def profiling_start_ns(self) -> int:
        """The clock reading that the times in the trace count from."""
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
        self._loaded.current()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if not hasattr(self, "_loaded"):
            return "<ortkit.Session, not loaded>"
        ports = f"({listing(self.inputs, 4)}) -> {listing(self.outputs, 4)}"
        return f"<ortkit.Session {self._loaded.source.label}: {ports}{', closed' * self.closed}>"

    def _plan_for(self, outputs: Any) -> Plan:
        try:
            return self._plans[tuple(outputs) if type(outputs) is list else outputs]
        except (KeyError, TypeError):
            names = chosen_outputs(self._loaded, outputs)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        return self._plans.get(names) or self._plans.setdefault(
            names, Plan.by_name(self._loaded, names)
        )
