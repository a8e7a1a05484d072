"""`SessionOptions` and `RunOptions`: mutable bags that become ortkit's keywords when used."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import ortkit
from ortkit.compat import logs
from ortkit.compat.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
)
from ortkit.compat.exceptions import Fail, left_out, translated

T = TypeVar("T")

_STORABLE = (
    *("intra_op_num_threads", "inter_op_num_threads", "execution_mode"),
    *("graph_optimization_level", "enable_profiling"),
)
_OPTIMIZE = dict(
    zip(GraphOptimizationLevel, ("none", "basic", "extended", "layout", "all"), strict=True)
)


class process:
    """What functions of the package have set, for the sessions that load after them."""

    seed: int | None = None
    late_pool = (0, 0)
    """The sizes of a global thread pool that came too late to be shared."""


def _text(value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"Expected text, got {type(value).__name__}.")
    return os.fsdecode(value)


def _flag(value: Any) -> bool:
    if isinstance(value, str | bytes):
        raise TypeError(f"Expected True or False, got {value!r}.")
    return bool(value)


def _member(kind: Callable[[int], T]) -> Callable[[Any], T]:
    return lambda value: kind(operator.index(value))


class _Setting(Generic[T]):
    """An attribute with a default, whose type is checked as it is set."""

    def __init__(self, default: T, check: Callable[[Any], T]) -> None:
        self._default, self._check = default, check

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, options: Any, owner: type | None = None) -> T:
        values: dict[str, T] = {} if options is None else options._values
        return values.get(self._name, self._default)

    def __set__(self, options: Any, value: Any) -> None:
        options._values[self._name] = self._check(value)


class _Options:
    # Without a __dict__, a misspelt option is an AttributeError.
    __slots__ = ("__weakref__", "_config", "_values")

    logid = _Setting("", _text)
    log_severity_level = _Setting(-1, operator.index)
    log_verbosity_level = _Setting(0, operator.index)

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._config: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        if not _text(key):
            raise RuntimeError("Config key is empty.")
        self._config[_text(key)] = _text(value)

    def _entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._config[key]

    def _log_keywords(self) -> dict[str, Any]:
        severity = self.log_severity_level
        if not -1 <= severity < len(logs.LEVELS):
            raise RuntimeError(f"log_severity_level must be from 0 to 4; got {severity}.")
        return {
            "log_level": None if severity < 0 else logs.LEVELS[severity],
            "log_verbosity": max(self.log_verbosity_level, 0),
        }


class SessionOptions(_Options):
    """What an `InferenceSession` is made with."""

    __slots__ = ("_dims", "_files", "_libraries", "_policy", "_providers", "_weights")

    enable_cpu_mem_arena = _Setting(True, _flag)
    enable_mem_pattern = _Setting(True, _flag)
    enable_mem_reuse = _Setting(True, _flag)
    enable_profiling = _Setting(False, _flag)
    execution_mode = _Setting(ExecutionMode.ORT_SEQUENTIAL, _member(ExecutionMode))
    execution_order = _Setting(ExecutionOrder.DEFAULT, _member(ExecutionOrder))
    graph_optimization_level = _Setting(
        GraphOptimizationLevel.ORT_ENABLE_ALL, _member(GraphOptimizationLevel)
    )
    inter_op_num_threads = _Setting(0, operator.index)
    intra_op_num_threads = _Setting(0, operator.index)
    optimized_model_filepath = _Setting("", _text)
    profile_file_prefix = _Setting("onnxruntime_profile_", _text)
    use_deterministic_compute = _Setting(False, _flag)
    use_per_session_threads = _Setting(True, _flag)

    def __init__(self) -> None:
        super().__init__()
        self._dims: dict[str, dict[str, int]] = {"dims": {}, "denoted_dims": {}}
        self._weights: dict[str, dict[str, Any]] = {"initializers": {}, "external_initializers": {}}
        self._files: dict[str, bytes] = {}
        self._libraries: list[str] = []
        self._providers: list[ortkit.Provider] = []
        self._policy: str | None = None

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._dims["dims"][_text(name)] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._dims["denoted_dims"][_text(denotation)] = operator.index(size)

    def add_initializer(self, name: str, value: Any, /) -> None:
        self._add_weight("initializers", name, value)

    def add_external_initializers(self, names: list[str], values: list[Any], /) -> None:
        if len(names) != len(values):
            raise RuntimeError("Expecting names and values to have equal length.")
        for name, value in zip(names, values, strict=True):
            self._add_weight("external_initializers", name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise RuntimeError("Expecting names, buffers and lengths to have equal length.")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            view = memoryview(buffer).cast("B")
            if not 0 <= length <= len(view):
                raise RuntimeError(f"The buffer for {name!r} has {len(view)} bytes, not {length}.")
            self._files[_text(name)] = bytes(view[:length]) if length < len(view) else buffer

    def register_custom_ops_library(self, path: str, /) -> None:
        from ctypes import CDLL

        try:
            library = CDLL(_text(path))
        except OSError as error:
            raise Fail(f"Failed to load library {path} with error: {error}") from error
        if not hasattr(library, "RegisterCustomOps"):
            raise Fail(f"The library {path} does not export RegisterCustomOps.")
        self._libraries.append(os.path.abspath(_text(path)))

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        with translated():
            self._providers.append(ortkit.Provider(name, **dict[str, Any](options)))

    def add_provider_for_devices(
        self, devices: Sequence[Any], options: Mapping[str, str], /
    ) -> None:
        if len(devices) != 1:
            raise left_out("add_provider_for_devices with other than one device", "name just one")
        with translated():
            self._providers.append(ortkit.Provider(devices[0]._device, **dict[str, Any](options)))

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        chosen = OrtExecutionProviderDevicePolicy(policy)
        self._policy = chosen.name.lower() if chosen else "prefer_cpu"

    def has_providers(self) -> bool:
        return bool(self._providers or self._policy)

    def set_provider_selection_policy_delegate(self, delegate: Any, /) -> None:
        raise left_out("selection delegates", "choose from get_ep_devices() before the load")

    def set_load_cancellation_flag(self, cancel: bool, /) -> None:
        if cancel:
            raise left_out("set_load_cancellation_flag", "Ctrl-C stops a load")

    def set_ep_context_data_read_func(self, read_func: Any, max_data_size: int) -> None:
        raise left_out("callbacks for EP context data", "keep the data in a file")

    def clear_ep_context_data_read_func(self) -> None:
        """None can have been set."""

    def _add_weight(self, kind: str, name: str, value: Any) -> None:
        if name in self._weights[kind]:
            raise RuntimeError(f"An OrtValue for this name has already been added: {name}")
        self._weights[kind][_text(name)] = getattr(value, "_value", value)

    def _keywords(self) -> dict[str, Any]:
        """For `ortkit.Session`."""
        parallel = self.execution_mode == ExecutionMode.ORT_PARALLEL
        own = (self.intra_op_num_threads, self.inter_op_num_threads)
        intra_op, inter_op = own if self.use_per_session_threads else process.late_pool
        logs.listen()
        return {
            **self._log_keywords(),
            **self._dims,
            **self._weights,
            "providers": list(self._providers),
            "device_policy": None if self._providers else self._policy,
            "op_libraries": list(dict.fromkeys(self._libraries)),
            "threads": _threads(intra_op),
            "inter_op_threads": _threads(inter_op) if parallel else None,
            "parallel": parallel,
            "optimize": _OPTIMIZE[self.graph_optimization_level],
            "deterministic": self.use_deterministic_compute,
            "save_optimized": self.optimized_model_filepath or None,
            "memory_pattern": self.enable_mem_pattern,
            "external_data": self._files or None,
            "profile": self.enable_profiling and (self.profile_file_prefix or True),
            "log_id": logs.marked(self.logid),
            # In the official package, a session uses a shared arena only if it asks to.
            "config": ({"session.use_env_allocators": "0"} if _shares_arena() else {})
            | self._config,
        }


def stored_in(metadata: Mapping[str, str]) -> SessionOptions:
    """The options that the engine takes from a model, in place of those that it was given."""
    import json

    options = SessionOptions()
    # The engine has loaded the model, so it has checked these.
    config = json.loads(metadata.get("ort_config", "{}"))
    stored = config.get("session_options") if isinstance(config, dict) else None
    for name in _STORABLE:
        if isinstance(stored, dict) and name in stored:
            setattr(options, name, stored[name])
    return options


def _shares_arena() -> bool:
    return ortkit.load_runtime().shared_arena is not None


def _without_host_shrinking(config: dict[str, str]) -> dict[str, str]:
    """A session has no arena of its own, and the engine refuses to shrink one that is not there."""
    key = "memory.enable_memory_arena_shrinkage"
    if key not in config or _shares_arena():
        return config
    devices = [each for each in config[key].split(";") if not each.startswith("cpu")]
    return config | {key: ";".join(devices)}


def _threads(count: int) -> int | None:
    return count if count > 0 else None


class RunOptions(_Options):
    """Settings for runs. Setting `terminate`, from any thread, stops those that use them."""

    __slots__ = ("_adapters", "_cancel")

    only_execute_path_to_fetches = _Setting(False, _flag)

    def __init__(self) -> None:
        super().__init__()
        self._adapters: list[ortkit.LoraAdapter] = []
        self._cancel = ortkit.CancelToken()

    @property
    def terminate(self) -> bool:
        return self._cancel.cancelled

    @terminate.setter
    def terminate(self, stop: bool) -> None:
        if _flag(stop):
            self._cancel.cancel()
        elif self._cancel.cancelled:
            self._cancel = ortkit.CancelToken()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: Any, /) -> None:
        self._adapters.append(adapter._adapter)

    def _keywords(self) -> dict[str, Any]:
        """For `ortkit.Session.run`."""
        if not (self._values or self._config or self._adapters):
            return {"cancel": self._cancel}
        options = ortkit.RunOptions(
            tag=self.logid,
            config=_without_host_shrinking(self._config),
            adapters=self._adapters,
            **self._log_keywords(),
        )
        return {"cancel": self._cancel, "options": options}
