"""What keeps a pickle opening in later releases: public names, and format versions."""

import sys
from collections.abc import Iterable
from typing import Any, ForwardRef, TypeVar

from ortkit.errors import UnsupportedError

T = TypeVar("T")


def public(thing: T) -> T:
    """Have pickles name a class or function as `ortkit.Name`, so that its module is free to move.

    `ortkit/__init__.py` must know the name.
    """
    _move(thing, "ortkit")
    return thing


def publish(package: str, names: Iterable[str]) -> None:
    """As `public`, for the classes and functions that a subpackage has imported from its own."""
    for name in names:
        thing = getattr(sys.modules[package], name)
        if getattr(thing, "__module__", "").startswith(f"{package}."):
            _move(thing, package)


def _move(thing: Any, package: str) -> None:
    """Set `__module__`. A class's annotations are looked up there, so they are tied to the old."""
    if isinstance(thing, type):
        annotations = thing.__annotations__
        for name, written in annotations.items():
            if isinstance(text := getattr(written, "__forward_arg__", written), str):
                annotations[name] = ForwardRef(text, module=thing.__module__, is_class=True)
                if field := getattr(thing, "__dataclass_fields__", {}).get(name):
                    field.type = annotations[name]
    thing.__module__ = package


def check_format(found: int, newest: int, what: str) -> None:
    """Refuse what a later release stored in a format that this one does not know."""
    if found > newest:
        raise UnsupportedError(f"{what} was stored by a newer ortkit: upgrade to open it.")
