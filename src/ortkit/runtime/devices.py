"""The devices that a library can select, and the plug-in providers that bring more."""

from __future__ import annotations

import collections
import importlib
import pkgutil
import sys
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from ortkit import lifecycle
from ortkit._base.files import PathLike, absolute
from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit._base.wording import quoted
from ortkit._native import native
from ortkit.capi.cdata import CData, c_path, decode, encode, read_pairs
from ortkit.capi.messages import logger
from ortkit.capi.search import trusted_folders
from ortkit.errors import Error, ProviderError
from ortkit.runtime.env import Environment

DeviceType: TypeAlias = Literal["cpu", "gpu", "npu"]

_DEVICE_TYPES: tuple[DeviceType, ...] = ("cpu", "gpu", "npu")
_PACKAGE_PREFIX = "onnxruntime_ep_"
# Registering appends to the engine's list of devices, which has no lock of its own.
lock = threading.RLock()
_plugins: dict[Environment, dict[Path, tuple[Device, ...]]] = {}


@public
@dataclass(frozen=True, kw_only=True)
class Device:
    """A piece of hardware as one provider sees it. Put it in a session's `providers` to use it."""

    provider: str
    """The official name of the provider that offers it."""
    index: int
    """Its number among that provider's devices, from 0."""
    type: DeviceType
    """The kind of hardware: "cpu", "gpu" or "npu"."""
    vendor: str
    """The maker's name."""
    vendor_id: int
    """The maker's number, such as a PCI vendor ID."""
    hardware_id: int
    """The maker's number for this hardware."""
    metadata: Mapping[str, str]
    """What else the engine knows of the hardware."""


def engine_devices(env: Environment) -> dict[Device, CData]:
    """Each device with its `OrtEpDevice`, which lives as long as the Env. None before API 22."""
    api, found = env.api, {}
    counts: collections.Counter[str] = collections.Counter()
    with lock:
        array, count = api.checked.GetEpDevices(env.pointer) if api.version >= 22 else ((), 0)
        pointers = [array[index] for index in range(count)]
    for pointer in pointers:
        provider, hardware = decode(api.EpDevice_EpName(pointer)), api.EpDevice_Device(pointer)
        metadata = read_pairs(api, api.HardwareDevice_Metadata(hardware))
        device = Device(
            provider=provider,
            index=counts[provider],
            type=_DEVICE_TYPES[api.HardwareDevice_Type(hardware)],
            vendor=decode(api.HardwareDevice_Vendor(hardware)),
            vendor_id=api.HardwareDevice_VendorId(hardware),
            hardware_id=api.HardwareDevice_DeviceId(hardware),
            metadata=FrozenMap(metadata | read_pairs(api, api.EpDevice_EpMetadata(pointer))),
        )
        counts[provider] += 1
        found[device] = pointer
    return found


def register_plugin(
    env: Environment, library: PathLike, name: str | None = None
) -> tuple[Device, ...]:
    """Load a plug-in provider, once and for good. Returns the devices that it brought."""
    env.api.require(23, "A plug-in provider")
    path, plugins = absolute(library), _plugins.setdefault(env, {})
    with lock:
        if path.resolve() not in plugins:
            before = engine_devices(env)
            _register(env, path, name or f"{path.name.partition('.')[0]}_{len(plugins)}")
            plugins[path.resolve()] = tuple(d for d in engine_devices(env) if d not in before)
        return plugins[path.resolve()]


def plugin_devices(env: Environment) -> list[Device]:
    """The devices that the plug-ins registered so far have brought."""
    return [device for own in list(_plugins.get(env, {}).values()) for device in own]


def provider_names(devices: Iterable[Device]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(device.provider for device in devices))


def _register(env: Environment, path: Path, name: str) -> None:
    """A plug-in may take the name that it is registered under as its provider's."""
    if not path.is_file():
        raise ProviderError(f"The plug-in provider {quoted(path)} does not exist.")
    try:
        with native.Flight():
            env.api.checked.RegisterExecutionProviderLibrary(
                env.pointer, encode(name), c_path(path)
            )
    except Error as error:
        message = f"The plug-in provider {quoted(path)} did not load: {error}"
        raise ProviderError(message).caused_by(error) from None


def plugin_packages() -> dict[str, str]:
    """The installed plug-in packages: short name -> module. None is imported."""
    folders = trusted_folders([Path(entry) for entry in sys.path if isinstance(entry, str)])
    modules = (module.name for module in pkgutil.iter_modules(map(str, folders)) if module.ispkg)
    return {
        name.removeprefix(_PACKAGE_PREFIX).removeprefix("onnxruntime_"): name
        for name in modules
        if name.startswith(_PACKAGE_PREFIX) or name == "onnxruntime_qnn"
    }


def register_package(env: Environment, module: str) -> tuple[Device, ...]:
    try:
        package = importlib.import_module(module)
        path, name = absolute(package.get_library_path()), package.get_ep_name()
    except Exception as error:
        raise ProviderError(f"The plug-in package {module} is broken: {error!r}") from error
    return register_plugin(env, path, name)


def register_all_packages(env: Environment) -> None:
    for module in plugin_packages().values() if env.api.version >= 23 else ():
        try:
            register_package(env, module)
        except ProviderError as error:
            logger().warning("%s", error)


@lifecycle.in_forked_child
def _replace_lock() -> None:
    global lock
    lock = threading.RLock()
