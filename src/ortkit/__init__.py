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
        QueueFullError UnimplementedError UnsupportedError
    """,
    "formats.cache_folder": "Cache CacheEntry",
    "graph.graph": "Graph",
    "graph.parts": "Node",
    "loading.compile": "compile_model",
    "loading.description": "Metadata Placement",
    "loading.source": "ModelHeader read_header",
    "ops.context": "OpContext",
    "ops.declaration": "NativeOp Op op",
    "options.run_options": "LoraAdapter RunOptions",
    "options.session_options": "Optimize PrepackedWeights SessionOptions",
    "options.tuning": "Tuning",
    "providers.provider": "Provider",
    "python_providers.parts": "ProviderGraph ProviderNode",
    "python_providers.provider": "PythonProvider",
    "runtime": "Runtime RuntimeLike load_runtime",
    "runtime.devices": "Device",
    "runtime.logs": "LogLevel",
    "runtime.memory": "Allocator Arena MemoryInfo",
    "runtime.threads": "ThreadHooks ThreadPool",
    "session.batcher": "Batcher",
    "session.binding": "Binding",
    "session.cancellation": "CancelToken",
    "session.counters": "Counters",
    "session.function": "Function",
    "session.service": "Service",
    "session.session": "Session",
    "session.stateful": "Stateful",
    "types": """
        Dimension MapType OpaqueType OptionalType SequenceType SparseTensorType TensorType ValueType
    """,
    "values.containers": "OpaqueValue",
    "values.sparse": "SparseTensor",
    "values.tensor": "Tensor",
}
# Not for programs: pickles name these, as parts of the objects above.
_STORED = {
    "_base.frozen": "FrozenMap",
    "errors": "_UnknownNameError",
    "graph.before": "JoinedSource",
    "graph.parts": "Weight",
    "loading.source": "BytesSource FileSource",
    "ops.declaration": "_declared",
    "options.session_options": "Arrays",
    "runtime.runtime": "_unpickle_runtime",
    "values.sparse": "_restore",
}
_HOMES = {
    name: f"ortkit.{module}"
    for table in (_EXPORTS, _STORED)
    for module, names in table.items()
    for name in names.split()
}

if TYPE_CHECKING:  # the exports again, for type checkers and editors
    from ortkit.capi.search import Library as Library, find_libraries as find_libraries
    from ortkit.errors import *  # noqa: F403
    from ortkit.formats.cache_folder import Cache as Cache, CacheEntry as CacheEntry
    from ortkit.graph.graph import Graph as Graph
    from ortkit.graph.parts import Node as Node
    from ortkit.loading.compile import compile_model as compile_model
    from ortkit.loading.description import Metadata as Metadata, Placement as Placement
    from ortkit.loading.source import ModelHeader as ModelHeader, read_header as read_header
    from ortkit.ops.context import OpContext as OpContext
    from ortkit.ops.declaration import NativeOp as NativeOp, Op as Op, op as op
    from ortkit.options.run_options import LoraAdapter as LoraAdapter, RunOptions as RunOptions
    from ortkit.options.session_options import (
        Optimize as Optimize,
        PrepackedWeights as PrepackedWeights,
        SessionOptions as SessionOptions,
    )
    from ortkit.options.tuning import Tuning as Tuning
    from ortkit.providers.provider import Provider as Provider
    from ortkit.python_providers.parts import (
        ProviderGraph as ProviderGraph,
        ProviderNode as ProviderNode,
    )
    from ortkit.python_providers.provider import PythonProvider as PythonProvider
    from ortkit.runtime import (
        Runtime as Runtime,
        RuntimeLike as RuntimeLike,
        load_runtime as load_runtime,
    )
    from ortkit.runtime.devices import Device as Device
    from ortkit.runtime.logs import LogLevel as LogLevel
    from ortkit.runtime.memory import (
        Allocator as Allocator,
        Arena as Arena,
        MemoryInfo as MemoryInfo,
    )
    from ortkit.runtime.threads import ThreadHooks as ThreadHooks, ThreadPool as ThreadPool
    from ortkit.session.batcher import Batcher as Batcher
    from ortkit.session.binding import Binding as Binding
    from ortkit.session.cancellation import CancelToken as CancelToken
    from ortkit.session.counters import Counters as Counters
    from ortkit.session.function import Function as Function
    from ortkit.session.service import Service as Service
    from ortkit.session.session import Session as Session
    from ortkit.session.stateful import Stateful as Stateful
    from ortkit.types import (
        Dimension as Dimension,
        MapType as MapType,
        OpaqueType as OpaqueType,
        OptionalType as OptionalType,
        SequenceType as SequenceType,
        SparseTensorType as SparseTensorType,
        TensorType as TensorType,
        ValueType as ValueType,
    )
    from ortkit.values.containers import OpaqueValue as OpaqueValue
    from ortkit.values.sparse import SparseTensor as SparseTensor
    from ortkit.values.tensor import Tensor as Tensor
else:
    __all__ = [name for names in _EXPORTS.values() for name in names.split()]

    def __getattr__(name):
        if name in _HOMES:
            found = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
            return found
        if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"ortkit.{name}"):
            return importlib.import_module(f"ortkit.{name}")
        message = f"module 'ortkit' has no attribute {name!r}"
        if name[:1] != "_":  # Python itself asks for those
            from ortkit._base.official import export_hint

            message += (hint := export_hint(name)) and f".{hint}"
        raise AttributeError(message)

    def __dir__():
        return [*__all__, "__version__"]
