"""`SessionOptions`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypedDict, Unpack, get_args

from ortkit.options import checks
from ortkit.options.base import Options, option
from ortkit.runtime.environment import MOST_THREADS

Optimize: TypeAlias = Literal["none", "basic", "extended", "layout", "all"]
Spin: TypeAlias = Literal["in_runs", "always", "never"]

_thread_count = checks.optional(checks.integer(1, MOST_THREADS))
_sizes = checks.mapping_of(checks.integer(0, 2**63 - 1))


class SessionKeywords(TypedDict, total=False):
    """What each option accepts. `SessionOptions` says what each means."""

    threads: int | None
    spin: Spin
    optimize: Optimize
    dims: Mapping[str, int] | None
    strict: bool
    arena: bool
    config: Mapping[str, str | int | float] | None


@dataclass(frozen=True, init=False, repr=False)
class SessionOptions(Options):
    """Everything that a session is made with, besides its model and its runtime."""

    threads: int | None = option(None, _thread_count)
    """Inside one operator. None follows the affinity mask and the cgroup quota."""
    spin: Spin = option("in_runs", checks.one_of(get_args(Spin)))
    """When idle workers spin rather than sleep."""
    optimize: Optimize = option("all", checks.one_of(get_args(Optimize)))
    dims: Mapping[str, int] = option(None, _sizes)
    """Fixed sizes for free dimensions, by name."""
    strict: bool = option(False, checks.flag)
    """Refuse any input that would need a conversion."""
    arena: bool = option(False, checks.flag)
    """Keep freed CPU memory for later runs."""
    config: Mapping[str, str] = option(None, checks.mapping_of(checks.config_value))
    """The engine's own keys. They win over those that other options set."""

    def __init__(self, **keywords: Unpack[SessionKeywords]) -> None:
        super().__init__(**keywords)
