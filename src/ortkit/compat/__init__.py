"""The official `onnxruntime` package's interface, on ortkit.

Use `import ortkit.compat as onnxruntime`, or `install()`. Importing it loads no library.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from typing import Any as _Any

from ortkit._base import pickles as _pickles
from ortkit.compat import capi, memory, values
from ortkit.compat.adapters import AdapterFormat, LoraAdapter
from ortkit.compat.binding import IOBinding
from ortkit.compat.compiler import ModelCompiler
from ortkit.compat.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtCompileApiFlags,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    OrtSparseFormat,
)
from ortkit.compat.exceptions import (
    ModelPackage,
    ModelPackageComponentContext,
    ModelPackageContext,
    ModelPackageOptions,
    ModelPackageWriteMode,
    OrtEpContextData,
    OrtEpContextDataBuffer,
    OrtExternalInitializerInfo,
    OrtSyncStream,
)
from ortkit.compat.extension import SessionIOBinding
from ortkit.compat.installing import install
from ortkit.compat.memory import (
    OrtArenaCfg,
    OrtDevice,
    OrtMemoryInfo,
    create_and_register_allocator,
    create_and_register_allocator_v2,
)
from ortkit.compat.metadata import ModelMetadata, NodeArg, OrtEpAssignedNode, OrtEpAssignedSubgraph
from ortkit.compat.options import RunOptions, SessionOptions
from ortkit.compat.runtime import (
    OrtEpDevice,
    OrtHardwareDevice,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_ep_devices,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    register_execution_provider_library,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
    unregister_execution_provider_library,
)
from ortkit.compat.session import InferenceSession
from ortkit.compat.values import OrtValue, SparseTensor, copy_tensors

package_name = "onnxruntime"
cuda_version = ""

# Not for programs: pickles name these, as parts or results of the objects above.
_STORED = {
    kind.__name__: kind for kind in (memory.Place, values.SparseCsrView, values.SparseIndexView)
}


def __getattr__(name: str) -> _Any:
    """The version is the runtime's, so asking for it loads the library."""
    if name in ("__version__", "version"):
        return get_version_string()
    if name in _STORED:
        return _STORED[name]
    raise AttributeError(f"module 'ortkit.compat' has no attribute {name!r}")


_pickles.publish(__name__, [*_STORED, *(name for name in dir() if name[0] != "_")])
