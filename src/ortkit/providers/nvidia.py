"""CUDA's options, and its libraries in pip packages, where the system loader does not look."""

import ctypes
import functools
import os
import re
import sys
import sysconfig
import warnings
from collections.abc import Mapping
from pathlib import Path

from ortkit.capi.messages import logger
from ortkit.capi.search import trusted_folders

# Each after those that it needs.
_CUDA = ("cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn")
_TENSORRT = ("nvinfer", "nvinfer_plugin", "nvonnxparser")
# The C API accepts these, and does not pass them on to the provider.
_DROPPED = ("gpu_external_", "tunable_op_")


def cuda_options(given: Mapping[str, str]) -> Mapping[str, str]:
    """The options as the C API needs them."""
    for key, value in given.items():
        if key.startswith(_DROPPED) and value.lower() not in ("0", "false"):
            warnings.warn(f"ONNX Runtime's C API ignores the CUDA option {key}.", stacklevel=2)
    # Without this key, whatever its value, the stream is dropped.
    return {"has_user_compute_stream": "1", **given} if "user_compute_stream" in given else given


def _folders() -> list[str]:
    """PyTorch for Windows has its own copies. They come first, so that it can still be imported."""
    machine = "arm64" if sysconfig.get_platform() == "win-arm64" else "x86_64"
    packaged = ["nvidia/*/lib", "nvidia/*/bin", f"nvidia/*/bin/{machine}", "tensorrt_libs"]
    return ["torch/lib", *packaged] if sys.platform == "win32" else packaged


def find_libraries(names: tuple[str, ...]) -> list[Path]:
    roots = trusted_folders([Path(entry) for entry in sys.path if isinstance(entry, str)])
    files = [file for part in _folders() for root in roots for file in root.glob(f"{part}/*")]
    return [
        file
        for name in names
        for file in files
        if re.fullmatch(rf"lib{name}\.so\.\d+|{name}(64)?_[\d_]+\.dll", file.name)
    ]


@functools.cache
def load_libraries(*, tensorrt: bool) -> tuple[Path, ...]:
    """Once loaded, they satisfy the provider's own library by name, whatever their folder."""
    loaded = []
    for path in find_libraries(_CUDA + _TENSORRT * tensorrt):
        try:
            if _is_loaded(path.name):  # a second copy would have state of its own
                continue
            if sys.platform == "win32":  # cuDNN loads its parts by name
                os.environ["PATH"] = f"{path.parent}{os.pathsep}{os.environ.get('PATH', '')}"
            ctypes.CDLL(os.fspath(path))
            loaded.append(path)
        except OSError as error:
            logger().warning("Could not load %s: %s", path, error)
    return tuple(loaded)


def _is_loaded(name: str) -> bool:
    if sys.platform == "win32":
        return bool(ctypes.WinDLL("kernel32").GetModuleHandleW(name))
    try:
        ctypes.CDLL(name, getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return False
    return True
