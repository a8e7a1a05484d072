"""`Tensor`: making one, moving it between devices, and feeding it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ortkit.errors import InputError, OptionError, ProviderError
from ortkit.handle import Handle
from ortkit.memory import Allocator, default_allocator
from ortkit.providers.device_memory import HOST, device_memory
from ortkit.runtime import Environment, RuntimeLike, environment_of
from ortkit.runtime.devices import Device
from ortkit.types import Array, Element, TensorType, ValueType, elements
from ortkit.values import allocating, dense, dlpack, exchange, foreign, policy, sources
from ortkit.values.storage import TensorStorage

_HOST_TYPES = frozenset((np.ndarray, int, float, list, tuple, str, np.int64))


def _text_or_none(data: Any) -> Element | None:
    """Left to guess, numpy pads every string to the longest, and fails on bytes beside str."""
    for _ in range(sources.MOST_DIMENSIONS):
        if isinstance(data, list | tuple) and data:
            data = data[0]
        else:
            break
    return elements.STRING if isinstance(data, str | bytes) else None


class Tensor(TensorStorage):
    """A dense tensor of the engine.

    Data that already fits is shared, not copied, so later writes to it are seen by later runs.
    Anything else is converted as a model's input would be. Strings, and the types that are packed
    several to a byte, are always copied. With a `device`, the data is uploaded; without one it
    stays where it is, also if that is another library's device memory.
    """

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
        """A tensor in the engine's memory, with every bit zero, or every string empty."""
        sizes, element = allocating.checked_shape(shape), elements.element_of(dtype)
        if allocator is None:
            allocator = default_allocator(environment_of(runtime))
        elif not isinstance(allocator, Allocator):
            raise OptionError(f"allocator must be an ortkit.Allocator; got {allocator!r}.")
        elif runtime is not None and environment_of(runtime) is not allocator._env:
            raise OptionError("The allocator belongs to another runtime. Leave out runtime=.")
        if not allocator.info.on_host:
            raise ProviderError(f"{allocator!r} is not of host memory. Pass device= instead.")
        return cls._adopt(allocator._env, allocating.zeroed(allocator, element, sizes)).to(device)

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
        layout = foreign.checked_address(pointer), element, allocating.checked_shape(shape)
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
        """As `from_pointer`, for the address of an `ID3D12Resource` that DirectML can use."""
        env = environment_of(runtime)
        place, element = device_memory(env, f"directml:{device_id}"), elements.element_of(dtype)
        assert place is not None
        layout = foreign.checked_address(resource), element, allocating.checked_shape(shape)
        return cls._adopt(env, foreign.wrap_d3d12(place, foreign.Memory("", *layout, owner)), place)

    @classmethod
    def from_dlpack(cls, source: Any, *, runtime: RuntimeLike = None) -> Self:
        """Share the memory of any object with `__dlpack__`. Strided host memory is copied."""
        if not (hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__")):
            raise InputError(f"Expected an object with __dlpack__, got {sources.brief(source)}.")
        if isinstance(source, Tensor) or foreign.is_foreign(source):
            return cls(source, runtime=runtime)
        try:
            array = dlpack.to_array(source)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {type(source).__name__} by DLPack: {error}") from error
        return cls(array, runtime=runtime)

    def numpy(self) -> Array:
        """A view, which outlives the tensor; a copy for a device, strings and packed types."""
        if self._device:
            return self.to(HOST).numpy()
        view, handle = self._view, self._on_host()
        if view is not None:
            return view.view()
        with self._items_lock, handle as value:
            return dense.array_from_tensor(self._env, value)

    def to(self, device: str | Device, *, copy: bool = False) -> Self:
        """The tensor on a device: itself if it is there already, unless `copy` is set."""
        env, place = self._env, device_memory(self._env, device)
        with self._handle:
            if place is self._device and not copy:
                return self
        if place is None and self._device is None:
            return type(self)(self.numpy().copy(), runtime=self.runtime)
        if place is None:
            handle = allocating.zeroed(default_allocator(env), self._element, self._shape)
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
                    allocating.overwrite(self._env, target, source.numpy())
            elif self.size:
                device.copy(origin, target, self._element)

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
        return exchange.dlpack_device(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exchange.cuda_interface(self)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return exchange.to_dlpack(self, stream, max_version, dl_device, copy)

    def __copy__(self) -> Self:
        return self.to(self.device, copy=True)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        return exchange.stored(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tensor.__init__(self, exchange.restored(state))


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
