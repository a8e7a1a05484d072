"""The caller's memory as a session uses it: inputs, wherever they lie, and buffers for outputs."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from ortkit.errors import InputError
from ortkit.handle import Handle
from ortkit.session.dimensions import batching_hint
from ortkit.session.loaded import Loaded
from ortkit.types import Array, TensorType, ValueType, elements
from ortkit.types.descriptions import format_shape
from ortkit.types.retyped import Retyped
from ortkit.values import convert, dense, policy
from ortkit.values.tensor import Tensor, on_device

Buffer = Array | Tensor
"""An array, or a Tensor on a device."""


def to_feed(loaded: Loaded, name: str, declared: ValueType, value: Any) -> Array | Handle | None:
    if type(value) is Retyped:  # as a handle, whose shape the hot path does not check again
        fed = to_feed(loaded, name, value.declared, value.value)
        with policy.naming(f"Input {name!r}"):
            return dense.tensor_from_array(loaded.env, fed) if isinstance(fed, np.ndarray) else fed
    try:
        if (tensor := on_device(loaded.env, value)) is not None:
            value = _within_reach(loaded, name, tensor)
        return convert.to_feed(loaded.env, value, declared, loaded.options.strict)
    except InputError as error:
        with suppress(Exception):  # the value may be anything, even a list that holds itself
            error.args = (f"{error}{batching_hint(name, declared, value)}",)
        raise policy.named(f"Input {name!r}", error) from error.__cause__


def reaches(loaded: Loaded, tensor: Tensor) -> bool:
    """A session without the device's provider would read its memory as the host's."""
    return tensor._env is loaded.env and tensor.device in loaded.session.devices


def _within_reach(loaded: Loaded, name: str, tensor: Tensor) -> Tensor:
    # An input that is also an output comes back as it is, where host memory is expected.
    if reaches(loaded, tensor) and name not in loaded.description.outputs:
        return tensor
    if loaded.options.strict:
        raise InputError(f"it is on {tensor.device!r}, and strict=True forbids downloading it.")
    return tensor.to("cpu")


def checked_buffer(loaded: Loaded, name: str, given: Any, others: Iterable[Any]) -> Buffer:
    """A buffer is never converted: the caller would not see what was written to the copy."""
    with policy.naming(f"The buffer for output {name!r}"):
        declared = loaded.description.outputs[name]
        if not isinstance(declared, TensorType):
            raise InputError(f"only a tensor can be written into a buffer, and this is {declared}.")
        buffer = _as_buffer(loaded, given)
        if buffer.dtype != declared.dtype:
            raise InputError(f"expected {declared}, got dtype {buffer.dtype}.")
        policy.check_shape(buffer.shape, declared)
        if shares_memory(buffer, others):
            raise InputError("it shares memory with another output's.")
        return buffer


def _as_buffer(loaded: Loaded, given: Any) -> Buffer:
    if (tensor := on_device(loaded.env, given)) is not None:
        if not reaches(loaded, tensor):
            raise InputError(f"it is on {tensor.device!r}, which this session does not use.")
        if tensor._read_only:
            raise InputError("it is read-only.")
        return tensor
    if isinstance(given, Tensor) and elements.matching(given.dtype).bits >= 8:
        given = given.numpy()
    if not isinstance(given, np.ndarray) or hasattr(given, "mask"):
        kind = type(given)
        if kind is not Tensor and hasattr(given, "__dlpack__") and not hasattr(given, "mask"):
            raise InputError(
                f"got a {kind.__module__}.{kind.__name__}. "
                "Pass ortkit.Tensor.from_dlpack(buffer), which shares its memory."
            )
        raise InputError(f"expected a numpy array or a numeric Tensor, got {kind.__name__}.")
    if not given.flags.writeable:
        raise InputError("it is read-only.")
    if not (given.flags.c_contiguous and given.flags.aligned):
        raise InputError("it must be C-contiguous and aligned.")
    return np.asarray(given)


def shares_memory(buffer: Buffer, others: Iterable[Any]) -> bool:
    """Whether it may, that is: a Handle hides what it points to."""
    if isinstance(buffer, Tensor):
        return any(isinstance(other, Tensor) and buffer._overlaps(other) for other in others)
    return any(
        isinstance(other, Handle)
        or (isinstance(other, np.ndarray) and np.may_share_memory(buffer, other))
        for other in others
    )


def engine_writes(loaded: Loaded, name: str, buffer: Buffer, inputs: Iterable[Any]) -> bool:
    """Whether the engine may be handed the buffer. It reads inputs while it writes outputs, and
    writes nothing for an output that is also an input."""
    description = loaded.description
    return (
        elements.matching(buffer.dtype).bits >= 8
        and name not in description.inputs
        and name not in description.initializers
        and not shares_memory(buffer, inputs)
        and not _misses_on_directml(loaded, name, buffer)
    )


def _misses_on_directml(loaded: Loaded, name: str, buffer: Buffer) -> bool:
    """There the engine's upload is not waited for, and its download compares only the sizes."""
    if isinstance(buffer, Tensor):
        return name in loaded.session.host_outputs
    return any(device.startswith("directml") for device in loaded.session.touched)


def copy_into(name: str, buffer: Buffer, result: Any) -> None:
    if buffer.shape != result.shape:
        raise InputError(
            f"The buffer for output {name!r} has shape {format_shape(buffer.shape)}, "
            f"but the result has {format_shape(result.shape)}."
        )
    if isinstance(buffer, Tensor):
        buffer.copy_from(result)
    else:
        buffer[...] = result.numpy() if isinstance(result, Tensor) else result
