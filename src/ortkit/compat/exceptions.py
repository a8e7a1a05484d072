"""How compat fails: the official class for each of ortkit's errors, and what is left out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import ortkit

EXTENSION_MODULE = "ortkit.compat.capi.onnxruntime_pybind11_state"
"""The official home of the exceptions, which tracebacks and pickles name."""


class Fail(Exception):
    """ORT_FAIL."""


class InvalidArgument(Exception):
    """ORT_INVALID_ARGUMENT."""


class NoSuchFile(Exception):
    """ORT_NO_SUCHFILE."""


class NoModel(Exception):
    """ORT_NO_MODEL."""


class EngineError(Exception):
    """ORT_ENGINE_ERROR."""


class RuntimeException(Exception):
    """ORT_RUNTIME_EXCEPTION."""


class InvalidProtobuf(Exception):
    """ORT_INVALID_PROTOBUF."""


class ModelLoaded(Exception):
    """ORT_MODEL_LOADED."""


class NotImplemented(Exception):
    """ORT_NOT_IMPLEMENTED."""


class InvalidGraph(Exception):
    """ORT_INVALID_GRAPH."""


class EPFail(Exception):
    """ORT_EP_FAIL."""


class ModelLoadCanceled(Exception):
    """ORT_MODEL_LOAD_CANCELED."""


class ModelRequiresCompilation(Exception):
    """ORT_MODEL_REQUIRES_COMPILATION."""


class NotFound(Exception):
    """ORT_NOT_FOUND."""


class DeviceReset(Exception):
    """ORT_DEVICE_RESET."""


# In the order of OrtErrorCode, from 1.
_BY_CODE: dict[int | None, tuple[type[Exception], str]] = dict(
    enumerate(
        [
            (Fail, "FAIL"),
            (InvalidArgument, "INVALID_ARGUMENT"),
            (NoSuchFile, "NO_SUCHFILE"),
            (NoModel, "NO_MODEL"),
            (EngineError, "ENGINE_ERROR"),
            (RuntimeException, "RUNTIME_EXCEPTION"),
            (InvalidProtobuf, "INVALID_PROTOBUF"),
            (ModelLoaded, "MODEL_LOADED"),
            (NotImplemented, "NOT_IMPLEMENTED"),
            (InvalidGraph, "INVALID_GRAPH"),
            (EPFail, "EP_FAIL"),
            (ModelLoadCanceled, "MODEL_LOAD_CANCELED"),
            (ModelRequiresCompilation, "MODEL_REQUIRES_COMPILATION"),
            (NotFound, "NOT_FOUND"),
            (DeviceReset, "DEVICE_RESET"),
        ],
        start=1,
    )
)
for _class, _ in _BY_CODE.values():
    _class.__module__ = EXTENSION_MODULE
_NEAREST_CODE = {
    ortkit.InputError: 2,
    ortkit.OptionError: 2,
    ortkit.RunCancelled: 1,
    ortkit.UnsupportedError: 9,
}


def translate(error: ortkit.Error) -> Exception:
    """Programs search the engine's own words, so those are kept where there are any."""
    code = error.code or _NEAREST_CODE.get(type(error))
    if code is None:
        plain = ImportError if isinstance(error, ImportError) else RuntimeError
        return _explained(plain(str(error)), error)
    kind, word = _BY_CODE.get(code, _BY_CODE[1])
    return _explained(
        kind(f"[ONNXRuntimeError] : {code} : {word} : {error.detail or error}"), error
    )


def _official_level(found: re.Match[str]) -> str:
    name = "DISABLE_ALL" if found[1] == "none" else f"ENABLE_{found[1].upper()}"
    return f"SessionOptions.graph_optimization_level = GraphOptimizationLevel.ORT_{name}"


def _explained(official: Exception, error: ortkit.Error) -> Exception:
    """With ortkit's own words as notes, where they say something else."""
    for note in (str(error), *getattr(error, "__notes__", ())):
        if note not in str(official):
            official.add_note(re.sub(r"(?<=loads with )optimize='(\w+)'", _official_level, note))
    return official


@contextmanager
def translated() -> Iterator[None]:
    """Raise the official class in place of ortkit's, which stays as its cause."""
    try:
        yield
    except ortkit.Error as error:
        raise translate(error) from error


def left_out(what: str, reason: str) -> NotImplementedError:
    return NotImplementedError(f"ortkit.compat leaves out {what}: {reason}.")


@contextmanager
def as_runtime_error(prefix: str = "") -> Iterator[None]:
    """Values and bindings fail with a plain RuntimeError, whatever the engine's code."""
    try:
        yield
    except ortkit.Error as error:
        raise _explained(RuntimeError(f"{prefix}{error.detail or error}"), error) from error


class _Omitted(type):
    """An official name that is left out. It can be imported, and says why when it is used."""

    _reason: str

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        raise left_out(cls.__name__, cls._reason)

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("_"):  # what `inspect` and `typing` ask of any class
            raise AttributeError(name)
        raise left_out(cls.__name__, cls._reason)


def omitted(name: str, reason: str) -> type:
    return _Omitted(name, (), {"_reason": reason, "__module__": __name__})


_PACKAGES = "ortkit has no model packages, so load the variant's model file"
NO_STREAMS = "every copy waits for its end"
_CALLBACKS = "keep EP context data in a file"

ModelPackage = omitted("ModelPackage", _PACKAGES)
ModelPackageComponentContext = omitted("ModelPackageComponentContext", _PACKAGES)
ModelPackageContext = omitted("ModelPackageContext", _PACKAGES)
ModelPackageOptions = omitted("ModelPackageOptions", _PACKAGES)
ModelPackageWriteMode = omitted("ModelPackageWriteMode", _PACKAGES)
OrtEpContextData = omitted("OrtEpContextData", _CALLBACKS)
OrtEpContextDataBuffer = omitted("OrtEpContextDataBuffer", _CALLBACKS)
OrtExternalInitializerInfo = omitted(
    "OrtExternalInitializerInfo", "use external_initializers_file_path"
)
OrtSyncStream = omitted("OrtSyncStream", NO_STREAMS)
