"""`InferenceSession`: its load and its runs."""

from __future__ import annotations

import functools
import itertools
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ortkit
from ortkit._base.wording import quoted
from ortkit.compat import feeds, providers as choosing
from ortkit.compat.binding import Bindings, IOBinding
from ortkit.compat.enums import OrtAllocatorType, OrtMemType
from ortkit.compat.exceptions import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidProtobuf,
    left_out,
    translate,
    translated,
)
from ortkit.compat.extension import Derived, InnerSession, vector_binding
from ortkit.compat.memory import OrtMemoryInfo
from ortkit.compat.metadata import ModelMetadata, NodeArg, OrtEpAssignedNode, OrtEpAssignedSubgraph
from ortkit.compat.options import RunOptions, SessionOptions, process, stored_in
from ortkit.compat.runtime import OrtEpDevice, get_ep_devices
from ortkit.compat.values import OrtValue, SparseTensor

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ortkit._base.worker import Worker

Names = Iterable[str] | None
Feed = Mapping[str, Any]

# One SessionOptions may serve several models, each of which knows only some of the names in these.
_SHARED_OPTIONS = ("dims", "denoted_dims", "initializers")


class InferenceSession:
    """A loaded model."""

    _stored_options: SessionOptions | None = None
    """Those that the engine has read from the model, which ortkit's session knows nothing of."""

    _sess = Derived(lambda self: InnerSession(self, InferenceSession))
    _inputs_meta = Derived(lambda self: InferenceSession.get_inputs(self))
    _outputs_meta = Derived(lambda self: InferenceSession.get_outputs(self))
    _overridable_initializers = Derived(
        lambda self: InferenceSession.get_overridable_initializers(self)
    )
    _model_meta = Derived(lambda self: InferenceSession.get_modelmeta(self))

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a SessionOptions, not {type(sess_options)}.")
        kwargs.pop("read_config_from_model", None)  # the engine goes by its environment variable
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if self._model_bytes is not None else os.fsdecode(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self._enable_fallback = bool(int(kwargs.pop("enable_fallback", True)))
        self._disabled_optimizers = sorted(kwargs.pop("disabled_optimizers", None) or ())
        for name in kwargs:
            warnings.warn(f"InferenceSession ignores the keyword {name!r}.", stacklevel=2)
        self.__load(providers, provider_options)

    # Private methods have mangled names, so that those of a subclass cannot replace them.
    def __load(self, providers: Any, provider_options: Any) -> None:
        fall_back, keywords = self._enable_fallback, self._sess_options._keywords()
        asked = choosing.available_among(providers, provider_options, fall_back=fall_back)
        if providers:
            with translated():
                keywords["providers"] = choosing.accelerators(asked, fall_back=fall_back)
            keywords["device_policy"] = None
        if self._disabled_optimizers:
            disabled = ";".join(self._disabled_optimizers)
            keywords["config"] = {
                "optimization.disable_specified_optimizers": disabled,
                **keywords["config"],
            }
        model = self._model_path or self._model_bytes or b""
        if process.seed is not None and keywords["save_optimized"]:
            _load(model, keywords).close()  # the saved model must not keep the seed
            keywords["save_optimized"] = None
        session = _load(model, keywords | {"seed": process.seed})
        if os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1":
            self._stored_options = stored_in(session.metadata.custom)
        self._session = session
        vars(self).pop("_bindings", None)
        self._provider_options = choosing.active(session, asked)
        self._providers = list(self._provider_options)
        self._wraps_outputs = len(_listed_outputs(session)) > len(session.outputs) or any(
            isinstance(each, ortkit.SparseTensorType) for each in session.outputs.values()
        )

    @property
    def ortkit_session(self) -> ortkit.Session:
        """The session that this one runs, for what only ortkit has. `set_providers` replaces it."""
        return self._session

    def run(
        self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs named, or all of them, as a list."""
        if run_options is None and not self._wraps_outputs:
            try:
                return [*self._session.run(input_feed, output_names or None).values()]  # type: ignore[arg-type]
            except ortkit.InputError:
                pass  # nothing has run yet
            except ortkit.Error as error:
                if not self.__fell_back(error):
                    raise translate(error) from error
        return [
            SparseTensor(each) if isinstance(each, ortkit.SparseTensor) else each
            for each in self.__run(output_names, input_feed, run_options)
        ]

    def __run(self, output_names: Names, feed: Feed, run_options: RunOptions | None) -> list[Any]:
        names = _output_list(self._session, output_names)
        plain = feeds.plain_feed(self._session, feed)
        try:
            results = self._session.run(
                plain, list(dict.fromkeys(names)), **_run_keywords(run_options)
            )
        except ortkit.Error as error:
            if self.__fell_back(error):
                return self.__run(names, feed, run_options)
            for misfit in feeds.misfits(self._session, plain):
                error.add_note(misfit)
            raise translate(error) from error
        return [results[name] for name in names]

    def __fell_back(self, error: ortkit.Error) -> bool:
        if not (self._enable_fallback and isinstance(translate(error), EPFail)):
            return False
        warnings.warn(f"{error} Falling back to {choosing.CPU}.", stacklevel=3)
        self._enable_fallback = False
        self.__load([choosing.CPU], None)
        return True

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Return at once. Another thread then calls `callback(results, user_data, error)`."""
        feeds.refuse_missing(self._session, input_feed)
        names, feed = _output_list(self._session, output_names), dict(input_feed)

        def work() -> None:
            try:
                results, failure = InferenceSession.run(self, names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            try:
                callback(results, user_data, failure)
            except Exception:
                logging.getLogger().exception("The callback of run_async raised.")

        _relay_of(os.getpid()).submit(_executor().submit, work).result()

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Feed,
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self.__run(output_names, input_dict_ort_values, run_options)
        return [OrtValue._of(each) for each in results]

    @functools.cached_property
    def _bindings(self) -> Bindings:
        return Bindings()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        with translated():
            keywords = _run_keywords(run_options)
        if iobinding._session is not self._session:
            raise ValueError("This IOBinding is another session's, or older than set_providers.")
        iobinding._run(keywords)

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        make = OrtValue.ortvalue_from_shape_and_type
        return make(shape, element_type, device_type, device_id, vendor_id)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(*port) for port in self._session.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        outputs = self._session.outputs
        return [NodeArg(name, outputs[name]) for name in _listed_outputs(self._session)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(*port) for port in self._session.initializers.items()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._session.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._stored_options or self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Load the model again. If that fails, the session stays as it was."""
        self.__load(providers, provider_options)

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        """The engine makes each node of the CPU a part of its own. Unless it was asked to record
        that, as the official package requires, a provider's nodes come as one part."""
        with translated():
            placement = self._session.placement
        asked = self._session.options.config.get("session.record_ep_graph_assignment_info") == "1"
        parts = []
        for name, placed in itertools.groupby(placement, lambda each: each.provider):
            nodes = tuple(OrtEpAssignedNode(each.node, each.domain, each.op) for each in placed)
            groups = [(node,) for node in nodes] if asked and name == choosing.CPU else [nodes]
            parts += [OrtEpAssignedSubgraph(name, group) for group in groups]
        return parts

    def end_profiling(self) -> str:
        if not self.__profiles():
            return ""
        with translated():
            return str(self._session._loaded.end_profiling())

    def get_profiling_start_time_ns(self) -> int:
        return self._session.profiling_start_ns if self.__profiles() else 0

    def __profiles(self) -> bool:
        stored = self._stored_options
        return stored.enable_profiling if stored else bool(self._session.options.profile)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self.__host_memory() for _ in self._session.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self.__host_memory() for _ in _listed_outputs(self._session)]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        self.__require_cpu("get_input_epdevices")
        cpu = next(each for each in get_ep_devices() if each.ep_name == choosing.CPU)
        return [cpu] * len(self._session.inputs)

    def set_ep_dynamic_options(self, options: dict[str, str]) -> None:
        self.__require_cpu("set_ep_dynamic_options")  # which has no such options

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        self.__require_cpu("release_captured_graph")  # which captures none

    def get_tuning_results(self) -> list[Any]:
        self.__require_cpu("get_tuning_results")
        return []

    def set_tuning_results(self, results: Any, *, error_on_invalid: bool = False) -> None:
        if results:
            raise left_out("set_tuning_results", "it is not part of the C API")

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        """The results replace what `fetches` holds."""
        given = zip(feed_names, feeds, strict=True)
        binding = vector_binding(IOBinding(self), given, fetch_names, fetches, fetch_devices)
        InferenceSession.run_with_iobinding(self, binding, run_options)
        results = dict(zip(dict.fromkeys(fetch_names), binding.get_outputs(), strict=True))
        fetches[:] = [results[name] for name in fetch_names]

    def __host_memory(self) -> OrtMemoryInfo:
        self.__require_cpu("asking for a session's memory")
        kind = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
        return OrtMemoryInfo("Cpu", kind, 0, OrtMemType.DEFAULT)

    def __require_cpu(self, what: str) -> None:
        if not {choosing.CPU, "AzureExecutionProvider"}.issuperset(self._session.providers):
            raise left_out(f"{what} on an accelerator", "ortkit.Session does not offer it")


def _load(model: str | bytes, keywords: dict[str, Any]) -> ortkit.Session:
    """As leniently as the official package loads."""
    if not model and isinstance(model, bytes):
        raise InvalidArgument("The model is empty: it has 0 bytes.")
    if isinstance(model, str) and os.path.isdir(model):
        # The engine cannot open one on Windows; elsewhere it can, and fails to parse it.
        kind = Fail if os.name == "nt" else InvalidProtobuf
        raise kind(f"{quoted(model)} is a folder, not a model file.")
    if isinstance(model, bytes) and not keywords["external_data"]:
        keywords["external_data"] = os.curdir
    while True:
        try:
            return ortkit.Session(model, **keywords)
        except ortkit.Error as error:
            option, name = getattr(error, "_unknown", None) or ("", "")
            if option == "seed":
                warnings.warn(f"set_seed has no effect on {name} in ORT format.", stacklevel=4)
                keywords["seed"] = None
                continue
            if option not in _SHARED_OPTIONS or name not in keywords[option]:
                raise translate(error) from error
            keywords[option] = {k: v for k, v in keywords[option].items() if k != name}


def _run_keywords(run_options: RunOptions | None) -> dict[str, Any]:
    if run_options is None:
        return {}
    if not isinstance(run_options, RunOptions):
        raise TypeError(f"run_options must be a RunOptions, not {type(run_options).__name__}.")
    return run_options._keywords()


def _output_list(session: ortkit.Session, names: Iterable[str] | None) -> list[str]:
    return [names] if names and isinstance(names, str) else list(names or _listed_outputs(session))


def _listed_outputs(session: ortkit.Session) -> tuple[str, ...]:
    return session._loaded.description.listed_outputs


@functools.cache
def _relay_of(process: int) -> Worker:
    """Submits from another thread: Ctrl-C inside an executor's `submit` can leave it locked."""
    from ortkit._base.worker import Worker

    return Worker("ortkit-submit")


@functools.cache
def _executor_of(pid: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="ortkit-run-async")


def _executor() -> Executor:
    """A forked child has none of its parent's workers."""
    return _executor_of(os.getpid())
