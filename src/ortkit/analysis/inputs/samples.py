"""One feed of a data set, which knows where it came from."""

from collections.abc import Mapping
from typing import Any


class Sample(dict[str, Any]):
    def __init__(self, values: Mapping[str, Any], origin: str) -> None:
        super().__init__(values)
        self.origin = origin


def origin_of(feed: Mapping[str, Any], number: int) -> str:
    """For a message: the file and row if they are known, or else the number, from 0."""
    return feed.origin if isinstance(feed, Sample) else f"sample {number}"
