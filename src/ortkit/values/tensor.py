"""`Tensor`."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ortkit._base import checks
from ortkit._base.pickles import check_format, public
from ortkit.capi.cdata import address
from ortkit.errors import InputError, OptionError, ProviderError, UnsupportedError
from ortkit.formats import dlpack
from ortkit.handle import Handle
from ortkit.providers.device_memory import HOST, DeviceMemory, device_memory
from ortkit.runtime import Environment, Runtime, RuntimeLike, environment_of, runtime_of
from ortkit.runtime.devices import Device
from ortkit.runtime.memory import Allocator, MemoryInfo, default_allocator, read_memory_info
from ortkit.types import Array, Element, TensorType, ValueType, elements
from ortkit.types.descriptions import format_shape
from ortkit.values import Value, array_like, dense, foreign, items, policy

_FORMAT = 1
"""Of a pickle: the type's name, the shape, and little-endian bytes or a list of strings."""
_HOST_TYPES = frozenset((np.ndarray, int, float, list, tuple, str, np.int64))


def _text_or_none(data: Any) -> Element | None:
    """Left to guess, numpy pads every string to the longest, and fails on bytes beside str."""
    for _ in range(array_like.MOST_DIMENSIONS):
        if isinstance(data, list | tuple) and data:
            data = data[0]
        else:
            break
    return elements.STRING if isinstance(data, str | bytes) else None


@public
class Tensor(Value):
    """A dense tensor of the engine: to convert an input once, or to keep data on a device.

    Data that already fits is shared, not copied, so later runs see later writes to it. Anything
    else is converted as a model's input would be. Strings, and the 4-bit and 2-bit types, are
    always copied. `tensor[i, j]` reads or writes one element; for slices use `numpy`. A pickle
    holds the values alone, and opens as a writable tensor of the default runtime.

    With a `device`, such as "webgpu" or "cuda:1", the data is uploaded. Without one it stays where
    it is, also in another library's contiguous device memory; `__cuda_array_interface__` is taken
    to mean the first GPU. A device holds no strings, and refuses indexing and pickling.

    Other libraries take a tensor by DLPack, but not one of strings, 4-bit or 2-bit types. A
    read-only one needs a versioned capsule, as of numpy 2.1, or `copy=True`.
    """

    _device: DeviceMemory | None

    def __init__(
        self,
        data: Any,
        dtype: DTypeLike | None = None,
        *,
        device: str | Device | None = None,
        runtime: RuntimeLike = None,
    ) -> None:
        env = data._env if isinstance(data, Tensor) and runtime is None else environment_of(runtime)
        element = _text_or_none(data) if dtype is None else elements.element_of(dtype)
        with policy.naming("Tensor"):
            resident = on_device(env, data)
            source = data if resident is None else resident
            if (
                resident is not None
                and resident._env is env
                and element in (None, resident._element)
            ):
                made = resident._share()
            else:
                array = policy.to_array(
                    source.numpy() if isinstance(source, Tensor) else source, element
                )
                made = Tensor._adopt(env, dense.tensor_from_array(env, array), wrapped=array)
            if device is None:
                device = made.device if resident is None else resident.device
            self.__dict__.update(made.to(device).__dict__)

    @classmethod
    def zeros(
        cls,
        shape: int | Iterable[int],
        dtype: DTypeLike = "float32",
        *,
        device: str | Device = HOST,
        runtime: RuntimeLike = None,
        allocator: Allocator | None = None,
    ) -> Self:
        """Make a tensor in the engine's memory, with every bit zero or every string empty.

        In `float8_e8m0fnu`, which has no zero, that is the smallest value.
        """
        sizes, element = dense.checked_shape(shape), elements.element_of(dtype)
        if allocator is None:
            allocator = default_allocator(environment_of(runtime))
        elif not isinstance(allocator, Allocator):
            checks.refuse("allocator", "an Allocator", allocator)
        elif runtime is not None and environment_of(runtime) is not allocator._env:
            raise OptionError("The allocator belongs to another runtime. Leave out runtime=.")
        if not allocator.info.on_host:
            raise ProviderError(f"{allocator!r} is not of host memory. Pass device= instead.")
        return cls._adopt(allocator._env, dense.zeroed(allocator, element, sizes)).to(device)

    @classmethod
    def from_pointer(
        cls,
        pointer: Any,
        shape: int | Iterable[int],
        dtype: DTypeLike,
        *,
        owner: object,
        device: str | Device = HOST,
        runtime: RuntimeLike = None,
    ) -> Self:
        """Share contiguous memory at an address, and keep `owner` alive while it is in use.

        Nothing can check the address or the size: a wrong one crashes the process.
        """
        env = environment_of(runtime)
        place, element = device_memory(env, device), elements.element_of(dtype)
        layout = foreign.checked_address(pointer), element, dense.checked_shape(shape)
        with policy.naming("Tensor"):
            return cls._adopt(
                env, foreign.wrap(env, place, foreign.Memory("", *layout, owner)), place
            )

    @classmethod
    def from_d3d12(
        cls,
        resource: Any,
        shape: int | Iterable[int],
        dtype: DTypeLike,
        *,
        owner: object,
        device_id: int = 0,
        runtime: RuntimeLike = None,
    ) -> Self:
        """Share the `ID3D12Resource` at an address with DirectML, as `from_pointer` shares
        memory."""
        env = environment_of(runtime)
        place, element = device_memory(env, f"directml:{device_id}"), elements.element_of(dtype)
        assert place is not None
        layout = foreign.checked_address(resource), element, dense.checked_shape(shape)
        return cls._adopt(env, foreign.wrap_d3d12(place, foreign.Memory("", *layout, owner)), place)

    @classmethod
    def from_dlpack(cls, source: Any, *, runtime: RuntimeLike = None) -> Self:
        """Share the memory of any object with `__dlpack__`. Strided host memory is copied."""
        if not (hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__")):
            raise InputError(f"Expected an object with __dlpack__, got {array_like.brief(source)}.")
        if isinstance(source, Tensor) or foreign.is_foreign(source):
            return cls(source, runtime=runtime)
        try:
            array = dlpack.to_array(source)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {type(source).__name__} by DLPack: {error}") from error
        return cls(array, runtime=runtime)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements; `object` for strings."""
        return self._element.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the engine holds: 4-bit and 2-bit types packed, and strings as UTF-8."""
        if self._element is not elements.STRING:
            return self._element.bytes_for(self.size)
        with self._items_lock, self._handle as value:
            return int(self._env.api.checked.GetStringTensorDataLength(value)) if self.size else 0

    @property
    def device(self) -> str:
        """The name of the device that holds the data; "cpu" for the host."""
        return self._device.name if self._device else HOST

    @property
    def runtime(self) -> Runtime:
        """The library that it belongs to. It can feed a session of any."""
        return runtime_of(self._env)

    @property
    def memory_info(self) -> MemoryInfo:
        """The engine's description of the memory that it lies in."""
        return self._memory

    @property
    def data_ptr(self) -> int:
        """The address of the first element, valid until the tensor is closed."""
        if self._element is elements.STRING:
            raise UnsupportedError("A string tensor has no block of data to point to.")
        with self._handle as value:
            return address(self._env.api.checked.GetTensorMutableData(value))

    def numpy(self) -> Array:
        """Return the data as an array: a view that outlives the tensor, read-only if the data is.

        From a device, and for strings and the 4-bit and 2-bit types, it is a copy.
        """
        if self._device:
            return self.to(HOST).numpy()
        view, handle = self._view, self._on_host()
        if view is not None:
            return view.view()
        with self._items_lock, handle as value:
            return dense.array_from_tensor(self._env, value)

    def to(self, device: str | Device, *, copy: bool = False) -> Self:
        """Return the tensor on `device`: itself if it is there already, unless `copy` is set."""
        env, place = self._env, device_memory(self._env, device)
        with self._handle:
            if place is self._device and not copy:
                return self
        if place is None and self._device is None:
            return type(self)(self.numpy().copy(), runtime=self.runtime)
        if place is None:
            handle = dense.zeroed(default_allocator(env), self._element, self._shape)
        elif self._element is elements.STRING:
            raise InputError(f"Strings cannot go to the device {place.name!r}.")
        else:
            handle = place.allocate(self._element, self._shape)
        moved = self._adopt(env, handle, place)
        moved.copy_from(self)
        return moved

    def copy_from(self, data: Any) -> None:
        """Overwrite the elements with data of the same shape, wherever either lies."""
        if self._read_only or not (self._view is None or self._view.flags.writeable):
            raise InputError("This tensor is read-only, like the data that it wraps.")
        with policy.naming("copy_from"):
            source = Tensor(data, self._element.name, runtime=self.runtime)
            policy.check_shape(source.shape, TensorType(self._element.name, self._shape))
        if (
            source._device
            and self._device
            and (source._device is not self._device or self._overlaps(source))
        ):
            source = source.to(HOST)
        with self._handle as target, source._handle as origin:
            if (device := self._device or source._device) is None:
                with self._items_lock:
                    dense.overwrite(self._env, target, source.numpy())
            elif self.size:
                device.copy(origin, target, self._element)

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
                    wrapped = dense.view_of(handle, data, self._element, self._shape)
                self._view = wrapped.view()
                self._view.flags.writeable &= not read_only

    def _on_host(self) -> Handle:
        """Every access to the elements passes here."""
        self._refuse_if_closed()
        if not self._memory.on_host:
            raise ProviderError(f"This tensor is on {self.device!r}, which the host cannot read.")
        return self._handle

    def _share(self) -> Self:
        """The same memory, with a life of its own."""
        return self._adopt(self._env, self._handle.share(), self._device, read_only=self._read_only)

    def _overlaps(self, other: Tensor) -> bool:
        if self._device is not other._device:
            return False
        first, second = self.data_ptr, other.data_ptr
        if self._device and not self._device.has_addresses:
            return first == second
        return first < second + other.nbytes and second < first + self.nbytes

    def _feed(self, env: Environment, declared: ValueType, strict: bool) -> Array | Handle:
        if not isinstance(declared, TensorType):
            raise InputError(f"expected {declared}, got a dense tensor.")
        wanted = elements.matching(declared.dtype)
        if (wanted.packed or self._device) and wanted is self._element and env is self._env:
            policy.check_shape(self._shape, declared)
            if self._device:
                self._device.refuse_if_inherited()
            return self._handle
        # As an array, it suits any library, and the run can see if it overlaps an output buffer.
        # Strings go as a copy, because a write during the run would free what the engine reads.
        array = policy.conform(self.numpy(), declared, strict=strict)
        return dense.tensor_from_array(env, array) if wanted.packed else array

    def close(self) -> None:
        """Release the tensor. Its views and DLPack capsules stay valid, and the last frees the
        memory."""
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

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        shared = self._element.bits >= 8 and not self._device
        if copy is False and not shared:
            raise InputError(f"numpy cannot see {self!r} without a copy.")
        return np.array(self.numpy(), dtype, copy=copy if shared else None)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._device is None:
            self._on_host()
            return dlpack.CPU
        if self._device.kind not in foreign.DLPACK_TYPES:
            raise BufferError(f"DLPack has no device type for {self.device!r}.")
        return foreign.DLPACK_TYPES[self._device.kind], self._device.index

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._device or self._device.kind != "cuda" or self.dtype.isbuiltin == 2:
            raise AttributeError("Only a CUDA tensor of one of numpy's types has this interface.")
        data = (self.data_ptr if self.size else 0, self._read_only)
        return {"shape": self._shape, "typestr": self.dtype.str, "data": data, "version": 3}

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
        device = self.__dlpack_device__()
        if self._device and dl_device == dlpack.CPU and copy is not False:
            return dlpack.to_capsule(self.numpy(), max_version, True)
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"This tensor cannot be exported to DLPack device {dl_device}.")
        if self._device is None:
            if stream not in (None, -1):
                raise BufferError("Host memory has no stream: pass stream=None.")
            return dlpack.to_capsule(self.numpy(), max_version, bool(copy))
        # Every call here waits for its work to end, so there is nothing for `stream` to wait on.
        shared = self.to(self.device, copy=bool(copy))
        layout = dense.view_of(shared._handle, shared.data_ptr, self._element, self._shape).view(
            dlpack.DeviceLayout
        )
        layout.flags.writeable = not shared._read_only
        return dlpack.to_capsule(layout, max_version, False, device)

    def __copy__(self) -> Self:
        return self.to(self.device, copy=True)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        if self._device:
            raise TypeError(f"{self!r} cannot be pickled. Download it first, with .to('cpu').")
        flat, width = self.numpy().reshape(-1), self.dtype.itemsize
        if self._element is elements.STRING:
            data: Any = flat.tolist()
        else:
            data = flat.view(f"u{width}").astype(f"<u{width}", copy=False).tobytes()
        return {"format": _FORMAT, "dtype": self._element.name, "shape": self._shape, "data": data}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"], _FORMAT, "This Tensor")
        dtype = elements.element_of(state["dtype"]).dtype
        if dtype.kind == "O":
            flat = np.array(state["data"], object)
        else:
            width = dtype.itemsize
            flat = np.frombuffer(state["data"], f"<u{width}").astype(f"u{width}").view(dtype)
        Tensor.__init__(self, flat.reshape(state["shape"]))


def on_device(env: Environment, value: Any) -> Tensor | None:
    """The value as a Tensor if it lies on a device, shared and not copied; None if it does not."""
    if isinstance(value, Tensor):
        return value if value._device else None
    if type(value) in _HOST_TYPES or not foreign.is_foreign(value):
        return None
    memory = foreign.describe(env, value)
    device = device_memory(env, memory.device)
    assert device is not None
    device.synchronize()
    return Tensor._adopt(env, foreign.wrap(env, device, memory), device, read_only=memory.read_only)
