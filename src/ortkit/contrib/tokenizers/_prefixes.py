"""Longest-match lookup, for word pieces and for byte tokens."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

Tree = dict[Any, Any]
"""From a character or byte to the subtree after it, and from END to the value of a whole key."""

END = None


def tree_of(entries: Iterable[tuple[str | bytes, object]]) -> Tree:
    root: Tree = {}
    for key, value in entries:
        node = root
        for unit in key:
            node = node.setdefault(unit, {})
        node[END] = value
    return root


def longest_matches(text: str | bytes, first: Tree, later: Tree) -> tuple[list[Any], int]:
    """The values of the longest keys from the left, and the position at which none matches."""
    values = []
    node, start, size = first, 0, len(text)
    while start < size:
        position = end = start
        while position < size and (unit := text[position]) in node:
            node = node[unit]
            position += 1
            if END in node:
                end, last = position, node
        if end == start:
            break
        values.append(last[END])
        node, start = later, end
    return values, start
