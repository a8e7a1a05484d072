"""Turn `SessionOptions` into the engine's `OrtSessionOptions`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn, cast

from ortkit._base.cpus import default_threads
from ortkit._base.wording import option, quoted
from ortkit.capi.cdata import CData, c_path, constant, encode
from ortkit.errors import Error, OptionError, UnsupportedError
from ortkit.handle import Handle
from ortkit.loading.job import EngineSession
from ortkit.loading.source import Source
from ortkit.options.session_options import Optimize, SessionOptions
from ortkit.providers.catalogue import CPU
from ortkit.runtime import Environment, logs

if TYPE_CHECKING:
    from ortkit.providers.append import Added
    from ortkit.providers.provider import Provider
    from ortkit.python_providers.provider import PythonProvider

_LEVELS: dict[Optimize, str] = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}


def optimization_level(env: Environment, optimize: Optimize) -> int:
    if optimize == "layout":
        env.api.require(23, "optimize='layout'")
    return constant(_LEVELS[optimize])


def refuse_to_save() -> NoReturn:
    """The engine fails on a compiled node, or in ORT format moves it to the CPU in silence."""
    raise OptionError(
        "A saved model cannot hold what runs in Python. Leave out the provider 'reference', and "
        "any PythonProvider."
    )


def _shares_threads(env: Environment, options: SessionOptions) -> bool:
    return bool(env.pool_threads) and not (
        options.threads or options.inter_op_threads or options.thread_hooks
    )


def threads_of(env: Environment, options: SessionOptions) -> int:
    """How many threads an operator of such a session may use."""
    return (
        env.pool_threads if _shares_threads(env, options) else options.threads or default_threads()
    )


class EngineOptions:
    """An `OrtSessionOptions` in the making.

    `parents` and `keep` hold what the engine borrows through it, for as long as the session lives.
    """

    def __init__(self, env: Environment, options: SessionOptions) -> None:
        self.env, self.api, self.options = env, env.api, options
        self.handle = Handle(env.api, env.api.checked.CreateSessionOptions(), "session options")
        self.pointer: CData = self.handle.pointer
        self.parents: list[Handle] = []
        self.keep: list[object] = []
        self.config: dict[str, str] = {}
        self.shares_threads = _shares_threads(env, options)
        self.threads = threads_of(env, options)
        self.uses_arena = options.arena or env.host_memory.shared
        self._set_threads()
        self._set_thread_hooks()
        self._set_extensions()
        self._set_graph()
        self._set_memory()
        self._set_reporting()
        self.touched: list[str] = []
        """The devices that loading and running may use, named or left to a policy."""
        self.added: list[Added] = []
        self._lineup: list[Provider | PythonProvider] = []
        self._names: list[str] = []
        self._trace_labels: dict[str, str] = {}
        self._providers: list[Provider] = []
        """Those of the lineup that `added` is for: neither the CPU nor any in Python."""
        self._set_placement()
        self.accelerated = bool(self.added or options.device_policy)
        self.flushes_denormals = options.config.get("session.set_denormal_as_zero") == "1"

    def add_ops(self, source: Source) -> None:
        """Register the custom ops that the model uses, and the libraries of ops."""
        env, options = self.env, self.options
        if not options.ops and not options.op_libraries:
            return
        from ortkit.ops import registration

        if options.ops:
            self.parents += registration.add_ops(env, self.pointer, options.ops, source.uses())
        registration.add_libraries(env, self.pointer, options.op_libraries)

    def add_domain(self, domain: Handle) -> None:
        self.api.checked.AddCustomOpDomain(self.pointer, domain.pointer)
        self.parents.append(domain)

    def blame_provider(self) -> None:
        """After a failed load, raise if one of the providers cannot start by itself."""
        if self._providers:
            from ortkit.providers import selection

            selection.working(self.env, self._providers)

    def session(self, handle: Handle) -> EngineSession:
        """The session that was made with these options."""
        devices = tuple(dict.fromkeys(each.device for each in self.added if each.device))
        return EngineSession(
            handle,
            self.threads,
            providers=tuple(self._names),
            devices=devices,
            touched=tuple(self.touched),
            lends_outputs=not (self.uses_arena or self.accelerated),
            shares_allocator=self.env.host_memory.shared,
            outlives_fork=not (self.options.parallel or self.shares_threads or self.accelerated),
            replays=bool(devices) and any(p._replays(self.options.config) for p in self._providers),
            on_callers_stream=bool(devices) and all(p._on_callers_stream for p in self._providers),
            trace_labels=self._trace_labels,
        )

    def _set_threads(self) -> None:
        checked, options = self.api.checked, self.options
        # An op that runs a session from a worker could wait for that same worker. A library's op
        # may call Python too, and with no device the engine has only one stream of nodes anyway.
        may_call_back = options.ops or (options.op_libraries and options._on_cpu_only)
        if options.parallel and not may_call_back and not any(options._in_python):
            checked.SetSessionExecutionMode(self.pointer, constant("ORT_PARALLEL"))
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
            checked, (create, join, argument) = self.api.checked, hooks._pointers()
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

    def _set_placement(self) -> None:
        """Last, because a provider may overrule the other options."""
        options = self.options
        if not options.cpu_fallback:
            self.api.require(16, "cpu_fallback=False")
            self.config["session.disable_cpu_ep_fallback"] = "1"
        if self.api.version >= 24:
            self.config["session.record_ep_graph_assignment_info"] = "1"
        if options.providers or options.device_policy:
            self._choose_providers()
        # Once each, as the engine warns about a second value; and now, as a provider may read them
        # while it is added.
        for key, value in (self.config | dict(options.config)).items():
            self.api.checked.AddSessionConfigEntry(self.pointer, encode(key), encode(value))
        for provider in self._lineup:
            self._add_provider(provider)

    def _choose_providers(self) -> None:
        from ortkit.providers import selection

        env, options = self.env, self.options
        if options.device_policy and options.providers:
            raise OptionError("Give providers or device_policy, not both.")
        if options.device_policy:
            self.touched += selection.set_policy(env, self.pointer, options.device_policy)
        if options.providers != "auto" and any(options._in_python):
            from ortkit.python_providers import lineup

            self._lineup = lineup.arranged(env, options.providers)
        else:
            self._lineup = [*selection.accelerators(env, cast("list[Provider]", options.providers))]
        if any(each.name == "XnnpackExecutionProvider" for each in self._lineup):
            # It has a thread pool of its own, which spinning workers would starve.
            self.config["session.intra_op.allow_spinning"] = "0"

    def _add_provider(self, provider: Provider | PythonProvider) -> None:
        from ortkit.providers import append, catalogue
        from ortkit.providers.provider import Provider

        if isinstance(provider, Provider) and provider.name != CPU.official:
            self._providers.append(provider)
            self.added.append(added := append.add_provider(self.env, self.pointer, provider))
            self.touched += filter(None, [added.device or catalogue.look_up(added.name).device])
            self._names.append(added.name)
            return
        from ortkit.python_providers import lineup
        from ortkit.python_providers.plugin import Plugin

        if self.options.save_optimized:
            refuse_to_save()
        if isinstance(provider, Provider):
            if not self.options.cpu_fallback:
                raise OptionError(
                    f"providers names the CPU, which {option('cpu_fallback', False)} forbids. "
                    "Leave out one of them."
                )
            lineup.add_cpu(self.env, self.pointer)
        else:
            after_cpu = CPU.official in self._names
            plugin = Plugin(self.env, provider, self._trace_labels, after_cpu=after_cpu)
            self.parents.append(lineup.add(self.env, self.pointer, plugin))
        self._names.append(provider.name)

    def _set_memory(self) -> None:
        checked, options = self.api.checked, self.options
        # 1.10 ignores a shared arena unless the session's own is on.
        (checked.EnableCpuMemArena if self.uses_arena else checked.DisableCpuMemArena)(self.pointer)
        pattern = checked.EnableMemPattern if options.memory_pattern else checked.DisableMemPattern
        pattern(self.pointer)
        # The key takes all of the Env's allocators, so a session with a device keeps its own.
        plain = not options.arena and options._on_host
        if self.env.host_memory.shared or (self.env.host_memory.recycles and plain):
            self.config["session.use_env_allocators"] = "1"

    def _set_reporting(self) -> None:
        checked, options = self.api.checked, self.options
        if options.profile is None:
            checked.DisableProfiling(self.pointer)
        else:
            if not (folder := options.profile.parent).is_dir():
                raise OptionError(f"Cannot write the profile: there is no folder {quoted(folder)}.")
            checked.EnableProfiling(self.pointer, c_path(options.profile))
        checked.SetSessionLogId(self.pointer, encode(options.log_id))
        checked.SetSessionLogVerbosityLevel(self.pointer, options.log_verbosity)
        if options.log_level:
            checked.SetSessionLogSeverityLevel(self.pointer, logs.severity(options.log_level))
