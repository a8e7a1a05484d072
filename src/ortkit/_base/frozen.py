"""A read-only mapping that, unlike `MappingProxyType`, hashes and pickles."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from ortkit._base.pickles import public
from ortkit._base.wording import listing

K = TypeVar("K")
V = TypeVar("V")


@public
class FrozenMap(Mapping[K, V]):
    __slots__ = ("_items",)

    def __init__(self, items: Mapping[K, V] | Iterable[tuple[K, V]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: K) -> V:
        try:
            return self._items[key]
        except KeyError:
            if type(key) is not int:
                raise
        raise KeyError(
            f"{key} is a position, but this is a mapping by name: {listing(self)}. For the name at "
            f"that position, use list(...)[{key}]."
        )

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._items,)

    def __repr__(self) -> str:
        return repr(self._items)
