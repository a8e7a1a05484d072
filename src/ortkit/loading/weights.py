"""Weights that do not come from the model's own bytes: from its other files, or from the caller."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

import numpy as np

from ortkit._base.files import PathLike, mapped, stamp
from ortkit._base.wording import listing
from ortkit.capi.cdata import CData, c_path, c_strings, data_pointer, encode, ffi
from ortkit.errors import NoSuchFileError, OptionError
from ortkit.formats import outline
from ortkit.formats.onnx import GraphProto, ModelProto, TensorProto
from ortkit.formats.protobuf import Data, MalformedError, Message
from ortkit.loading.engine_options import EngineOptions
from ortkit.loading.errors import unknown_name
from ortkit.loading.job import Job
from ortkit.types import Array, TensorType, elements

_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


def paths(job: Job) -> list[str]:
    """The files of external data that the engine will read."""
    given = job.options.config.get(_FOLDER_KEY, job.options.external_data)
    folder = job.source.folder if given is None else given
    if not isinstance(folder, str | Path):
        return []
    return [os.path.join(folder, name) for name in _needed_files(job)]


def files_read(job: Job) -> list[PathLike]:
    """The original's file, and those of its external data."""
    return [*filter(None, [job.original.path]), *job.weight_files]


def stamps(files: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    """The stamp of each file. None if it is not there: if it is needed, the load will say so."""
    return {file: stamp(os.stat(file)) if os.path.isfile(file) else None for file in files}


def _needed_files(job: Job) -> list[str]:
    with job.source.view() as data:
        found = [each for each in outline.references(data) if not each.compiled]
    supplied = {*job.options.external_initializers, *job.options.initializers}
    return sorted({each.location for each in found if each.initializer not in supplied})


def locate(job: Job, engine: EngineOptions) -> None:
    """Tell the engine where the files named in the model are.

    For a model given as bytes it would look in the current directory, and might find another
    model's weights there under the same name.
    """
    given, path = job.options.external_data, job.source.path
    where = job.source.folder if given is None else given
    if (path and where == path.parent) or _FOLDER_KEY in job.options.config:
        return
    if not (needed := _needed_files(job)):
        return
    if where is None:
        raise OptionError(
            f"The model keeps weights in {listing(needed)}, and bytes have no folder to find that "
            "in. Load the model from its path, or pass external_data= a folder or {name: bytes}."
        )
    if isinstance(where, Path) and not path and engine.api.version >= 23:
        engine.config[_FOLDER_KEY] = str(where)
        return
    engine.api.require(18, "External data that does not lie beside the model's file")
    contents = [_content(where, name) for name in needed]
    engine.keep.append(contents)
    engine.api.checked.AddExternalInitializersFromFilesInMemory(
        engine.pointer,
        [c_path(name) for name in needed],
        [ffi.cast("char*", data_pointer(content)) for content in contents],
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
    return np.frombuffer(mapped(where / name), np.uint8)


def replace(job: Job) -> Job:
    """Fit `initializers` and `external_initializers` to the model, and write them into it.

    The engine folds constants from the file's values before it looks at the ones that it is lent.
    """
    source, options = job.source, job.options
    if not options.initializers and not options.external_initializers:
        return job
    if (types := source.weight_types()) is None:  # the load will explain a damaged file
        return job
    shared = _conformed("initializers", options.initializers, types)
    external = _conformed("external_initializers", options.external_initializers, types)
    given, inside = external | shared, {}
    with source.view() as data:
        tensors = outline.in_main_graph(data, GraphProto.initializer)
        # Of two with one name the last counts, if the engine takes the model at all.
        for name, tensor in {each.text(TensorProto.name): each for each in tensors}.items():
            if name not in given:
                continue
            if outline.external_data(tensor) is not None:
                external[name] = given[name]
                continue
            external.pop(name, None)
            if new := _if_other(tensor, given[name]):
                inside[tensor.start] = new
        if inside:
            source = source.with_data(_with_tensors(data, inside))
    options = options.replace(initializers=shared, external_initializers=external)
    return job._replace(source=source, options=options)


def _conformed(
    option: str, arrays: Mapping[str, Array], stored: Mapping[str, TensorType]
) -> dict[str, Array]:
    """The engine ignores an unknown name, trusts the shape, and crashes on another type."""
    from ortkit.values import policy

    conformed = {}
    for name, array in arrays.items():
        if name not in stored:
            raise unknown_name(option, "weight", name, stored)
        if elements.matching(stored[name].dtype) is elements.STRING:
            raise OptionError(f"{option} cannot replace {name!r}, which holds strings.")
        with policy.naming(f"{option}[{name!r}]"):
            conformed[name] = policy.conform(array, stored[name])
    return conformed


def _if_other(old: Message, array: Array) -> bytes | None:
    """The tensor with the array as its data, unless it has that already."""
    from ortkit.formats import tensors
    from ortkit.values.dense import engine_bytes

    raw, stored = engine_bytes(array), old.child(TensorProto.raw_data)
    if stored is not None and stored.read() == raw:
        return None
    if not tensors.fits_its_shape(old):
        raise MalformedError(f"the weight {old.text(TensorProto.name)!r} does not fit its shape")
    return tensors.with_raw_data(old, raw)


def _with_tensors(data: Data, tensors: Mapping[int, bytes]) -> bytes:
    """With the initializers that start at these places replaced."""

    def graph(old: Message) -> bytes:
        return old.rewritten(GraphProto.initializer, lambda t: tensors.get(t.start) or t.read())

    return Message.of(data).rewritten(ModelProto.graph, graph, merging=False)


def lend(job: Job, engine: EngineOptions) -> None:
    """Hand the engine the arrays that `replace` has fitted. It reads them in place."""

    def lent(array: Array) -> CData:
        from ortkit.values.dense import tensor_from_array

        engine.parents.append(tensor_from_array(job.env, array, "initializer"))
        return engine.parents[-1].pointer

    for name, array in job.options.initializers.items():
        engine.api.checked.AddInitializer(engine.pointer, encode(name), lent(array))
    if external := job.options.external_initializers:
        values = [lent(array) for array in external.values()]
        add = engine.api.checked.AddExternalInitializers
        add(engine.pointer, c_strings(external), values, len(values))
