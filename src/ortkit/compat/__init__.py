"""The official `onnxruntime` package's interface, on ortkit.

Use `import ortkit.compat as onnxruntime`, or `install()`. Importing it loads no library.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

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
    OrtMemType,
    OrtMemoryInfoDeviceType,
    OrtSparseFormat,
)
from ortkit.compat.options import RunOptions, SessionOptions
