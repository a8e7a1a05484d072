"""What the official extension module holds: the exceptions, and most of the package's names."""

# ruff: noqa: F401

from typing import Any

from ortkit import compat
from ortkit.compat.enums import *  # noqa: F403
from ortkit.compat.enums import ArenaExtendStrategy
from ortkit.compat.exceptions import *  # noqa: F403
from ortkit.compat.exceptions import omitted
from ortkit.compat.hardware import (
    get_compatibility_info_from_model,
    get_compatibility_info_from_model_bytes,
    get_hardware_device_ep_incompatibility_details,
    get_hardware_devices,
    get_model_compatibility_for_ep_devices,
)
from ortkit.compat.values import OrtValueVector, SparseIndexView, is_dlpack_uint8_tensor

kNextPowerOfTwo = ArenaExtendStrategy.kNextPowerOfTwo
kSameAsRequested = ArenaExtendStrategy.kSameAsRequested
SparseBlockSparseView = SparseCooView = SparseIndexView

_BLOCKWISE = (*(f"quantize_matmul_{bits}bits" for bits in (2, 4, 8)), "quantize_qdq_matmul_4bits")
_NOT_IN_THE_C_API = (
    *("get_all_operator_schema", "get_all_opkernel_def", "get_registered_ep_kernel_defs"),
    *("opkernel", "schemadef", "get_session_initializer", "SessionObjectInitializer"),
    "pack_fp4_weights_for_cuda_moe_gemm",
)


def get_default_session_options() -> compat.SessionOptions:
    return compat.SessionOptions()


def __getattr__(name: str) -> Any:
    if name in _BLOCKWISE:
        from ortkit.compat import blockwise

        return getattr(blockwise, name)
    # The official subpackages import these, so only their use may fail.
    if name.startswith("quantize_") or name in _NOT_IN_THE_C_API:
        return omitted(name, "it is not part of the C API")
    if name.startswith("_") or not hasattr(compat, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(compat, name)
