"""Values that hold others or hide their content: sequences, maps and opaque values."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ortkit._base.pickles import public
from ortkit.capi import cdata, messages
from ortkit.capi.cdata import NULL, CData, address, c_strings, decode, ffi
from ortkit.capi.enums import ONNXType
from ortkit.errors import Error, InputError, UnsupportedError
from ortkit.formats import encode
from ortkit.handle import Handle
from ortkit.runtime import Environment, Runtime, environment_of, load_runtime
from ortkit.types import Array, Element, MapType, OpaqueType, TensorType, ValueType, elements
from ortkit.values import Value, array_like, dense, policy

_KEYS = ("int64", "string")
_C_TYPES = {"int64": "int64_t*", "float32": "float*", "float64": "double*"}


def refuse_unbuildable(item: ValueType) -> None:
    """The C API builds sequences of tensors and of maps to float32, and no others."""
    if isinstance(item, TensorType):
        return
    if not isinstance(item, MapType) or _map_elements(item)[1].name != "float32":
        raise UnsupportedError(f"ONNX Runtime cannot build a sequence of {item}.")


def sequence_of(env: Environment, items: list[Handle], item_type: ValueType) -> Handle:
    if not items:
        return _empty_sequence(env, item_type)
    with ExitStack() as held:
        pointers = [held.enter_context(item) for item in items]
        value = env.api.checked.CreateValue(pointers, len(items), ONNXType.ONNX_TYPE_SEQUENCE)
        # From 1.16 a sequence points into its items' memory.
        return Handle(env.api, value, "sequence", parents=items)


def refuse_device_memory(env: Environment, item: Handle) -> None:
    """Sequences are built and read with plain memory copies."""
    checked = env.api.checked
    with item as value:
        if checked.IsTensor(value):
            place = decode(checked.MemoryInfoGetName(checked.GetTensorMemoryInfo(value)))
            if place != "Cpu" and not place.endswith("Pinned"):
                raise InputError(f"expected a tensor in host memory, got one in {place!r}.")


def _empty_sequence(env: Environment, item: ValueType) -> Handle:
    """CreateValue takes a sequence's type from its first item, so a model has to make this one."""
    try:
        if isinstance(item, MapType):
            return _empty_maps(env, _map_elements(item)[0])
        assert isinstance(item, TensorType)
        element = elements.matching(item.dtype)
        elements.refuse_unusable(element)
        return _empty_tensors(env, element)
    except Error as error:
        if error.detail is None:
            raise
        raise UnsupportedError(
            f"ONNX Runtime {env.api.release} cannot make an empty sequence of {item}."
        ).caused_by(error) from None


def _empty_tensors(env: Environment, element: Element) -> Handle:
    return _output_of(env, _tiny_model("SequenceEmpty", {"dtype": element.onnx_number}))


def _empty_maps(env: Environment, key: Element) -> Handle:
    labels = (
        {"classlabels_strings": ["a"]} if key is elements.STRING else {"classlabels_int64s": [0]}
    )
    no_rows = encode.tensor("x", elements.FLOAT32, (0, 1))
    return _output_of(env, _tiny_model("ZipMap", labels, "ai.onnx.ml", x=no_rows))


def _tiny_model(
    op: str, attributes: Mapping[str, Any], domain: str = "", **weights: bytes
) -> bytes:
    """One node, which reads only the weights and makes the output `y`."""
    node, y = encode.node(op, weights, ["y"], attributes, domain=domain), encode.value_info("y")
    return encode.model(
        [node], [], [y], weights.values(), opsets={"": 11, "ai.onnx.ml": 1}, name="tiny"
    )


def _output_of(env: Environment, model: bytes) -> Handle:
    value = _run_once(env, model)
    return Handle(env.api, value, "sequence", release=lambda _: None)


@functools.cache
def _run_once(env: Environment, model: bytes) -> CData:
    """The output `y`, kept for good like the Env: it is tiny, and no run changes an input."""
    with _tiny_session(env, model) as session:
        return env.api.checked.Run(session, NULL, NULL, NULL, 0, c_strings(["y"]), 1)


@contextmanager
def _tiny_session(env: Environment, model: bytes) -> Iterator[CData]:
    """A session that starts no thread."""
    api, checked = env.api, env.api.checked
    with api.owning(checked.CreateSessionOptions()) as options:
        checked.SetIntraOpNumThreads(options, 1)
        checked.DisableCpuMemArena(options)
        checked.SetSessionGraphOptimizationLevel(options, 0)
        checked.SetSessionLogSeverityLevel(options, 4)
        create = checked.CreateSessionFromArray
        with api.owning(create(env.pointer, model, len(model), options)) as session:
            yield session


def map_from(env: Environment, value: Any, declared: MapType) -> Handle:
    """Keys and values follow the input policy. A dict is always copied, so `strict` has no say."""
    key_element, value_element = _map_elements(declared)
    if not isinstance(value, Mapping):
        raise InputError(f"expected a dict for {declared}, got {type(value).__name__}.")
    given = list(value)
    with policy.naming("keys"):
        keys = _column(given, key_element)
        key_tensor = dense.tensor_from_array(env, keys)
    with policy.naming("values"):
        values = dense.tensor_from_array(env, _column([value[k] for k in given], value_element))
    with key_tensor as first, values as second:
        pointer = env.api.checked.CreateValue([first, second], 2, ONNXType.ONNX_TYPE_MAP)
        handle = Handle(env.api, pointer, "map")
        _refuse_collisions(given, dense.array_from_tensor(env, first).tolist())
    return handle


def _map_elements(declared: MapType) -> tuple[Element, Element]:
    if isinstance(declared.value, TensorType):
        key, value = elements.matching(declared.key), elements.matching(declared.value.dtype)
        if key.name in _KEYS and (value is elements.STRING or value.name in _C_TYPES):
            return key, value
    raise UnsupportedError(
        f"ONNX Runtime has no {declared}. Its maps go from int64 or string to one int64, float32, "
        "float64 or string."
    )


def _column(items: list[Any], element: Element) -> Array:
    """As objects, so that each item is judged alone: numpy would turn 1 beside "a" into text."""
    for position, item in enumerate(items):
        if isinstance(item, list | tuple) or getattr(item, "ndim", 0) != 0:
            raise InputError(
                f"expected a scalar, got {array_like.brief(item)} at index {position}."
            )
    scalars = (item[()] if isinstance(item, np.ndarray) else item for item in items)
    return policy.to_array(np.fromiter(scalars, object, len(items)), element)


def _refuse_collisions(given: list[Any], converted: list[Any]) -> None:
    """The engine would keep one of the two, in silence."""
    seen: dict[Any, int] = {}
    for position, key in enumerate(converted):
        if (earlier := seen.setdefault(key, position)) != position:
            pair = f"{array_like.brief(given[earlier])} and {array_like.brief(given[position])}"
            raise InputError(f"the keys {pair} are the same key once converted.")


class MapReader:
    """Reads maps of one type. A classifier returns one for each row, so this calls the bare
    functions, and allocates their out-parameters once."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._part = ffi.new("OrtValue**")
        self._info = ffi.new("OrtTensorTypeAndShapeInfo**")
        self._count = ffi.new("size_t*")
        self._data = ffi.new("void**")
        self._types: dict[int, CData] = {}

    def read(self, mapping: CData) -> dict[Any, Any]:
        keys = self._column(mapping, 0, None)
        return dict(zip(keys, self._column(mapping, 1, len(keys)), strict=True)) if keys else {}

    def read_all(self, sequence: CData, count: int) -> list[dict[Any, Any]]:
        api, item, rows = self._env.api, ffi.new("OrtValue**"), []
        for index in range(count):
            api.check(api.GetValue(sequence, index, self._env.allocator, item))
            try:
                rows.append(self.read(item[0]))
            finally:
                api.ReleaseValue(item[0])
        return rows

    def _column(self, mapping: CData, index: int, count: int | None) -> list[Any]:
        env, api = self._env, self._env.api
        api.check(api.GetValue(mapping, index, env.allocator, self._part))
        tensor = self._part[0]
        try:
            if index not in self._types:
                name = _C_TYPES.get(dense.layout_of(env, tensor)[0].name)
                self._types[index] = name and ffi.typeof(name)
            if self._types[index] is None:
                return list(env.engine.read_strings(address(tensor)).tolist())
            count = count or self._size(tensor)
            api.check(api.GetTensorMutableData(tensor, self._data))
            return ffi.unpack(ffi.cast(self._types[index], self._data[0]), count) if count else []
        finally:
            api.ReleaseValue(tensor)

    def _size(self, tensor: CData) -> int:
        api = self._env.api
        api.check(api.GetTensorTypeAndShape(tensor, self._info))
        status = api.GetTensorShapeElementCount(self._info[0], self._count)
        api.ReleaseTensorTypeAndShapeInfo(self._info[0])
        api.check(status)
        return int(self._count[0])


@public
class OpaqueValue(Value):
    """A value of a type that was compiled into a custom build of ONNX Runtime.

    `data` is a buffer with the C struct that the type's author chose as its container. The engine
    may keep pointing into it, so the value holds a copy. Stock builds know no such type, and raise
    `UnsupportedError`; so making and reading a real one is untested.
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
            if not messages.says(error, messages.TYPE_UNREGISTERED):
                raise
            raise UnsupportedError(
                f"ONNX Runtime {env.api.release} at {env.api.library_path} has no {type}. "
                "An opaque type has to be compiled into the library."
            ).caused_by(error) from None
        self._env, self._handle = env, Handle(env.api, pointer, "opaque value", keep=container)

    def read(self, type: OpaqueType, size: int) -> bytes:
        """Return the value's struct, of `size` bytes. The engine cannot tell a value's `type`: an
        output's is in `Session.outputs`."""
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
    return cdata.encode(type.domain), cdata.encode(type.name)


def share_opaque(env: Environment, borrowed: CData) -> OpaqueValue:
    """A second owner of a value. The C API has no call for that, but a binding hands one back."""
    checked = env.api.checked
    model = _tiny_model("SequenceEmpty", {})
    with (
        _tiny_session(env, model) as session,
        env.api.owning(checked.CreateIoBinding(session)) as binding,
    ):
        checked.BindOutput(binding, b"y", borrowed)
        array, _ = checked.GetBoundOutputValues(binding, env.allocator)
    value = object.__new__(OpaqueValue)
    value._env, value._handle = env, Handle(env.api, array[0], "opaque value")
    env.free(array)
    return value
