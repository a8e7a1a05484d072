"""Scoring files."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from ortkit._base.files import PathLike
from ortkit.analysis import ModelSpec
from ortkit.analysis.model_spec import model_files
from ortkit.errors import OptionError
from ortkit.scoring import destinations
from ortkit.scoring.columns import Columns, expected_names, match_columns, names, wanted_kinds
from ortkit.scoring.destinations import SingleFile
from ortkit.scoring.engine import Scored, Scorer, open_session, run_with
from ortkit.scoring.identity import fingerprint
from ortkit.scoring.parts import Parts
from ortkit.scoring.reading import Chunk, ReadOptions, open_dataset


@dataclass(frozen=True)
class ScoreSummary:
    output: str
    rows: int
    bad_rows: int
    blank_rows: int
    """Skipped, as they hold nothing."""
    resumed_rows: int
    """How many of `rows` an earlier attempt wrote."""
    input_files: int
    input_bytes: int
    seconds: float


def score_files(
    model: ModelSpec | PathLike,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    columns: Columns | None = None,
    keep: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    prefix: str = "",
    batch_size: int | None = None,
    bad_rows: PathLike | None = None,
    read: ReadOptions | None = None,
    output_format: str | None = None,
    part_rows: int = 1_000_000,
    engine: Literal["local", "ray"] = "local",
    address: str | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> ScoreSummary:
    """Score files, folders or globs into a file, or into a folder of parts if `output` ends in /.

    `columns` gives an input other columns than the one of its name. `keep` carries columns over,
    `outputs` chooses among the model's, and `prefix` goes before their names. Rows that cannot be
    scored stop the job, or go to the file `bad_rows`. `progress` is told the rows done so far, and
    the fraction of the input.
    """
    started = time.perf_counter()
    _check_engine(engine, address)
    spec = model if isinstance(model, ModelSpec) else ModelSpec(os.fspath(model))
    sources = [
        os.fspath(p) for p in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    ]
    target = destinations.output_target(output, output_format)
    bad = None if bad_rows is None else destinations.bad_rows_target(bad_rows)
    read, columns = read or ReadOptions(), columns or {}
    with ExitStack() as stack:
        session = stack.enter_context(open_session(spec))
        dataset = open_dataset(sources, read, [*expected_names(session, columns), *names(keep)])
        destinations.refuse_overwriting(
            [target, bad] if bad else [target], [*sources, *dataset.files, *model_files(spec)]
        )
        matched = match_columns(session, columns, dataset.resolve)
        kept = [dataset.resolve(name) for name in names(keep)]
        scorer = Scorer(spec, matched, batch_size, names(outputs), bad is not None, prefix)
        runner = scorer.using(session)
        empty = runner.empty(pa.table([pa.nulls(0, pa.string())] * len(kept), kept))
        chunks = dataset.chunks(wanted_kinds(session, matched), kept, set_aside=scorer.set_aside)

        sink: SingleFile | Parts
        if target.folder:
            job = fingerprint(
                spec,
                session,
                dataset.files,
                columns=matched,
                kept_columns=kept,
                outputs=(scorer.outputs, prefix, target.format),
                read_options=read,
                bad_rows=scorer.set_aside,
            )
            sink = Parts(stack, target, bad, len(kept), job, part_rows)
        else:
            sink = SingleFile(stack, target, bad, len(kept))
        resumed = sink.tally.rows

        feed = _Feed(chunks, sink.tally.chunks, dataset.total_bytes)
        if engine == "ray" and not sink.whole:
            from ortkit.scoring import ray_engine

            session.close()
            results = ray_engine.run(scorer, iter(feed), address=address)
        else:
            results = run_with(runner, feed)
        with closing(feed.matching(results)) as checked:
            last = _write_behind(checked, sink, progress)
        sink.finish(last.table if last else empty)
    return ScoreSummary(
        output=os.fspath(output),
        rows=sink.tally.rows,
        bad_rows=sink.tally.bad_rows,
        blank_rows=feed.blank_rows,
        resumed_rows=resumed,
        input_files=len(dataset.files),
        input_bytes=dataset.total_bytes,
        seconds=time.perf_counter() - started,
    )


def _check_engine(engine: str, address: str | None) -> None:
    if engine not in ("local", "ray"):
        raise OptionError(f"The engine must be 'local' or 'ray', got {engine!r}.")
    if address is not None and engine != "ray":
        raise OptionError("--address names a Ray cluster, so it needs --engine ray.")


class _Feed:
    """Numbers the chunks still to do, and holds the engine to account for each of their rows."""

    def __init__(self, chunks: Iterable[Chunk], first: int, total_bytes: int) -> None:
        self._chunks, self._first, self._total_bytes = chunks, first, total_bytes
        self.blank_rows = 0
        self._out: dict[int, tuple[int, float]] = {}

    def __iter__(self) -> Iterator[tuple[int, Chunk]]:
        for number, chunk in enumerate(self._chunks):
            self.blank_rows += chunk.blank
            if number < self._first:
                continue
            fraction = min(1, chunk.bytes_read / (self._total_bytes or 1))
            self._out[number] = chunk.values.num_rows + len(chunk.bad), fraction
            yield number, chunk

    def matching(
        self, results: Iterator[tuple[int, Scored]]
    ) -> Generator[tuple[Scored, float], None, None]:
        try:
            for due, (number, scored) in enumerate(results, self._first):
                rows, fraction = self._out.pop(due, (None, 0))
                if number != due or rows != scored.table.num_rows + len(scored.bad):
                    raise RuntimeError(f"the engine lost or doubled rows of chunk {due}")
                yield scored, fraction
        finally:
            if isinstance(results, Generator):
                results.close()
        if self._out:
            raise RuntimeError(f"the engine lost chunk {min(self._out)}")


def _write_behind(
    results: Iterable[tuple[Scored, float]],
    sink: SingleFile | Parts,
    progress: Callable[[int, float], None] | None,
) -> Scored | None:
    """Write each result while the next is computed, and return the last."""
    scored, rows = None, sink.tally.rows
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1, "ortkit-write") as writer:
        for scored, fraction in results:
            if writing:
                writing.result()
            writing = writer.submit(sink.add, scored)
            rows += scored.table.num_rows
            if progress:
                progress(rows, fraction)
    if writing:
        writing.result()
    return scored
