"""From paths, folders and globs to files, and their formats."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ortkit.errors import InputError
from ortkit.scoring.reading.options import ReadOptions
from ortkit.scoring.reading.text import utf8_pieces

_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}


def _named_format(path: Path) -> str | None:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def format_of(path: Path, options: ReadOptions) -> str:
    if known := options.format or _named_format(path):
        return known
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return "parquet"
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is a workbook or an archive. Save the data as CSV.")
    start, _ = next(utf8_pieces(path, options.encoding, 1 << 12))
    return "jsonl" if start.lstrip()[:1] in (b"{", b"[") else "csv"


def _natural(path: Path) -> tuple[list[str | int], str]:
    """Puts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], str(path)


def _in_folder(folder: Path, options: ReadOptions) -> list[Path]:
    """Names that start with . or _ are the bookkeeping of other tools, such as _SUCCESS."""
    files = [
        path
        for path in folder.rglob("*")
        if not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        and not path.is_dir()
    ]
    found = [path for path in files if _named_format(path)] or (files if options.format else [])
    if not found:
        raise InputError(
            f"The folder {folder} has no CSV, TSV, JSON Lines or Parquet file. "
            "For files with other endings, pass --format."
        )
    return sorted(found, key=_natural)


def find_files(inputs: Sequence[str | os.PathLike[str]], options: ReadOptions) -> list[Path]:
    """A file that is named twice is read once."""
    files: dict[Path, Path] = {}
    for given in [os.fspath(each) for each in inputs]:
        matches = [given] if os.path.exists(given) else glob.glob(given, recursive=True)
        if not matches:
            raise InputError(f"No file matches {given!r}.")
        for match in sorted(map(Path, matches), key=_natural):
            for path in _in_folder(match, options) if match.is_dir() else [match]:
                if not path.is_file():
                    raise InputError(f"{path} is not a regular file. Save the data in one first.")
                if not os.access(path, os.R_OK):
                    raise InputError(f"{path} cannot be read: permission denied.")
                files.setdefault(path.resolve(), path)
    if not files:
        raise InputError("No input file was given.")
    return list(files.values())
