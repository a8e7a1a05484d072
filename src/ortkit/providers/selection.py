"""Decide which providers a session gets. One that was asked for is used, or the load raises."""

from collections.abc import Sequence
from typing import Literal

from ortkit._native import native
from ortkit.capi.cdata import CData
from ortkit.capi.enums import OrtExecutionProviderDevicePolicy, OrtLoggingLevel
from ortkit.capi.messages import logger
from ortkit.errors import Error, OptionError, ProviderError
from ortkit.formats import encode
from ortkit.handle import Handle
from ortkit.providers import append, catalogue, drivers
from ortkit.providers.append import Added
from ortkit.providers.drivers import in_turn, turn_on
from ortkit.providers.provider import Provider
from ortkit.runtime import Environment, devices
from ortkit.types.elements import FLOAT32, Element


def start(env: Environment, provider: Provider, element: Element = FLOAT32) -> tuple[Handle, Added]:
    """A tiny session on one provider. Many fail only here, and not as they are added."""
    api, checked = env.api, env.api.checked
    x, y = encode.value_info("x", element), encode.value_info("y", element)
    model = encode.model(
        [encode.node("Identity", ["x"], ["y"])],
        [x],
        [y],
        opsets={"": 13},
        ir_version=8,
        name="identity",
    )
    kind = [catalogue.look_up(provider.name).device]
    with turn_on(kind), api.owning(checked.CreateSessionOptions()) as options, native.Flight():
        checked.SetIntraOpNumThreads(options, 1)
        checked.SetSessionLogSeverityLevel(options, OrtLoggingLevel.ORT_LOGGING_LEVEL_FATAL)
        added = append.add_provider(env, options, provider)
        try:
            session = checked.CreateSessionFromArray(env.pointer, model, len(model), options)
        except Error as error:
            raise append.failed_to_start(provider, error) from None
        drivers.note_started([added.name])
        return Handle(api, session, "session", release=in_turn(kind, api.ReleaseSession)), added


def working(env: Environment, providers: Sequence[Provider]) -> list[Provider]:
    """Those that start. Raises for one that does not, unless it is optional."""
    kept = []
    for provider in providers:
        # Even if optional: an inherited session would move to the CPU in silence.
        drivers.refuse_inherited(provider.name)
        try:
            start(env, provider)[0].close()
            kept.append(provider)
        except ProviderError as error:
            if not provider.optional:
                raise
            logger().info("Leaving out an optional provider. %s", error)
    return kept


def accelerators(env: Environment, asked: Sequence[Provider] | Literal["auto"]) -> list[Provider]:
    """The providers to add, in order. The CPU is always there, last, without being added."""
    if isinstance(asked, str):
        return _best(env)
    names = [provider.name for provider in asked]
    if len(set(names)) < len(names):
        raise OptionError("providers names a provider twice.")
    if catalogue.CPU.official in names[:-1]:
        raise OptionError(
            "'cpu' takes every node, so it must come last in providers. Only 'reference' or a "
            "PythonProvider may follow it, for the nodes that it has no kernel for."
        )
    if any(catalogue.look_up(name).short == "auto" for name in names):
        raise OptionError("'auto' stands alone: providers='auto'.")
    if any(
        each.name == catalogue.CPU.official and (each.options or each.library) for each in asked
    ):
        raise OptionError("The provider 'cpu' has no options. See arena= and threads=.")
    others = [each for each in asked if each.name != catalogue.CPU.official]
    return [each for each in others if not each.optional or working(env, [each])]


def _best(env: Environment) -> list[Provider]:
    devices.register_all_packages(env)
    # A plug-in that emulates its device on the processor is slower than the CPU provider.
    real = {
        each.provider: each for each in reversed(devices.engine_devices(env)) if each.type != "cpu"
    }
    for name in (catalogue.look_up(short).official for short in catalogue.AUTO_ORDER):
        choice = name if name in env.built_in_providers() else real.get(name)
        if choice and (started := working(env, [Provider(choice, optional=True)])):
            return started
    return []


def set_policy(env: Environment, options: CData, policy: str) -> list[str]:
    """Returns the kinds of device that the engine may start, even if it gives them no node."""
    env.api.require(24, "device_policy")  # before that, a session cannot say what was chosen
    drivers.refuse_inherited()
    devices.register_all_packages(env)
    number = OrtExecutionProviderDevicePolicy[f"OrtExecutionProviderDevicePolicy_{policy.upper()}"]
    env.api.checked.SessionOptionsSetEpSelectionPolicy(options, number)
    eligible = [d for d in devices.engine_devices(env) if policy != "prefer_cpu" or d.type == "cpu"]
    return [kind for each in eligible if (kind := catalogue.look_up(each.provider).device)]
