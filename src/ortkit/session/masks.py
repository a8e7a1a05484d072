"""A decoder's attention mask, checked against the tokens of the step and against the cache.

GroupQueryAttention takes the mask's sum for the length of the text, and writes the new tokens at
its end. Old runtimes trust that sum, and go outside the buffer.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ortkit.errors import InputError
from ortkit.handle import Handle
from ortkit.session import buffers
from ortkit.session.dimensions import shape_of
from ortkit.session.in_place import LENGTH_AXIS, writers
from ortkit.session.loaded import Loaded
from ortkit.types.descriptions import format_shape


class Span(NamedTuple):
    """For each sequence, how many tokens the cache holds before a step, and after it."""

    before: list[int]
    after: list[int]


class Mask:
    """`of` gives one for a model whose graph shows how attention counts its tokens."""

    def __init__(self, loaded: Loaded, output: str) -> None:
        writer = writers(loaded)[output]
        assert writer.counting
        self.name, self._tokens, self._by_width = writer.counting
        self._cache = next(iter(writer.pairs)) if writer.appends else None
        self._loaded, self._type = loaded, loaded.description.inputs[self.name]

    @classmethod
    def of(cls, loaded: Loaded) -> "Mask | None":
        found = (output for output, writer in writers(loaded).items() if writer.counting)
        return cls(loaded, output) if (output := next(found, None)) else None

    def span(self, feed: Mapping[str, Any]) -> Span | None:
        """None if the mask is on a device, or if the run will refuse the feed anyway."""
        given, tokens = feed.get(self.name), shape_of(feed.get(self._tokens))
        given = getattr(given, "memory", given)  # of what a binding holds
        if given is None or isinstance(given, Handle) or len(tokens) < 2:
            return None
        mask = buffers.to_feed(self._loaded, self.name, self._type, given)
        if not isinstance(mask, np.ndarray) or mask.ndim != 2:
            return None
        (batch, new, *_), after = tokens, mask.sum(1, np.int64).tolist()
        if len(mask) != batch or not (batch and new):
            raise InputError(
                f"Input {self.name!r} has shape {format_shape(mask.shape)}, and {self._tokens!r} "
                f"{format_shape(tokens)}. Each sequence needs a row of the mask, and a token."
            )
        total = mask.shape[1] if self._by_width else max(after)
        first = total == new  # only the first prompt may be padded
        if min(after) < (1 if first else new) or max(after) > total:
            count = max(after) if max(after) > total else min(after)
            raise InputError(
                f"Input {self.name!r} sums to {count} in a row of {mask.shape[1]}, and "
                f"{self._tokens!r} brings {new}. It needs a 1 for each token, cached or new."
            )
        return Span([0 if first else count - new for count in after], after)

    def refuse_beyond(self, span: Span, held: list[int]) -> None:
        """`held` is how many tokens the cache has: of each sequence, or one number for all."""
        for row, before in enumerate(span.before):
            most = held[row] if len(held) == len(span.before) else max(held)
            if self._cache and before > most:
                raise InputError(
                    f"Input {self.name!r} counts {before} tokens before those of {self._tokens!r}, "
                    f"but the cache holds {most}. Feed the missing tokens, or shorten the mask."
                )

    def length_in(self, values: Mapping[str, Any]) -> int | None:
        """That of the cache's buffer, if it is among these inputs."""
        shape = shape_of(values.get(self._cache or ""))
        return shape[LENGTH_AXIS] if len(shape) > LENGTH_AXIS else None

    def check(self, feed: Mapping[str, Any]) -> None:
        """For a whole feed, of which nothing more is known."""
        if (span := self.span(feed)) and (length := self.length_in(feed)) is not None:
            self.refuse_beyond(span, [length])
