"""Running the model on one chunk: every row ends in the result, or among the bad rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import ortkit
from ortkit._base import checks
from ortkit._base.wording import option
from ortkit.analysis.model_spec import ModelSpec
from ortkit.errors import OptionError
from ortkit.rows.layout import STOPS, BatchLayout
from ortkit.rows.names import Names, unknown
from ortkit.scoring.decoders import Decoder, TextDecoder
from ortkit.scoring.feeds import Batch, Feed, Feeder, bad_row, wanted_columns
from ortkit.scoring.findings import Findings
from ortkit.scoring.heads import Head
from ortkit.scoring.inputs import Matched, Misfit, Rows, check_spare, match_columns
from ortkit.scoring.lanes import in_lanes
from ortkit.scoring.misleading import Doubt, Known, Watch, findings_of, known_to, nans
from ortkit.scoring.reading.chunk import BadRow, Chunk
from ortkit.scoring.reading.request import Kind
from ortkit.types import elements

Column = tuple[str, pa.Array]

# A chunk is the step of progress, of resuming and of Ray's work, and its results are held whole.
# Texts need many in one, for enough of them to have the same length.
_TEXTS_IN_A_CHUNK, _FILES_IN_A_CHUNK = 1024, 256

WIDTH = b"width"
"""In the metadata of a list's item, when there is no row to show the length."""


@dataclass(frozen=True)
class Scored:
    table: pa.Table
    """The kept columns, then the model's."""
    bad: tuple[BadRow, ...]
    truncated: int = 0
    """How many rows of `table` are of a text that was cut."""
    findings: Findings = field(default_factory=Findings)


class _Done(NamedTuple):
    rows: Rows
    table: pa.Table
    truncated: int
    doubts: list[Doubt]


@dataclass(frozen=True)
class Task:
    """What to score, and how. Plain values, so it pickles."""

    columns: Matched
    """For each input, the columns that feed it."""
    keep: tuple[str, ...]
    outputs: tuple[str, ...]
    prefix: str
    batch_size: int | None
    set_aside: bool
    """Whether a row that does not fit, or fails, is reported in `Scored.bad` or raises."""
    decoders: tuple[Decoder, ...] = ()
    """Each feeds some of the inputs, from their columns' texts or paths."""
    head: Head | None = None
    strict: bool = False
    """Whether an unseen category, or NaN in an output, makes a bad row."""
    known: Known | None = None
    """The model's categories. They travel here, as a worker does not keep the model's file."""

    @classmethod
    def of(
        cls,
        columns: Any,
        keep: Any,
        outputs: Any,
        prefix: Any,
        batch_size: Any,
        set_aside: bool,
        strict: Any = False,
    ) -> Self:
        """From a caller's arguments, which are checked."""
        names = checks.tuple_of(lambda _, name: str(name))  # a column may be named by a number
        return cls(
            checks.mapping_of(names)("columns", columns or None),
            names("keep", keep),
            names("outputs", outputs),
            checks.text("prefix", prefix),
            checks.optional(checks.integer(1))("batch_size", batch_size),
            set_aside,
            strict=checks.flag("strict", strict),
        )

    def watching(self, session: ortkit.Session) -> Self:
        return replace(self, known=known_to(session)) if self.known is None else self

    def matched(self, session: ortkit.Session, names: Names, resolve: Callable[[str], str]) -> Self:
        """With columns for every input, and each name as the data spells it."""
        columns = match_columns(session, self.columns, resolve)
        head = self.head and self.head.matched(session, self.outputs)
        padded = any(isinstance(each, TextDecoder) and each.step.length for each in self.decoders)
        if head and head.pool in ("mean", "last") and padded and not head.mask:
            raise OptionError(
                "The model fixes its number of tokens and takes no mask, so "
                f"{option('pool', head.pool)} would take in the padding."
            )
        outputs = self.outputs or ((head.output,) if head else ())
        keep = tuple(map(resolve, self.keep))
        check_spare(session, columns, [name for name in names if name not in keep])
        return replace(
            self.watching(session), columns=columns, keep=keep, outputs=outputs, head=head
        )

    def wanted(self, session: ortkit.Session) -> dict[str, Kind]:
        """How to read each column."""
        return wanted_columns(session, self.columns, self.decoders)

    def cut(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Smaller chunks, if a row stands for a text or a file."""
        before = 0
        for chunk in chunks:
            if not self.chunk_rows:
                yield chunk
                continue
            for piece in chunk.pieces(self.chunk_rows, before):
                # Threads come and go while the model runs, and each leaves freed pages behind.
                for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
                    pool.release_unused()
                yield piece
            before = chunk.bytes_read

    @property
    def chunk_rows(self) -> int | None:
        if not self.decoders:
            return None
        texts = all(isinstance(each, TextDecoder) for each in self.decoders)
        return _TEXTS_IN_A_CHUNK if texts and self.head else _FILES_IN_A_CHUNK


def open_for_scoring(model: ModelSpec, **overrides: Any) -> ortkit.Session:
    # A failed run is reported with its row; the engine's log would repeat it for every try.
    keywords = {"log_level": "fatal", **overrides}
    try:
        return model.open(zipmap=False, **keywords)
    except OptionError:  # not every model can give its class scores as a tensor
        return model.open(**keywords)


def tuned_batch_size(model: ModelSpec | ortkit.Session) -> int | None:
    """That of the model's tuning file, if it has one."""
    file = model.tuning if isinstance(model, ModelSpec) else None
    return ortkit.Tuning.load(file).batch_size if file else None


class Scorer:
    """Call it with a chunk. `task` must have been matched to the data.

    `lanes` is how many batches run at once.
    """

    def __init__(self, session: ortkit.Session, task: Task, lanes: int = 1) -> None:
        self._session, self._columns, self._lanes = session, task.columns, lanes
        self._set_aside, self._prefix = task.set_aside, task.prefix
        self._feeder = Feeder(session, task.columns, task.decoders)
        self._layout = self._feeder.layout
        self._results = _Results(session, task.outputs, self._layout, task.head)
        self.watch = Watch(session, self._feeder.plain, task.known or {})
        self._strict = task.strict
        fixed, asked = self._layout.fixed, task.batch_size
        if fixed and asked and asked != fixed:
            raise OptionError(f"The model fixes its batch size at {fixed}, not {asked}.")
        self._batch_size = fixed or asked

    def __call__(self, chunk: Chunk) -> Scored:
        done: list[_Done] = []
        failed: dict[int, Misfit] = {}
        suspects = self.watch.suspects(chunk)
        with (
            closing(self._feeder.batches(chunk, self._batch_size)) as batches,
            closing(in_lanes(self._tried, batches, self._lanes)) as runs,
        ):
            for outcome in (each for run in runs for each in self._outcomes(*run, suspects)):
                if not isinstance(outcome, Misfit):
                    done.append(outcome)
                elif not self._set_aside:
                    raise bad_row(chunk, int(outcome.rows[0]), outcome).error(chunk.unit)
                else:
                    for row in outcome.rows.tolist():
                        failed.setdefault(row, outcome)
        bad = [*chunk.bad, *(bad_row(chunk, row, why) for row, why in failed.items())]
        bad.sort(key=lambda row: row.line)
        truncated = sum(each.truncated for each in done)
        findings = findings_of([doubt for each in done for doubt in each.doubts], chunk)
        return Scored(self._joined(chunk.kept, done), tuple(bad), truncated, findings)

    def empty(self, kept: pa.Table) -> pa.Table:
        """The result of no rows."""
        return self._joined(kept, [])

    def _tried(self, batch: Batch | Misfit) -> dict[str, Any] | str:
        """The model's results, or why there are none. Any thread may call this."""
        if isinstance(batch, Misfit):
            return batch.reason
        try:
            return self._run(self._layout.feed(batch.feed))
        except STOPS:
            raise
        except Exception as error:  # an operator in Python may raise anything
            return f"the model failed: {str(error).rstrip('.')}"

    def _outcomes(
        self, batch: Batch | Misfit, results: dict[str, Any] | str, suspects: list[str]
    ) -> Iterator[_Done | Misfit]:
        """A batch that fails is halved until the rows at fault stand alone."""
        if isinstance(batch, Misfit):
            yield batch
            return
        feed, rows, truncated = batch
        if not isinstance(results, str):
            outputs = self._layout.split(results, feed, len(rows), self._run)
            table = self._table(self._results.columns(outputs, feed))
            doubts = [*self.watch.unseen(suspects, feed, rows), *nans(outputs, rows)]
            if self._strict and doubts:
                yield from self.watch.misfits(doubts)
                good = ~np.isin(rows, np.concatenate([each.rows for each in doubts]))
                rows, table, doubts = rows[good], table.filter(good), []
                truncated = None if truncated is None else truncated[good]
            if len(rows):
                yield _Done(rows, table, 0 if truncated is None else int(truncated.sum()), doubts)
            return
        if len(rows) == 1:
            # An encoder may be set to refuse what it does not know, and does not say what that is.
            for misfit in self.watch.misfits(list(self.watch.unseen(suspects, feed, rows)))[:1]:
                yield misfit._replace(reason=f"{misfit.reason}, and {results}")
                return
            columns = dict.fromkeys(c for group in self._columns.values() for c in group)
            yield Misfit(rows, next(iter(columns)) if len(columns) == 1 else None, results)
            return
        for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
            part = batch.part(half)
            yield from self._outcomes(part, self._tried(part), suspects)

    def _run(self, feed: Feed) -> dict[str, Any]:
        return self._session.run(feed, self._results.names)

    def _table(self, columns: Iterator[Column]) -> pa.Table:
        named = list(columns)
        return pa.table([array for _, array in named], [self._prefix + name for name, _ in named])

    def _joined(self, kept: pa.Table, done: list[_Done]) -> pa.Table:
        if not done:
            results, kept = self._table(self._results.empty()), kept.slice(0, 0)
        else:
            rows = np.concatenate([each.rows for each in done])
            results = stacked([each.table for each in done])
            if (np.diff(rows) < 0).any():
                results = results.take(np.argsort(rows))
            if kept.num_columns and len(rows) < kept.num_rows:
                kept = kept.take(np.sort(rows))
        names = [*kept.column_names, *results.column_names]
        refuse_clashes(names)
        return pa.table([*kept.columns, *results.columns], names)


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables)
    except pa.ArrowInvalid:
        raise OptionError(
            "An output has another number of axes for some rows than for others, so it makes no "
            f"column. Choose others with {option('outputs')}."
        ) from None


class _Results:
    """A model's outputs as Arrow columns."""

    def __init__(
        self,
        session: ortkit.Session,
        outputs: Sequence[str],
        layout: BatchLayout,
        head: Head | None,
    ) -> None:
        self._types, self._layout, self._head = session.outputs, layout, head
        self._labels = dict(session.labels)
        self.names = tuple(outputs or session.outputs)
        for name in self.names:
            if name not in self._types:
                raise unknown("output", name, self._types)
            declared = self._types[name]
            of_maps = isinstance(getattr(declared, "element", None), ortkit.MapType)
            if not (of_maps or isinstance(declared, ortkit.TensorType)):
                raise OptionError(
                    f"The output {name!r} is {declared}, which makes no column. "
                    f"Choose others with {option('outputs')}."
                )

    def columns(self, outputs: dict[str, Any], feed: Feed) -> Iterator[Column]:
        for name in self.names:
            value = outputs[name]
            if isinstance(value, list):
                value = self._scores(name, value)
            if self._head and name == self._head.output:
                yield from _arrays(self._head(value, feed))
            else:
                yield from self._split(name, value)

    def empty(self) -> Iterator[Column]:
        """The columns of no rows, as far as the model declares them."""
        for name in self.names:
            declared = self._types[name]
            if self._head and name == self._head.output:
                yield from _arrays(self._head.empty(self._layout.output_dims(name)))
            elif name in self._labels:
                yield from self._split(name, np.empty((0, len(self._labels[name])), np.float32))
            elif isinstance(declared, ortkit.TensorType):
                sizes = [
                    s if isinstance(s, int) else 0 for s in self._layout.output_dims(name) or ()
                ]
                yield from self._split(name, np.empty((0, *sizes), declared.dtype))

    def _scores(self, name: str, maps: list[dict[Any, float]]) -> NDArray[Any]:
        labels = self._labels.setdefault(name, tuple(maps[0])) if maps else ()
        return np.array([[each[label] for label in labels] for each in maps], np.float32)

    def _split(self, name: str, value: NDArray[Any]) -> Iterator[Column]:
        if name in self._labels:
            for label, scores in zip(self._labels[name], value.T, strict=True):
                yield f"{name}_{label}", _array(scores)
            return
        # The declared shape decides, so that a free size of 1 does not change the column's type.
        single = value.shape[1:] == (1,) == self._layout.output_dims(name)
        yield name, _array(value[:, 0] if single else value)


def _arrays(columns: dict[str, NDArray[Any]]) -> Iterator[Column]:
    return ((name, _array(value)) for name, value in columns.items())


def _array(value: NDArray[Any]) -> pa.Array:
    flat = value.ravel()
    if flat.dtype.kind == "O":
        array = pa.array(flat, pa.string())
    elif flat.dtype == np.float16 or flat.dtype.isbuiltin != 1:  # not every reader has these
        whole = elements.matching(flat.dtype).kind == "integer"
        array = pa.array(flat.astype(np.int8 if whole else np.float32))
    else:
        array = pa.array(flat)
    for axis in range(value.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(value.shape[:axis]) + 1) * value.shape[axis]
        # Without rows, only the type can say how many columns a vector makes.
        width = None if len(value) else {WIDTH: str(value.shape[axis])}
        lists = pa.list_(pa.field("item", array.type, metadata=width))
        array = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), array, lists)
    return array


def refuse_clashes(columns: Iterable[str]) -> None:
    seen = set()
    for name in columns:
        if name in seen:
            raise OptionError(
                f"The result would have two columns named {name!r}. Leave one out of "
                f"{option('keep')} or {option('outputs')}, or name the model's apart with "
                f"{option('prefix')}."
            )
        seen.add(name)
