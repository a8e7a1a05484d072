"""A folder of parts, which a killed job resumes.

The state file is the only record of progress. It is replaced after a part and that part's bad rows
are on the disk, so whatever it does not name is left over, and is written again.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

import ortkit
from ortkit._base.files import PathLike, sha256, sha256_of
from ortkit._base.text import parse_json
from ortkit._base.wording import listing, quoted
from ortkit.analysis.model_spec import ModelSpec, model_files
from ortkit.errors import OptionError
from ortkit.scoring.findings import Findings
from ortkit.scoring.reading.dataset import Dataset
from ortkit.scoring.scorer import Scored, Task
from ortkit.scoring.writers import TableWriter, Tally, Target, bad_row_table, check_layout, durable

STATE = "_job"  # readers of Parquet folders pass over names that start with an underscore
VERSION = 1
_OURS = re.compile(r"part-\d+\..+|_bad-\d+|\.+(part-\d+|_bad-\d+|_job)\..+")
_AFRESH = "Remove it to start afresh, or choose another output."


class Draft(NamedTuple):
    """A part that is on the disk, but does not count yet."""

    tally: Tally
    layout: list[str] | None
    files: dict[str, str]
    """For each pattern of a final name, the file's hidden one."""


class Part:
    """One part and its bad rows. They are whole when `stack` closes."""

    def __init__(
        self, folder: Path, format: str, kept: int, layout: list[str] | None, stack: ExitStack
    ) -> None:
        self._folder, self._format, self._kept, self._stack = folder, format, kept, stack
        self.tally, self._layout, self._files = Tally(), layout, dict[str, str]()
        self._writer: TableWriter | None = None
        self._bad_writer: Any = None

    def add(self, scored: Scored) -> None:
        if scored.table.num_rows:
            self.write(scored.table)
        if scored.bad:
            table = bad_row_table(scored.bad)
            if self._bad_writer is None:
                file = self._stack.enter_context(durable(self._new_file("_bad-{}")))
                self._bad_writer = self._stack.enter_context(pa.ipc.new_stream(file, table.schema))
            self._bad_writer.write_table(table)
        self.tally.add(Tally.of(scored))

    def write(self, table: pa.Table) -> None:
        if self._writer is None:
            path = self._new_file(f"part-{{}}.{self._format}")
            self._writer = TableWriter(self._stack, path, self._format, self._kept)
            self._writer.layout = self._layout
        self._writer.write(table)
        self._layout = self._writer.layout

    def draft(self) -> Draft:
        return Draft(self.tally, self._layout, self._files)

    def _new_file(self, pattern: str) -> Path:
        """Its name is its own, as a worker that was given up for lost may still be writing."""
        self._files[pattern] = f".{pattern.format(0)}.{os.urandom(6).hex()}"
        return self._folder / self._files[pattern]


class Parts:
    """`job` identifies the work: each of its entries must be the same to resume."""

    def __init__(
        self,
        stack: ExitStack,
        output: Target,
        bad: Target | None,
        kept: int,
        job: Mapping[str, Any],
        part_rows: float,
    ) -> None:
        self._output, self._bad, self._kept, self.part_rows = output, bad, kept, part_rows
        self._job = json.loads(json.dumps(job))
        self.tally = Tally()
        """Of the parts that count."""
        self._files: dict[str, int] = {}  # with their sizes
        self._layout: list[str] | None = None
        self.whole = is_whole(output)
        self._folder = output.path if self.whole else output.unfinished
        self._folder.mkdir(exist_ok=True)
        _lock(stack, self._folder)
        self._resume()
        self._open = stack.enter_context(ExitStack())
        self._part = self.drafting(self._open)

    @property
    def drafting(self) -> Callable[[ExitStack], Part]:
        """What starts a part, in any process."""
        return partial(Part, self._folder, self._output.format, self._kept, self._layout)

    def add(self, scored: Scored) -> None:
        if self.whole and (scored.table.num_rows or scored.bad):
            raise self._refusal("has the name of a finished job, but lacks rows")
        self._part.add(scored)
        if self._part.tally.rows + self._part.tally.bad_rows >= self.part_rows:
            self._commit()

    def adopt(self, draft: Draft) -> None:
        """Make it the next part. That has the number of its first chunk, so names sort in order."""
        if self._layout is not None and draft.layout is not None:
            check_layout(self._layout, draft.layout)
        for pattern, hidden in draft.files.items():
            path = self._folder / pattern.format(f"{self.tally.chunks:08}")
            self._files[path.name] = (self._folder / hidden).replace(path).stat().st_size
        self._layout = self._layout or draft.layout
        self.tally.add(draft.tally)
        self._save()

    def finish(self, empty: pa.Table) -> None:
        if not self.whole:
            if not self._part.tally.rows and not any(n.startswith("part") for n in self._files):
                self._part.write(empty)
            self._commit()
            self._sweep()
        if self._bad:
            self._gather_bad_rows(self._bad)
        if not self.whole:
            if self._output.path.exists():
                self._output.path.rmdir()
            self._folder.rename(self._output.path)

    def _commit(self) -> None:
        self._open.close()
        self.adopt(self._part.draft())
        self._part = self.drafting(self._open)

    def _save(self) -> None:
        state = {"version": VERSION, "job": self._job, "done": asdict(self.tally)}
        with durable(self._folder / STATE) as file:
            file.write(json.dumps(state | {"layout": self._layout, "files": self._files}).encode())

    def _resume(self) -> None:
        present = {path.name for path in self._folder.iterdir()}
        if STATE in present:
            self._load()
        elif self.whole or any(not name.startswith(f".{STATE}.") for name in present):
            raise self._refusal("is not empty, and holds no scoring job")
        else:
            self._save()
        if not self.whole:
            self._sweep()

    def _sweep(self) -> None:
        for path in list(self._folder.iterdir()):
            if path.name not in self._files and _OURS.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def _load(self) -> None:
        try:
            state = parse_json((self._folder / STATE).read_bytes())
            if (version := state["version"]) == VERSION:
                job, self._files = dict(state["job"]), dict(state["files"])
                done = dict(state["done"])
                done["findings"] = Findings(**done.get("findings", {}))
                self.tally, self._layout = Tally(**done), state["layout"]
        except (ValueError, KeyError, TypeError) as error:
            raise self._refusal(f"has a damaged {STATE!r} file") from error
        if version != VERSION:
            raise self._refusal(f"has a state of version {version!r}, and this reads {VERSION}")
        if changed := [key for key, value in self._job.items() if job.get(key) != value]:
            raise self._refusal(f"holds another job: these differ: {listing(changed)}")
        for name, size in self._files.items():
            path = self._folder / name
            if not path.is_file() or path.stat().st_size != size:
                raise self._refusal(f"has lost or changed {name!r}")

    def _refusal(self, what: str) -> OptionError:
        return OptionError(f"The folder {quoted(self._folder)} {what}. {_AFRESH}")

    def _gather_bad_rows(self, target: Target) -> None:
        with ExitStack() as stack:
            writer = TableWriter(stack, target.path, target.format)
            writer.write(bad_row_table(()))
            for name in (name for name in self._files if name.startswith("_bad")):
                with (self._folder / name).open("rb") as file:
                    for batch in pa.ipc.open_stream(file):
                        writer.write(pa.table(batch))


def is_whole(output: Target) -> bool:
    """Whether the folder claims to be a finished job."""
    return output.path.is_dir() and any(output.path.iterdir())


def _lock(stack: ExitStack, folder: Path) -> None:
    """The system drops the lock when its process dies, so a killed job leaves none behind."""
    if sys.platform != "win32":
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OptionError(f"Another job is writing to {quoted(folder)}.") from None
        except OSError:  # some network file systems have no locks
            pass


Digests = Callable[[Sequence[PathLike]], Iterable[str]]
"""Gives the SHA-256 of each file."""
digests_here: Digests = partial(map, sha256_of)


def fingerprint(
    model: ModelSpec, runtime: str, dataset: Dataset, task: Task, format: str, digests: Digests
) -> dict[str, Any]:
    """What identifies a job. Contents count, not dates. Threads and the engine may change."""
    return {
        "input": _digest_of_input(dataset, digests),
        "model": _digest(model_files(model), digests_here),
        "model options": repr(replace(model, model="", threads=None, tuning=None, cache=None))
        + ", no fast trees" * (model.fast_trees is False),
        # Another release might cut the input into other chunks, or compute other results.
        "versions": [ortkit.__version__, pa.__version__, runtime],
        "columns": repr(task.columns),
        "kept columns": repr(list(task.keep)),
        "outputs": repr((task.outputs, task.prefix, format)),
        "read options": repr(dataset.options),
        "bad rows": repr(task.set_aside),
        # None is what a folder from before these says of them.
        "decoding": [decoder.identity for decoder in task.decoders] or None,
        "pooling or labels": task.head and sha256(ascii(task.head).encode()),
        "sheet": dataset.options.sheet,
        "strict": task.strict or None,
    }


def _digest_of_input(dataset: Dataset, digests: Digests) -> str:
    """Where a file is a row, its name is among the results, and one that is lost a bad row."""
    if not dataset.lists_files:
        return _digest(dataset.files, digests)
    readable = [f for f in dataset.files if os.path.isfile(f) and os.access(f, os.R_OK)]
    return sha256(ascii((dataset.files, _digest(readable, digests))).encode())


def _digest(files: Sequence[PathLike], digests: Digests) -> str:
    for path in files:
        if not os.path.isfile(path):
            raise OptionError(
                f"A folder of parts needs inputs that can be read again, unlike {quoted(path)}."
            )
    return sha256(bytes.fromhex("".join(digests(files))))
