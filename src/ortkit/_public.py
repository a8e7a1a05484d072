"""The names that `ortkit` exports. Each is kept working in every later release."""

from ortkit.capi.search import Library, find_libraries
from ortkit.errors import (
    ClosedError,
    EngineError,
    Error,
    FailError,
    InputError,
    InvalidArgumentError,
    InvalidGraphError,
    InvalidProtobufError,
    LibraryError,
    LoadCancelledError,
    MissingExtraError,
    ModelLoadedError,
    NoModelError,
    NoSuchFileError,
    NotFoundError,
    OpError,
    OptionError,
    ProviderError,
    ProviderFailError,
    RequiresCompilationError,
    RunCancelled,
    RuntimeExceptionError,
    RunTimeout,
    UnimplementedError,
    UnsupportedError,
)
from ortkit.memory import Allocator, Arena, MemoryInfo
from ortkit.model.compiling import compile_model
from ortkit.model.graph import Graph
from ortkit.model.header import ModelHeader, read_header
from ortkit.model.node import Node
from ortkit.ops import NativeOp, Op, OpContext, op
from ortkit.options import LoraAdapter, PrepackedWeights, RunOptions, SessionOptions
from ortkit.options.cache import Cache, CacheEntry
from ortkit.options.tuning import Tuning
from ortkit.providers import Provider
from ortkit.runtime import Runtime, ThreadPool, load_runtime
from ortkit.runtime.devices import Device
from ortkit.runtime.hooks import ThreadHooks
from ortkit.session import Binding, CancelToken, Function, Metadata, Placement, Session, Stateful
from ortkit.types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    ValueType,
)
from ortkit.values.opaque import OpaqueValue
from ortkit.values.sparse import SparseTensor
from ortkit.values.tensor import Tensor

__all__ = [
    "Allocator",
    "Arena",
    "Binding",
    "Cache",
    "CacheEntry",
    "CancelToken",
    "ClosedError",
    "Device",
    "EngineError",
    "Error",
    "FailError",
    "Function",
    "Graph",
    "InputError",
    "InvalidArgumentError",
    "InvalidGraphError",
    "InvalidProtobufError",
    "Library",
    "LibraryError",
    "LoadCancelledError",
    "LoraAdapter",
    "MapType",
    "MemoryInfo",
    "Metadata",
    "MissingExtraError",
    "ModelHeader",
    "ModelLoadedError",
    "NativeOp",
    "NoModelError",
    "NoSuchFileError",
    "Node",
    "NotFoundError",
    "Op",
    "OpContext",
    "OpError",
    "OpaqueType",
    "OpaqueValue",
    "OptionError",
    "OptionalType",
    "Placement",
    "PrepackedWeights",
    "Provider",
    "ProviderError",
    "ProviderFailError",
    "RequiresCompilationError",
    "RunCancelled",
    "RunOptions",
    "RunTimeout",
    "Runtime",
    "RuntimeExceptionError",
    "SequenceType",
    "Session",
    "SessionOptions",
    "SparseTensor",
    "SparseTensorType",
    "Stateful",
    "Tensor",
    "TensorType",
    "ThreadHooks",
    "ThreadPool",
    "Tuning",
    "UnimplementedError",
    "UnsupportedError",
    "ValueType",
    "compile_model",
    "find_libraries",
    "load_runtime",
    "op",
    "read_header",
]
