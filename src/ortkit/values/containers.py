"""Sequences and maps, as the engine builds them and takes them apart."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ortkit._protobuf import field
from ortkit.capi.cdata import NULL, CData, address, c_strings, decode, ffi
from ortkit.capi.generated.enums import ONNXType
from ortkit.errors import Error, InputError, UnsupportedError
from ortkit.handle import Handle
from ortkit.runtime import Environment
from ortkit.types import Array, Element, MapType, TensorType, ValueType, elements
from ortkit.values import dense, policy, sources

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


# The numbers in these models are field numbers of the ONNX specification.


def _empty_tensors(env: Environment, element: Element) -> Handle:
    dtype = field(5, field(1, "dtype"), field(3, element.onnx_number), field(20, 2))
    return _output_of(env, field(1, field(2, "y"), field(4, "SequenceEmpty"), dtype))


def _empty_maps(env: Environment, key: Element) -> Handle:
    if key is elements.STRING:
        labels = field(1, "classlabels_strings") + field(9, "a") + field(20, 8)
    else:
        labels = field(1, "classlabels_int64s") + field(8, 0) + field(20, 7)
    operator = field(4, "ZipMap") + field(7, "ai.onnx.ml")
    no_rows = field(5, field(1, 0), field(1, 1), field(2, 1), field(8, "x"))
    node = field(1, field(1, "x"), field(2, "y"), operator, field(5, labels))
    return _output_of(env, node + no_rows)


def _output_of(env: Environment, nodes: bytes) -> Handle:
    value = _run_once(env, nodes)
    return Handle(env.api, value, "sequence", release=lambda _: None)


@functools.cache
def _run_once(env: Environment, nodes: bytes) -> CData:
    """The output `y`, kept for good like the Env: it is tiny, and no run changes an input."""
    with tiny_session(env, nodes) as session:
        return env.api.checked.Run(session, NULL, NULL, NULL, 0, c_strings(["y"]), 1)


@contextmanager
def tiny_session(env: Environment, nodes: bytes) -> Iterator[CData]:
    """For a graph with no input and the output `y`. It starts no thread."""
    opsets = field(8, field(2, 11)) + field(8, field(1, "ai.onnx.ml"), field(2, 1))
    model = field(1, 7) + field(7, nodes, field(2, "empty"), field(12, field(1, "y"))) + opsets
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
            raise InputError(f"expected a scalar, got {sources.brief(item)} at index {position}.")
    scalars = (item[()] if isinstance(item, np.ndarray) else item for item in items)
    return policy.to_array(np.fromiter(scalars, object, len(items)), element)


def _refuse_collisions(given: list[Any], converted: list[Any]) -> None:
    """The engine would keep one of the two, in silence."""
    seen: dict[Any, int] = {}
    for position, key in enumerate(converted):
        if (earlier := seen.setdefault(key, position)) != position:
            pair = f"{sources.brief(given[earlier])} and {sources.brief(given[position])}"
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
