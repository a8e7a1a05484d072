"""Hand the engine the weights that do not come from the model's own bytes."""

from __future__ import annotations

import mmap
from collections.abc import Mapping
from pathlib import Path, PurePath

import numpy as np

from ortkit._base.wording import listing, suggestion
from ortkit._protobuf import Data, MalformedError, Message, field
from ortkit.capi.cdata import c_path, c_strings, encode, ffi
from ortkit.errors import NoSuchFileError, OptionError
from ortkit.handle import Handle
from ortkit.model import outline
from ortkit.model.editor import GraphSource
from ortkit.model.joining import JoinedSource
from ortkit.model.source import BytesSource, Source
from ortkit.options.applying import EngineOptions
from ortkit.types import Array, TensorType, elements, ort_format
from ortkit.values import dense, policy

FOLDER_KEY = "session.model_external_initializers_file_folder_path"
_GRAPH, _INITIALIZER = 7, 5
_DIMS, _DATA_TYPE, _NAME, _RAW_DATA, _DATA_LOCATION = 1, 2, 8, 9, 14


def attach_external_data(engine: EngineOptions, source: Source) -> None:
    """Say where the files named in the model are.

    For a model given as bytes the engine would look in the current directory, and might find
    another model's weights there under the same name.
    """
    options, given = engine.options, engine.options.external_data
    path = getattr(source, "path", None)
    if (given is None and path) or FOLDER_KEY in options.config:
        return
    with source.view() as data:
        files = outline.external_files(data)
    supplied = {*options.external_initializers, *options.initializers}
    needed = sorted({file for name, file in files.items() if name not in supplied})
    where = source.folder if given is None else given
    if not needed or (path and where == path.parent):
        return
    if where is None:
        raise OptionError(
            f"The model keeps weights in {listing(needed)}, and bytes have no folder to find that "
            "in. Load the model from its path, or pass external_data= a folder or {name: bytes}."
        )
    if isinstance(where, Path) and not path and engine.api.version >= 23:
        engine.config[FOLDER_KEY] = str(where)
        return
    engine.api.require(18, "External data that does not lie beside the model's file")
    contents = [_content(where, name) for name in needed]
    engine.keep.append(contents)
    engine.api.checked.AddExternalInitializersFromFilesInMemory(
        engine.pointer,
        [c_path(name) for name in needed],
        [ffi.cast("char*", dense.data_pointer(content)) for content in contents],
        [content.size for content in contents],
        len(needed),
    )


def _content(where: Path | Mapping[str, Array], name: str) -> Array:
    if isinstance(where, Mapping):
        if name not in where:
            raise OptionError(f"external_data lacks {name!r}. It has: {listing(where)}.")
        return where[name]
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise OptionError(f"The model's external data {name!r} lies outside its folder.")
    if not (where / name).is_file() or not (where / name).stat().st_size:
        raise NoSuchFileError(
            f"The model's external data {str(where / name)!r} is missing or empty."
        )
    with (where / name).open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def attach_initializers(engine: EngineOptions, source: Source) -> Source:
    """Supply `initializers` and `external_initializers`. Returns the source to load."""
    options = engine.options
    if not options.initializers and not options.external_initializers:
        return source
    if isinstance(source, GraphSource):  # the engine would fold constants from the graph's own
        raise OptionError(
            "A Graph's weights cannot be replaced. Pass them to Graph(initializers=)."
        )
    with source.view() as data:
        stored = _stored_weights(data)
        types = ort_format.weight_types(data) if outline.is_ort_format(data) else _types(stored)
        shared = _conformed("initializers", options.initializers, types)
        external = _conformed("external_initializers", options.external_initializers, types)
        # The engine folds constants from the file's values before it looks at the shared ones.
        outdated = {}
        for name, tensor in (stored or {}).items():
            if (array := shared.get(name, external.get(name))) is None:
                continue
            if tensor.integer(_DATA_LOCATION) == 1:
                external[name] = array
                continue
            external.pop(name, None)
            raw, old = _raw_data(array), tensor.child(_RAW_DATA)
            if old is None or old.read() != raw:
                outdated[name] = _with_raw_data(tensor, raw)
        if outdated:
            source = with_data(source, _with_weights(data, outdated))
    for name, array in shared.items():
        engine.api.checked.AddInitializer(
            engine.pointer, encode(name), _lend(engine, array).pointer
        )
    if external:
        values = [_lend(engine, array).pointer for array in external.values()]
        add = engine.api.checked.AddExternalInitializers
        add(engine.pointer, c_strings(external), values, len(values))
    return source


def _lend(engine: EngineOptions, array: Array) -> Handle:
    engine.parents.append(dense.tensor_from_array(engine.env, array, "initializer"))
    return engine.parents[-1]


def _stored_weights(data: Data) -> dict[str, Message] | None:
    """None where the file cannot tell: the load will explain a damaged one."""
    if outline.is_ort_format(data):
        return None
    try:
        graphs = Message.of(data).children(_GRAPH)
        return {t.text(_NAME): t for graph in graphs for t in graph.children(_INITIALIZER)}
    except MalformedError:
        return None


def _types(stored: Mapping[str, Message] | None) -> dict[str, TensorType] | None:
    if stored is None:
        return None
    return {
        name: TensorType(elements.onnx_numbered(t.integer(_DATA_TYPE) or 0).name, t.integers(_DIMS))
        for name, t in stored.items()
    }


def _conformed(
    option: str, arrays: Mapping[str, Array], stored: Mapping[str, TensorType] | None
) -> dict[str, Array]:
    """The engine ignores an unknown name, trusts the shape, and crashes on another type."""
    if stored is None:
        return dict(arrays)
    conformed = {}
    for name, array in arrays.items():
        if name not in stored:
            hint = suggestion(name, stored)
            raise OptionError(f"{option} names {name!r}, but the model has no such weight.{hint}")
        if elements.matching(stored[name].dtype) is elements.STRING:
            raise OptionError(f"{option} cannot replace {name!r}, which holds strings.")
        with policy.naming(f"{option}[{name!r}]"):
            conformed[name] = policy.conform(array, stored[name])
    return conformed


def _raw_data(array: Array) -> bytes:
    element = elements.matching(array.dtype)
    return (dense.pack_bits(array, element) if element.packed else array).tobytes()


def _with_raw_data(tensor: Message, raw: bytes) -> bytes:
    dims = [field(_DIMS, size) for size in tensor.integers(_DIMS)]
    data_type = field(_DATA_TYPE, tensor.integer(_DATA_TYPE) or 0)
    return b"".join([*dims, data_type, field(_NAME, tensor.text(_NAME)), field(_RAW_DATA, raw)])


def _with_weights(data: Data, tensors: Mapping[str, bytes]) -> bytes:
    def in_graph(graph: Message) -> bytes:
        return graph.rewritten(_INITIALIZER, lambda old: tensors.get(old.text(_NAME)) or old.read())

    return Message.of(data).rewritten(_GRAPH, in_graph)


def with_data(source: Source, data: bytes) -> Source:
    """The source with an edited copy of the bytes that it shows."""
    if isinstance(source, JoinedSource):
        return source.with_data(data)
    return BytesSource(data, source.folder)
