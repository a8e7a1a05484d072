"""The engine's session, and all that is needed to make it again."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from pathlib import Path

from ortkit.errors import ClosedError, OptionError, listing, suggestion
from ortkit.handle import Handle
from ortkit.model.source import Source
from ortkit.options import SessionOptions
from ortkit.runtime import Environment
from ortkit.session.creating import create_session
from ortkit.session.description import describe
from ortkit.types import TensorType, ValueType


class Loaded:
    """Shared by a `Session` and its functions. It refers to none of them, so the last to go frees
    the model at once, without waiting for the cycle collector."""

    def __init__(self, env: Environment, source: Source, options: SessionOptions) -> None:
        self.env, self.source, self.options = env, source, options
        self.closed = False
        self._lock = threading.RLock()
        self._trace: Path | None = None
        self.handle = self._create()
        try:
            in_file = source.declared_types()
            if in_file is not None:
                _refuse_unknown_dims(options, in_file)
            with self.handle as session:
                self.description = describe(env, session, in_file or {})
        except BaseException:
            self.close()
            raise

    def current(self) -> Handle:
        if self.closed:
            raise ClosedError(f"This session ({self.source.label}) is closed.")
        return self.handle

    def close(self) -> None:
        self.closed = True
        self.handle.close()

    def end_profiling(self) -> Path:
        with self._lock, self.current() as session:
            if self._trace is None:
                name = self.env.api.checked.SessionEndProfiling(session, self.env.allocator)
                self._trace = Path(self.env.take_string(name))
            return self._trace

    def _create(self) -> Handle:
        created = create_session(self.env, self.source, self.options)
        self.threads, self.lends_outputs = created.threads, created.lends_outputs
        return created.handle


def _refuse_unknown_dims(options: SessionOptions, in_file: Mapping[str, ValueType]) -> None:
    """The engine ignores a name that the model does not have."""
    tensors = [declared for declared in in_file.values() if isinstance(declared, TensorType)]
    names = {size for each in tensors for size in each.shape or () if isinstance(size, str)}
    denotations = {word.upper() for each in tensors for word in each.dim_denotations if word}
    for option, given, known in (
        ("dims", list(options.dims), names),
        ("denoted_dims", [word.upper() for word in options.denoted_dims], denotations),
    ):
        for name in given:
            if name not in known:
                raise OptionError(
                    f"{option} names {name!r}, but the model has no such dimension."
                    f"{suggestion(name, known)} It has: {listing(sorted(known))}."
                )
