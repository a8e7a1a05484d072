"""External data: which files a model may read, and how the engine gets to them.

The engine's rule for links depends on its version, and on whether it has the model's path. So
ortkit applies one of its own, and then takes a way that the engine cannot refuse or get wrong.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath

import numpy as np

from ortkit._base.files import mapped
from ortkit._base.wording import flags, listing, quoted
from ortkit.errors import Error, FailError, NoSuchFileError, OptionError
from ortkit.formats import outline, tensors
from ortkit.formats.onnx import TensorProto
from ortkit.formats.protobuf import MalformedError, Message
from ortkit.loading.errors import failed_download
from ortkit.loading.job import Job
from ortkit.loading.weights import FOLDER_KEY, SAVED_WEIGHTS_KEY, needed, origin
from ortkit.types import Array

# With this location, a tensor's offset is an address in memory. Older runtimes go and read it.
_IN_MEMORY = "*/_ORT_"
_POINTER_SIZES = range(120, 145)


def resolve(folder: Path, locations: Collection[str]) -> dict[str, Path]:
    """Where each file really is. Raises unless that is in the folder, in the blobs of the Hugging
    Face cache that the folder is part of, or beside a model that names it and is linked there."""
    for location in locations:
        if PurePath(location).anchor or "\0" in location or location.startswith(_IN_MEMORY):
            raise FailError(f"The model's external data {location!r} is not a relative path.")
    home = _real(folder)
    files = {location: _real(home / location) for location in locations}
    homes = [home, *_blob_folders(home)]
    strays = {name for name, file in files.items() if not any(map(file.is_relative_to, homes))}
    for target in _link_targets(home) if strays else ():
        if beside := {name for name in strays if files[name].is_relative_to(target.parent)}:
            strays -= beside & _locations_in(target)
    if strays:
        name = min(strays)
        raise FailError(
            f"The model's external data {name!r} leads to {quoted(files[name])}, outside its "
            f"folder {quoted(folder)}. If that is meant, pass external_data={{name: path}}."
        )
    return files


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _blob_folders(folder: Path) -> Iterator[Path]:
    """A snapshot links to its repository's blobs, which may link to those of the whole cache."""
    for each in folder.parents:
        if each.name == "snapshots":
            yield from (each.parent / "blobs", each.parent.parent / "blobs")


def _link_targets(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [_real(each) for each in folder.iterdir() if each.is_symlink() and each.is_file()]
    return []


def _locations_in(model: Path) -> set[str]:
    with suppress(OSError, ValueError), mapped(model) as data:
        return {each.location for each in outline.references(data)}
    return set()


def arrange(job: Job) -> Job:
    """Make the job one whose files the engine finds: beside its path, by `FOLDER_KEY`, or in a
    mapping in `external_data`.

    For a model given as bytes it would look in the current directory, and might find another
    model's weights there under the same name.
    """
    api, source, where = job.env.api, job.source, origin(job)
    references = needed(job)
    if not (locations := sorted({each.location for each in references if not each.compiled})):
        return _reading(job, None)
    _refuse_pointers(job)
    inner = {each.location for each in references if each.initializer is None} & set(locations)
    if where is None:
        raise OptionError(
            f"The model keeps weights in {listing(locations)}, and bytes have no folder to find "
            "that in. Load the model from its path, or pass external_data= a folder or "
            "{name: path}."
        )
    if isinstance(where, Path):
        files = resolve(where, locations)
        if api.version < 14:  # it would map past the end of one, and die of SIGBUS
            _refuse_bad_files(job, {name: each for name, each in files.items() if each.is_file()})
        beside = source.path if where == source.folder and not _name_is_reused(job, files) else None
        # Before 1.18 there is no other way, and the engine follows any link.
        if beside and (api.version < 18 or _engine_allows(beside, files, inner)):
            return _reading(job, None)
        # A provider looks for its compiled code beside the model's path, so that has to stay.
        if api.version >= 23 and not any(each.compiled for each in references):
            return _by_folder(job, _real(where), files)
        given: Mapping[str, Array | Path] = files
    else:
        given = _named(where, locations)
        paths = {name: _real(each) for name, each in given.items() if isinstance(each, Path)}
        # By folder the engine maps a file, where from memory it copies the tensors.
        if (
            api.version >= 23
            and len(paths) == len(given)
            and len({each.anchor for each in paths.values()}) == 1
            and not any(each.compiled for each in references)
        ):
            return _by_folder(job, paths[locations[0]].parent, paths)
    api.require(18, "External data that does not lie beside the model's file")
    contents = dict(_Files(given, named=not isinstance(where, Path)))
    if inner or any(name.startswith("./") for name in locations):
        job = _for_files_in_memory(job, contents)
        contents |= {name.removeprefix("./"): each for name, each in contents.items()}
    return _reading(job, {r.location: contents[r.location] for r in needed(job) if not r.compiled})


def _named(
    given: Mapping[str, Array | Path], locations: Collection[str]
) -> dict[str, Array | Path]:
    """What `external_data` has for each file. The engine also finds "./a" under the name "a"."""
    keys = {name: name if name in given else name.removeprefix("./") for name in locations}
    if lacking := [name for name, key in keys.items() if key not in given]:
        raise OptionError(f"external_data lacks {lacking[0]!r}. It has: {listing(given)}.")
    return {name: given[key] for name, key in keys.items()}


def _engine_allows(model: Path, files: Mapping[str, Path], inner: set[str]) -> bool:
    """It follows a link to the model's real folder, but none at all for a subgraph's tensor."""
    folder, real_folder = _real(model.parent), _real(model).parent
    return all(
        file == folder / name
        or (name not in inner and any(map(file.is_relative_to, (folder, real_folder))))
        for name, file in files.items()
    )


def _refuse_pointers(job: Job) -> None:
    """If the weights are shorter still, the engine would take a git-lfs pointer's text for them."""
    for file, stamp in job.weight_files.items():
        if stamp and stamp[0] in _POINTER_SIZES:
            with suppress(OSError):
                if fault := failed_download(Path(file).read_bytes()):
                    raise FailError(f"The model's external data {quoted(file)} is {fault}")


def _refuse_bad_files(job: Job, files: Mapping[str, Array | Path]) -> None:
    """Raise for the first that is absent, cut short, or not the weights at all."""
    ends = dict.fromkeys(files, 0)
    with job.source.view() as data:
        for tensor in outline.every(TensorProto, data, nodes_with=b"location"):
            if (name := outline.location_of(tensor)) in ends:
                ends[name] = max(ends[name], tensors.extent(tensor)[1])
    for name, content in _Files(files, named=not isinstance(origin(job), Path)).items():
        _refuse_short(file if isinstance(file := files[name], Path) else name, content, ends[name])


def _refuse_short(file: str | Path, content: Array, end: int) -> None:
    if end > content.size:
        fault = failed_download(content[:256].tobytes()) or (
            f"truncated: it has {content.size:,} bytes of at least {end:,}. Download or copy it "
            "again. It may also be another model's file of the same name."
        )
        raise FailError(f"The model's external data {quoted(file)} is {fault}")


def fault_in_files(job: Job) -> str | None:
    """What is wrong with the external data of a job that is not arranged yet, if anything."""
    where, names = origin(job), {each.location for each in needed(job) if not each.compiled}
    try:
        if isinstance(where, Path):
            _refuse_bad_files(job, {name: where / name for name in sorted(names)})
        elif where:
            _refuse_bad_files(job, _named(where, sorted(names)))
    except Error as fault:
        return str(fault)
    return None


def _name_is_reused(job: Job, locations: Collection[str]) -> bool:
    """Whether a saved model would use one name for its new file of weights and for an old one."""
    name = job.options.config.get(SAVED_WEIGHTS_KEY)
    return job.save_to is not None and 16 <= job.env.api.version < 23 and name in locations


def _reading(job: Job, where: Path | Mapping[str, Array] | None) -> Job:
    config = {key: value for key, value in job.options.config.items() if key != FOLDER_KEY}
    if isinstance(where, Path):
        config[FOLDER_KEY], where = str(where), None
    return job._replace(options=job.options.replace(config=config, external_data=where))


def _by_folder(job: Job, folder: Path, files: Mapping[str, Path]) -> Job:
    """The engine follows no link out of the folder that it is given, so name the real files."""
    root = Path(os.path.commonpath([folder, *files.values()]))

    names = {name: file.relative_to(root).as_posix() for name, file in files.items()}

    def relocated(tensor: Message, _: bool) -> bytes | None:
        name = names.get(outline.location_of(tensor))
        return tensors.with_location(tensor, name) if name else None

    source = job.source
    if source.path or any(old != new for old, new in names.items()):
        with source.view() as data:
            source = source.with_data(tensors.edit_external(data, relocated))
    return _reading(job._replace(source=source, references=None), root)


def _for_files_in_memory(job: Job, contents: Mapping[str, Array]) -> Job:
    """The engine takes files in memory only for the main graph's initializers, and older
    runtimes drop a leading "./" from a file's name but not from a tensor's."""

    def inside(tensor: Message, is_main: bool) -> bytes | None:
        if is_main:
            name = outline.location_of(tensor)
            return tensors.with_location(tensor, name[2:]) if name.startswith("./") else None
        return tensors.with_data_inside(tensor, bytes(data_of(tensor, contents)))

    with job.source.view() as data:
        source = job.source.with_data(tensors.edit_external(data, inside))
    return job._replace(source=source, references=None)


def data_of(tensor: Message, contents: Mapping[str, Array]) -> memoryview:
    """A tensor's part of its file."""
    name, (start, end) = outline.location_of(tensor), tensors.extent(tensor)
    if name not in contents:
        raise MalformedError(f"a tensor's data is said to be in {name!r}")
    _refuse_short(name, content := contents[name], end)
    return content[start:end].data


class _Files(Mapping[str, Array]):
    """The contents of files, each mapped when it is asked for. `named` says that the caller gave
    the path of each."""

    def __init__(self, files: Mapping[str, Array | Path], *, named: bool = False) -> None:
        self._files, self._named = files, named

    def __getitem__(self, name: str) -> Array:
        if not isinstance(file := self._files[name], Path):
            return file
        try:
            if file.is_file():
                return np.frombuffer(mapped(file) if file.stat().st_size else b"", np.uint8)
        except OSError as error:
            raise FailError(f"Cannot read {quoted(file)}: {error.strerror}.") from None
        fault = "is not a file" if file.exists() else "does not exist"
        # No command has that option.
        other = "" if flags else f", or if it was moved, pass external_data={{{name!r}: path}}"
        advice = f"Put the file that the model calls {name!r} there{other}"
        if self._named:
            advice = f"Correct the path that external_data gives for {name!r}"
        raise NoSuchFileError(f"The model's external data {quoted(file)} {fault}. {advice}.")

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def contents_of(job: Job) -> Mapping[str, Array]:
    """The files that an arranged job reads, under the names that its model has for them."""
    if not isinstance(where := origin(job), Path):
        return _Files(where or {})
    return _Files({each.location: where / each.location for each in needed(job)})
