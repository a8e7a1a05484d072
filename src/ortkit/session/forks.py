"""Fresh locks and queues, in a forked child, for the objects that serve requests."""

import weakref
from typing import Protocol

from ortkit import lifecycle


class Renewable(Protocol):
    def _after_fork(self) -> None:
        """Forget what the parent's threads were doing."""


_watched: set[weakref.ref[Renewable]] = set()


def renew_in_children(each: Renewable) -> None:
    # Not a WeakSet: its callback is Python code, in which a Ctrl-C would be lost.
    _watched.add(weakref.ref(each, _watched.discard))


@lifecycle.in_forked_child
def _renew() -> None:
    for reference in _watched.copy():
        if (each := reference()) is not None:
            each._after_fork()
