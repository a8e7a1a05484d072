"""Write a rewritten model, and run it beside its original before it gets its name."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

import ortkit
from ortkit._base import checks
from ortkit._base.destinations import replacing_model
from ortkit._base.wording import option
from ortkit.analysis import Agreement, FeedSpec, complete_inputs
from ortkit.analysis.proof import Proof
from ortkit.rewrite.workshop import Workshop

Feed: TypeAlias = Mapping[str, Any]
Samples: TypeAlias = Iterable[Feed] | Feed | FeedSpec | None
"""Feeds for the check. Inputs that they lack are made up."""

_MADE_UP_FEEDS, _MOST_FEEDS = 2, 32


@dataclass(frozen=True)
class Rewritten:
    """A model that was written, and how it compared with its original."""

    path: str
    """The file that was written."""
    weights: str | None
    """The file of external data beside it, if it has over 1 GiB of weights."""
    bytes_after: int
    """The size of the new model."""
    inputs: dict[str, ortkit.ValueType]
    """The type of each of its inputs, by name."""
    outputs: dict[str, ortkit.ValueType]
    """The type of each of its outputs, by name."""
    nodes: int
    """How many nodes it has, with those of subgraphs."""
    check: Agreement
    """How each output compares with the original's, on the inputs where it differed most."""
    random_outputs: tuple[str, ...]
    """The outputs that change from run to run of the original, and so were not compared."""


def feeds_for(
    session: ortkit.Session,
    samples: Samples,
    attempt: Callable[[Feed], object],
    without: Collection[str] = (),
) -> list[Feed]:
    """Whole feeds for `session`, each of which `attempt` has taken. There is one at least.

    The samples may hold the names in `without`, which the session no longer takes.
    """

    def kept(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in by_name.items() if name not in without}

    if samples is None or isinstance(samples, FeedSpec):
        spec = samples or FeedSpec()
        spec = replace(spec, values=kept(spec.values), shapes=kept(spec.shapes))
        specs = (replace(spec, seed=spec.seed + number) for number in range(_MADE_UP_FEEDS))
        try:
            return [each.make(session, attempt).values for each in specs]
        except ortkit.Error as error:
            error.add_note(f"A rewrite takes inputs as {option('samples')}: feeds, or a FeedSpec.")
            raise
    several = [samples] if isinstance(samples, Mapping) else samples
    given = list(itertools.islice(several, _MOST_FEEDS)) if isinstance(several, Iterable) else []
    if not given or not all(isinstance(each, Mapping) for each in given):
        checks.refuse("samples", "a feed, an iterable of feeds or a FeedSpec", samples)
    return [complete_inputs(session, kept(each), attempt=attempt).values for each in given]


class Draft(NamedTuple):
    """A written model that has yet to get its name."""

    session: ortkit.Session
    file: Path
    path: str
    weights: str | None
    size: int
    nodes: int

    def report(self, proof: Proof) -> dict[str, Any]:
        """The fields of a `Rewritten`."""
        ends = dict(self.session.inputs), dict(self.session.outputs)
        return vars(Rewritten(self.path, self.weights, self.size, *ends, self.nodes, *proof))


@contextmanager
def drafting(
    shop: Workshop, model: ir.Model, output: Path, *, optimize: str = "all", **options: Any
) -> Iterator[Draft]:
    """The file gets its name if the block succeeds. The keywords are for its session."""
    with replacing_model(output) as file:
        weights = shop.write(model, file, output)
        size = sum(each.stat().st_size for each in file.parent.iterdir())
        try:
            if optimize != "all":  # it must also load as its users will have it
                shop.session(file, **options).close()
            session = shop.session(file, optimize=optimize, **options)
        except ortkit.Error as error:
            error.add_note("The rewritten model does not load, so it was not kept.")
            raise
        with session:
            place = str(weights) if weights else None
            yield Draft(session, file, str(output), place, size, count_nodes(model))


def count_nodes(model: ir.Model) -> int:
    return sum(1 for _ in model.graph.all_nodes())
