"""The engine's session, and all that is needed to make it again."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import suppress

from ortkit._native import native
from ortkit.capi import Api
from ortkit.capi.cdata import CData, address
from ortkit.errors import ClosedError, Error, OptionError, listing, suggestion
from ortkit.handle import Handle
from ortkit.model import diagnosis
from ortkit.model.source import Source
from ortkit.options import SessionOptions
from ortkit.options.applying import EngineOptions
from ortkit.runtime import Environment
from ortkit.session.description import describe
from ortkit.types import ValueType


class Loaded:
    """Shared by a `Session` and its functions. It refers to none of them, so the last to go frees
    the model at once, without waiting for the cycle collector."""

    def __init__(self, env: Environment, source: Source, options: SessionOptions) -> None:
        self.env, self.source, self.options = env, source, options
        self.closed = False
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

    def _create(self) -> Handle:
        api, engine = self.env.api, EngineOptions(self.env, self.options)
        self.threads = engine.threads
        # An output in an arena would pin all of it, for as long as the caller keeps the array.
        self.lends_outputs = not self.options.arena
        try:
            options = engine.finish()
            with native.Flight(
                0, api.address("SessionOptionsSetLoadCancellationFlag"), address(options)
            ):
                return Handle(
                    api,
                    self.source.create(self.env, options, None),
                    "session",
                    parents=engine.parents,
                    keep=(engine.keep, self.source),
                    release=functools.partial(_release, api),
                )
        except Error as error:
            if error.detail is None:
                raise
            raise diagnosis.explain(error, self.source, api) from None
        finally:
            engine.handle.close()


def _release(api: Api, session: CData) -> None:
    """It joins the workers, which takes long enough to matter at exit."""
    with suppress(SystemExit), native.Flight(address(session)):
        api.ReleaseSession(session)


def _refuse_unknown_dims(options: SessionOptions, in_file: Mapping[str, ValueType]) -> None:
    """The engine ignores a name that the model does not have."""
    shapes = (getattr(declared, "shape", None) or () for declared in in_file.values())
    names = sorted({size for shape in shapes for size in shape if isinstance(size, str)})
    for name in options.dims:
        if name not in names:
            raise OptionError(
                f"dims names {name!r}, but the model has no such dimension."
                f"{suggestion(name, names)} Its named dimensions: {listing(names)}."
            )
