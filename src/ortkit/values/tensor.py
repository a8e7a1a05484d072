"""`Tensor`."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ortkit.capi.cdata import address
from ortkit.errors import InputError, OptionError, ProviderError, UnsupportedError
from ortkit.handle import Handle
from ortkit.memory import Allocator, MemoryInfo, default_allocator, read_memory_info
from ortkit.runtime import Environment, Runtime, RuntimeLike, environment_of, runtime_of
from ortkit.types import Array, Element, TensorType, ValueType, elements
from ortkit.types.descriptions import format_shape
from ortkit.values import allocating, dense, dlpack, items, policy, sources
from ortkit.values.value import Value

FORMAT = 1
"""Of a pickle: the type's name, the shape, and little-endian bytes or a list of strings."""


def _check_device(device: object) -> None:
    if not isinstance(device, str) or device != "cpu":
        raise ProviderError(f"There is no device {device!r} for a tensor. The only one is 'cpu'.")


def _text_or_none(data: Any) -> Element | None:
    """Left to guess, numpy pads every string to the longest, and fails on bytes beside str."""
    for _ in range(allocating.MOST_DIMENSIONS):
        if isinstance(data, list | tuple) and data:
            data = data[0]
        else:
            break
    return elements.STRING if isinstance(data, str | bytes) else None


class Tensor(Value):
    """A dense tensor of the engine.

    Data that already fits is shared, not copied, so later writes to it are seen by later runs.
    Anything else is converted as a model's input would be. Strings, and the types that are packed
    several to a byte, are always copied.
    """

    def __init__(
        self,
        data: Any,
        dtype: DTypeLike | None = None,
        *,
        device: str = "cpu",
        runtime: RuntimeLike = None,
    ) -> None:
        _check_device(device)
        if isinstance(data, Tensor):
            data, runtime = data.numpy(), data.runtime if runtime is None else runtime
        env = environment_of(runtime)
        element = _text_or_none(data) if dtype is None else elements.element_of(dtype)
        with policy.naming("Tensor"):
            array = policy.to_array(data, element)
            self._take(env, dense.tensor_from_array(env, array), array)

    @classmethod
    def _adopt(cls, env: Environment, handle: Handle) -> Self:
        """Own the handle of an engine value that is a dense tensor, and writable."""
        tensor = cls.__new__(cls)
        tensor._take(env, handle, None)
        return tensor

    def _take(self, env: Environment, handle: Handle, wrapped: Array | None) -> None:
        self._env, self._handle = env, handle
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

    @classmethod
    def zeros(
        cls,
        shape: int | Iterable[int],
        dtype: DTypeLike = "float32",
        *,
        device: str = "cpu",
        runtime: RuntimeLike = None,
        allocator: Allocator | None = None,
    ) -> Self:
        """A tensor in the engine's memory, with every bit zero, or every string empty."""
        _check_device(device)
        sizes, element = allocating.checked_shape(shape), elements.element_of(dtype)
        if allocator is None:
            allocator = default_allocator(environment_of(runtime))
        elif not isinstance(allocator, Allocator):
            raise OptionError(f"allocator must be an ortkit.Allocator; got {allocator!r}.")
        elif runtime is not None and environment_of(runtime) is not allocator._env:
            raise OptionError("The allocator belongs to another runtime. Leave out runtime=.")
        if not allocator.info.on_host:
            raise ProviderError(f"{allocator!r} does not allocate on the device {device!r}.")
        return cls._adopt(allocator._env, allocating.zeroed(allocator, element, sizes))

    @classmethod
    def from_dlpack(cls, source: Any, *, runtime: RuntimeLike = None) -> Self:
        """Share the memory of any object with `__dlpack__`. It is copied if it is strided."""
        if not (hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__")):
            raise InputError(f"Expected an object with __dlpack__, got {sources.brief(source)}.")
        try:
            kind = int(source.__dlpack_device__()[0])
            if kind not in dlpack.HOST_DEVICE_TYPES:
                raise ProviderError(f"DLPack device type {kind} is not host memory.")
            array = dlpack.to_array(source)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {type(source).__name__} by DLPack: {error}") from error
        return cls(array, runtime=runtime)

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
        return "cpu" if self._memory.on_host else self._memory.name.lower()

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

    def numpy(self) -> Array:
        """A view, which outlives the tensor; for strings and packed types, a copy."""
        view, handle = self._view, self._on_host()
        if view is not None:
            return view.view()
        with self._items_lock, handle as value:
            return dense.array_from_tensor(self._env, value)

    def to(self, device: str) -> Self:
        """The tensor on a device: itself, if it is there already."""
        _check_device(device)
        self._on_host()
        return self

    def close(self) -> None:
        """Give up this tensor. Its views and capsules stay valid, and free the memory last."""
        super().close()
        self._view = None

    def _feed(self, env: Environment, declared: ValueType, strict: bool) -> Array | Handle:
        if not isinstance(declared, TensorType):
            raise InputError(f"expected {declared}, got a dense tensor.")
        wanted = elements.matching(declared.dtype)
        if wanted.packed and wanted is self._element and env is self._env:
            policy.check_shape(self._shape, declared)
            return self._on_host()
        # As an array, it suits any library, and the run can see if it overlaps an output buffer.
        # Strings go as a copy, because a write during the run would free what the engine reads.
        array = policy.conform(self.numpy(), declared, strict=strict)
        return dense.tensor_from_array(env, array) if wanted.packed else array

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

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array, shared = self.numpy(), self._element.bits >= 8
        if copy is False and not shared:
            raise InputError(f"numpy cannot see a {self._element.name} tensor without a copy.")
        return np.array(array, dtype, copy=copy if shared else None)

    def __dlpack_device__(self) -> tuple[int, int]:
        self._on_host()
        return dlpack.CPU

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self._element.bits < 8:
            raise BufferError(f"A {self._element.name} tensor cannot be exported by DLPack.")
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"This tensor cannot be exported to DLPack device {dl_device}.")
        if stream not in (None, -1):
            raise BufferError("Host memory has no stream: pass stream=None.")
        return dlpack.to_capsule(self.numpy(), max_version, bool(copy))

    def __copy__(self) -> Self:
        return type(self)(self.numpy().copy(), runtime=self.runtime)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        flat, width = self.numpy().reshape(-1), self.dtype.itemsize
        if self._element is elements.STRING:
            data: Any = flat.tolist()
        else:
            data = flat.view(f"u{width}").astype(f"<u{width}", copy=False).tobytes()
        return {"format": FORMAT, "dtype": self._element.name, "shape": self._shape, "data": data}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise UnsupportedError("This Tensor was stored by a newer ortkit: upgrade to open it.")
        dtype = elements.element_of(state["dtype"]).dtype
        if dtype.kind == "O":
            flat = np.array(state["data"], object)
        else:
            width = dtype.itemsize
            flat = np.frombuffer(state["data"], f"<u{width}").astype(f"u{width}").view(dtype)
        Tensor.__init__(self, flat.reshape(state["shape"]))

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"on {self.device}"
        return f"<ortkit.Tensor {self._element.name}{format_shape(self._shape)} {state}>"
