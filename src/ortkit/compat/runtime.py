"""What holds for the whole process: the version, the log, and the providers and their devices."""

import operator
import os
import platform
from collections.abc import Callable
from typing import Any, NoReturn

import ortkit
from ortkit.compat import logs
from ortkit.compat.enums import OrtDeviceMemoryType, OrtHardwareDeviceType
from ortkit.compat.exceptions import NO_STREAMS, Fail, left_out, translated
from ortkit.compat.memory import OrtMemoryInfo
from ortkit.compat.options import process

_ALL_PROVIDERS = (
    *("Tensorrt", "CUDA", "MIGraphX", "OpenVINO", "Dnnl", "VitisAI", "QNN", "Nnapi", "VSINPU"),
    *("Js", "CoreML", "Dml", "Rknpu", "WebNN", "WebGpu", "Xnnpack", "CANN", "Azure", "CPU"),
)
_GPU_PROVIDERS = {f"{name}ExecutionProvider" for name in ("CUDA", "MIGraphX", "ROCM")}

# A library stays loaded, since a session or a tensor may still use it. Once unregistered, its
# providers are only hidden.
_registered: dict[str, tuple[str, ...]] = {}
_hidden: set[str] = set()


def _runtime() -> ortkit.Runtime:
    logs.listen()
    with translated():
        return ortkit.load_runtime()


def get_version_string() -> str:
    return _runtime().version


def get_build_info() -> str:
    with translated():
        return _runtime().build_info


def get_all_providers() -> list[str]:
    return [f"{name}ExecutionProvider" for name in _ALL_PROVIDERS]


def get_available_providers() -> list[str]:
    """In the official order, with plug-ins after the CPU."""
    plugins = {name for names in _registered.values() for name in names}
    shown = (name for name in _runtime().providers if name not in _hidden)
    return sorted(shown, key=plugins.__contains__)


def get_device() -> str:
    available = get_available_providers()
    device = "GPU" if _GPU_PROVIDERS.intersection(available) else "CPU"
    return f"{device}-DML" if "DmlExecutionProvider" in available else device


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
    print(f"ONNX Runtime {get_version_string()} at {_runtime().path}")
    print(f"Available providers: {', '.join(get_available_providers())}")


def set_seed(seed: int, /) -> None:
    """For the random nodes of the sessions that load from now on."""
    process.seed = operator.index(seed) % 2**64


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    with translated():
        pool = ortkit.ThreadPool(
            threads=intra_op_num_threads or None, inter_op_threads=inter_op_num_threads or 1
        )
        try:
            ortkit.load_runtime(thread_pool=pool)
        except ortkit.OptionError:  # the library is loaded, so each session gets threads of its own
            process.late_pool = (intra_op_num_threads, inter_op_num_threads)


def set_default_logger_severity(severity: int, /) -> None:
    if not 0 <= severity < len(logs.LEVELS):
        raise RuntimeError(f"The severity must be from 0 (verbose) to 4 (fatal); got {severity}.")
    with translated():
        _runtime().log_level = logs.LEVELS[severity]


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Does nothing: only a debug build of the engine reads it."""


def set_default_logger_callback(callback: Callable[..., object] | None, severity: int = 2) -> None:
    """`callback(severity, category, logid, code_location, message)` gets the engine's log."""
    if callback is not None:
        if not callable(callback):
            raise TypeError("callback must be callable, or None.")
        set_default_logger_severity(severity)
    logs.set_callback(callback)


class OrtHardwareDevice:
    def __init__(self, device: ortkit.Device, metadata: dict[str, str]) -> None:
        self.type = OrtHardwareDeviceType[device.type.upper()]
        self.vendor = device.vendor
        self.vendor_id = device.vendor_id
        self.device_id = device.hardware_id
        self.metadata = metadata


class OrtEpDevice:
    """A piece of hardware as one provider sees it. Get them from `get_ep_devices`."""

    def __init__(self, device: ortkit.Device, pointer: Any) -> None:
        from ortkit.capi.cdata import decode, read_pairs  # importing compat loads no cffi

        api = ortkit.load_runtime().api
        self._device, self._pointer = device, pointer
        self.ep_name = device.provider
        self.ep_vendor = decode(api.EpDevice_EpVendor(pointer))
        self.ep_metadata = read_pairs(api, api.EpDevice_EpMetadata(pointer))
        self.ep_options = read_pairs(api, api.EpDevice_EpOptions(pointer))
        hardware = api.HardwareDevice_Metadata(api.EpDevice_Device(pointer))
        self.device = OrtHardwareDevice(device, read_pairs(api, hardware))

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo | None:
        with translated():
            info = ortkit.load_runtime().api.EpDevice_MemoryInfo(self._pointer, int(memory_type))
        return OrtMemoryInfo._of(info) if info else None

    def create_sync_stream(self) -> NoReturn:
        raise left_out("streams", NO_STREAMS)


def get_ep_devices() -> list[OrtEpDevice]:
    """Those of the built-in providers, and of the plug-ins that are registered."""
    with translated():
        runtime = ortkit.load_runtime()
        api, devices = runtime.api, runtime.registered_devices
        # A library has one Env, so this is the runtime's own, which lists them in the same order.
        with api.owning(api.checked.CreateEnv(2, b"")) as env:
            pointers, _ = api.checked.GetEpDevices(env)
            found = [OrtEpDevice(each, pointers[index]) for index, each in enumerate(devices)]
    return [each for each in found if each.ep_name not in _hidden]


def register_execution_provider_library(name: str, path: str | os.PathLike[str], /) -> None:
    """A relative path is tried beside the runtime's library first."""
    if name in _registered:
        raise Fail(f"A library is already registered under {name}.")
    with translated():
        runtime = ortkit.load_runtime()
        beside = runtime.path.parent / path
        try:
            providers = runtime.register_plugin(beside if beside.is_file() else path, name=name)
        except ortkit.ProviderError as error:
            raise Fail(str(error)) from error
    _registered[name] = providers
    _hidden.difference_update(providers)


def unregister_execution_provider_library(name: str, /) -> None:
    if name not in _registered:
        raise Fail(f"Execution provider library: {name} was not registered.")
    _hidden.update(_registered.pop(name))
    _hidden.difference_update(*_registered.values())
