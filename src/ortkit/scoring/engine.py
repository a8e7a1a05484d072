"""What an engine is given and gives back, and the engine that runs in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import ortkit
from ortkit.scoring.running import Runner, Scored

if TYPE_CHECKING:
    from collections.abc import Generator

    from ortkit.analysis import ModelSpec
    from ortkit.scoring.reading import Chunk

__all__ = ["Engine", "Scored", "Scorer", "open_session", "run"]

T = TypeVar("T")


@dataclass(frozen=True)
class Scorer:
    """Plain values, so it pickles."""

    model: ModelSpec
    columns: Mapping[str, tuple[str, ...]]
    """For each input, the columns of a chunk's `values` that feed it."""
    batch_size: int | None = None
    outputs: tuple[str, ...] | None = None
    set_aside: bool = False
    """Whether a row that does not fit, or fails, is reported in `Scored.bad` or raises."""
    prefix: str = ""

    def open(self, **session_overrides: Any) -> Callable[[Chunk], Scored]:
        """Load the model. The keywords are those of `Session`."""
        return self.using(open_session(self.model, **session_overrides))

    def using(self, session: ortkit.Session) -> Runner:
        return Runner(
            session, self.columns, self.batch_size, self.outputs, self.set_aside, self.prefix
        )


class Engine(Protocol):
    def __call__(
        self, scorer: Scorer, chunks: Iterable[tuple[int, Chunk]], *, address: str | None
    ) -> Iterator[tuple[int, Scored]]:
        """Yield each chunk's number and result once, in order. Numbers need not start at 0."""


def open_session(model: ModelSpec, **overrides: Any) -> ortkit.Session:
    """Class scores come as a tensor, where the model allows it."""
    # A failed run is reported with its row; the engine's log would repeat it for every try.
    keywords = {"log_level": "fatal", **overrides}
    try:
        return model.open(**{"zipmap": False, **keywords})
    except (ortkit.OptionError, ortkit.MissingExtraError):
        return model.open(**keywords)


def run(
    scorer: Scorer, chunks: Iterable[tuple[int, Chunk]], *, address: str | None = None
) -> Iterator[tuple[int, Scored]]:
    """The local engine. The model runs in the caller's thread, where Ctrl-C reaches it."""
    return run_with(scorer.open(), chunks)


def run_with(
    score: Callable[[Chunk], Scored], chunks: Iterable[tuple[int, Chunk]]
) -> Iterator[tuple[int, Scored]]:
    with closing(_one_ahead(iter(chunks))) as ahead:
        for number, chunk in ahead:
            yield number, score(chunk)


def _one_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    with ThreadPoolExecutor(1, "ortkit-read") as reader:
        coming = reader.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = reader.submit(lambda: next(items, None))
            yield item
