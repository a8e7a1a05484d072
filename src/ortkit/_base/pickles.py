"""What keeps a pickle opening in later releases: public names, and format versions."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TypeVar

from ortkit.errors import UnsupportedError

T = TypeVar("T")


def public(thing: T) -> T:
    """Have pickles name a class or function as `ortkit.Name`, so that its module is free to move.

    `ortkit/__init__.py` must know the name.
    """
    thing.__module__ = "ortkit"
    return thing


def publish(package: str, names: Iterable[str]) -> None:
    """As `public`, for the classes and functions that a subpackage has imported from its own."""
    for name in names:
        thing = getattr(sys.modules[package], name)
        if getattr(thing, "__module__", "").startswith(f"{package}."):
            thing.__module__ = package


def check_format(found: int, newest: int, what: str) -> None:
    """Refuse what a later release stored in a format that this one does not know."""
    if found > newest:
        raise UnsupportedError(f"{what} was stored by a newer ortkit: upgrade to open it.")
