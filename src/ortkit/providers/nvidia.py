"""Find CUDA's libraries in NVIDIA's pip packages, where the system loader does not look."""

import ctypes
import functools
import os
import re
import sys
from pathlib import Path

from ortkit.capi.messages import logger
from ortkit.capi.search import trusted_folders

# Each after those that it needs.
_CUDA = ("cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn")
_TENSORRT = ("nvinfer", "nvinfer_plugin", "nvonnxparser")
_FOLDERS = ("nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/x86_64", "tensorrt_libs")


def find_libraries(names: tuple[str, ...]) -> list[Path]:
    roots = trusted_folders([Path(entry) for entry in sys.path if isinstance(entry, str)])
    files = [file for root in roots for part in _FOLDERS for file in root.glob(f"{part}/*")]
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
            if sys.platform == "win32":  # cuDNN loads its parts by name
                os.environ["PATH"] = f"{path.parent}{os.pathsep}{os.environ.get('PATH', '')}"
            elif _is_loaded(path.name):  # a second copy would have state of its own
                continue
            ctypes.CDLL(os.fspath(path))
            loaded.append(path)
        except OSError as error:
            logger().warning("Could not load %s: %s", path, error)
    return tuple(loaded)


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return False
    return True
