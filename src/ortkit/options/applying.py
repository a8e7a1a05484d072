"""Turn `SessionOptions` into the engine's `OrtSessionOptions`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ortkit._base.wording import listing, suggestion
from ortkit.capi.cdata import CData, c_path, encode
from ortkit.capi.generated.enums import ExecutionMode, GraphOptimizationLevel
from ortkit.errors import Error, OptionError, UnsupportedError
from ortkit.handle import Handle
from ortkit.ops.kernel import Failures
from ortkit.options.session_options import Optimize, SessionOptions
from ortkit.providers import choosing, routes
from ortkit.providers.catalogue import CPU
from ortkit.providers.routes import Added
from ortkit.runtime import Environment, logs
from ortkit.runtime.cpus import default_threads
from ortkit.runtime.hooks import hook_pointers
from ortkit.types import TensorType, ValueType

_LEVELS: dict[Optimize, GraphOptimizationLevel] = {
    "none": GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "layout": GraphOptimizationLevel.ORT_ENABLE_LAYOUT,
    "all": GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def optimization_level(env: Environment, optimize: Optimize) -> GraphOptimizationLevel:
    if optimize == "layout":
        env.api.require(23, "optimize='layout'")
    return _LEVELS[optimize]


class EngineOptions:
    """An `OrtSessionOptions` in the making, with all that the engine will borrow through it."""

    def __init__(self, env: Environment, options: SessionOptions) -> None:
        self.env, self.api, self.options = env, env.api, options
        self.handle = Handle(env.api, env.api.checked.CreateSessionOptions(), "session options")
        self.pointer: CData = self.handle.pointer
        self.parents: list[Handle] = []
        self.keep: list[object] = []
        self.failures = Failures()
        self.config: dict[str, str] = {}
        self.shares_threads = bool(env.pool_threads) and not (
            options.threads or options.inter_op_threads or options.thread_hooks
        )
        self.threads = (
            env.pool_threads if self.shares_threads else options.threads or default_threads()
        )
        self.uses_arena = options.arena or env.shares_allocators
        self._set_threads()
        self._set_thread_hooks()
        self._set_extensions()
        self._set_graph()
        self._set_memory()
        self._set_reporting()
        self.touched: list[str] = []
        """The devices that loading and running may use, named or left to a policy."""
        self.added = self._add_providers()
        self.touched += [each.device for each in self.added if each.device]

    def finish(self) -> CData:
        """Config keys go in last, and once each: the engine warns about a second value."""
        self.config |= self.options.config
        for key, value in self.config.items():
            self.api.checked.AddSessionConfigEntry(self.pointer, encode(key), encode(value))
        return self.pointer

    def _set_threads(self) -> None:
        checked, options = self.api.checked, self.options
        # Before API 16 an op has no status to fail with, so it must run on the caller's thread.
        if options.parallel and not (options.ops and self.api.version < 16):
            checked.SetSessionExecutionMode(self.pointer, ExecutionMode.ORT_PARALLEL)
        if not options.parallel and (options.inter_op_threads or 1) > 1:
            raise OptionError("inter_op_threads has no effect without parallel=True.")
        if self.shares_threads:
            checked.DisablePerSessionThreads(self.pointer)
            return
        checked.SetIntraOpNumThreads(self.pointer, self.threads)
        if options.parallel:
            checked.SetInterOpNumThreads(
                self.pointer, options.inter_op_threads or default_threads()
            )
        # By default a worker spins for some 30 ms after each run: a whole core at 50 runs a second.
        if self.options.spin == "in_runs" and self.api.version >= 16:
            self.config["session.force_spinning_stop"] = "1"
        elif self.options.spin != "always":
            self.config["session.intra_op.allow_spinning"] = "0"
            self.config["session.inter_op.allow_spinning"] = "0"

    def _set_thread_hooks(self) -> None:
        if hooks := self.options.thread_hooks:
            checked, (create, join, argument) = self.api.checked, hook_pointers(hooks)
            checked.SessionOptionsSetCustomCreateThreadFn(self.pointer, create)
            checked.SessionOptionsSetCustomJoinThreadFn(self.pointer, join)
            checked.SessionOptionsSetCustomThreadCreationOptions(self.pointer, argument)
            self.keep.append(hooks)

    def _set_extensions(self) -> None:
        if not self.options.built_in_extensions:
            return
        try:
            self.api.checked.EnableOrtCustomOps(self.pointer)
        except Error as error:
            raise UnsupportedError(
                f"built_in_extensions needs a library built with onnxruntime-extensions: {error} "
                "Give the path of that package's own library in op_libraries instead."
            ).caused_by(error) from None

    def _set_graph(self) -> None:
        checked, options = self.api.checked, self.options
        level = optimization_level(self.env, options.optimize)
        checked.SetSessionGraphOptimizationLevel(self.pointer, level)
        for name, size in options.dims.items():
            checked.AddFreeDimensionOverrideByName(self.pointer, encode(name), size)
        for denotation, size in options.denoted_dims.items():
            checked.AddFreeDimensionOverride(self.pointer, encode(denotation), size)
        if options.deterministic:
            checked.SetDeterministicCompute(self.pointer, True)

    def _add_providers(self) -> list[Added]:
        """Last, because a provider may overrule the other options."""
        env, options = self.env, self.options
        if options.device_policy and options.providers:
            raise OptionError("Give providers or device_policy, not both.")
        if options.device_policy:
            self.touched += choosing.set_policy(env, self.pointer, options.device_policy)
        providers = choosing.accelerators(env, options.providers)
        if not options.cpu_fallback:
            env.api.require(16, "cpu_fallback=False")
            self.config["session.disable_cpu_ep_fallback"] = "1"
        if env.api.version >= 24:
            self.config["session.record_ep_graph_assignment_info"] = "1"
        if any(provider.name == "XnnpackExecutionProvider" for provider in providers):
            # It has a thread pool of its own, which spinning workers would starve.
            self.config["session.intra_op.allow_spinning"] = "0"
        self.providers = providers
        return [routes.add_provider(env, self.pointer, provider) for provider in providers]

    def _set_memory(self) -> None:
        checked, options = self.api.checked, self.options
        # 1.10 ignores a shared arena unless the session's own is on.
        (checked.EnableCpuMemArena if self.uses_arena else checked.DisableCpuMemArena)(self.pointer)
        pattern = checked.EnableMemPattern if options.memory_pattern else checked.DisableMemPattern
        pattern(self.pointer)
        # The key takes all of the Env's allocators, so a session with a device keeps its own.
        plain = not options.arena and on_cpu_only(options)
        if self.env.shares_allocators or (self.env.recycles and plain):
            self.config["session.use_env_allocators"] = "1"

    def _set_reporting(self) -> None:
        checked, options = self.api.checked, self.options
        if options.profile is None:
            checked.DisableProfiling(self.pointer)
        else:
            check_folder("profile", options.profile)
            checked.EnableProfiling(self.pointer, c_path(options.profile))
        checked.SetSessionLogId(self.pointer, encode(options.log_id))
        checked.SetSessionLogVerbosityLevel(self.pointer, options.log_verbosity)
        if options.log_level:
            checked.SetSessionLogSeverityLevel(self.pointer, logs.severity(options.log_level))


def on_cpu_only(options: SessionOptions) -> bool:
    if options.device_policy or options.providers == "auto":
        return False
    return all(each.name == CPU.official for each in options.providers)


def check_folder(option: str, path: Path) -> None:
    if not path.parent.is_dir():
        raise OptionError(f"{option}: the folder {str(path.parent)!r} does not exist.")


def refuse_unknown_dims(options: SessionOptions, in_file: Mapping[str, ValueType] | None) -> None:
    """The engine ignores a name that the model does not have."""
    if not in_file:
        return
    tensors = [declared for declared in in_file.values() if isinstance(declared, TensorType)]
    names = {size for each in tensors for size in each.shape or () if isinstance(size, str)}
    denotations = {word.upper() for each in tensors for word in each.dim_denotations if word}
    for option, given, known in (
        ("dims", list(options.dims), names),
        ("denoted_dims", [word.upper() for word in options.denoted_dims], denotations),
    ):
        for name in given:
            if name not in known:
                raise OptionError(
                    f"{option} names {name!r}, but the model has no such dimension."
                    f"{suggestion(name, known)} It has: {listing(sorted(known))}."
                )
