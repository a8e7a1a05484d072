"""What the official extension module holds: the exceptions, and most of the package's names."""

from typing import Any

from ortkit import compat
from ortkit.compat.enums import *  # noqa: F403
from ortkit.compat.enums import ArenaExtendStrategy
from ortkit.compat.exceptions import *  # noqa: F403
from ortkit.compat.exceptions import left_out

kNextPowerOfTwo = ArenaExtendStrategy.kNextPowerOfTwo
kSameAsRequested = ArenaExtendStrategy.kSameAsRequested


def __getattr__(name: str) -> Any:
    if name.startswith("quantize_"):
        return _needs_the_extension(name)
    if name.startswith("_") or not hasattr(compat, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(compat, name)


def _needs_the_extension(name: str) -> Any:
    """The quantisation package imports these, so only a call may fail."""

    def refuse(*arguments: Any, **keywords: Any) -> None:
        raise left_out(name, "it is not part of the C API")

    return refuse
