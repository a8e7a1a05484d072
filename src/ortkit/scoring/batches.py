"""A scorer for other engines, from an Arrow batch to an Arrow batch."""

import os
import pickle
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

import ortkit
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.pickles import check_format
from ortkit.analysis.inputs.images import ImageSpec
from ortkit.analysis.inputs.sounds import SoundSpec
from ortkit.analysis.inputs.texts import TextSpec
from ortkit.analysis.model_spec import Model, checked_model, opened
from ortkit.errors import InputError, UnsupportedError
from ortkit.scoring.findings import notices
from ortkit.scoring.frames import FrameScorer, Outcome, frame_of
from ortkit.scoring.heads import Head
from ortkit.scoring.inputs import Columns
from ortkit.scoring.parcel import Parcel, packed, unpacked
from ortkit.scoring.raw import Raw, warn_of_truncation
from ortkit.scoring.scorer import Task, open_for_scoring, refuse_clashes, tuned_batch_size

# An engine unpickles a scorer for each task, so the session of a copy belongs to the process.
_MOST_SESSIONS = 4
_FORMAT = 1
_loaded: dict[str, "_Loaded"] = {}
_locks: dict[int, threading.Lock] = {}  # by process, as a fork may copy one that is held


class _Loaded:
    def __init__(self, score: FrameScorer) -> None:
        self.score, self.lock, self.warned = score, threading.Lock(), set[str]()
        self.process = os.getpid()


class BatchScorer:
    """Scores Arrow batches, as for Ray Data's `map_batches` or Spark's `mapInArrow`.

    It pickles with the model's files inside. A process loads the model once, however many copies
    reach it. The options are those of `score_table`. `errors` names a column for the reasons of
    bad rows, whose outputs are then null; without it, a bad row raises InputError.

    A session gets as many threads as its task has CPUs, and a process keeps those of its last four
    scorers. One for text, pictures or sound unpickles only on the same release of ortkit.
    """

    def __init__(
        self,
        model: Model,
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
        strict: bool = False,
        errors: str | None = None,
    ) -> None:
        self._errors = checks.optional(checks.text)("errors", errors)
        task = Task.of(columns, keep, outputs, prefix, batch_size, errors is not None, strict)
        head = Head.of(pool, normalize, labels, top, scores)
        model = checked_model(model)
        raw = Raw.of(model, text, image, sound, labels)
        with opened(model, open_for_scoring) as session:
            matched, decoders = raw.steps(session, task.columns)
            size = task.batch_size or tuned_batch_size(model)
            task = replace(task, columns=matched, decoders=decoders, head=head, batch_size=size)
            self._task = task.watching(session)
        self._model, self._threads, self._key = packed(model), model.threads, uuid.uuid4().hex
        self._sessions: dict[str, _Loaded] = {}  # the original's goes when it does

    def __call__(self, data: Any) -> Any:
        """A batch or a table gives one of its kind, and an iterator of them gives an iterator."""
        if isinstance(data, Iterator | list | tuple | pa.RecordBatchReader):
            return map(self._scored, data)
        return self._scored(data)

    def schema(self, of: pa.Schema) -> pa.Schema:
        """That of the results for batches of this schema, which Spark asks for in advance."""
        return self._scored(checks.instance_of(pa.Schema)("of", of).empty_table()).schema

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, but for the steps that decode raw data, which suit only this release."""
        task, model = self._task, self._model
        steps = task.decoders and (ortkit.__version__, pickle.dumps(task.decoders))
        plain = {"columns": dict(task.columns), "head": task.head and vars(task.head)}
        return {
            "format": _FORMAT,
            "task": vars(task) | plain | {"decoders": steps},
            "model": model if isinstance(model, bytes) else (model.spec, model.files),
            "others": (self._errors, self._threads, self._key),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"], _FORMAT, "This scorer")
        task, model = dict(state["task"]), state["model"]
        if task["decoders"]:
            version, steps = task["decoders"]
            if version != ortkit.__version__:
                raise UnsupportedError(
                    f"This scorer of text, pictures or sound is from ortkit {version}, and here is "
                    f"{ortkit.__version__}. Install the same release on every machine."
                )
            task["decoders"] = pickle.loads(steps)
        task["head"] = task["head"] and Head(**task["head"])
        self._task = Task(**task)
        self._model = model if isinstance(model, bytes) else Parcel(*model)
        self._errors, self._threads, self._key = state["others"]
        self._sessions = _loaded

    def _scored(self, batch: Any) -> Any:
        if not isinstance(batch, pa.RecordBatch | pa.Table):
            advice = ' Pass Ray Data batch_format="pyarrow".' * isinstance(batch, Mapping)
            raise InputError(f"Expected an Arrow batch, got {type(batch).__name__}.{advice}")
        frame, loaded = frame_of(batch), self._load()
        with loaded.lock:
            outcome = loaded.score(frame)
            self._warn(loaded, outcome)
        if self._errors is None:
            return frame.joined(outcome.kept, outcome.positions, outcome.results)
        places = np.full(len(batch), -1)
        places[outcome.positions] = np.arange(len(outcome.positions))
        results = outcome.results.take(pa.array(places, mask=places < 0))
        reasons: list[str | None] = [None] * len(batch)
        for row in outcome.bad:
            reasons[row.line - 1] = f"{row.column}: " * (row.column is not None) + row.reason
        results = results.append_column(self._errors, pa.array(reasons, pa.string()))
        refuse_clashes([*outcome.kept, *results.column_names])
        return frame.joined(outcome.kept, np.arange(len(batch)), results)

    def _load(self) -> _Loaded:
        with _locks.setdefault(os.getpid(), threading.Lock()):
            loaded = self._sessions.pop(self._key, None)
            if loaded is None or loaded.process != os.getpid():
                session = unpacked(self._model, self._threads or _threads_of_a_task())
                loaded = _Loaded(FrameScorer(session, self._task))
            self._sessions[self._key] = loaded
            for key in list(self._sessions)[:-_MOST_SESSIONS]:
                del self._sessions[key]
            return loaded

    def _warn(self, loaded: _Loaded, outcome: Outcome) -> None:
        """Once in a process for each column or output, or every batch would."""
        unseen = outcome.watch.report(outcome.findings, except_for=loaded.warned)
        for subject, notice in notices(unseen, outcome.findings.nan_outputs()):
            if subject not in loaded.warned:
                loaded.warned.add(subject)
                warnings.warn(notice, stacklevel=4)
        if outcome.truncated and "\0" not in loaded.warned:
            loaded.warned.add("\0")
            warn_of_truncation(self._task.decoders, outcome.truncated)


def _threads_of_a_task() -> int | None:
    """Ray and Spark both set this to the CPUs that a task has."""
    told = os.environ.get("OMP_NUM_THREADS", "")
    return (int(told) or None) if told.isdecimal() else None
