"""What the steps of a load pass along, and what they end in."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ortkit._base.frozen import FrozenMap
from ortkit.formats.outline import Reference
from ortkit.handle import Handle
from ortkit.loading.source import Source
from ortkit.options.session_options import SessionOptions
from ortkit.runtime import Environment
from ortkit.types import ValueType

TREES_DOMAIN = "ortkit.trees"
"""That of the ops which stand in for tree ensembles. It also starts the names that they make up."""

Labels: TypeAlias = tuple[int, ...] | tuple[str, ...]


class Job(NamedTuple):
    """A load under way. A step returns a changed copy."""

    env: Environment
    original: Source
    source: Source
    """The model as the steps so far have left it."""
    options: SessionOptions
    save_to: Path | None = None
    """Where the engine is to write the optimised model."""
    declared: Mapping[str, ValueType] = FrozenMap()
    """The inputs and outputs as the original has them; none if it cannot be read."""
    references: Sequence[Reference] | None = None
    """The model's mentions of other files, if they have been looked for."""
    weight_files: Mapping[str, tuple[int, int] | None] = FrozenMap()
    """The stamp of each file of external data, from before the engine read it."""
    labels: Mapping[str, Labels] = FrozenMap()
    """For each output whose ZipMap was taken out: the label of each column."""
    tree_ops: Handle | None = None
    """The domain of the ops that stand in for tree ensembles."""


class TreeUse(NamedTuple):
    """What became of a model's tree ensembles."""

    fast: int = 0
    """How many run on ortkit's kernel."""
    reasons: tuple[str, ...] = ()
    """Why the others do not, as sentences."""
    loosened: tuple[str, ...] = ()
    """The outputs whose declared shape the engine was not told."""


class EngineSession(NamedTuple):
    """An `OrtSession`, and what running it must know of how it was made."""

    handle: Handle
    threads: int
    providers: tuple[str, ...]
    devices: tuple[str, ...]
    """Those whose memory the session can read."""
    touched: tuple[str, ...]
    """Those that it may use, which includes any that a policy could have chosen."""
    lends_outputs: bool
    """An output in an arena is copied: it would pin the whole arena for as long as it is kept."""
    shares_allocator: bool
    outlives_fork: bool
    """False if it cannot work without its threads, as they were."""
    replays: bool
    """Whether its provider records the first run and replays it, as for a CUDA graph."""
    on_callers_stream: bool
    """Whether its work is queued on a stream of the caller's, which orders it with theirs."""
    trace_labels: Mapping[str, str]
    """What a trace should show for each name that the engine gave to a Python provider's group."""
    trees: TreeUse = TreeUse()
    host_outputs: frozenset[str] = frozenset()
    """On DirectML, the outputs that the CPU computes. The wait after a run would miss the engine's
    upload of one, so ortkit uploads these itself."""


Create: TypeAlias = Callable[[Job], EngineSession]
"""Has the engine load a job's model."""
