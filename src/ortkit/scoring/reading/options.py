"""What the user says about a file where the file does not say it."""

import codecs
from dataclasses import dataclass

from ortkit._base.wording import listing
from ortkit.errors import OptionError

_CHOICES = {
    "format": ("csv", "tsv", "jsonl", "parquet"),
    "decimal": (".", ","),
    "blank_rows": ("skip", "keep"),
}


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name. None leaves it to be found from the file."""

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
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                flag = name.replace("_", "-")
                raise OptionError(f"--{flag} is one of {listing(choices)}, not {value!r}.")
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n\0'):
            raise OptionError(f"--delimiter is 'tab' or one ASCII character, not {mark!r}.")
        if self.header_row is not None and self.header_row < 0:
            raise OptionError("--header-row is a line number from 1, or 0 for no header.")
        words = (self.missing,) if isinstance(self.missing, str) else tuple(self.missing or ())
        object.__setattr__(self, "missing", words)
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise OptionError(f"--encoding {self.encoding!r} is no text encoding.") from None
