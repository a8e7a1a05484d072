"""A tensor as others take it: DLPack, the CUDA array interface, and pickle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ortkit.errors import UnsupportedError
from ortkit.types import Array, elements
from ortkit.values import allocating, dlpack, foreign

if TYPE_CHECKING:
    from ortkit.values.tensor import Tensor

FORMAT = 1
"""Of a pickle: the type's name, the shape, and little-endian bytes or a list of strings."""


def dlpack_device(tensor: Tensor) -> tuple[int, int]:
    if tensor._device is None:
        tensor._on_host()
        return dlpack.CPU
    if tensor._device.kind not in foreign.DLPACK_TYPES:
        raise BufferError(f"DLPack has no device type for {tensor.device!r}.")
    return foreign.DLPACK_TYPES[tensor._device.kind], tensor._device.index


def cuda_interface(tensor: Tensor) -> dict[str, Any]:
    if not tensor._device or tensor._device.kind != "cuda" or tensor.dtype.isbuiltin == 2:
        raise AttributeError("Only a CUDA tensor of one of numpy's types has this interface.")
    data = (tensor.data_ptr if tensor.size else 0, tensor._read_only)
    return {"shape": tensor._shape, "typestr": tensor.dtype.str, "data": data, "version": 3}


def to_dlpack(
    tensor: Tensor,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    if tensor._element.bits < 8:
        raise BufferError(f"A {tensor._element.name} tensor cannot be exported by DLPack.")
    device = dlpack_device(tensor)
    if tensor._device and dl_device == dlpack.CPU and copy is not False:
        return dlpack.to_capsule(tensor.numpy(), max_version, True)
    if dl_device is not None and tuple(dl_device) != device:
        raise BufferError(f"This tensor cannot be exported to DLPack device {dl_device}.")
    if tensor._device is None:
        if stream not in (None, -1):
            raise BufferError("Host memory has no stream: pass stream=None.")
        return dlpack.to_capsule(tensor.numpy(), max_version, bool(copy))
    # Every call here waits for its work to end, so there is nothing for `stream` to wait on.
    shared = tensor.to(tensor.device, copy=bool(copy))
    layout = allocating.view_of(
        shared._handle, shared.data_ptr, tensor._element, tensor._shape
    ).view(dlpack.DeviceLayout)
    layout.flags.writeable = not shared._read_only
    return dlpack.to_capsule(layout, max_version, False, device)


def stored(tensor: Tensor) -> dict[str, Any]:
    if tensor._device:
        raise TypeError(f"{tensor!r} cannot be pickled. Download it first, with .to('cpu').")
    flat, width = tensor.numpy().reshape(-1), tensor.dtype.itemsize
    if tensor._element is elements.STRING:
        data: Any = flat.tolist()
    else:
        data = flat.view(f"u{width}").astype(f"<u{width}", copy=False).tobytes()
    return {"format": FORMAT, "dtype": tensor._element.name, "shape": tensor._shape, "data": data}


def restored(state: dict[str, Any]) -> Array:
    if state["format"] > FORMAT:
        raise UnsupportedError("This Tensor was stored by a newer ortkit: upgrade to open it.")
    dtype = elements.element_of(state["dtype"]).dtype
    if dtype.kind == "O":
        flat = np.array(state["data"], object)
    else:
        width = dtype.itemsize
        flat = np.frombuffer(state["data"], f"<u{width}").astype(f"u{width}").view(dtype)
    return flat.reshape(state["shape"])
