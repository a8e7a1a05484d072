"""Weights that do not come from the model's own bytes: from its other files, or from the caller."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

from ortkit._base.files import PathLike, absolute, stamp
from ortkit.capi.cdata import CData, c_path, c_strings, data_pointer, encode, ffi
from ortkit.errors import OptionError
from ortkit.formats import outline
from ortkit.formats.onnx import GraphProto, ModelProto, TensorProto
from ortkit.formats.protobuf import Data, MalformedError, Message
from ortkit.loading.engine_options import EngineOptions
from ortkit.loading.errors import unknown_name
from ortkit.loading.job import Job
from ortkit.options.session_options import SessionOptions
from ortkit.types import Array, TensorType, elements

FOLDER_KEY = "session.model_external_initializers_file_folder_path"
PREPACKED_KEY = "session.save_external_prepacked_constant_initializers"
SAVED_WEIGHTS_KEY = "session.optimized_model_external_initializers_file_name"


def anchored(options: SessionOptions) -> SessionOptions:
    """Options whose folder of external data stays the same if the current directory changes."""
    if not (folder := options.config.get(FOLDER_KEY)):
        return options
    return options.replace(config={**options.config, FOLDER_KEY: str(absolute(folder))})


def origin(job: Job) -> Path | Mapping[str, Array | Path] | None:
    """Where the files that the model names are to come from."""
    given = job.options.external_data
    if not isinstance(given, Mapping) and (folder := job.options.config.get(FOLDER_KEY)):
        return absolute(folder)
    return job.source.folder if given is None else given


def mentioned(data: Data, options: SessionOptions) -> list[outline.Reference]:
    """A model's mentions of other files, less those of the weights that the options replace."""
    supplied = {*options.external_initializers, *options.initializers}
    found = outline.references(data, compiled=not options._on_cpu_only)
    return [each for each in found if each.initializer not in supplied]


def needed(job: Job) -> Sequence[outline.Reference]:
    """As `mentioned`, of the job's model."""
    if job.references is not None:
        return job.references
    with job.source.view() as data:
        return mentioned(data, job.options)


def paths(job: Job) -> list[str]:
    """The files that the engine will read, besides the model's own."""
    where, code = origin(job), job.source.folder
    weights = where if isinstance(where, Path) else None
    places = {(code if each.compiled else weights, each.location) for each in needed(job)}
    named = where.values() if isinstance(where, Mapping) else ()
    files = {str(each) for each in named if isinstance(each, Path)}
    return sorted(files | {os.path.join(folder, name) for folder, name in places if folder})


def files_read(job: Job) -> list[PathLike]:
    """The original's file, and those of its external data."""
    return [*filter(None, [job.original.path]), *job.weight_files]


def stamps(files: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    """The stamp of each file. None if it is not there: if it is needed, the load will say so."""
    return {file: stamp(os.stat(file)) if os.path.isfile(file) else None for file in files}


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
    """Hand the engine the fitted arrays and the files in memory. It reads them in place."""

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
    if isinstance(given := job.options.external_data, Mapping) and given:
        files = cast("Mapping[str, Array]", given)  # `external.arrange` has opened any path
        engine.keep.append(files)
        engine.api.checked.AddExternalInitializersFromFilesInMemory(
            engine.pointer,
            [c_path(name) for name in files],
            [ffi.cast("char*", data_pointer(content)) for content in files.values()],
            [content.size for content in files.values()],
            len(files),
        )
