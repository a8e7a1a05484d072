"""``ortkit cache``."""

from datetime import UTC, datetime
from typing import Annotated

import typer

import ortkit
from ortkit.cli import options
from ortkit.cli.terminal import print_result

Folder = Annotated[
    str | None,
    typer.Option(
        "--cache-dir", metavar="FOLDER", help="The cache's folder, if it is not the user's own."
    ),
]


def cache(folder: Folder = None, json: options.Json = False) -> None:
    """List the optimised models that --cache keeps, or clear them."""
    store = ortkit.Cache(folder)
    entries = store.entries()
    result = {"folder": store.folder, "entries": [each._asdict() for each in entries]}
    rows = [(e.model, e.runtime, _size(e.size), _date(e.last_used)) for e in entries]
    whole = [("folder", str(store.folder)), ("entries", str(len(entries)))]
    whole.append(("size", _size(sum(each.size for each in entries))))
    print_result(result, [("Cache", whole), ("Most recently used first", rows)], json)


def clear(folder: Folder = None, json: options.Json = False) -> None:
    """Remove every entry. Other files in the folder stay."""
    store = ortkit.Cache(folder)
    before = store.entries()
    store.clear()
    if left := sum(each.path.exists() for each in before):
        raise ortkit.FailError(f"Could not remove {left} of the entries in {store.folder}.")
    size = sum(each.size for each in before)
    result = {"folder": store.folder, "removed": len(before), "size": size}
    rows = [("entries", str(len(before))), ("size", _size(size))]
    print_result(result, [("Removed", rows)], json)


def _size(size: int) -> str:
    return f"{size / 2**20:,.2f} MiB"


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC).astimezone():%Y-%m-%d %H:%M}"
