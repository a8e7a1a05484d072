"""The official `onnxruntime` package's interface, on ortkit.

Use `import ortkit.compat as onnxruntime`, or `install()`. Importing it loads no library.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from ortkit.compat import capi
from ortkit.compat.adapters import AdapterFormat, LoraAdapter
from ortkit.compat.binding import IOBinding
from ortkit.compat.compiler import ModelCompiler
from ortkit.compat.descriptions import (
    ModelMetadata,
    NodeArg,
    OrtEpAssignedNode,
    OrtEpAssignedSubgraph,
)
from ortkit.compat.devices import (
    OrtEpDevice,
    OrtHardwareDevice,
    copy_tensors,
    get_ep_devices,
    register_execution_provider_library,
    unregister_execution_provider_library,
)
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
from ortkit.compat.functions import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from ortkit.compat.installing import install
from ortkit.compat.memory import (
    OrtArenaCfg,
    OrtDevice,
    OrtMemoryInfo,
    create_and_register_allocator,
    create_and_register_allocator_v2,
)
from ortkit.compat.omitted import (
    ModelPackage,
    ModelPackageComponentContext,
    ModelPackageContext,
    ModelPackageOptions,
    ModelPackageWriteMode,
    OrtEpContextData,
    OrtEpContextDataBuffer,
    OrtExternalInitializerInfo,
    OrtSyncStream,
    SessionIOBinding,
)
from ortkit.compat.options import RunOptions, SessionOptions
from ortkit.compat.session import InferenceSession
from ortkit.compat.sparse import SparseTensor
from ortkit.compat.values import OrtValue

package_name = "onnxruntime"
cuda_version = ""


def __getattr__(name: str) -> str:
    """The version is the runtime's, so asking for it loads the library."""
    if name in ("__version__", "version"):
        return get_version_string()
    raise AttributeError(f"module 'ortkit.compat' has no attribute {name!r}")
