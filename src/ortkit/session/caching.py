"""Load through the cache. Whatever goes wrong here costs a normal load, and nothing else."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import platform
import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ortkit.capi.cdata import decode
from ortkit.errors import Error
from ortkit.model import outline
from ortkit.model.source import BytesSource, FileSource, Source, open_source
from ortkit.ops import Op
from ortkit.options import SessionOptions
from ortkit.options.applying import on_cpu_only
from ortkit.options.cache import FORMAT, MODEL, WEIGHTS, Cache, Stamp, stamp
from ortkit.runtime import Environment
from ortkit.runtime.logs import logger
from ortkit.session import weight_files
from ortkit.session.creating import Created, create_session
from ortkit.types import ValueType

_SAVING = {
    "session.optimized_model_external_initializers_file_name": WEIGHTS,
    "session.optimized_model_external_initializers_min_size_in_bytes": "8192",
    "session.save_external_prepacked_constant_initializers": "1",
}
# A file that is written twice within one tick of its file system's clock keeps its stamp.
_FINE_TICK, _COARSE_TICK = 0.02, 2.0


class Loader:
    """One load of a model: through the cache if the options ask for it and allow it."""

    def __init__(self, env: Environment, original: Source, options: SessionOptions) -> None:
        self._env, self._original, self._options = env, original, options
        self._key, self._manifest = None, None
        if options.cache:
            self._cache = options.cache if isinstance(options.cache, Cache) else Cache()
            with suppress(OSError):
                self._key = _key(env, original, options)
                self._manifest = self._cache._find(self._key) if self._key else None

    @functools.cached_property
    def external_paths(self) -> Collection[str]:
        """A hit knows them, and need not look through the model."""
        if self._manifest:
            return list(self._manifest["sources"])
        return weight_files.paths_of(self._original, self._options)

    def declared_types(self) -> dict[str, ValueType] | None:
        with suppress(KeyError, TypeError, ValueError):
            if self._manifest and self._manifest["interface"]:
                return outline.declared_types(bytes.fromhex(self._manifest["interface"]))
        return self._original.declared_types()

    def create(self, source: Source) -> Created:
        """`source` is the original as edited for loading."""
        created = None
        with suppress(OSError):
            if self._key and self._manifest is None:
                created = self._store(self._key, source)
            elif self._key and self._manifest and self._manifest["files"]:
                created = self._load(self._key, self._manifest)
        return created or create_session(self._env, source, self._options)

    def _load(self, key: str, manifest: dict[str, Any]) -> Created | None:
        cache = self._cache
        plain = self._options.replace(
            optimize="none", dims=None, denoted_dims=None, external_data=None
        )
        try:
            created = create_session(self._env, open_source(cache.folder / key / MODEL), plain)
        except Error as error:
            logger.info("A cached model did not load: %s", error)
            if cache._find(key):  # it is intact, so storing it again would only fail again
                cache._discard(key)
                with cache._draft() as draft:
                    cache._publish(draft, key, self._describe(manifest["sources"]))
            return None
        logger.debug("Loaded %s from the cache.", self._original.label)
        return created

    def _store(self, key: str, source: Source) -> Created | None:
        original, options = self._original, self._options
        sources = {path: stamp(path) for path in self.external_paths}
        own = [stamp(original.path)] if isinstance(original, FileSource) else []
        if not _settled([*own, *sources.values()]):
            return None
        with self._cache._draft() as draft, _without_portability_warning():
            saving = options.replace(
                save_optimized=draft / MODEL, config={**options.config, **_SAVING}
            )
            try:
                created = create_session(self._env, source, saving)
            except Error:
                return None  # if the model is at fault, the normal load says so
            with suppress(OSError, ValueError):
                unchanged = all(stamp(path) == each for path, each in sources.items())
                unchanged &= not own or _key(self._env, original, options) == key
                if unchanged and _is_whole(draft):
                    self._cache._publish(draft, key, self._describe(sources))
        return created

    def _describe(self, sources: dict[str, Stamp]) -> dict[str, Any]:
        with self._original.view() as data:
            interface = outline.interface(data).hex()
        names = {"model": self._original.label, "runtime": self._env.api.release}
        return {**names, "sources": sources, "interface": interface}


@contextmanager
def _without_portability_warning() -> Iterator[None]:
    """The engine warns that the saved graph suits only this processor, which the key sees to."""

    def unrelated(record: logging.LogRecord) -> bool:
        return "Serializing optimized model" not in getattr(record, "detail", "")

    logger.addFilter(unrelated)
    try:
        yield
    finally:
        logger.removeFilter(unrelated)


def _key(env: Environment, source: Source, options: SessionOptions) -> str | None:
    """None where more than the model's files and these options decides the optimised graph."""
    if (
        not isinstance(source, FileSource | BytesSource)
        or not on_cpu_only(options)
        or options.initializers
        or options.external_initializers
        or options.save_optimized
        or not isinstance(options.external_data, Path | None)
        or any(not isinstance(op, Op) or op._settings["shapes"] for op in options.ops)
    ):
        return None
    api = env.api
    facts = (
        FORMAT,
        _identity(source),
        api.release,
        decode(api.GetBuildInfoString()) if api.version >= 15 else "",
        stamp(api.library_path)[:2],
        _processor(),
        options.optimize,
        options.deterministic,
        options.zipmap,
        options.external_data,
        [sorted(each.items()) for each in (options.dims, options.denoted_dims, options.config)],
        sorted(map(repr, options.ops)),
        [(path, stamp(path)) for path in options.op_libraries],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:40]


def _identity(source: FileSource | BytesSource) -> object:
    if isinstance(source, BytesSource):
        return hashlib.sha256(source.data).hexdigest(), source.folder
    # The samples are for systems where `ctime` is the time of creation.
    with source.view() as data:
        samples = b"".join(data[at : at + 256] for at in range(0, len(data), len(data) // 16 + 1))
    return source.path, stamp(source.path), hashlib.sha256(samples).hexdigest()


@functools.cache
def _processor() -> object:
    """Kernels, and the layout of pre-packed weights, follow the instruction sets."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return platform.machine(), line
    return platform.machine(), platform.processor(), platform.node()


def _settled(stamps: Iterable[Stamp]) -> bool:
    """Wait out a fine tick, so that any further write to these files changes their stamps."""
    for _, _, changed, _ in stamps:
        age = time.time() - changed / 1e9
        if changed % 1_000_000_000 == 0 and age < _COARSE_TICK:
            return False
        time.sleep(min(max(_FINE_TICK - age, 0), _FINE_TICK))
    return True


def _is_whole(draft: Path) -> bool:
    """The engine does not notice a full disk as it writes weights, and some versions leave a
    reference to the original's external data."""
    size = os.path.getsize(draft / WEIGHTS) if (draft / WEIGHTS).exists() else 0
    for kind, tensor in outline.walk((draft / MODEL).read_bytes()):
        if kind == "tensor" and tensor.integer(14) == 1:
            entries = {entry.text(1): entry.text(2) for entry in tensor.children(13)}
            spans = [(entries.get("offset", "0"), entries.get("length", "0"))]
            spans += re.findall(r"\|(\d+);(\d+);", "".join(entries.values()))  # pre-packed
            if entries.get("location") != WEIGHTS or any(int(a) + int(b) > size for a, b in spans):
                return False
    return True
