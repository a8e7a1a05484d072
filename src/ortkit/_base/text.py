"""Text from a user's file."""

from __future__ import annotations

import codecs
import json
from pathlib import Path
from typing import Any


def read_text(path: Path) -> str:
    """A whole file, with "\\n" for each line's end."""
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        pass
    raise ValueError("it is not UTF-8 text, or UTF-16 with a byte-order mark; save it as UTF-8")


def parse_json(text: str | bytes) -> Any:
    """As `json.loads`, but a key that is given twice is a ValueError: one value would be lost."""
    return json.loads(text, object_pairs_hook=without_repeats)


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The `object_pairs_hook` of `parse_json`."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:80]!r} is given twice")
        found[key] = value
    return found
