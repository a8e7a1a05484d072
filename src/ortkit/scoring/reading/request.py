"""What a reader is asked for: how to read a file, and which columns."""

import codecs
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ortkit._base import checks
from ortkit._base.wording import listing, no_such
from ortkit.errors import InputError, OptionError

Kind = Literal["float", "integer", "bool", "string"]

_CHECKS: dict[str, checks.Check[Any]] = {
    "format": checks.one_of(("csv", "tsv", "jsonl", "parquet")),
    "encoding": checks.text,
    "delimiter": checks.text,
    "decimal": checks.one_of((".", ",")),
    "header_row": checks.integer(0),
    "blank_rows": checks.one_of(("skip", "keep")),
}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a data file. None leaves a field to be found from the file."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    """The line of the column names, from 1. With 0 there is none: the columns are 1, 2, ..."""
    blank_rows: str | None = None
    """Whether to "skip" a row with nothing in it, or "keep" it as a row of empty cells."""
    missing: tuple[str, ...] = ()
    """Words that stand for an empty numeric cell, such as NA."""

    def __post_init__(self) -> None:
        plain = vars(self)
        if isinstance(self.header_row, bool | float) and self.header_row % 1 == 0:
            plain["header_row"] = int(self.header_row)
        plain |= {
            name: checks.optional(check)(name, plain[name]) for name, check in _CHECKS.items()
        }
        plain["missing"] = checks.tuple_of(checks.text)("missing", self.missing)
        if self.delimiter in ("tab", r"\t"):
            plain["delimiter"] = "\t"
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            checks.refuse("delimiter", "'tab' or one ASCII character", mark)
        try:
            "".encode("utf-8" if self.encoding is None else codecs.lookup(self.encoding).name)
        except LookupError:
            checks.refuse("encoding", "the name of a text encoding", self.encoding)


@dataclass(frozen=True)
class Request:
    wanted: Mapping[str, Kind]
    keep: Sequence[str]
    options: ReadOptions = field(default_factory=ReadOptions)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.wanted, *self.keep]))

    @property
    def chunk_scale(self) -> int:
        """A chunk costs some time for each column, so with many columns it must be larger."""
        return min(1 + len(self.columns) // 1024, 64)


class _UnknownNameError(InputError, OptionError):
    """An option names what the model or the data lacks, so either may be at fault."""


def unknown(kind: str, name: str, known: Collection[str], owner: str = "The model") -> Exception:
    return _UnknownNameError(no_such(kind, name, known, owner))


def _spaceless(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def folded(name: str) -> str:
    """What is left of a name without letter case, spaces and their stand-ins."""
    return _spaceless(name).replace("_", "").replace("-", "")


class Names(tuple[str, ...]):
    """The names of some data's columns. `owner` is what an error calls the data."""

    def position(self, name: str, owner: str = "The data") -> int:
        """Of the column that is `name`: exactly, or else but for letter case and spaces."""
        for key in (str, _spaceless, folded):
            matches = self._by(key).get(key(name), ())
            if len(matches) == 1:
                return matches[0]
            if matches:
                alike = listing([self[at] for at in matches])
                raise InputError(f"{owner} has {alike}, so {name!r} is ambiguous.")
        raise unknown("column", name, self, owner)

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
