"""Scoring files."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import pyarrow as pa

import ortkit
from ortkit._base import checks, worker
from ortkit._base.destinations import check_destinations
from ortkit._base.files import PathLike
from ortkit._base.wording import option, option_name
from ortkit.analysis.inputs.images import ImageSpec
from ortkit.analysis.inputs.sounds import SoundSpec
from ortkit.analysis.inputs.texts import TextSpec
from ortkit.analysis.model_spec import Model, ModelSpec, checked_model, file_of, model_files, opened
from ortkit.errors import OptionError
from ortkit.scoring import shares
from ortkit.scoring.findings import NanOutput, UnseenCategories, warn_of
from ortkit.scoring.heads import Head
from ortkit.scoring.inputs import Columns
from ortkit.scoring.lanes import count_lanes
from ortkit.scoring.parts import Digests, Parts, digests_here, fingerprint, is_whole
from ortkit.scoring.raw import Raw, warn_of_truncation
from ortkit.scoring.reading.chunk import Chunk
from ortkit.scoring.reading.dataset import Dataset, Reading
from ortkit.scoring.reading.request import ReadOptions
from ortkit.scoring.scorer import Scored, Scorer, Task, open_for_scoring, tuned_batch_size
from ortkit.scoring.writers import STDOUT, SingleFile, Tally, Target, bad_rows_target, output_target

_MOST_CHUNKS_IN_A_PART = 32  # of texts or files, a million of which would take hours


@dataclass(frozen=True)
class ScoreSummary:
    """What `score_files` read and wrote."""

    output: str
    """The file or folder that was written."""
    rows: int
    """How many rows were scored."""
    bad_rows: int
    """How many rows could not be scored, and were set aside."""
    blank_rows: int
    """How many rows were skipped because they hold nothing."""
    resumed_rows: int
    """How many of `rows` an earlier attempt wrote."""
    input_files: int
    """How many files were read."""
    input_bytes: int
    """The size of those files."""
    seconds: float
    """How long the job took."""
    truncated_rows: int = 0
    """How many of `rows` are of a text that was cut."""
    decoded: tuple[str, ...] = ()
    """In words, how text, pictures or sound became the inputs."""
    unseen: tuple[UnseenCategories, ...] = ()
    """The columns in which some of `rows` have a category that the model has never seen."""
    nan_outputs: tuple[NanOutput, ...] = ()
    """The outputs that hold NaN in some of `rows`."""


def score_files(
    model: Model,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    columns: Columns | None = None,
    keep: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    prefix: str = "",
    text: TextSpec | str | Sequence[str] | None = None,
    image: ImageSpec | str | None = None,
    sound: SoundSpec | str | None = None,
    pool: Literal["mean", "first", "cls", "last"] | None = None,
    normalize: bool | None = None,
    labels: PathLike | Sequence[str] | None = None,
    top: int | None = None,
    scores: Literal["auto", "softmax", "sigmoid", "raw"] = "auto",
    batch_size: int | None = None,
    bad_rows: PathLike | None = None,
    strict: bool = False,
    read: ReadOptions | None = None,
    output_format: str | None = None,
    part_rows: int = 1_000_000,
    engine: Literal["local", "ray"] = "local",
    address: str | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> ScoreSummary:
    """Run a model on every row of some files, folders or globs, as `ortkit score` does.

    `output` is a file, or a folder of parts if it ends in a slash. "-" is standard input or output.
    A `Session` given as `model` is left open, and cannot write a folder of parts.

    - `columns` names the columns of an input. By default it takes the column of its own name.
    - `keep` carries columns over, `outputs` chooses among the model's, and `prefix` goes before
      their names.
    - `text`, `image` and `sound` say how such data becomes the inputs. A column's name will do.
    - `pool` makes one vector from those of a row's tokens. It has length 1 unless `normalize` is
      False.
    - `top` gives that many best classes in place of the output, named by `labels`. `scores` says
      what turns the output into their scores.
    - `batch_size` is the most rows in one run.
    - `bad_rows` is a file for the rows that cannot be scored. Without it, one stops the job.
    - With `strict`, a category that the model has never seen, or NaN in an output, makes a bad row.
      Otherwise it causes a warning. It is unrelated to a session's `strict`, which is about types.
    - `read` says how to read the input, and `output_format` how to write, such as "csv.gz".
    - `part_rows` ends a part once it has that many rows.
    - `engine="ray"` runs the model on Ray: locally, or on the cluster at `address`.
    - `progress` is called with the rows done so far, and the fraction of the input.
    """
    started = time.perf_counter()
    _check_engine(engine, address)
    checks.optional(checks.function)("progress", progress or None)
    task = Task.of(columns, keep, outputs, prefix, batch_size, bad_rows is not None, strict)
    task = replace(task, head=Head.of(pool, normalize, labels, top, scores))
    read = checks.instance_of(ReadOptions)("read", read or ReadOptions())
    sources = checks.tuple_of(checks.path_text)("inputs", inputs)
    destination = _Destination(
        output_target(output, output_format),
        None if bad_rows is None else bad_rows_target(bad_rows),
        float("inf") if part_rows is None else checks.number(0)("part_rows", part_rows),
    )
    model = checked_model(model)
    task = replace(task, batch_size=task.batch_size or tuned_batch_size(model))
    raw = Raw.of(model, text, image, sound, labels)
    # Only a head keeps the results small, and a batch of the caller's size may be large.
    slight = task.head and not task.batch_size and engine == "local"
    lanes = count_lanes(model, raw, sources) if slight else 1
    with ExitStack() as stack:
        # Texts make batches of hundreds of shapes, which would fragment the system's heap.
        load = partial(open_for_scoring, arena=True) if raw.text else open_for_scoring
        session = stack.enter_context(
            opened(model, partial(load, threads=1) if lanes > 1 else load)
        )
        dataset, matched, decoders, naming = raw.open(
            session, sources, read, task.columns, task.keep
        )
        destination.check([*sources, *dataset.files, *_files_of(model), *raw.files()])
        task = replace(task, columns=matched, decoders=decoders, keep=task.keep or naming)
        task = task.matched(session, dataset.names, dataset.resolve)
        scorer = Scorer(session, task, lanes)
        empty = scorer.empty(pa.table([pa.nulls(0, pa.string())] * len(task.keep), list(task.keep)))
        reading = dataset.reading(task.wanted(session), task.keep, set_aside=task.set_aside)
        runtime, target = session.runtime.version, destination.output
        # The workers stop first, so that none still writes when the folder is let go.
        with ExitStack() as working:
            workers = sharing = None
            if engine == "ray" and not (target.folder and is_whole(target)):
                if session is not model:
                    session.close()
                workers = working.enter_context(_on_ray(model, task, address))
                if target.folder and shares.see_the_files(workers, dataset, target):
                    sharing = workers
            digests = partial(shares.digests, sharing) if sharing else digests_here
            sink = destination.open(stack, model, runtime, dataset, task, digests)
            resumed, work = sink.tally.rows, (dataset, reading, task)
            if sharing and isinstance(sink, Parts):
                blank, last = shares.score_in_shares(sharing, *work, sink, progress)
            else:
                blank, last = _read_and_write_here(workers or scorer, *work, sink, progress)
        sink.finish(empty if last is None else last)
    unseen, nans = scorer.watch.report(sink.tally.findings), sink.tally.findings.nan_outputs()
    warn_of_truncation(decoders, sink.tally.truncated)
    warn_of(unseen, nans)
    return ScoreSummary(
        output=os.fspath(output),
        rows=sink.tally.rows,
        bad_rows=sink.tally.bad_rows,
        blank_rows=blank,
        resumed_rows=resumed,
        input_files=len(dataset.files),
        input_bytes=dataset.total_bytes,
        seconds=time.perf_counter() - started,
        truncated_rows=sink.tally.truncated,
        decoded=tuple(str(decoder.step) for decoder in decoders),
        unseen=unseen,
        nan_outputs=nans,
    )


def _on_ray(
    model: ModelSpec | ortkit.Session, task: Task, address: str | None
) -> AbstractContextManager[shares.Workers]:
    from ortkit.scoring.ray import pool_on_ray

    return pool_on_ray(model, task, address)


def _check_engine(engine: str, address: str | None) -> None:
    checks.one_of(("local", "ray"))("engine", engine)
    if checks.optional(checks.text)("address", address) is not None and engine != "ray":
        raise OptionError(
            f"{option_name('address')} names a Ray cluster, so it needs {option('engine', 'ray')}."
        )


def _files_of(model: ModelSpec | ortkit.Session) -> list[Path]:
    if isinstance(model, ModelSpec):
        return model_files(model)
    path = file_of(model)
    return [*(model_files(ModelSpec(str(path))) if path else ()), *model.options.op_libraries]


@dataclass(frozen=True)
class _Destination:
    output: Target
    bad: Target | None
    part_rows: float

    def check(self, reading: list[PathLike]) -> None:
        files = [each.path for each in (self.output, self.bad) if each and not each.folder]
        files = [path for path in files if path != STDOUT]
        folders = [self.output.path, self.output.unfinished] if self.output.folder else []
        check_destinations(*files, folders=folders, reading=reading)

    def open(
        self,
        stack: ExitStack,
        model: Model,
        runtime: str,
        dataset: Dataset,
        task: Task,
        digests: Digests,
    ) -> SingleFile | Parts:
        if not self.output.folder:
            return SingleFile(stack, self.output, self.bad, len(task.keep))
        if not isinstance(model, ModelSpec):  # its weights and operators may exist only in memory
            raise OptionError(
                "A folder of parts resumes only with the same model, which cannot be told of a "
                "Session. Pass the model's path or a ModelSpec, or write a single file."
            )
        job = fingerprint(model, runtime, dataset, task, self.output.format, digests)
        rows = min(self.part_rows, (task.chunk_rows or math.inf) * _MOST_CHUNKS_IN_A_PART)
        return Parts(stack, self.output, self.bad, len(task.keep), job, rows)


class _Feed:
    """Numbers the chunks still to do, and holds the engine to account for each of their rows."""

    def __init__(self, chunks: Iterable[Chunk], done: Tally, total_bytes: int) -> None:
        self._chunks, self._first, self._total_bytes = chunks, done.chunks, total_bytes
        self._rows_done = done.rows + done.bad_rows
        self.blank_rows = 0
        self._out: dict[int, tuple[int, float]] = {}

    def __iter__(self) -> Iterator[tuple[int, Chunk]]:
        for number, chunk in enumerate(self._to_do(), self._first):
            fraction = min(1, chunk.bytes_read / (self._total_bytes or 1))
            self._out[number] = chunk.rows, fraction
            yield number, chunk

    def _to_do(self) -> Iterator[Chunk]:
        """Rows are counted, since the attempt before may have cut the input elsewhere."""
        done = self._rows_done
        for number, chunk in enumerate(self._chunks):
            self.blank_rows += chunk.blank
            if chunk.rows > done:
                yield chunk.after(done) if done else chunk
            elif not done and number >= self._first:
                yield chunk
            done = max(0, done - chunk.rows)

    def matching(self, results: Iterator[tuple[int, Scored]]) -> Iterator[tuple[Scored, float]]:
        for due, (number, scored) in enumerate(results, self._first):
            rows, fraction = self._out.pop(due, (None, 0))
            if number != due or rows != scored.table.num_rows + len(scored.bad):
                raise RuntimeError(f"the engine lost or doubled rows of chunk {due}")
            yield scored, fraction
        if self._out:
            raise RuntimeError(f"the engine lost chunk {min(self._out)}")


def _read_and_write_here(
    engine: Scorer | shares.Workers,
    dataset: Dataset,
    reading: Reading,
    task: Task,
    sink: SingleFile | Parts,
    progress: Callable[[int, float], None] | None,
) -> tuple[int, pa.Table | None]:
    """Returns how many rows were blank, and the last result."""
    chunks = dataset.chunks(reading.request.wanted, task.keep, set_aside=task.set_aside)
    feed = _Feed(task.cut(chunks), sink.tally, dataset.total_bytes)
    if isinstance(engine, Scorer):
        results = _score_here(engine, iter(feed))
    else:
        results = engine.map(_score_there, feed, queued=2)
    with closing(results):
        last = _write_behind(feed.matching(results), sink, progress)
    return feed.blank_rows, last


def _score_here(
    scorer: Scorer, chunks: Iterator[tuple[int, Chunk]]
) -> Generator[tuple[int, Scored], None, None]:
    """Read one chunk ahead. Long runs stay in the caller's thread, where Ctrl-C reaches them."""
    with worker.Worker("ortkit-read") as reader:
        coming = reader.submit(lambda: next(chunks, None))
        while (item := coming.result()) is not None:
            coming = reader.submit(lambda: next(chunks, None))
            yield item[0], scorer(item[1])


def _score_there(place: shares.Place, item: tuple[int, Chunk]) -> tuple[int, Scored]:
    return item[0], place.scorer(item[1])


def _write_behind(
    results: Iterable[tuple[Scored, float]],
    sink: SingleFile | Parts,
    progress: Callable[[int, float], None] | None,
) -> pa.Table | None:
    """Write each result while the next is computed, and return the last."""
    scored, rows = None, sink.tally.rows
    writing: worker.Task[None] | None = None
    with worker.Worker("ortkit-write") as writer:
        for scored, fraction in results:
            if writing:
                writing.result()
            writing = writer.submit(sink.add, scored)
            rows += scored.table.num_rows
            if progress:
                progress(rows, fraction)
    if writing:
        writing.result()
    return scored.table if scored else None
