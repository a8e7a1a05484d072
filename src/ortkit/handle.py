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
        self._release = release or api.releaser(pointer)
        self._keep = keep
        self._parents: list[Handle] = []
        self._generation = lifecycle.generation()
        super().__init__(address(pointer))
        _live[id(self)] = ffi.typeof(pointer).item.cname.removeprefix("struct ")
        try:
            for parent in parents:
                parent.acquire()
                self._parents.append(parent)
        except BaseException:
            self.close()
            raise

    @property
    def inherited(self) -> bool:
        """Whether it was made before a fork that this process is the child of."""
        return self._generation != lifecycle.generation()

    def share(self) -> Handle:
        """A second owner, which stays open when this one is closed."""
        return Handle(self._api, self.pointer, self._label, parents=[self], release=lambda _: None)

    def __del__(self, _may_release: Callable[[], bool] = lifecycle.may_release) -> None:
        if _may_release():
            self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"This {self._label} lives inside the engine, and cannot be copied.")

    def _destroy(self) -> None:
        _live.pop(id(self), None)
        try:
            # An inherited object may join threads, or take locks of threads, that no longer exist.
            if not self.inherited and lifecycle.may_release():
                self._release(self.pointer)
        finally:  # a session's release is long enough to be interrupted
            parents, self._parents, self._keep = self._parents, [], None
            for parent in parents:
                parent.drop()

    def _refuse(self) -> NoReturn:
        raise ClosedError(f"This {self._label} is closed.")


class Resource:
    """A public object that owns a handle."""

    _handle: Handle

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def close(self) -> None:
        """Give up this object. What still depends on it keeps working, and frees it last."""
        self._handle.close()

    def _refuse_if_closed(self) -> None:
        if self._handle.closed:
            self._handle._refuse()

    def __enter__(self) -> Self:
        self._refuse_if_closed()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
