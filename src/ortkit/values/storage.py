"""What a `Tensor` holds: a value of the engine, its layout, and where it lies."""

from __future__ import annotations

import math
import threading
from typing import Any, Self

import numpy as np

from ortkit.capi.cdata import address
from ortkit.errors import InputError, ProviderError, UnsupportedError
from ortkit.handle import Handle
from ortkit.memory import MemoryInfo, read_memory_info
from ortkit.providers.device_memory import HOST, DeviceMemory
from ortkit.runtime import Environment, Runtime, runtime_of
from ortkit.types import Array, TensorType, elements
from ortkit.types.descriptions import format_shape
from ortkit.values import allocating, dense, items, policy
from ortkit.values.value import Value


class TensorStorage(Value):
    """The part of `Tensor` that never makes or moves data."""

    _device: DeviceMemory | None

    @classmethod
    def _adopt(
        cls,
        env: Environment,
        handle: Handle,
        device: DeviceMemory | None = None,
        *,
        wrapped: Array | None = None,
        read_only: bool = False,
    ) -> Self:
        """Own the handle of a dense tensor, which lies on `device` unless it is in host memory."""
        tensor = cls.__new__(cls)
        tensor._take(env, handle, wrapped, read_only)
        tensor._device = None if tensor._memory.on_host else device
        return tensor

    def _take(
        self, env: Environment, handle: Handle, wrapped: Array | None, read_only: bool
    ) -> None:
        self._env, self._handle, self._read_only = env, handle, read_only
        # A write moves a string, or rewrites the byte that holds its neighbours.
        self._items_lock = threading.Lock()
        self._view: Array | None = None
        checked = env.api.checked
        with handle as value:
            self._element, self._shape = dense.layout_of(env, value)
            self._memory = read_memory_info(env.api, checked.GetTensorMemoryInfo(value))
            elements.refuse_unusable(self._element)
            if self._memory.on_host and self._element.bits >= 8:
                if wrapped is None:
                    data = checked.GetTensorMutableData(value)
                    wrapped = allocating.view_of(handle, data, self._element, self._shape)
                self._view = wrapped.view()
                self._view.flags.writeable &= not read_only

    @property
    def dtype(self) -> np.dtype[Any]:
        """`object` for strings."""
        return self._element.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        """As the engine holds it: packed types take less than in numpy, strings their UTF-8."""
        if self._element is not elements.STRING:
            return self._element.bytes_for(self.size)
        with self._items_lock, self._handle as value:
            return int(self._env.api.checked.GetStringTensorDataLength(value)) if self.size else 0

    @property
    def device(self) -> str:
        return self._device.name if self._device else HOST

    @property
    def runtime(self) -> Runtime:
        return runtime_of(self._env)

    @property
    def memory_info(self) -> MemoryInfo:
        return self._memory

    @property
    def data_ptr(self) -> int:
        """The address of the first element, valid until the tensor is closed."""
        if self._element is elements.STRING:
            raise UnsupportedError("A string tensor has no block of data to point to.")
        with self._handle as value:
            return address(self._env.api.checked.GetTensorMutableData(value))

    def _on_host(self) -> Handle:
        """Every access to the elements passes here."""
        self._refuse_if_closed()
        if not self._memory.on_host:
            raise ProviderError(f"This tensor is on {self.device!r}, which the host cannot read.")
        return self._handle

    def _share(self) -> Self:
        """The same memory, with a life of its own."""
        return self._adopt(self._env, self._handle.share(), self._device, read_only=self._read_only)

    def _overlaps(self, other: TensorStorage) -> bool:
        if self._device is not other._device:
            return False
        first, second = self.data_ptr, other.data_ptr
        if self._device and self._device.kind in ("webgpu", "directml"):  # handles, not pointers
            return first == second
        return first < second + other.nbytes and second < first + self.nbytes

    def close(self) -> None:
        """Give up this tensor. Its views and capsules stay valid, and free the memory last."""
        super().close()
        self._view = None

    def __getitem__(self, key: int | tuple[int, ...]) -> Any:
        index = items.locate(key, self._shape)
        with self._items_lock, self._on_host() as value:
            return items.read(self._env, value, self._element, self._shape, index)

    def __setitem__(self, key: int | tuple[int, ...], item: Any) -> None:
        index, view = items.locate(key, self._shape), self._view
        if view is not None and not view.flags.writeable:
            raise InputError("This tensor is read-only, like the data that it wraps.")
        with policy.naming(f"Element {list(index)}"):
            scalar = policy.conform(item, TensorType(self._element.name, ()))
            with self._items_lock, self._on_host() as value:
                items.write(self._env, value, self._shape, index, scalar)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("A tensor of rank 0 has no length.")
        return self._shape[0]

    def __repr__(self) -> str:
        if not hasattr(self, "_device"):  # as a traceback from its constructor shows it
            return "<ortkit.Tensor, unfinished>"
        state = "closed" if self.closed else f"on {self.device}"
        return f"<ortkit.Tensor {self._element.name}{format_shape(self._shape)} {state}>"
