"""`Provider`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ortkit._base import checks
from ortkit._base.files import PathLike, absolute
from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit.errors import OptionError
from ortkit.providers import catalogue
from ortkit.runtime.devices import Device


@public
@dataclass(frozen=True, init=False, repr=False)
class Provider:
    """An execution provider, by short or official name or by one of `runtime.devices`.

    The other keywords are the provider's own options. An `optional` one is left out if it is
    missing or does not start. `library` is the path of a plug-in provider.
    """

    name: str
    """The official name."""
    options: Mapping[str, str]
    optional: bool
    library: Path | None
    device: Device | None

    def __init__(
        self,
        name: str | Device,
        /,
        *,
        optional: bool = False,
        library: PathLike | None = None,
        **options: str | int | float | PathLike,
    ) -> None:
        if not isinstance(name, str | Device) or not name:
            raise OptionError(f"A provider is a name, a Provider or a Device; got {name!r}.")
        entry = catalogue.look_up(name.provider if isinstance(name, Device) else name)
        self.__dict__.update(
            name=name.provider if isinstance(name, Device) else entry.official,
            options=FrozenMap((key, _as_text(entry, key, value)) for key, value in options.items()),
            optional=bool(optional),
            library=None if library is None else absolute(library),
            device=name if isinstance(name, Device) else None,
        )

    @property
    def _is_reference(self) -> bool:
        """Whether it is ortkit's own, and not a plug-in of the same name."""
        return self.name == catalogue.REFERENCE.official and not (self.library or self.device)

    @property
    def _on_callers_stream(self) -> bool:
        return self.options.get("user_compute_stream", "0") != "0"

    def _replays(self, config: Mapping[str, str]) -> bool:
        """Whether it records a session's first run, and replays that from then on."""
        given = {**config, **self.options}
        switches = catalogue.look_up(self.name).replay_switches
        return any(given.get(key, "").lower() in ("1", "true") for key in switches)

    def __reduce__(self) -> tuple[object, ...]:
        keywords: dict[str, Any] = {"optional": self.optional, "library": self.library}
        keywords |= self.options
        return functools.partial(Provider, **keywords), (self.device or self.name,)

    def __repr__(self) -> str:
        settings = {"optional": self.optional, "library": self.library and str(self.library)}
        shown = {key: value for key, value in settings.items() if value} | dict(self.options)
        keywords = "".join(f", {key}={value!r}" for key, value in shown.items())
        return f"Provider({self.device or catalogue.look_up(self.name).short!r}{keywords})"


def _as_text(entry: catalogue.Entry, key: str, value: object) -> str:
    if entry.spells_booleans and isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return checks.config_value(f"The provider option {key}", value)


def is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], Mapping)


def as_provider(value: Any) -> Provider:
    """Also from a (name, options) pair."""
    if is_pair(value):
        if not all(isinstance(key, str) for key in value[1]):
            raise OptionError(f"The names of a provider's options must be text; got {value!r}.")
        return Provider(value[0], **value[1])
    return value if isinstance(value, Provider) else Provider(value)
