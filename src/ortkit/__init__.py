"""ONNX Runtime's C API, whole, in Python.

The public interface is what this module exports, and the subpackages that the manual names.
Each name is kept working in every later release. Importing this loads no library.
"""

import importlib.util
from typing import TYPE_CHECKING

import ortkit._moved  # noqa: F401

__version__ = "0.1.0"

# A name's module is imported on first use, so that a program pays only for what it touches.
_EXPORTS = {
    "capi.search": "Library find_libraries",
    "errors": """
        ClosedError EngineError Error FailError InputError InvalidArgumentError InvalidGraphError
        InvalidProtobufError LibraryError LoadCancelledError MissingExtraError ModelLoadedError
        NoModelError NoSuchFileError NotFoundError OpError OptionError ProviderError
        ProviderFailError RequiresCompilationError RunCancelled RunTimeout RuntimeExceptionError
        UnimplementedError UnsupportedError
    """,
    "memory": "Allocator Arena MemoryInfo",
    "model.compiling": "compile_model",
    "model.graph": "Graph",
    "model.header": "ModelHeader read_header",
    "model.node": "Node",
    "ops": "NativeOp Op OpContext op",
    "options": "LoraAdapter PrepackedWeights RunOptions SessionOptions",
    "options.cache": "Cache CacheEntry",
    "options.tuning": "Tuning",
    "providers": "Provider",
    "runtime": "Runtime ThreadPool load_runtime",
    "runtime.devices": "Device",
    "runtime.hooks": "ThreadHooks",
    "session": "Binding CancelToken Function Metadata Placement Session Stateful",
    "types": "MapType OpaqueType OptionalType SequenceType SparseTensorType TensorType ValueType",
    "values.opaque": "OpaqueValue",
    "values.sparse": "SparseTensor",
    "values.tensor": "Tensor",
}
# Not for programs: pickles name these, as parts of the objects above.
_STORED = {
    "_base.frozen": "FrozenMap",
}
_HOMES = {
    name: f"ortkit.{module}"
    for table in (_EXPORTS, _STORED)
    for module, names in table.items()
    for name in names.split()
}

if TYPE_CHECKING:
    from ortkit._public import *  # noqa: F403
else:
    __all__ = [name for names in _EXPORTS.values() for name in names.split()]

    def __getattr__(name):
        if name in _HOMES:
            found = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
            return found
        if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"ortkit.{name}"):
            return importlib.import_module(f"ortkit.{name}")
        raise AttributeError(f"module 'ortkit' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
