"""Load through the cache. Whatever goes wrong here costs a normal load, and nothing else."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ortkit._base.cpus import instruction_sets
from ortkit._base.files import sha256, strict_stamp
from ortkit.capi import messages
from ortkit.capi.cdata import decode
from ortkit.capi.messages import logger
from ortkit.errors import Error
from ortkit.formats import outline
from ortkit.formats.cache_folder import FORMAT, MODEL, WEIGHTS, Cache, Slot
from ortkit.loading.job import Create, EngineSession, Job
from ortkit.loading.source import Stored, open_source
from ortkit.loading.weights import FOLDER_KEY, PREPACKED_KEY, SAVED_WEIGHTS_KEY, paths
from ortkit.types import ValueType

_SAVING = {
    SAVED_WEIGHTS_KEY: WEIGHTS,
    "session.optimized_model_external_initializers_min_size_in_bytes": "8192",
    PREPACKED_KEY: "1",
}
# A file that is written twice within one tick of its file system's clock keeps its stamp.
_FINE_TICK, _COARSE_TICK = 0.02, 2.0


def look_up(job: Job) -> Entry | None:
    """The entry for a job that no step has edited yet; None if it cannot be cached."""
    with suppress(OSError):
        if key := _key(job):
            return Entry(job, key)
    return None


class Entry:
    """One model's place in the cache, filled or not."""

    def __init__(self, original: Job, key: str) -> None:
        cache = original.options.cache
        self._original, self._key = original, key
        self._slot = Slot(cache if isinstance(cache, Cache) else Cache(), key)
        self._manifest = self._slot.find()
        if self._manifest and not self._knows_every_source(self._manifest):
            self._slot.discard()
            self._manifest = None

    def _knows_every_source(self, manifest: dict[str, Any]) -> bool:
        """An entry of 0.1.0 may lack a file, and would not notice that it has changed."""
        return "all_sources" in manifest or set(paths(self._original)) <= set(manifest["sources"])

    def recall(self) -> tuple[dict[str, ValueType] | None, list[str] | None]:
        """The original's inputs and outputs, and its files of external data, where it has them."""
        with suppress(KeyError, TypeError, ValueError):
            if self._manifest:
                interface = bytes.fromhex(self._manifest["interface"])
                return outline.declared_types(interface), list(self._manifest["sources"])
        return None, None

    def create(self, job: Job, create: Create) -> EngineSession:
        """Load the stored model, or store this one as it loads, or else just load it."""
        session = None
        with suppress(OSError):
            if self._manifest is None:
                session = self._store(job, create)
            elif self._manifest["files"]:
                session = self._load(job, create, self._manifest["sources"])
        return session or create(job)

    def _load(self, job: Job, create: Create, sources: dict[str, Any]) -> EngineSession | None:
        slot = self._slot
        config = {key: each for key, each in job.options.config.items() if key != FOLDER_KEY}
        plain = job.options.replace(
            optimize="none", dims=None, denoted_dims=None, external_data=None, config=config
        )
        try:
            # The engine finds the entry's own files, which need no look.
            stored = open_source(slot.path / MODEL)
            session = create(job._replace(source=stored, options=plain, references=()))
        except Error as error:
            logger().info("A cached model did not load: %s", error)
            if slot.find():  # it is intact, so storing it again would only fail again
                slot.discard()
                with slot.draft() as empty:
                    slot.publish(empty, self._describe(sources))
            return None
        logger().debug("Loaded %s from the cache.", self._original.source.label)
        return session

    def _store(self, job: Job, create: Create) -> EngineSession | None:
        if None in job.weight_files.values():
            return None
        path = self._original.source.path
        sources = {file: strict_stamp(file) for file in job.weight_files}
        if not _settled([*sources.values(), *([strict_stamp(path)] if path else [])]):
            return None
        saving = job.options.replace(config={**job.options.config, **_SAVING})
        with self._slot.draft() as draft, _without_portability_warning():
            try:
                session = create(job._replace(options=saving, save_to=draft / MODEL))
            except Error:
                return None  # if the model is at fault, the normal load says so
            with suppress(OSError, ValueError):
                unchanged = all(strict_stamp(file) == each for file, each in sources.items())
                unchanged &= not path or _key(self._original) == self._key
                if unchanged:
                    self._slot.publish(draft, self._describe(sources))
        return session

    def _describe(self, sources: dict[str, Any]) -> dict[str, Any]:
        source, release = self._original.source, self._original.env.api.release
        with source.view() as data:
            interface = outline.interface(data).hex()
        return {
            "model": source.label,
            "runtime": release,
            "sources": sources,
            "all_sources": True,
            "interface": interface,
        }


@contextmanager
def _without_portability_warning() -> Iterator[None]:
    """The engine warns that the saved graph suits only this processor, which the key sees to."""

    def unrelated(record: logging.LogRecord) -> bool:
        return not messages.says(record, messages.SAVING_FOR_THIS_PROCESSOR)

    logger().addFilter(unrelated)
    try:
        yield
    finally:
        logger().removeFilter(unrelated)


def _key(job: Job) -> str | None:
    """None where more than the model's files and these options decides the optimised graph.

    Stored entries are found by it, so a new fact may join it only where a new option is used.
    """
    api, source, options = job.env.api, job.source, job.options
    if (
        not isinstance(source, Stored)
        or not options._on_cpu_only
        or options.initializers
        or options.external_initializers
        or options.save_optimized
        or not _lies_in_files(options.external_data)
        or not all(op._cacheable for op in options.ops)
    ):
        return None
    facts = (
        FORMAT,
        source.identity(),
        api.release,
        decode(api.GetBuildInfoString()) if api.version >= 15 else "",
        strict_stamp(api.library_path)[:2],
        instruction_sets(),
        options.optimize,
        options.deterministic,
        options.zipmap,
        options.external_data,
        [sorted(each.items()) for each in (options.dims, options.denoted_dims, options.config)],
        sorted(map(repr, options.ops)),
        [(path, strict_stamp(path)) for path in options.op_libraries],
        *([] if options.seed is None else [("seed", options.seed)]),
        *([("extra_outputs", options.extra_outputs)] if options.extra_outputs else []),
    )
    return sha256(repr(facts).encode())[:40]


def _lies_in_files(external_data: Path | Mapping[str, object] | None) -> bool:
    if not isinstance(external_data, Mapping):
        return True
    return bool(external_data) and all(isinstance(each, Path) for each in external_data.values())


def _settled(stamps: Iterable[list[int]]) -> bool:
    """Wait out a fine tick, so that any further write to these files changes their stamps."""
    for _, _, changed, _ in stamps:
        age = time.time() - changed / 1e9
        if changed % 1_000_000_000 == 0 and age < _COARSE_TICK:
            return False
        time.sleep(min(max(_FINE_TICK - age, 0), _FINE_TICK))
    return True
