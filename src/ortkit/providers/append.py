"""Add one provider to an `OrtSessionOptions`, by the route that its documentation prescribes."""

from collections.abc import Mapping
from typing import NamedTuple

from ortkit._base.wording import listing, suggestion
from ortkit._native import native
from ortkit.capi import Api, messages
from ortkit.capi.cdata import CData, c_pairs, encode, ffi
from ortkit.capi.enums import ExecutionMode
from ortkit.capi.messages import logger
from ortkit.errors import Error, OptionError, ProviderError
from ortkit.providers import catalogue, drivers, nvidia
from ortkit.providers.catalogue import Entry
from ortkit.providers.provider import Provider
from ortkit.runtime import Environment, devices
from ortkit.runtime.devices import Device

# Slots of OrtDmlApi, whose header needs the Windows SDK.
_DML_APPEND, DML_ALLOCATION_FROM_RESOURCE, DML_FREE_ALLOCATION = 0, 2, 3
# The functions that make, fill and append a provider's own options.
_OPTIONS_OBJECTS = {
    "cuda": (
        "CreateCUDAProviderOptions",
        "UpdateCUDAProviderOptions",
        "SessionOptionsAppendExecutionProvider_CUDA_V2",
    ),
    "tensorrt": (
        "CreateTensorRTProviderOptions",
        "UpdateTensorRTProviderOptions",
        "SessionOptionsAppendExecutionProvider_TensorRT_V2",
    ),
    "rocm": (
        "CreateROCMProviderOptions",
        "UpdateROCMProviderOptions",
        "SessionOptionsAppendExecutionProvider_ROCM",
    ),
    "dnnl": (
        "CreateDnnlProviderOptions",
        "UpdateDnnlProviderOptions",
        "SessionOptionsAppendExecutionProvider_Dnnl",
    ),
    "cann": (
        "CreateCANNProviderOptions",
        "UpdateCANNProviderOptions",
        "SessionOptionsAppendExecutionProvider_CANN",
    ),
}


class Added(NamedTuple):
    name: str
    device: str | None
    """Where its tensors live, if not on the host: "webgpu", "cuda:1"."""
    memory: CData | None
    """A plug-in's own `OrtMemoryInfo` for that device."""


def device_name(kind: str, index: int) -> str:
    return f"{kind}:{index}" if index else kind


def adapter_of(device: Device) -> int:
    """The `device_id` that means this device. DirectML's own order of them is another."""
    is_directml = catalogue.look_up(device.provider).route == "directml"
    return (
        int(device.metadata.get("DxgiAdapterNumber", device.index)) if is_directml else device.index
    )


def add_provider(env: Environment, options: CData, provider: Provider) -> Added:
    entry = catalogue.look_up(provider.name)
    if provider._is_reference:
        raise ProviderError("The provider 'reference' computes on the host, and has no device.")
    drivers.refuse_inherited(provider.name)
    unknown = entry.route == "directml" and _chooses_adapter(provider)
    try:
        if entry.device == "cuda":
            nvidia.load_libraries(tensorrt=entry.short == "tensorrt")
        if provider.device or provider.library or entry.official not in env.built_in_providers():
            return _add_device(env, options, provider, entry)
        # Left out, DirectML's would not be 0 but the best by its own judgement.
        first = {"device_id": "0"} if entry.route == "directml" and not unknown else {}
        _add_built_in(env.api, options, entry, {**first, **provider.options})
    except (ProviderError, OptionError):
        raise
    except Error as error:
        raise failed_to_start(provider, error) from None
    device = device_name(entry.device, _device_id(provider.options)) if entry.device else None
    return Added(entry.official, None if unknown else device, None)


def _chooses_adapter(provider: Provider) -> bool:
    """DirectML does not tell which one it took, so such a session can use no device tensor."""
    given = provider.options.keys()
    return "device_id" not in given and bool(given & {"performance_preference", "device_filter"})


def failed_to_start(provider: Provider, error: Error) -> ProviderError:
    entry, reason = catalogue.look_up(provider.name), str(error).rstrip(". ")
    message = f"The provider {entry.short!r} did not start: {reason}."
    if entry.needs:
        message += f" It needs {entry.needs}."
    if provider.options:
        message += f" Its options were {dict(provider.options)}."
    return ProviderError(message).caused_by(error)


def _device_id(options: Mapping[str, str]) -> int:
    text = options.get("device_id", "0")
    if not text.isdecimal() or int(text) >= 2**15:
        raise OptionError(f"device_id must be a small number, 0 or more; got {text!r}.")
    return int(text)


def _add_built_in(api: Api, options: CData, entry: Entry, settings: Mapping[str, str]) -> None:
    checked, key = api.checked, entry.key or entry.stem
    if entry.route == "options_object":
        create, update, append = (getattr(checked, name) for name in _OPTIONS_OBJECTS[entry.short])
        if entry.short == "cuda":
            settings = nvidia.cuda_options(settings)
        with api.owning(create()) as own:
            update(own, *c_pairs(settings))
            append(options, own)
    elif entry.route == "openvino":
        _add_openvino(api, options, settings)
    elif entry.route == "directml":
        checked.DisableMemPattern(options)
        checked.SetSessionExecutionMode(options, ExecutionMode.ORT_SEQUENTIAL)
        if settings.keys() <= {"device_id"}:
            append_dml = dml_function(api, _DML_APPEND, "OrtStatus*(*)(OrtSessionOptions*, int)")
            api.check(append_dml(options, _device_id(settings)))
        else:
            checked.SessionOptionsAppendExecutionProvider(options, b"DML", *c_pairs(settings))
    else:
        api.require(entry.since, f"The provider {entry.short!r}")
        checked.SessionOptionsAppendExecutionProvider(options, encode(key), *c_pairs(settings))


def _add_openvino(api: Api, options: CData, settings: Mapping[str, str]) -> None:
    """Whatever it refuses, its status says "Failed to load shared library". It logs the reason."""
    append = api.checked.SessionOptionsAppendExecutionProvider_OpenVINO_V2
    reasons: list[str] = []

    import logging

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and "[OpenVINO" in record.getMessage():
            reasons.append(record.getMessage().rpartition("] ")[2].strip())
        return True

    logger().addFilter(note)
    try:
        with native.Flight():  # at whose end the log is delivered
            append(options, *c_pairs(settings))
    except Error as error:
        if messages.says(error, messages.NO_PROVIDER_FACTORY):
            error.args = (reasons[-1] if reasons else "an option or its device was refused",)
        raise
    finally:
        logger().removeFilter(note)


def dml_function(api: Api, slot: int, signature: str) -> CData:
    table = api.checked.GetExecutionProviderApi(b"DML", api.version)
    return ffi.cast(signature, ffi.cast("void**", table)[slot])


def _add_device(env: Environment, options: CData, provider: Provider, entry: Entry) -> Added:
    """Plug-ins have no route but this one."""
    api, settings = env.api, dict(provider.options)
    settings.pop("device_id", None)
    listed = _devices_of(env, provider, entry)
    device = _choose(list(listed), provider, entry)
    pointer = listed[device]
    api.checked.SessionOptionsAppendExecutionProvider_V2(
        options, env.pointer, [pointer], 1, *c_pairs(settings)
    )
    if entry.route == "directml":  # it has no memory info, and its tensors go by the adapter
        return Added(device.provider, device_name(entry.device, adapter_of(device)), None)
    memory = api.EpDevice_MemoryInfo(pointer, 0) if api.version >= 23 else None
    if not memory or device.provider == catalogue.CPU.official:
        return Added(device.provider, None, None)
    return Added(device.provider, device_name(entry.device or entry.short, device.index), memory)


def _choose(listed: list[Device], provider: Provider, entry: Entry) -> Device:
    if asked := provider.device:
        # It may come from a pickle, made where that index meant other hardware.
        for device in listed:
            if _identity(device) == _identity(asked):
                return device
        raise ProviderError(f"{asked} is not among runtime.devices on this machine.")
    index = _device_id(provider.options)
    if index >= len(listed):
        raise ProviderError(
            f"The provider {entry.short!r} has no device {index}: it lists {len(listed)}."
        )
    return listed[index]


def _identity(device: Device) -> tuple[object, ...]:
    return device.index, device.type, device.vendor_id, device.hardware_id


def _devices_of(env: Environment, provider: Provider, entry: Entry) -> dict[Device, CData]:
    def listed() -> dict[Device, CData]:
        return {
            device: pointer
            for device, pointer in devices.engine_devices(env).items()
            if catalogue.look_up(device.provider).short == entry.short
        }

    if provider.library:  # another plug-in may have devices under the same name
        own = devices.register_plugin(env, provider.library)
        if found := {device: pointer for device, pointer in listed().items() if device in own}:
            return found
        raise _no_device(str(provider.library), own, entry)
    if not listed() and (package := devices.plugin_packages().get(entry.short)):
        own = devices.register_package(env, package)
        if len(devices.provider_names(own)) == 1:  # it need not be named as its package is
            pointers = devices.engine_devices(env)
            return {device: pointers[device] for device in own}
        if not listed():
            raise _no_device(package, own, entry)
    if not listed() and entry.short not in catalogue.SHORT_NAMES:
        devices.register_all_packages(env)
    if found := listed():
        return found
    raise _absent(env, entry)


def _no_device(plugin: str, own: tuple[Device, ...], entry: Entry) -> ProviderError:
    reason = "this machine lacks the hardware or its driver"
    if own:
        reason = f"it provides {listing(devices.provider_names(own))}"
    return ProviderError(
        f"The plug-in {plugin} is loaded, but lists no device for {entry.short!r}: {reason}."
    )


def _absent(env: Environment, entry: Entry) -> ProviderError:
    known = entry.short in catalogue.SHORT_NAMES
    return ProviderError(
        f"The provider {entry.short!r} is not in ONNX Runtime {env.api.release} at "
        f"{env.api.library_path}, which has {listing(env.built_in_providers())}."
        + (
            f" Install {entry.install}."
            if known
            else suggestion(entry.short, catalogue.SHORT_NAMES)
        )
    )
