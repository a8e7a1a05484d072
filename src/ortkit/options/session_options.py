"""`SessionOptions`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, get_args

from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit.ops import NativeOp, Op, registration
from ortkit.options import weights
from ortkit.options.base import Options, option
from ortkit.options.cache import Cache, check_cache
from ortkit.options.weights import PrepackedWeights
from ortkit.providers.choosing import Policy
from ortkit.providers.provider import Provider, as_provider, is_pair
from ortkit.runtime.devices import Device
from ortkit.runtime.environment import MOST_THREADS
from ortkit.runtime.hooks import ThreadHooks
from ortkit.runtime.logs import LEVELS, LogLevel
from ortkit.types import Array

Optimize: TypeAlias = Literal["none", "basic", "extended", "layout", "all"]
Spin: TypeAlias = Literal["in_runs", "always", "never"]

_thread_count = checks.optional(checks.integer(1, MOST_THREADS))
_sizes = checks.mapping_of(checks.integer(0, 2**63 - 1))


def _providers(name: str, value: Any) -> tuple[Provider, ...] | Literal["auto"]:
    given = checks.tuple_of(lambda _, each: each)(name, [value] if is_pair(value) else value)
    if len(given) == 1 and isinstance(given[0], str) and given[0].casefold() == "auto":
        return "auto"
    return tuple(as_provider(each) for each in given)


def _profile_prefix(name: str, value: Any) -> Path | None:
    if value is None or value is False:
        return None
    return checks.path(name, "onnxruntime_profile" if value is True else value)


class SessionKeywords(TypedDict, total=False):
    """What each option accepts. `SessionOptions` says what each means."""

    providers: str | Provider | Device | Sequence[str | Provider | Device] | None
    device_policy: Policy | None
    cpu_fallback: bool
    ops: Iterable[Op | NativeOp | Iterable[Op | NativeOp]] | Op | NativeOp | None
    op_libraries: Iterable[PathLike] | PathLike | None
    built_in_extensions: bool
    threads: int | None
    inter_op_threads: int | None
    parallel: bool
    spin: Spin
    thread_hooks: ThreadHooks | None
    optimize: Optimize
    dims: Mapping[str, int] | None
    denoted_dims: Mapping[str, int] | None
    deterministic: bool
    save_optimized: PathLike | None
    cache: bool | PathLike | Cache | None
    strict: bool
    zipmap: bool
    arena: bool
    memory_pattern: bool
    initializers: Mapping[str, Any] | None
    external_initializers: Mapping[str, Any] | None
    external_data: PathLike | Mapping[str, Any] | None
    prepacked: PrepackedWeights | None
    profile: bool | PathLike | None
    log_id: str
    log_level: LogLevel | None
    log_verbosity: int
    config: Mapping[str, str | int | float] | None


@dataclass(frozen=True, init=False, repr=False)
class SessionOptions(Options):
    """Everything that a session is made with, besides its model and its runtime."""

    providers: tuple[Provider, ...] | Literal["auto"] = option(None, _providers)
    """In order of preference; "auto" takes the best that works. The CPU always comes last."""
    device_policy: Policy | None = option(None, checks.optional(checks.one_of(get_args(Policy))))
    """Let the engine choose among `runtime.devices` instead."""
    cpu_fallback: bool = option(True, checks.flag)
    """Whether nodes that no other provider takes may run on the CPU."""

    ops: tuple[Op | NativeOp, ...] = option(None, registration.flattened)
    """Custom operators, for this session only."""
    op_libraries: tuple[Path, ...] = option(None, checks.tuple_of(checks.path))
    """Shared libraries that export `RegisterCustomOps`."""
    built_in_extensions: bool = option(False, checks.flag)
    """The operators of onnxruntime-extensions, in a library that was built with them."""

    threads: int | None = option(None, _thread_count)
    """Inside one operator. None follows the affinity mask and the cgroup quota, or takes the
    runtime's shared pool if it has one."""
    inter_op_threads: int | None = option(None, _thread_count)
    """Across operators, with `parallel`."""
    parallel: bool = option(False, checks.flag)
    """Run independent branches of the graph at the same time."""
    spin: Spin = option("in_runs", checks.one_of(get_args(Spin)))
    """When idle workers spin rather than sleep."""
    thread_hooks: ThreadHooks | None = option(
        None, checks.optional(checks.instance_of(ThreadHooks))
    )
    """Native functions that start and join the session's own workers."""

    optimize: Optimize = option("all", checks.one_of(get_args(Optimize)))
    dims: Mapping[str, int] = option(None, _sizes)
    """Fixed sizes for free dimensions, by name."""
    denoted_dims: Mapping[str, int] = option(None, _sizes)
    """The same by denotation, such as "DATA_BATCH"."""
    deterministic: bool = option(False, checks.flag)
    save_optimized: Path | None = option(None, checks.optional(checks.path))
    """Write the optimised model here; in ORT format if the name ends in `.ort`."""
    cache: Cache | bool | None = option(None, check_cache)
    """Keep the optimised graph, and load that next time: in the user's cache, or in a folder."""
    strict: bool = option(False, checks.flag)
    """Refuse any input that would need a conversion."""
    zipmap: bool = option(True, checks.flag)
    """False returns the scores that feed a ZipMap, and not its list of dictionaries."""

    arena: bool = option(False, checks.flag)
    """Keep freed CPU memory for later runs."""
    memory_pattern: bool = option(True, checks.flag)
    """Plan one allocation for a whole run, once a shape has been seen."""

    initializers: Mapping[str, Array] = option(None, weights.check_arrays)
    """Weights to use in place of the model's own. Sessions given the same array share it."""
    external_initializers: Mapping[str, Array] = option(None, weights.check_arrays)
    """The values of weights that the model says are in another file."""
    external_data: Path | Mapping[str, Array] | None = option(None, weights.check_external_data)
    """Where the files that the model names are: a folder, or their contents by name."""
    prepacked: PrepackedWeights | None = option(
        None, checks.optional(checks.instance_of(PrepackedWeights))
    )

    profile: Path | None = option(None, _profile_prefix)
    """Trace each run into a file whose name starts so. `Session.end_profiling` completes it."""
    log_id: str = option("", checks.text)
    log_level: LogLevel | None = option(None, checks.optional(checks.one_of(LEVELS)))
    log_verbosity: int = option(0, checks.integer(0, 2**31 - 1))
    config: Mapping[str, str] = option(None, checks.mapping_of(checks.config_value))
    """The engine's own keys. They win over those that other options set."""

    def __init__(self, **keywords: Unpack[SessionKeywords]) -> None:
        super().__init__(**keywords)
