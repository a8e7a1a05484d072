"""Counted ownership of the engine's objects.

A Python reference to a parent does not order two releases: inside a garbage cycle, finalizers run
in any order. So a handle counts its users. Its owner holds one count, each child and each call in
flight another, and the object is released when the last is dropped.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import NoReturn, Self

from ortkit import lifecycle
from ortkit._native import native
from ortkit.capi import Api
from ortkit.capi.cdata import CData, address, ffi
from ortkit.errors import ClosedError

_live: dict[int, str] = {}


def live_handles() -> collections.Counter[str]:
    """How many objects of each C type are unreleased. The leak tests read this."""
    return collections.Counter(_live.copy().values())


class Handle(native.Counter):
    """Owns `pointer`. Use it only inside `with handle as pointer:`, which holds a count.

    `parents` are the handles, and `keep` the Python objects, that the engine borrows from for as
    long as this object lives.
    """

    def __init__(
        self,
        api: Api,
        pointer: CData,
        label: str,
        *,
        parents: Iterable[Handle] = (),
        keep: object = None,
        release: Callable[[CData], None] | None = None,
    ) -> None:
        self.pointer = pointer
        self._api, self._label = api, label
        # An iterator, so that the release happens once even if `_destroy` is repeated.
        self._releasing = map(release or api.releaser(pointer), (pointer,))
        self._keep = keep
        self._generation = lifecycle.generation()
        kind = ffi.typeof(pointer).item.cname.removeprefix("struct ")
        super().__init__(address(pointer), tuple(parents))
        _live[id(self._releasing)] = kind

    @property
    def inherited(self) -> bool:
        """Whether it was made before a fork that this process is the child of."""
        return self._generation != lifecycle.generation()

    def share(self) -> Handle:
        """A second owner, which stays open when this one is closed."""
        return Handle(self._api, self.pointer, self._label, parents=[self], release=lambda _: None)

    def after_release(self, function: Callable[[], None]) -> None:
        """Have the thread that releases the object call this next."""
        self._keep = (Cleanup(function), self._keep)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"This {self._label} lives inside the engine, and cannot be copied.")

    def _destroy(self) -> None:
        _live.pop(id(self._releasing), None)
        # An inherited object may join threads, or take locks of threads, that no longer exist.
        if not self.inherited and lifecycle.may_release():
            next(self._releasing, None)
        self._keep = None

    def _refuse(self) -> NoReturn:
        raise ClosedError(f"This {self._label} is closed.")


class Cleanup(native.Counter):
    """`with Cleanup(undo):` is a `finally` that Ctrl-C cannot skip, and does not get lost in when a
    generator is dropped. `undo` is called again if it is interrupted."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self._destroy = undo  # type: ignore[method-assign]
        super().__init__(0)

    def __enter__(self) -> None:
        pass

    __exit__ = native.Counter.close


class Resource:
    """A public object that owns a handle."""

    _handle: Handle

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._handle.closed

    def close(self) -> None:
        """Release this object. What still depends on it keeps working, and frees it when done."""
        self._handle.close()

    def _refuse_if_closed(self) -> None:
        if self._handle.closed:
            self._handle._refuse()

    def __enter__(self) -> Self:
        self._refuse_if_closed()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
