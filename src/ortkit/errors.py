"""Every exception that ortkit raises derives from `Error`."""

from __future__ import annotations

from typing import Self


class Error(Exception):
    """The base class of every exception that ortkit raises.

    It does not cover errors that Python's conventions name, such as `TypeError` for an unknown
    keyword, nor a custom op's own. Which subclass a fault of the engine gets varies between its
    versions, but an empty, truncated or foreign model file is always an `InvalidProtobufError`.
    """

    code: int | None = None
    """The engine's `OrtErrorCode`. None for a fault that ortkit found by itself, unless the class
    has a code of its own."""
    detail: str | None = None
    """The engine's unedited message, with C++ signatures and build paths, if there was one."""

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
    """The session or other object was used after it was closed."""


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
    """The engine failed, and gave no more exact code (ORT_FAIL). Most of its failures are these."""

    code = 1


class InvalidArgumentError(Error):
    """The engine refused an argument or an input (ORT_INVALID_ARGUMENT)."""

    code = 2


class NoSuchFileError(Error, FileNotFoundError):
    """A model's file, or another that was named, does not exist (ORT_NO_SUCHFILE)."""

    code = 3


class NoModelError(Error):
    """The engine was given no model to load (ORT_NO_MODEL)."""

    code = 4


class EngineError(Error):
    """A library that the engine calls on failed (ORT_ENGINE_ERROR)."""

    code = 5


class RuntimeExceptionError(Error):
    """A C++ exception was thrown inside the engine (ORT_RUNTIME_EXCEPTION)."""

    code = 6


class InvalidProtobufError(Error):
    """The data is not a whole ONNX model (ORT_INVALID_PROTOBUF)."""

    code = 7


class ModelLoadedError(Error):
    """The engine's session already holds a model (ORT_MODEL_LOADED)."""

    code = 8


class UnimplementedError(Error):
    """The engine lacks something, usually an operator for these types (ORT_NOT_IMPLEMENTED)."""

    code = 9


class InvalidGraphError(Error):
    """The model's graph breaks a rule of ONNX (ORT_INVALID_GRAPH)."""

    code = 10


class ProviderFailError(ProviderError):
    """An execution provider reported a failure (ORT_EP_FAIL)."""

    code = 11


class LoadCancelledError(Error):
    """The load of a model was cancelled (ORT_MODEL_LOAD_CANCELED)."""

    code = 12


class RequiresCompilationError(Error):
    """The model must be compiled first, and the options forbid that
    (ORT_MODEL_REQUIRES_COMPILATION)."""

    code = 13


class NotFoundError(Error):
    """The engine did not find the item that it was asked for (ORT_NOT_FOUND)."""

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
