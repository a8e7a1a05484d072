"""Whether a provider suits a piece of hardware, and a compiled model a provider."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import ortkit
from ortkit.capi import Api
from ortkit.capi.cdata import CData, decode, encode, ffi, read_pairs
from ortkit.compat.enums import OrtCompiledModelCompatibility, OrtHardwareDeviceType
from ortkit.compat.exceptions import as_runtime_error
from ortkit.compat.runtime import OrtEpDevice, OrtHardwareDevice


def get_hardware_devices() -> list[OrtHardwareDevice]:
    """All that the engine has found, whether or not a provider can use them."""
    with _environment() as (api, env):
        return [_described(api, pointer) for pointer in _hardware(api, env)]


def get_hardware_device_ep_incompatibility_details(
    ep_name: str, device: OrtHardwareDevice, /
) -> dict[str, Any]:
    with _environment() as (api, env):
        same = (each for each in _hardware(api, env) if vars(_described(api, each)) == vars(device))
        if (pointer := next(same, None)) is None:
            raise RuntimeError("The device is not among those of get_hardware_devices().")
        checked = api.checked
        made = checked.GetHardwareDeviceEpIncompatibilityDetails(env, encode(ep_name), pointer)
        with api.owning(made) as details:
            notes = checked.DeviceEpIncompatibilityDetails_GetNotes(details)
            return {
                "reasons_bitmask": checked.DeviceEpIncompatibilityDetails_GetReasonsBitmask(
                    details
                ),
                "notes": decode(notes) if notes else None,
                "error_code": checked.DeviceEpIncompatibilityDetails_GetErrorCode(details),
            }


def get_model_compatibility_for_ep_devices(
    devices: Sequence[OrtEpDevice], compatibility_info: str, /
) -> OrtCompiledModelCompatibility:
    """The devices must be those of one provider."""
    if not isinstance(compatibility_info, str):
        raise TypeError(f"Expected text, got {type(compatibility_info).__name__}.")
    pointers = [each._pointer for each in devices]
    with as_runtime_error():
        judge = ortkit.load_runtime().api.checked.GetModelCompatibilityForEpDevices
        verdict = judge(pointers or ffi.NULL, len(pointers), encode(compatibility_info))
    return OrtCompiledModelCompatibility(verdict)


def get_compatibility_info_from_model(path: str | os.PathLike[str], ep_type: str, /) -> str | None:
    """What that provider noted in a model that it compiled, if anything."""
    with as_runtime_error():
        return _noted("GetCompatibilityInfoFromModel", Api.path(path), encode(ep_type))


def get_compatibility_info_from_model_bytes(model: Any, ep_type: str, /) -> str | None:
    data = ffi.from_buffer(model)
    with as_runtime_error():
        return _noted("GetCompatibilityInfoFromModelBytes", data, len(data), encode(ep_type))


def _noted(function: str, *arguments: Any) -> str | None:
    checked = ortkit.load_runtime().api.checked
    allocator = checked.GetAllocatorWithDefaultOptions()
    if not (text := getattr(checked, function)(*arguments, allocator)):
        return None
    try:
        return decode(text)
    finally:
        checked.AllocatorFree(allocator, text)


@contextmanager
def _environment() -> Iterator[tuple[Api, CData]]:
    """A library has one Env, so this is the runtime's own."""
    with as_runtime_error():
        api = ortkit.load_runtime().api
        with api.owning(api.checked.CreateEnv(2, b"")) as env:
            yield api, env


def _hardware(api: Api, env: CData) -> list[CData]:
    pointers = ffi.new("OrtHardwareDevice*[]", api.checked.GetNumHardwareDevices(env))
    if len(pointers):
        api.checked.GetHardwareDevices(env, pointers, len(pointers))
    return list(pointers)


def _described(api: Api, pointer: CData) -> OrtHardwareDevice:
    facts: Any = SimpleNamespace(
        type=OrtHardwareDeviceType(api.HardwareDevice_Type(pointer)).name,
        vendor=decode(api.HardwareDevice_Vendor(pointer)),
        vendor_id=api.HardwareDevice_VendorId(pointer),
        hardware_id=api.HardwareDevice_DeviceId(pointer),
    )
    return OrtHardwareDevice(facts, read_pairs(api, api.HardwareDevice_Metadata(pointer)))
