"""Matching column names as people write them."""

import unicodedata
from collections.abc import Sequence

from ortkit._base.wording import listing, suggestion
from ortkit.errors import InputError


def _spaceless(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def folded(name: str) -> str:
    """What is left of a name without letter case, spaces and their stand-ins."""
    return _spaceless(name).replace("_", "").replace("-", "")


def resolve_column(name: str, names: Sequence[str]) -> str:
    """The one of `names` that is `name`: exactly, or else but for letter case and spaces."""
    for key in (str, _spaceless, folded):
        target = key(name)
        matches = [other for other in names if key(other) == target]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"The column {name!r} is ambiguous: the data has {listing(matches)}.")
    raise InputError(
        f"There is no column {name!r}.{suggestion(name, names)} The columns are {listing(names)}."
    )


def position_in(file: str, name: str, names: Sequence[str]) -> int:
    try:
        return names.index(resolve_column(name, names))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
