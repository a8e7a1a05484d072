"""A session made with the raw C API, and called from a loop in C."""

import ctypes
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

import ortkit
from benchmarks.workloads import Workload

_LOG_ERRORS = 3
_OPTIMIZE_ALL = 99
_ARENA_ALLOCATOR = 1
_DEFAULT_MEMORY = 0


@cache
def _run_loop() -> Callable[..., int | None]:
    source = Path(__file__).with_name("bare_loop.c")
    compiler = shlex.split(os.environ.get("CC", "cc"))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "bare_loop.so")
        subprocess.run([*compiler, "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        function = ctypes.CDLL(str(library)).run_loop
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    function.argtypes = [*[pointer] * 5, size, pointer, size, pointer, size]
    function.restype = pointer
    return function


class BareSession(ExitStack):
    """One thread, and inputs made once. Leaving the ``with`` block releases everything."""

    def __init__(
        self,
        runtime: ortkit.Runtime,
        workload: Workload,
        outputs: Sequence[str],
        *,
        env_allocators: bool,
    ) -> None:
        super().__init__()
        self._api, self._ffi = runtime.api, runtime.api.ffi
        self._borrowed: list[Any] = []
        self._session = self._load(workload.model, env_allocators)
        self._input_names = self._names(list(workload.feed))
        self._output_names = self._names(outputs)
        self._inputs = self._ffi.new("OrtValue*[]", [*map(self._wrap, workload.feed.values())])
        self._outputs = self._ffi.new("OrtValue*[]", len(outputs))
        self.callback(self._release_outputs)

    def loop(self, calls: int) -> float:
        run_loop, address = _run_loop(), self._address
        arguments = (
            *map(address, (self._api.Run, self._api.ReleaseValue, self._session)),
            *(address(self._input_names), address(self._inputs), len(self._inputs)),
            *(address(self._output_names), len(self._outputs), address(self._outputs)),
        )
        start = time.perf_counter()
        status = run_loop(*arguments, calls)
        seconds = time.perf_counter() - start
        self._api.check(self._ffi.cast("OrtStatus*", status or 0))
        return seconds

    def results(self) -> list[np.ndarray]:
        """Run once, and copy the outputs out."""
        self.loop(1)
        return [self._read(value) for value in self._outputs]

    def _load(self, model: bytes, env_allocators: bool) -> Any:
        api = self._api
        # The library has one Env, so this is another reference to the one that ortkit made.
        env = self._own("Env", api.CreateEnv, _LOG_ERRORS, b"bare")
        options = self._own("SessionOptions", api.CreateSessionOptions)
        # What ortkit.Session(threads=1) sets.
        api.check(api.SetIntraOpNumThreads(options, 1))
        api.check(api.SetSessionGraphOptimizationLevel(options, _OPTIMIZE_ALL))
        if not ortkit.SessionOptions().arena:
            api.check(api.DisableCpuMemArena(options))
        api.check(api.AddSessionConfigEntry(options, b"session.force_spinning_stop", b"1"))
        if env_allocators:
            api.check(api.AddSessionConfigEntry(options, b"session.use_env_allocators", b"1"))
        return self._own("Session", api.CreateSessionFromArray, env, model, len(model), options)

    def _names(self, names: Sequence[str]) -> Any:
        strings = [self._ffi.new("char[]", name.encode()) for name in names]
        self._borrowed += strings
        return self._ffi.new("char*[]", strings)

    def _wrap(self, array: np.ndarray) -> Any:
        api = self._api
        memory = self._own("MemoryInfo", api.CreateCpuMemoryInfo, _ARENA_ALLOCATOR, _DEFAULT_MEMORY)
        data = self._ffi.from_buffer(array)
        self._borrowed.append(data)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        layout = (array.nbytes, list(array.shape), array.ndim, element)
        return self._own("Value", api.CreateTensorWithDataAsOrtValue, memory, data, *layout)

    def _read(self, value: Any) -> np.ndarray:
        api = self._api
        info = self._own("TensorTypeAndShapeInfo", api.GetTensorTypeAndShape, value)
        element = self._get("ONNXTensorElementDataType", api.GetTensorElementType, info)
        shape = self._ffi.new("int64_t[]", self._get("size_t", api.GetDimensionsCount, info))
        api.check(api.GetDimensions(info, shape, len(shape)))
        array = np.empty(list(shape), helper.tensor_dtype_to_np_dtype(element))
        self._ffi.memmove(array, self._get("void*", api.GetTensorMutableData, value), array.nbytes)
        return array

    def _get(self, c_type: str, function: Any, *arguments: Any) -> Any:
        result = self._ffi.new(f"{c_type}*")
        self._api.check(function(*arguments, result))
        return result[0]

    def _own(self, kind: str, function: Any, *arguments: Any) -> Any:
        handle = self._get(f"Ort{kind}*", function, *arguments)
        self.callback(getattr(self._api, f"Release{kind}"), handle)
        return handle

    def _release_outputs(self) -> None:
        for value in self._outputs:
            self._api.ReleaseValue(value)

    def _address(self, pointer: Any) -> int:
        return int(self._ffi.cast("uintptr_t", pointer))
