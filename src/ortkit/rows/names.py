"""Finding a column, or the field of a record, by a name that may be spelt a little differently."""

import unicodedata
from collections.abc import Callable, Collection
from functools import cached_property

from ortkit._base.wording import listing, no_such
from ortkit.errors import InputError, _UnknownNameError

_ALIKE = 0.75
"""As two names of four letters are, if two neighbours have changed places."""


def unknown(kind: str, name: str, known: Collection[str], owner: str = "The model") -> Exception:
    return _UnknownNameError(no_such(kind, name, known, owner))


def refuse_misspelt(spare: Collection[str], unfed: Collection[str], owner: str) -> None:
    """A field that feeds nothing is ignored, unless it looks meant for an optional input."""
    if spare and unfed:
        import difflib

        meant = {folded(name): name for name in unfed}
        for field in spare:
            for near in difflib.get_close_matches(folded(field), meant, 1, _ALIKE):
                raise InputError(
                    f"{owner} has {field!r}, which feeds no input. Did you mean {meant[near]!r}? "
                    "Rename it, or leave it out."
                )


def _spaceless(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def folded(name: str) -> str:
    """What is left of a name without letter case, spaces and their stand-ins."""
    return _spaceless(name).replace("_", "").replace("-", "")


class Names(tuple[str, ...]):
    """The names of some data's columns. `owner` is what an error calls the data."""

    def find(self, name: str, owner: str = "The data") -> int | None:
        """The place of the column that is `name`: exactly, or but for letter case and spaces."""
        for key in (str, _spaceless, folded):
            matches = self._by(key).get(key(name), ())
            if len(matches) == 1:
                return matches[0]
            if matches:
                alike = listing([self[at] for at in matches])
                raise InputError(f"{owner} has {alike}, so {name!r} is ambiguous.")
        return None

    def position(self, name: str, owner: str = "The data") -> int:
        """As `find`, for a column that must be there."""
        if (place := self.find(name, owner)) is None:
            raise unknown("column", name, self, owner)
        return place

    def resolve(self, name: str, owner: str = "The data") -> str:
        """The name as the data spells it."""
        return self[self.position(name, owner)]

    def _by(self, key: Callable[[str], str]) -> dict[str, list[int]]:
        if key not in self._indexes:
            index: dict[str, list[int]] = {}
            for at, name in enumerate(self):
                index.setdefault(key(name), []).append(at)
            self._indexes[key] = index
        return self._indexes[key]

    @cached_property
    def _indexes(self) -> dict[Callable[[str], str], dict[str, list[int]]]:
        return {}
