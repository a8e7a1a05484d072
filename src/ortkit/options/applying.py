"""Turn `SessionOptions` into the engine's `OrtSessionOptions`."""

from __future__ import annotations

from ortkit.capi.cdata import CData, encode
from ortkit.capi.generated.enums import GraphOptimizationLevel
from ortkit.handle import Handle
from ortkit.options.session_options import Optimize, SessionOptions
from ortkit.runtime import Environment
from ortkit.runtime.cpus import default_threads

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
        self.config: dict[str, str] = {}
        self.threads = options.threads or default_threads()
        self._set_threads()
        self._set_graph()
        if not options.arena:
            self.api.checked.DisableCpuMemArena(self.pointer)

    def finish(self) -> CData:
        """Config keys go in last, and once each: the engine warns about a second value."""
        self.config |= self.options.config
        for key, value in self.config.items():
            self.api.checked.AddSessionConfigEntry(self.pointer, encode(key), encode(value))
        return self.pointer

    def _set_threads(self) -> None:
        self.api.checked.SetIntraOpNumThreads(self.pointer, self.threads)
        # By default a worker spins for some 30 ms after each run: a whole core at 50 runs a second.
        if self.options.spin == "in_runs" and self.api.version >= 16:
            self.config["session.force_spinning_stop"] = "1"
        elif self.options.spin != "always":
            self.config["session.intra_op.allow_spinning"] = "0"
            self.config["session.inter_op.allow_spinning"] = "0"

    def _set_graph(self) -> None:
        checked, options = self.api.checked, self.options
        level = optimization_level(self.env, options.optimize)
        checked.SetSessionGraphOptimizationLevel(self.pointer, level)
        for name, size in options.dims.items():
            checked.AddFreeDimensionOverrideByName(self.pointer, encode(name), size)
