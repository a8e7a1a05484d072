"""A list of providers that has some in Python: checking it, and adding those to a session."""

from collections.abc import Sequence

from ortkit._base import checks
from ortkit._native import COMPILED
from ortkit.capi.cdata import NULL, CData
from ortkit.capi.messages import logger
from ortkit.errors import MissingExtraError, OptionError, UnsupportedError
from ortkit.handle import Handle
from ortkit.providers import catalogue, selection
from ortkit.providers.catalogue import CPU
from ortkit.providers.provider import Provider
from ortkit.python_providers.plugin import Plugin
from ortkit.python_providers.provider import PythonProvider
from ortkit.python_providers.reference import Reference
from ortkit.runtime import Environment, devices


def arranged(
    env: Environment, asked: Sequence[Provider | PythonProvider]
) -> list[Provider | PythonProvider]:
    """The providers to add, in order. The CPU is among them only if another follows it."""
    given = [each for each in (_resolved(env, each) for each in asked) if each is not None]
    names = [each.name for each in given]
    if len(set(names)) < len(names):
        raise OptionError(
            "providers names a provider twice. Give each PythonProvider its own name."
        )
    working = selection.accelerators(env, [each for each in given if isinstance(each, Provider)])
    return [
        each
        for each in given
        if isinstance(each, PythonProvider)
        or each in working
        or (each.name == CPU.official and each is not given[-1])
    ]


def _resolved(
    env: Environment, provider: Provider | PythonProvider
) -> Provider | PythonProvider | None:
    """With the object behind "reference" in its place; None if that is optional, and cannot run."""
    if isinstance(provider, PythonProvider):
        name = checks.text(f"The name of {type(provider).__name__}", provider.name)
        entry = catalogue.look_up(name)
        taken = name == entry.official and entry.short in catalogue.SHORT_NAMES
        if taken or not name or not name.isprintable():
            raise OptionError(f"A PythonProvider cannot have the name {name!r}: set another.")
        _require(env, f"A provider written in Python ({name})")
    elif provider._is_reference:
        if provider.options:
            raise OptionError("The provider 'reference' has no options.")
        try:
            _require(env, "The provider 'reference'")
            return Reference()
        except (UnsupportedError, MissingExtraError) as error:
            if not provider.optional:
                raise
            logger().info("Leaving out an optional provider. %s", error)
            return None
    return provider


def _require(env: Environment, feature: str) -> None:
    env.api.require(23, feature)
    if not COMPILED:
        raise UnsupportedError(f"{feature} needs ortkit's compiled path, which is not in use.")


def add_cpu(env: Environment, options: CData) -> None:
    """Ahead of what is added next. By itself the engine puts it last."""
    _append(env, options, _cpu_device(env))


def add(env: Environment, options: CData, plugin: Plugin) -> Handle:
    """Returns what must outlive the session."""
    hardware = env.api.EpDevice_Device(_cpu_device(env))
    device = plugin.device(hardware)
    _append(env, options, device.pointer)
    return device


def _cpu_device(env: Environment) -> CData:
    listed = devices.engine_devices(env).items()
    return next(pointer for device, pointer in listed if device.provider == CPU.official)


def _append(env: Environment, options: CData, device: CData) -> None:
    append = env.api.checked.SessionOptionsAppendExecutionProvider_V2
    append(options, env.pointer, [device], 1, NULL, NULL, 0)
