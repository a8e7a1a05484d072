"""`RunOptions` and `LoraAdapter`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack

from ortkit._base import checks
from ortkit._base.pickles import check_format, public
from ortkit._base.wording import quoted
from ortkit.capi.cdata import NULL, encode
from ortkit.errors import NoSuchFileError, OptionError
from ortkit.handle import Handle, Resource
from ortkit.options import FORMAT, Options, option, with_hints
from ortkit.runtime import Environment, RuntimeLike, environment_of, logs
from ortkit.runtime.logs import LogLevel


@public
class LoraAdapter(Resource):
    """The weights of an `.onnx_adapter` file, from its path or its bytes.

    Give it to a run as `RunOptions(adapters=...)`. It needs ONNX Runtime 1.20.
    """

    def __init__(self, adapter: Any, *, runtime: RuntimeLike = None) -> None:
        self._env = env = environment_of(runtime)
        env.api.require(20, "A LoRA adapter")
        if isinstance(adapter, str | os.PathLike):
            if not os.path.isfile(adapter):
                raise NoSuchFileError(f"There is no adapter file {quoted(adapter)}.")
            # Read here: the engine would map the file, and crash if it were later cut short.
            adapter = Path(adapter).read_bytes()
        self._data = bytes(memoryview(adapter))
        pointer = env.api.checked.CreateLoraAdapterFromArray(self._data, len(self._data), NULL)
        self._handle = Handle(env.api, pointer, "adapter")

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_if_closed()
        path = str(self._env.api.library_path)
        return {"format": FORMAT, "data": self._data, "runtime": path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"], FORMAT, "This adapter")
        path = state["runtime"]
        LoraAdapter.__init__(self, state["data"], runtime=path if os.path.exists(path) else None)

    def __repr__(self) -> str:
        return f"<ortkit.LoraAdapter of {len(self._data):,} bytes>"


class RunKeywords(TypedDict, total=False):
    tag: str
    log_level: LogLevel | None
    log_verbosity: int
    config: Mapping[str, str | int | float] | None
    adapters: LoraAdapter | Iterable[LoraAdapter]


@public
@with_hints
@dataclass(frozen=True, init=False, repr=False)
class RunOptions(Options):
    """Settings for single runs, given as `options=`. Each field is a keyword.

    One object may serve any number of runs, also at once. Reuse it: the engine's options are then
    set up only once.
    """

    tag: str = option("", checks.text)
    """A name for the run, which appears in the `log_id` of its log records."""
    log_level: LogLevel | None = option(None, checks.optional(checks.one_of(logs.LEVELS)))
    """The least severe log records that the run makes. None takes the session's level."""
    log_verbosity: int = option(0, checks.integer(0, 2**31 - 1))
    """How much detail the "verbose" level gives, from 0 up."""
    config: Mapping[str, str] = option(None, checks.mapping_of(checks.config_value))
    """The engine's own keys for a run, such as "gpu_graph_id"."""
    adapters: tuple[LoraAdapter, ...] = option((), checks.tuple_of(checks.instance_of(LoraAdapter)))
    """One or more `LoraAdapter`s, which feed the model's overridable initializers."""

    def __init__(self, **keywords: Unpack[RunKeywords]) -> None:
        super().__init__(**keywords)


def engine_run_options(env: Environment, options: RunOptions | None) -> Handle:
    """An `OrtRunOptions` for one run: its stop flag, once set, would stop any other too."""
    checked = env.api.checked
    if options is None:
        return Handle(env.api, checked.CreateRunOptions(), "run")
    adapters = checks.instance_of(RunOptions)("options", options).adapters
    if any(adapter._env is not env for adapter in adapters):
        raise OptionError("The adapter was loaded by another runtime than the session.")
    parents = [adapter._handle for adapter in adapters]
    handle = Handle(env.api, checked.CreateRunOptions(), "run", parents=parents)
    with handle as pointer:
        checked.RunOptionsSetRunTag(pointer, encode(options.tag))
        checked.RunOptionsSetRunLogVerbosityLevel(pointer, options.log_verbosity)
        if options.log_level:
            checked.RunOptionsSetRunLogSeverityLevel(pointer, logs.severity(options.log_level))
        for key, value in options.config.items():
            checked.AddRunConfigEntry(pointer, encode(key), encode(value))
        for adapter in parents:
            checked.RunOptionsAddActiveLoraAdapter(pointer, adapter.pointer)
    return handle
