"""`SessionOptions`, and the weights from outside a model that it can hold."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, get_args

import numpy as np

import ortkit.errors  # for annotations by public name, which import nothing until they are read
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit.handle import Handle
from ortkit.options import Options, option, with_hints
from ortkit.providers.catalogue import CPU
from ortkit.runtime import Environment
from ortkit.runtime.cpus import thread_count
from ortkit.runtime.logs import LEVELS, LogLevel
from ortkit.types import Array

Optimize: TypeAlias = Literal["none", "basic", "extended", "layout", "all"]
Policy: TypeAlias = Literal[
    "prefer_cpu",
    "prefer_gpu",
    "prefer_npu",
    "max_performance",
    "max_efficiency",
    "min_overall_power",
]
Spin: TypeAlias = Literal["in_runs", "always", "never"]


@public
class Arrays(FrozenMap[str, Any]):
    """Arrays, or the paths of files that hold them. It compares and prints without numpy's
    elementwise `==`, or the weights themselves."""

    __hash__ = FrozenMap.__hash__

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mapping)
            and self.keys() == other.keys()
            and all(np.array_equal(array, other[name]) for name, array in self.items())
        )

    def __repr__(self) -> str:
        def shown(item: Array | Path) -> object:
            return item if isinstance(item, Path) else f"{item.dtype}{list(item.shape)}"

        return repr({name: shown(item) for name, item in self.items()})


def _arrays(name: str, value: Any) -> Arrays:
    def as_array(subject: str, item: Any) -> Array:
        from ortkit.values import policy

        with policy.naming(subject):
            return policy.to_array(item)

    return Arrays(checks.mapping_of(as_array)(name, value))


def _external_data(name: str, value: Any) -> Path | Arrays | None:
    def as_file(subject: str, item: Any) -> Array | Path:
        if isinstance(item, str | os.PathLike):
            return checks.path(subject, item)
        try:
            return np.frombuffer(item, np.uint8)
        except (TypeError, ValueError, BufferError):
            checks.refuse(subject, "a path, bytes or another contiguous buffer", type(item))

    if isinstance(value, Mapping):
        return Arrays(checks.mapping_of(as_file)(name, value))
    return checks.optional(checks.path)(name, value)


@public
class PrepackedWeights:
    """Lets sessions share the rearranged copies that kernels make of their `initializers`.

    Give one to each session as `prepacked=`. It lives as long as the last of them.
    """

    def __init__(self) -> None:
        self._containers: dict[Environment, Handle] = {}

    def _container(self, env: Environment) -> Handle:
        if env not in self._containers or self._containers[env].inherited:
            pointer = env.api.checked.CreatePrepackedWeightsContainer()
            self._containers[env] = Handle(env.api, pointer, "container of pre-packed weights")
        return self._containers[env]

    def __reduce__(self) -> tuple[object, ...]:
        return PrepackedWeights, ()  # only a cache: it fills again

    def __repr__(self) -> str:
        return "PrepackedWeights()"


_thread_count = checks.optional(thread_count)
_sizes = checks.mapping_of(checks.integer(0, 2**63 - 1))


# These import what they check only when it is given, since every load makes a SessionOptions.


def _providers(
    name: str, value: Any
) -> tuple[ortkit.Provider | ortkit.PythonProvider, ...] | Literal["auto"]:
    if value is None:
        return ()
    from ortkit.providers.provider import as_provider, is_pair

    given = checks.tuple_of(lambda _, each: each)(name, [value] if is_pair(value) else value)
    if len(given) == 1 and isinstance(given[0], str) and given[0].casefold() == "auto":
        return "auto"
    return tuple(each if _is_python_provider(each) else as_provider(each) for each in given)


def _is_python_provider(value: object) -> bool:
    from ortkit.providers.provider import Provider

    if isinstance(value, str | Provider):
        return False
    from ortkit.python_providers.provider import PythonProvider

    if isinstance(value, type) and issubclass(value, PythonProvider):
        checks.refuse("A provider", f"an instance, as in {value.__name__}()", value)
    return isinstance(value, PythonProvider)


def _ops(name: str, value: Any) -> tuple[ortkit.Op | ortkit.NativeOp, ...]:
    if value is None:
        return ()
    from ortkit.ops.declaration import flattened

    return flattened(name, value)


def _thread_hooks(name: str, value: Any) -> ortkit.ThreadHooks:
    from ortkit.runtime.threads import ThreadHooks

    return checks.instance_of(ThreadHooks)(name, value)


def _spin(name: str, value: Any) -> str:
    """A word, or the bool that `ThreadPool` has for it."""
    word = ("always" if value else "never") if isinstance(value, bool | np.bool_) else value
    return checks.one_of(get_args(Spin))(name, word)


def _cache(name: str, value: Any) -> ortkit.Cache | bool | None:
    """True stays True, so that a pickled session uses the cache of whoever opens it."""
    if isinstance(value, bool | None):
        return value or None
    from ortkit.formats.cache_folder import Cache

    return value if isinstance(value, Cache) else Cache(checks.path(name, value))


def _profile_prefix(name: str, value: Any) -> Path | None:
    if value is None or value is False:
        return None
    return checks.path(name, "onnxruntime_profile" if value is True else value)


class SessionKeywords(TypedDict, total=False):
    """What each option accepts. `SessionOptions` says what each means."""

    providers: (
        str
        | ortkit.Provider
        | ortkit.PythonProvider
        | ortkit.Device
        | Sequence[str | ortkit.Provider | ortkit.PythonProvider | ortkit.Device]
        | None
    )
    device_policy: Policy | None
    cpu_fallback: bool
    ops: (
        Iterable[ortkit.Op | ortkit.NativeOp | Iterable[ortkit.Op | ortkit.NativeOp]]
        | ortkit.Op
        | ortkit.NativeOp
        | None
    )
    op_libraries: Iterable[PathLike] | PathLike | None
    built_in_extensions: bool
    threads: int | None
    inter_op_threads: int | None
    parallel: bool
    spin: Spin | bool
    thread_hooks: ortkit.ThreadHooks | None
    optimize: Optimize
    dims: Mapping[str, int] | None
    denoted_dims: Mapping[str, int] | None
    deterministic: bool
    seed: int | None
    extra_outputs: Iterable[str] | str | None
    save_optimized: PathLike | None
    cache: bool | PathLike | ortkit.Cache | None
    strict: bool
    zipmap: bool
    fast_trees: bool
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


@public
@with_hints
@dataclass(frozen=True, init=False, repr=False)
class SessionOptions(Options):
    """Everything that a session is made with, besides its model and its runtime."""

    providers: tuple[ortkit.Provider | ortkit.PythonProvider, ...] | Literal["auto"] = option(
        None, _providers
    )
    """In order of preference; "auto" takes the best that works. The CPU is last unless named."""
    device_policy: Policy | None = option(None, checks.optional(checks.one_of(get_args(Policy))))
    """Let the engine choose among `runtime.devices` instead."""
    cpu_fallback: bool = option(True, checks.flag)
    """Whether nodes that no other provider takes may run on the CPU."""

    ops: tuple[ortkit.Op | ortkit.NativeOp, ...] = option(None, _ops)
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
    spin: Spin = option("in_runs", _spin)
    """When idle workers spin rather than sleep."""
    thread_hooks: ortkit.ThreadHooks | None = option(None, checks.optional(_thread_hooks))
    """Native functions that start and join the session's own workers."""

    optimize: Optimize = option("all", checks.one_of(get_args(Optimize)))
    dims: Mapping[str, int] = option(None, _sizes)
    """Fixed sizes for free dimensions, by name."""
    denoted_dims: Mapping[str, int] = option(None, _sizes)
    """The same by denotation, such as "DATA_BATCH"."""
    deterministic: bool = option(False, checks.flag)
    seed: int | None = option(None, checks.optional(checks.integer(0, 2**64 - 1)))
    """Makes the random nodes draw the same numbers after each load."""
    extra_outputs: tuple[str, ...] = option(None, checks.tuple_of(checks.text))
    """Values inside the model, by name, to return after its own outputs."""
    save_optimized: Path | None = option(None, checks.optional(checks.path))
    """Write the optimised model here; in ORT format if the name ends in `.ort`."""
    cache: ortkit.Cache | bool | None = option(None, _cache)
    """Keep the optimised graph, and load that next time: in the user's cache, or in a folder."""
    strict: bool = option(False, checks.flag)
    """Refuse any input that would need a conversion."""
    zipmap: bool = option(True, checks.flag)
    """False returns the scores that feed a ZipMap, and not its list of dictionaries."""
    fast_trees: bool = option(True, checks.flag)
    """Run tree ensembles on ortkit's own kernel. False leaves them to the engine."""

    arena: bool = option(False, checks.flag)
    """Keep freed CPU memory for later runs."""
    memory_pattern: bool = option(True, checks.flag)
    """Plan one allocation for a whole run, once a shape has been seen."""

    initializers: Mapping[str, Array] = option(None, _arrays)
    """Weights to use in place of the model's own. Sessions given the same array share it."""
    external_initializers: Mapping[str, Array] = option(None, _arrays)
    """The values of weights that the model says are in another file."""
    external_data: Path | Mapping[str, Array | Path] | None = option(None, _external_data)
    """Where the files that the model names are: a folder, or for each name a path or bytes."""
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

    @property
    def _on_cpu_only(self) -> bool:
        if self.device_policy or self.providers == "auto":
            return False
        return all(each.name == CPU.official for each in self.providers)

    @property
    def _on_host(self) -> bool:
        """Whether its only providers are the CPU and those in Python."""
        if self.device_policy or self.providers == "auto":
            return False
        pairs = zip(self.providers, self._in_python, strict=True)
        return all(in_python or each.name == CPU.official for each, in_python in pairs)

    @property
    def _python_before_cpu(self) -> bool:
        """Whether a provider in Python has its pick of the nodes, and is no mere fallback."""
        if self.providers == "auto" or True not in self._in_python:
            return False
        ahead = self.providers[: self._in_python.index(True)]
        return all(each.name != CPU.official for each in ahead)

    @property
    def _in_python(self) -> tuple[bool, ...]:
        """For each of the providers, whether it is written in Python."""
        listed: tuple[Any, ...] = () if self.providers == "auto" else self.providers
        return tuple(_is_python_provider(each) or each._is_reference for each in listed)
