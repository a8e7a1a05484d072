"""Signatures that are worked out when `inspect.signature`, `help` or an editor asks."""

from collections.abc import Callable
from inspect import Signature
from typing import Any


class LazySignature:
    """A `__signature__`, for calling a class or for calling its instances.

    With None, `inspect` goes on to read the code. A property could not answer so for the class.
    """

    def __init__(
        self,
        *,
        of_class: Callable[[Any], Signature | None] = lambda _: None,
        of_instance: Callable[[Any], Signature | None] = lambda _: None,
    ) -> None:
        self._of_class, self._of_instance = of_class, of_instance

    def __get__(self, instance: object, owner: type) -> Signature | None:
        return self._of_class(owner) if instance is None else self._of_instance(instance)
