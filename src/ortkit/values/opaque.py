"""Values of a type that was compiled into a custom build of ONNX Runtime."""

from __future__ import annotations

from typing import Any

from ortkit._protobuf import field
from ortkit.capi.cdata import CData, encode, ffi
from ortkit.errors import Error, InputError, UnsupportedError
from ortkit.handle import Handle
from ortkit.runtime import Environment, Runtime, environment_of, load_runtime
from ortkit.types import OpaqueType, ValueType
from ortkit.values import containers
from ortkit.values.value import Value


class OpaqueValue(Value):
    """`data` is a buffer with the C struct that the type's author chose as its container.

    The engine may keep pointing into it, so the value holds a copy.
    """

    def __init__(self, type: OpaqueType, data: Any, *, runtime: Runtime | None = None) -> None:
        env = environment_of(runtime or load_runtime())
        try:
            content = memoryview(data).tobytes()
        except TypeError:
            raise InputError(f"Expected a buffer, got {data.__class__.__name__}.") from None
        container = ffi.new("char[]", content)
        try:
            pointer = env.api.checked.CreateOpaqueValue(*_names(type), container, len(content))
        except Error as error:
            if "registered" not in (error.detail or ""):
                raise
            raise UnsupportedError(
                f"ONNX Runtime {env.api.release} at {env.api.library_path} has no {type}. "
                "An opaque type has to be compiled into the library."
            ).caused_by(error) from None
        self._env, self._handle = env, Handle(env.api, pointer, "opaque value", keep=container)

    def read(self, type: OpaqueType, size: int) -> bytes:
        """The container of `size` bytes. The engine does not say which type a value has: an
        output's is in `session.outputs`."""
        container = bytearray(size)
        with self._handle as value:
            get = self._env.api.checked.GetOpaqueValue
            get(*_names(type), value, ffi.from_buffer(container), size)
        return bytes(container)

    def _feed(self, env: Environment, declared: ValueType, strict: bool) -> Handle:
        if not isinstance(declared, OpaqueType):
            raise InputError(f"expected {declared}, got an OpaqueValue.")
        if env is not self._env:
            raise InputError("this OpaqueValue belongs to another ONNX Runtime library.")
        return self._handle


def _names(type: OpaqueType) -> tuple[bytes, bytes]:
    if not isinstance(type, OpaqueType):
        raise InputError(f"Expected an OpaqueType, got {type!r}.")
    return encode(type.domain), encode(type.name)


def share(env: Environment, borrowed: CData) -> OpaqueValue:
    """A second owner of a value. The C API has no call for that, but a binding hands one back."""
    checked = env.api.checked
    nodes = field(1, field(2, "y"), field(4, "SequenceEmpty"))
    with (
        containers.tiny_session(env, nodes) as session,
        env.api.owning(checked.CreateIoBinding(session)) as binding,
    ):
        checked.BindOutput(binding, b"y", borrowed)
        array, _ = checked.GetBoundOutputValues(binding, env.allocator)
    value = object.__new__(OpaqueValue)
    value._env, value._handle = env, Handle(env.api, array[0], "opaque value")
    env.free(array)
    return value
