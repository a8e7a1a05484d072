"""The twin of kernel.c. It copies every input, and takes the GIL to set up a native kernel."""

from __future__ import annotations

import functools
import math
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from ortkit._native.twin.engine import Array, Engine
from ortkit._native.twin.flight import raise_after_call
from ortkit.capi.cdata import NULL, CData, address, ffi

# Not a WeakValueDictionary: its callback is Python code, in which a Ctrl-C would be lost.
_by_address: dict[int, Callable[[], Any]] = {}
_running: list[int] = []
_EXIT_WAITS_FOR_OP = 0.5


class Kernel:
    def __init__(
        self,
        engine: Engine,
        inputs: tuple[tuple[Any, int], ...],
        outputs: tuple[tuple[Any, ...], ...],
        function: Callable[..., Any] | None,
        absent: tuple[Any, ...],
        native: int = 0,
    ) -> None:
        self.__engine, self.__outputs = engine, outputs
        self.__function, self.__absent, self.__native = function, absent, native
        _by_address[id(self)] = weakref.ref(self, functools.partial(_by_address.pop, id(self)))

    def compute(self, call: CData) -> CData:
        checked = self.__engine.api.checked
        count = checked.KernelContext_GetInputCount(call)
        values = [checked.KernelContext_GetInput(call, index) for index in range(count)]
        if self.__native:
            return self.__compute_natively(call, values)
        absent = (*self.__absent, *(None,) * (count - len(self.__absent)))
        values += [NULL] * (len(absent) - count)
        try:
            pairs = zip(values, absent, strict=True)
            arguments = tuple(
                self._read(address(value)) if value else other for value, other in pairs
            )
            if self.__function is None:
                self._compute_with_context(address(call), arguments)
            else:
                self._deliver(address(call), self.__function(*arguments))
        except BaseException as error:
            return ffi.cast("OrtStatus*", self._report(address(call), error))
        return NULL

    def __compute_natively(self, call: CData, values: list[CData]) -> CData:
        api = self.__engine.api
        shapes = [self.__engine.layout(value)[1] for value in values]
        for index, (_, like) in enumerate(self.__outputs):
            shapes.append(shape := shapes[like])
            values.append(api.checked.KernelContext_GetOutput(call, index, shape, len(shape)))
        rows = [ffi.new("int64_t[]", [math.prod(shape), len(shape), *shape]) for shape in shapes]
        data = [api.checked.GetTensorMutableData(value) for value in values]
        code = ffi.cast("int(*)(void**, int64_t**)", self.__native)(data, rows)
        return api.CreateStatus(1, b"The native kernel returned %d." % code) if code else NULL

    # What the subclass supplies.

    def _read(self, value: int) -> Array:
        raise NotImplementedError

    def _compute_with_context(self, call: int, arguments: tuple[Any, ...]) -> None:
        raise NotImplementedError

    def _deliver(self, call: int, result: Any) -> None:
        raise NotImplementedError

    def _report(self, call: int, error: BaseException) -> int:
        raise NotImplementedError


def python_ops_running() -> int:
    """Asked at exit. An op that took the GIL during finalization would abort the process, and only
    C can park it. So those that can be ended are, and the count is of those that are blocked."""
    import ctypes

    for thread in set(_running) - {threading.get_ident()}:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread), ctypes.py_object(SystemExit)
        )
    deadline = time.monotonic() + _EXIT_WAITS_FOR_OP
    while _running and time.monotonic() < deadline:
        time.sleep(0.001)
    return len(_running)


def _compute(kernel: CData, call: CData) -> CData:
    _running.append(thread := threading.get_ident())
    try:
        return _by_address[address(kernel)]().compute(call)
    finally:
        _running.remove(thread)


_CALLBACKS = (
    ffi.callback("OrtStatus*(void*, OrtKernelContext*)", _compute, onerror=raise_after_call),
    ffi.callback("void(void*)", lambda kernel: None, onerror=raise_after_call),
)
KERNEL_COMPUTE, KERNEL_DESTROY = map(address, _CALLBACKS)
