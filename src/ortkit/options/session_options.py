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
from ortkit._base.cpus import thread_count
from ortkit._base.files import PathLike
from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit.handle import Handle
from ortkit.options import Options, option, with_hints
from ortkit.providers.catalogue import CPU
from ortkit.runtime import Environment
from ortkit.runtime.logs import LEVELS, LogLevel
from ortkit.types import Array

Optimize: TypeAlias = Literal["none", "basic", "extended", "layout", "all"]
"""How far the engine optimises a graph. Each level includes those before it."""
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

    Give the same one to each session as `prepacked=`. It lives as long as the last of them.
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
    """Everything that a session is made with, besides its model and its runtime.

    Each field is a keyword, here and of `Session`. The object is frozen, and can be pickled. A bad
    value raises `OptionError`, and an unknown keyword a `TypeError` that suggests the nearest.
    """

    providers: tuple[ortkit.Provider | ortkit.PythonProvider, ...] | Literal["auto"] = option(
        None, _providers
    )
    """Where the model runs, in order of preference. The CPU comes last unless it is named, and only
    a provider in Python may follow it.

    Each is a name, a `Provider`, a `(name, options)` pair, a `Device` or a `PythonProvider`. One
    that does not start raises `ProviderError`. "auto" takes the first that starts of cuda,
    migraphx, rocm, directml, coreml, openvino and webgpu, or else the CPU.
    """
    device_policy: Policy | None = option(None, checks.optional(checks.one_of(get_args(Policy))))
    """Let the engine choose among `Runtime.devices`, in place of `providers`.

    It is "prefer_cpu", "prefer_gpu", "prefer_npu", "max_performance", "max_efficiency" or
    "min_overall_power". With no such device the session runs on the CPU. It needs ONNX Runtime
    1.24.

    The providers of `onnxruntime-gpu` and `onnxruntime-openvino` add nothing to that list, so ask
    for them by name or by "auto".
    """
    cpu_fallback: bool = option(True, checks.flag)
    """Whether nodes that no other provider takes may run on the CPU. With False such a load raises
    `ProviderError`, which needs ONNX Runtime 1.16."""

    ops: tuple[ortkit.Op | ortkit.NativeOp, ...] = option(None, _ops)
    """Custom operators for this session only: what `op` declared, `NativeOp`s, or collections of
    them such as `ortkit.contrib.OPS`."""
    op_libraries: tuple[Path, ...] = option(None, checks.tuple_of(checks.path))
    """The paths of native libraries of operators, which export `RegisterCustomOps`."""
    built_in_extensions: bool = option(False, checks.flag)
    """Use the operators of onnxruntime-extensions, in a library that was built with them. Any other
    library raises `UnsupportedError`, and only that is tested."""

    threads: int | None = option(None, _thread_count)
    """How many threads share the work of one operator, up to 1,024. None takes as many as the
    affinity mask and the cgroup quota allow, or the runtime's shared pool if it has one."""
    inter_op_threads: int | None = option(None, _thread_count)
    """How many threads run different operators at once. It applies only with `parallel`."""
    parallel: bool = option(False, checks.flag)
    """Run independent branches of the graph at the same time. It does not go with `ops`."""
    spin: Spin = option("in_runs", _spin)
    """When idle workers spin rather than sleep, which answers sooner but uses CPU time: "in_runs",
    "always" (or True) or "never" (or False).

    "always" is what the official package does, and "never" suits a crowded machine. Before ONNX
    Runtime 1.16 the default acts as "never".
    """
    thread_hooks: ortkit.ThreadHooks | None = option(None, checks.optional(_thread_hooks))
    """Native functions that start and join the session's own workers."""

    optimize: Optimize = option("all", checks.one_of(get_args(Optimize)))
    """How far the engine optimises the graph as it loads: "none", "basic", "extended", "layout" or
    "all". "layout" needs ONNX Runtime 1.23."""
    dims: Mapping[str, int] = option(None, _sizes)
    """Fixed sizes for free dimensions, by name, as in `{"batch": 1}`. The engine can then optimise
    more, and refuses other sizes. A name that the model lacks is an error."""
    denoted_dims: Mapping[str, int] = option(None, _sizes)
    """Fixed sizes for free dimensions, by their denotation, such as "DATA_BATCH"."""
    deterministic: bool = option(False, checks.flag)
    """Prefer kernels that give the same result each time. It needs ONNX Runtime 1.17."""
    seed: int | None = option(None, checks.optional(checks.integer(0, 2**64 - 1)))
    """Make the random nodes draw the same series of numbers after each load; 0 to 2**64 - 1.

    - It covers `RandomNormal`, `RandomUniform`, their `Like` forms, `Bernoulli`, `Multinomial` and
      the dropouts, in subgraphs and functions too. A node with a `seed` attribute keeps its own.
      Microsoft's `Sampling` takes its seed as an input.
    - Each run still draws new numbers, and no two nodes share theirs. The numbers depend on the
      provider and on the library's build.
    - An opened pickle, and a forked child that loads the model again, start the series again. Give
      workers different seeds if they must draw different numbers.
    - The seeds are written into the nodes, so `save_optimized` and `compile_model` keep them. An
      ORT-format model cannot be edited: if it has a random node, this raises `OptionError`.
    """
    extra_outputs: tuple[str, ...] = option(None, checks.tuple_of(checks.text))
    """The names of values inside the model, to return after its own outputs.

    Any value of the main graph will do, but not one in a subgraph, a function or an ORT-format
    model. The engine no longer fuses such a value away, so the run may be slower and round
    differently. `save_optimized` and `compile_model` keep the new outputs. With external data it
    needs ONNX Runtime 1.18.
    """
    save_optimized: Path | None = option(None, checks.optional(checks.path))
    """Write the optimised model to this path; in ORT format if the name ends in `.ort`.

    Above the level "extended" the file suits only this kind of CPU. A link is written through,
    unless it leads to the model itself or the model has files beside it. In another folder, the
    external weights that the model still needs are copied to a file named by its contents, such as
    `saved.1f0c93a7be5d2c48.data`. Beside the original, it uses the original's files.
    """
    cache: ortkit.Cache | bool | None = option(None, _cache)
    """Keep the optimised graph, and load that next time. True uses the user's cache; a folder or a
    `Cache` names another."""
    strict: bool = option(False, checks.flag)
    """Refuse any input that would need a conversion or a copy, such as a list or an array of
    another dtype, and inputs that disagree on the size of a named dimension. Strings and
    dictionaries are always converted."""
    zipmap: bool = option(True, checks.flag)
    """With False, a classifier's ZipMap output is one array of scores, in place of a list of
    dictionaries. `Session.labels` has the class of each column.

    False raises `OptionError` for an `.ort` file, a model with external data or a `Graph`, and for
    a ZipMap that lies in a subgraph or feeds another node.

    Such a node, and any with `save_optimized`, is left to the engine: its dictionaries are read
    several times more slowly than in the official package, and `labels` has no entry for it.
    """
    fast_trees: bool = option(True, checks.flag)
    """Run tree ensembles on ortkit's own kernel. False leaves them to the engine.

    An ensemble also stays with the engine, and the `ortkit` logger says why as INFO, if:

    - the runtime is older than 1.17, or ortkit was built without a compiler;
    - the model is in ORT format, or the node is in a function or an `ortkit.Graph`;
    - the session flushes denormals, or has ops of its own for `ai.onnx.ml`;
    - the model names a file of a provider's compiled code, or `ep.context_enable` is to write one;
    - it has `PROBIT` or a large set of categories, and the processor is not x86-64. On Arm the
      engine rounds the first differently, and takes NaN for 0 in the second;
    - it has a few trees over very many features, since the kernel looks at every feature in use;
    - anything about the node is unusual or damaged.

    In a placement or a profile, the kernel's op starts with `OrtkitTreeEnsemble`. `save_optimized`
    loads such a model twice, so that the file is ordinary ONNX.
    """

    arena: bool = option(False, checks.flag)
    """Use the engine's CPU arena, which keeps freed memory for later runs. Outputs are then copied
    out of it."""
    memory_pattern: bool = option(True, checks.flag)
    """Plan one allocation for a whole run, once a shape has been seen."""

    initializers: Mapping[str, Array] = option(None, _arrays)
    """Arrays that replace the model's weights of those names.

    An array that fits is used in place, so sessions given the same one share it: do not change it
    afterwards. A `Graph` takes its weights itself. Replacing a weight that is in another file needs
    ONNX Runtime 1.12.
    """
    external_initializers: Mapping[str, Array] = option(None, _arrays)
    """Arrays for weights that the model says are in another file. The engine copies them. It needs
    ONNX Runtime 1.12."""
    external_data: Path | Mapping[str, Array | Path] | None = option(None, _external_data)
    """Where the model's other files are: a folder, or a path or bytes for every name in the model.

    By default they are in the model's own folder, so a model given as bytes needs this option. A
    name must be relative. With links followed, its file must lie in that folder, in the blobs of
    the Hugging Face cache if the folder is a snapshot there, or beside the model's real file if the
    folder has a link to that. Any other raises `FailError`, unless it is given here by name. It
    needs ONNX Runtime 1.18.
    """
    prepacked: PrepackedWeights | None = option(
        None, checks.optional(checks.instance_of(PrepackedWeights))
    )
    """Sessions given the same `PrepackedWeights` also share the rearranged copies that kernels make
    of their `initializers`."""

    profile: Path | None = option(None, _profile_prefix)
    """Trace each run. It is True, or the start of the trace file's path. `Session.end_profiling`
    writes the file."""
    log_id: str = option("", checks.text)
    """A name that this session's log records carry as their `log_id`."""
    log_level: LogLevel | None = option(None, checks.optional(checks.one_of(LEVELS)))
    """The least severe log records that this session makes. None takes the runtime's level."""
    log_verbosity: int = option(0, checks.integer(0, 2**31 - 1))
    """How much detail the "verbose" level gives, from 0 up."""
    config: Mapping[str, str] = option(None, checks.mapping_of(checks.config_value))
    """The engine's own configuration keys. They win over those that other options set, and the
    engine ignores one that it does not know."""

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
