"""The engine's session, and all that is needed to make it again."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

from ortkit import lifecycle
from ortkit._base.frozen import FrozenMap
from ortkit.capi.cdata import address
from ortkit.errors import ClosedError, OptionError
from ortkit.handle import Handle
from ortkit.model import zipmap
from ortkit.model.source import BytesSource, Source
from ortkit.options import SessionOptions
from ortkit.options.applying import refuse_unknown_dims
from ortkit.runtime import Environment
from ortkit.session.caching import Loader
from ortkit.session.description import Description, describe, with_fixed_dims
from ortkit.session.weight_files import WeightFiles
from ortkit.types import MapType, TensorType


class Loaded:
    """Shared by a `Session` and its functions. It refers to none of them, so the last to go frees
    the model at once, without waiting for the cycle collector."""

    def __init__(self, env: Environment, source: Source, options: SessionOptions) -> None:
        self.env, self.source, self.options = env, source, options
        self.label = source.label
        self.closed = False
        self.idle_runs: dict[int, Any] = {}  # see control.py
        self._lock = threading.RLock()
        self._trace: Path | None = None
        loader = Loader(env, source, options)
        self._in_file = loader.declared_types()
        refuse_unknown_dims(options, self._in_file)
        self.weight_files = WeightFiles(loader.external_paths)
        self._create(loader)
        lifecycle.watch_forks(self)
        try:
            with self.handle as session:
                described = describe(env, session, self._in_file or {})
            self.description = self._with_zipmaps(with_fixed_dims(described, options))
        except BaseException:
            self.close()
            raise

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise ClosedError(f"This session ({self.label}) is closed.")

    def check_unchanged(self) -> None:
        self.source.check_unchanged()
        self.weight_files.check_unchanged()

    def current(self) -> Handle:
        """The session's handle, made again first if a fork left it unusable."""
        if self.handle.closed:
            with self._lock:
                if self.handle.closed and not self.closed:
                    self.check_unchanged()
                    options = self.options.replace(save_optimized=None)
                    self._create(Loader(self.env, self.source, options), again=True)
                if self.closed:  # perhaps by another thread, during the load
                    self.handle.close()
        self.refuse_if_closed()
        return self.handle

    def close(self) -> None:
        self.closed = True
        self.idle_runs = {}
        self.handle.close()
        self.source = BytesSource(b"")  # a closed session must not hold a model's bytes

    def after_fork(self, fork: lifecycle.Fork) -> None:
        """An idle, sequential session works without its workers, and keeps sharing the parent's
        weights. Any other could wait for ever on a thread that is gone."""
        self._lock = threading.RLock()
        if (
            not self.created.outlives_fork
            or address(self.handle.pointer) in fork.busy_sessions
            or (self.has_workers and not fork.workers_were_parked)
            or (self.created.shares_allocator and fork.busy_sessions)
        ):
            self.handle.close()

    def end_profiling(self) -> Path:
        with self._lock, self.current() as session:
            if self._trace is None:
                name = self.env.api.checked.SessionEndProfiling(session, self.env.allocator)
                self._trace = Path(self.env.take_string(name))
            return self._trace

    def _with_zipmaps(self, description: Description) -> Description:
        outputs = dict(description.outputs)
        for name, labels in self.labels.items():
            rows = TensorType("float32", (None, len(labels)))
            outputs[name] = (self._in_file or {})[name] if self.options.zipmap else rows
        maps = [
            n for n, each in outputs.items() if isinstance(getattr(each, "element", None), MapType)
        ]
        if maps and not self.options.zipmap:
            raise OptionError(
                f"zipmap=False cannot apply to {maps[0]!r}. It must come straight from a ZipMap "
                "that feeds nothing else, in an ONNX file without external data."
            )
        return description._replace(outputs=FrozenMap(outputs))

    def _create(self, loader: Loader, *, again: bool = False) -> None:
        source = self.source
        self.refuse_if_closed()
        # A model that is saved keeps its ZipMap, unless the caller asked for the tensor.
        keeps_zipmap = self.options.zipmap and self.options.save_optimized
        source, labels = zipmap.unzip(source, None if keeps_zipmap else self._in_file)
        self.labels = FrozenMap(labels)
        created = loader.create(source)
        if again:
            self.check_unchanged()  # a file may have been replaced during the load
        self.created = created
        self.has_workers = self.created.threads > 1
        self.handle = self.created.handle
