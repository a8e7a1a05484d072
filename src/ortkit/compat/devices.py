"""Plug-in providers, their devices, and copies between devices."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NoReturn

import ortkit
from ortkit.compat.enums import OrtDeviceMemoryType, OrtHardwareDeviceType
from ortkit.compat.exceptions import Fail, as_runtime_error, left_out, translated
from ortkit.compat.memory import OrtMemoryInfo
from ortkit.compat.values import OrtValue

_NO_STREAMS = "streams", "every copy waits for its end"

# A library stays loaded, since a session or a tensor may still use it. Once unregistered, its
# providers are only hidden.
_registered: dict[str, tuple[str, ...]] = {}
_hidden: set[str] = set()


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
        api = ortkit.load_runtime().api
        self._device, self._pointer = device, pointer
        self.ep_name = device.provider
        self.ep_vendor = _text(api.EpDevice_EpVendor(pointer))
        self.ep_metadata = _pairs(api.EpDevice_EpMetadata(pointer))
        self.ep_options = _pairs(api.EpDevice_EpOptions(pointer))
        hardware = api.HardwareDevice_Metadata(api.EpDevice_Device(pointer))
        self.device = OrtHardwareDevice(device, _pairs(hardware))

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo | None:
        with translated():
            info = ortkit.load_runtime().api.EpDevice_MemoryInfo(self._pointer, int(memory_type))
        return OrtMemoryInfo._of(info) if info else None

    def create_sync_stream(self) -> NoReturn:
        raise left_out(*_NO_STREAMS)


def _text(pointer: Any) -> str:
    return str(ortkit.load_runtime().api.ffi.string(pointer), "utf-8", "replace")


def _pairs(pointer: Any) -> dict[str, str]:
    checked = ortkit.load_runtime().api.checked
    keys, values, count = checked.GetKeyValuePairs(pointer) if pointer else ((), (), 0)
    return {_text(keys[index]): _text(values[index]) for index in range(count)}


def as_listed(providers: Sequence[str]) -> list[str]:
    """The official order, with plug-ins after the CPU."""
    plugins = {name for names in _registered.values() for name in names}
    return sorted((name for name in providers if name not in _hidden), key=plugins.__contains__)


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


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Overwrite each of `dst` with the value of the same type and shape in `src`."""
    if stream is not None:
        raise left_out(*_NO_STREAMS)
    if not src or len(src) != len(dst):
        raise RuntimeError(f"Expected a target for each source; got {len(dst)} for {len(src)}.")
    pairs = [(source._tensor, target._tensor) for source, target in zip(src, dst, strict=True)]
    for source, target in pairs:
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise RuntimeError(f"Cannot copy {source!r} into {target!r}.")
    with as_runtime_error():
        for source, target in pairs:
            target.copy_from(source)
