"""Where results may go, and the destination that is a single file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ortkit._base.files import PathLike
from ortkit._base.wording import listing
from ortkit.errors import OptionError
from ortkit.scoring.running import Scored
from ortkit.scoring.writing import FORMATS, TableWriter, bad_row_table, format_of


@dataclass(frozen=True)
class Target:
    path: Path
    """With links followed, so that the result goes where they point."""
    format: str
    folder: bool = False

    @property
    def unfinished(self) -> Path:
        """Where a folder's parts collect until the last is written."""
        return self.path.with_name(f"{self.path.name}.partial")


def output_target(output: PathLike, format: str | None) -> Target:
    if format is not None and format not in FORMATS:
        raise OptionError(f"The output format must be one of {listing(FORMATS)}, got {format!r}.")
    path = Path(os.path.realpath(output))
    if os.fspath(output).endswith(("/", os.sep)) or path.is_dir():
        return Target(path, format or format_of(Path(output)) or "parquet", folder=True)
    if not (format := format or format_of(Path(output))):
        raise OptionError(
            f"The name {os.fspath(output)!r} gives no format. End it in one of {listing(FORMATS)}, "
            "or in / for a folder of parts, or give --output-format."
        )
    return Target(path, format)


def bad_rows_target(file: PathLike) -> Target:
    return Target(Path(os.path.realpath(file)), format_of(Path(file)) or "csv")


def refuse_overwriting(targets: Iterable[Target], sources: Iterable[PathLike]) -> None:
    """`sources` are the files and folders that the job reads."""
    read = [Path(os.path.realpath(each)) for each in sources if os.path.exists(each)]
    taken: list[Path] = []
    for target in targets:
        paths = [target.path, target.unfinished] if target.folder else [target.path]
        for path in paths:
            if reason := _objection(path, target.folder, read, taken):
                raise OptionError(f"Cannot write {str(path)!r}: {reason}.")
        taken += paths


def _objection(path: Path, folder: bool, read: list[Path], taken: list[Path]) -> str | None:
    for source in read:
        if path.exists() and path.samefile(source):
            return "the job reads it"
        if folder and source.is_relative_to(path):
            return f"it holds {str(source)!r}, which the job reads"
        if source.is_dir() and any(
            each.exists() and each.samefile(source) for each in path.parents
        ):
            return f"it is inside the input folder {str(source)!r}"
    if any(path.is_relative_to(each) for each in taken):
        return "the results go there"
    if not path.parent.is_dir():
        return f"there is no folder {str(path.parent)!r}"
    if path.exists() and not (path.is_dir() if folder else path.is_file()):
        return "it is not a folder" if folder else "it is not a regular file"
    return None


@dataclass
class Tally:
    chunks: int = 0
    rows: int = 0
    bad_rows: int = 0

    def add(self, scored: Scored) -> None:
        self.chunks += 1
        self.rows += scored.table.num_rows
        self.bad_rows += len(scored.bad)


class SingleFile:
    """Both files appear when `stack` closes without an error, the results last."""

    whole = False

    def __init__(self, stack: ExitStack, output: Target, bad: Target | None, kept: int) -> None:
        self.tally = Tally()
        self._results = TableWriter(stack, output.path, output.format, kept)
        self._bad = TableWriter(stack, bad.path, bad.format) if bad else None

    def add(self, scored: Scored) -> None:
        if scored.table.num_rows:
            self._results.write(scored.table)
        if self._bad and scored.bad:
            self._bad.write(bad_row_table(scored.bad))
        self.tally.add(scored)

    def finish(self, empty: pa.Table) -> None:
        """`empty` gives the columns to a result that has no rows."""
        if not self.tally.rows:
            self._results.write(empty)
        if self._bad and not self.tally.bad_rows:
            self._bad.write(bad_row_table(()))
