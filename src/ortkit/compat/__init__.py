"""The official `onnxruntime` package's interface, on ortkit.

Use `import ortkit.compat as onnxruntime`, or `install()`. Importing it loads no library.

Beyond the main differences, which the guide to moving from `onnxruntime` lists, it departs from the
official package in these ways.

Inputs, outputs and errors:

- bfloat16 and float8 values are `ml_dtypes` arrays.
- `None` for a required input, or a value that is no tensor, raises `InvalidArgument`. An error's
  `__cause__` is the `ortkit.Error`.
- A kept output holds about its own size, and does not pin the session's arena.

Options and providers:

- `install()` raises `RuntimeError` once `onnxruntime` has been imported. `__version__` is that of
  the runtime in use. `set_providers` replaces `ortkit_session`.
- `provider=` for `providers=` gets a warning. So does an unknown name in `set_providers`, which
  raises `RuntimeError` only after `disable_fallback()`.
- `get_provider_options` gives the options that were given; for CUDA, its defaults too.
- `enable_cpu_mem_arena`, `enable_mem_reuse`, `execution_order`, `only_execute_path_to_fetches`,
  `read_config_from_model` and options of the CPU provider are accepted, with no effect.
- A run with `RunOptions` is slower by their set-up.
- Once the library is loaded, by `__version__` too, `set_global_thread_pool_sizes` gives each
  session that asks for the pool its own of that size. No session is refused for having threads.
- `set_seed` cannot seed a model in ORT format, and warns if it has random nodes.
- `get_provider_graph_assignment_info` answers without a configuration key.
- `create_and_register_allocator*` makes only an arena of host memory; else `RuntimeError`.
- `unregister_execution_provider_library` hides the library's providers, and leaves it loaded.
- `ModelCompiler` puts weights from 1 KiB beside the model. Bytes and streams always embed them.

`OrtValue`, bindings and sparse tensors:

- An `OrtValue` of a temporary, and `update_inplace` with another type, hold the values given.
- A plain byte array for a 4-bit or 2-bit `OrtValue` raises `RuntimeError`: pass an `ml_dtypes`
  array. So does a strided array as a bound output, and an input of the wrong type as it is bound.
- A binding's second run leaves the first's results as they were.
- One buffer bound as an input and an output is shared where that is safe, else filled from a copy.
- `SparseTensor` copies its arrays, checks the indices and sorts the entries.
- `OrtValueVector` is a list with that class's methods, apart from `push_back_batch`.
- `data_type()` raises `RuntimeError` for an empty sequence or map, and says `float` for a map of
  doubles.

The log of compat's sessions, and of none, goes to stderr in the official format without colour, or
to the callback of `set_default_logger_callback`, and to any handler on the `ortkit` logger itself.
Records bear the time at which their call returned.

For the official `MatMulNBitsQuantizer`, ortkit does the rounding in numpy: 2, 4 and 8 bits,
symmetric or not, and 4 bits in QDQ format. The tests require the very file that the official
package writes.

These can be imported, and raise `NotImplementedError` when they are used:

- `set_tuning_results`, `quantize_matmul_bnb4`, and the lists of schemas and kernels: they are not
  in the C API.
- `set_ep_context_data_read_func`, `set_ep_context_data_write_func` and `OrtEpContextData*`: they
  are newer than the C API that ortkit binds.
- `set_provider_selection_policy_delegate`, and several devices in `add_provider_for_devices`:
  choose one of `get_ep_devices()` before the load.
- `set_load_cancellation_flag`: Ctrl-C stops a load.
- `ModelPackage*`: load the variant's model file.
- `get_initializer_location_func`, `OrtExternalInitializerInfo`,
  `set_ep_context_binary_information`, and external weights for a model compiled to memory: use
  `compile_to_file`.
- `create_sync_stream` and `OrtSyncStream`: every copy waits for its end.
- `SparseTensor.to_cuda`: sparse tensors stay on the host.
- `preload_dlls(directory=...)`: put such a folder on the loader's path.
- On an accelerator: `get_input_memory_infos`, `get_output_memory_infos`, `get_input_epdevices`,
  `set_ep_dynamic_options`, `release_captured_graph` and `get_tuning_results`.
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
