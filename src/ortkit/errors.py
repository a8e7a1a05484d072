"""Every exception that ortkit raises derives from `Error`."""

from __future__ import annotations

from typing import Self


class Error(Exception):
    """The base class.

    `code` is the engine's `OrtErrorCode` and `detail` its unedited message, with C++ signatures
    and build paths. Both are None for a fault that ortkit found by itself, unless the class has a
    code of its own.
    """

    code: int | None = None
    detail: str | None = None

    def caused_by(self, engine_error: Error) -> Self:
        """Take over the code and detail of the engine's error that this one explains."""
        self.code, self.detail = engine_error.code, engine_error.detail
        return self


class InputError(Error, ValueError):
    """A name, value or buffer does not fit the model."""


class OptionError(Error, ValueError):
    """An option has a bad value, contradicts another, or comes too late to apply."""

    _unknown: tuple[str, str] | None = None
    """The option, and the name in it, if the fault is that the model has no such name; or
    "seed", and an operator that it cannot reach."""


class ClosedError(Error):
    """The object was closed."""


class LibraryError(Error, OSError):
    """No usable ONNX Runtime library was found."""


class UnsupportedError(Error):
    """The loaded library is too old, or was built without this feature."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


class ProviderError(Error):
    """An execution provider or device is missing, or failed to start."""


class OpError(Error):
    """A custom operator is badly declared, or returned something that does not fit."""


class RunCancelled(Error):
    """A `CancelToken` stopped the run."""


class RunTimeout(Error, TimeoutError):
    """The run took longer than its `timeout`."""


class QueueFullError(Error):
    """A batcher already has `max_queue` requests waiting."""


class FailError(Error):
    """ORT_FAIL: the engine's code for most failures."""

    code = 1


class InvalidArgumentError(Error):
    """ORT_INVALID_ARGUMENT."""

    code = 2


class NoSuchFileError(Error, FileNotFoundError):
    """ORT_NO_SUCHFILE."""

    code = 3


class NoModelError(Error):
    """ORT_NO_MODEL."""

    code = 4


class EngineError(Error):
    """ORT_ENGINE_ERROR."""

    code = 5


class RuntimeExceptionError(Error):
    """ORT_RUNTIME_EXCEPTION: a C++ exception inside the engine."""

    code = 6


class InvalidProtobufError(Error):
    """ORT_INVALID_PROTOBUF: the data is not a whole model."""

    code = 7


class ModelLoadedError(Error):
    """ORT_MODEL_LOADED."""

    code = 8


class UnimplementedError(Error):
    """ORT_NOT_IMPLEMENTED: usually an operator with no kernel for the given types."""

    code = 9


class InvalidGraphError(Error):
    """ORT_INVALID_GRAPH."""

    code = 10


class ProviderFailError(ProviderError):
    """ORT_EP_FAIL."""

    code = 11


class LoadCancelledError(Error):
    """ORT_MODEL_LOAD_CANCELED."""

    code = 12


class RequiresCompilationError(Error):
    """ORT_MODEL_REQUIRES_COMPILATION."""

    code = 13


class NotFoundError(Error):
    """ORT_NOT_FOUND."""

    code = 14


_CLASSES: list[type[Error]] = [Error, *Error.__subclasses__(), ProviderFailError]
_BY_CODE = {cls.code: cls for cls in _CLASSES if cls.code}

for _class in _CLASSES:
    _class.__module__ = "ortkit"  # as tracebacks and pickles should name it


class _UnknownNameError(InputError, OptionError):
    """An option names what the model or the data lacks, so either may be at fault."""

    __module__ = "ortkit"


def class_for_status(code: int) -> type[Error]:
    """A library newer than ortkit may return codes that have no class yet."""
    return _BY_CODE.get(code, FailError)
