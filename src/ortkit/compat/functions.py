"""The package's functions."""

from __future__ import annotations

import logging
import platform
from collections.abc import Callable
from typing import Any

import ortkit
from ortkit.compat import options
from ortkit.compat.devices import as_listed
from ortkit.compat.exceptions import left_out, translated

_ALL_PROVIDERS = (
    *("Tensorrt", "CUDA", "MIGraphX", "OpenVINO", "Dnnl", "VitisAI", "QNN", "Nnapi", "VSINPU"),
    *("Js", "CoreML", "Dml", "Rknpu", "WebNN", "WebGpu", "Xnnpack", "CANN", "Azure", "CPU"),
)
_GPU_PROVIDERS = {f"{name}ExecutionProvider" for name in ("CUDA", "MIGraphX", "ROCM")}


def runtime() -> ortkit.Runtime:
    with translated():
        return ortkit.load_runtime()


def get_version_string() -> str:
    return runtime().version


def get_build_info() -> str:
    with translated():
        return runtime().build_info


def get_all_providers() -> list[str]:
    return [f"{name}ExecutionProvider" for name in _ALL_PROVIDERS]


def get_available_providers() -> list[str]:
    return as_listed(runtime().providers)


def get_device() -> str:
    available = get_available_providers()
    device = "GPU" if _GPU_PROVIDERS.intersection(available) else "CPU"
    return device + "-DML" * ("DmlExecutionProvider" in available)


def has_collective_ops() -> bool:
    return False


def disable_telemetry_events() -> None:
    """It is off already, unless `ortkit.load_runtime` was told otherwise."""


def enable_telemetry_events() -> None:
    """Does nothing: only `ortkit.load_runtime(telemetry=True)` turns it on."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: Any = None
) -> None:
    """ortkit loads NVIDIA's pip packages by itself, when a session asks for CUDA."""
    if directory:
        raise left_out("preload_dlls(directory=...)", "put that folder on the loader's path")


def print_debug_info() -> None:
    print(f"ortkit {ortkit.__version__}, in place of onnxruntime, on {platform.platform()}")
    print(f"ONNX Runtime {get_version_string()} at {runtime().path}")
    print(f"Available providers: {', '.join(get_available_providers())}")


def set_seed(seed: int, /) -> None:
    raise left_out("set_seed", "the C API has no such call; give random nodes a `seed` attribute")


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    with translated():
        pool = ortkit.ThreadPool(
            threads=intra_op_num_threads or None, inter_op_threads=inter_op_num_threads or 1
        )
        ortkit.load_runtime(thread_pool=pool)


def set_default_logger_severity(severity: int, /) -> None:
    if not 0 <= severity < len(options.LOG_LEVELS):
        raise RuntimeError(f"The severity must be from 0 (verbose) to 4 (fatal); got {severity}.")
    with translated():
        runtime().log_level = options.LOG_LEVELS[severity]


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Does nothing: only a debug build of the engine reads it."""


class _Callback(logging.Handler):
    def __init__(self, callback: Callable[..., object]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "detail"):
            texts = [getattr(record, name) for name in ("log_id", "location", "detail")]
            try:
                self._callback(record.levelno // 10 - 1, "onnxruntime", *texts)
            except Exception:
                self.handleError(record)


def set_default_logger_callback(callback: Callable[..., object] | None, severity: int = 2) -> None:
    """`callback(severity, category, logid, code_location, message)` gets the engine's log."""
    logger = logging.getLogger("ortkit")
    if callback is not None:
        if not callable(callback):
            raise TypeError("callback must be callable, or None.")
        set_default_logger_severity(severity)
    for handler in [each for each in logger.handlers if isinstance(each, _Callback)]:
        logger.removeHandler(handler)
    if callback is not None:
        logger.addHandler(_Callback(callback))
        logger.setLevel(logging.DEBUG)  # the engine's own severity does the filtering
