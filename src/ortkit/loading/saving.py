"""`save_optimized`. The engine leaves a tensor that it did not change pointing at its old file."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from ortkit._base.destinations import check_destinations, replacing_model
from ortkit._base.files import mapped
from ortkit._base.wording import quoted
from ortkit.capi.cdata import c_path
from ortkit.errors import FailError, OptionError
from ortkit.formats import outline, tensors
from ortkit.formats.onnx import TensorProto
from ortkit.formats.protobuf import MalformedError, Message
from ortkit.loading import external, weights
from ortkit.loading.engine_options import EngineOptions
from ortkit.loading.job import Job
from ortkit.types import Array

_ALIGNMENT = 64


@contextmanager
def saving(job: Job, engine: EngineOptions, target: Path) -> Iterator[None]:
    """Have the engine write the optimised model, which gets its name once the load has worked."""
    check_destinations(target)
    name = _name_for_weights(job, target)
    # A model may be saved over itself, weights and all. No other may take the place of its weights.
    original = job.original.path
    reading = job.weight_files if original and original.resolve() != target.resolve() else ()
    with replacing_model(target, reading=reading, sparing=weights.files_read(job)) as draft:
        (draft.parent / PurePath(name).parent).mkdir(parents=True, exist_ok=True)
        engine.api.checked.SetOptimizedModelFilePath(engine.pointer, c_path(draft))
        yield
        try:
            _complete(job, draft, target, name)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise FailError(f"Cannot save the model as {quoted(target)}: {reason}.") from None


def _name_for_weights(job: Job, target: Path) -> str:
    """That of the file which the engine is to write them to; "" if they stay in the model."""
    name = job.options.config.get(weights.SAVED_WEIGHTS_KEY, "")
    inner, folder = PurePath(name), target.parent.resolve()
    strays = not (folder / inner.parent).resolve().is_relative_to(folder)
    if strays or inner.anchor or ".." in inner.parts:
        raise OptionError(
            f"Cannot save the weights as {name!r}: the name must be relative, and stay inside "
            "the saved model's folder."
        )
    return name


def _complete(job: Job, draft: Path, target: Path, name: str) -> None:
    with mapped(draft) as data:
        mended = tensors.without_repeats(data)
        named = {each.location for each in outline.references(mended or data) if not each.compiled}
    if mended:
        draft.write_bytes(mended)
    if not named:
        return
    own = {name: file.stat().st_size} if (file := draft.parent / name).is_file() else {}
    _check_sizes(draft, own)
    if (loose := named - set(own)) and not _found_from(target, loose, job):
        _gather(draft, loose, external.contents_of(job))


def _check_sizes(draft: Path, sizes: Mapping[str, int]) -> None:
    """The engine does not notice a full disk as it writes the weights."""
    with mapped(draft) as data:
        for tensor in outline.every(TensorProto, data, nodes_with=b"location"):
            name = outline.location_of(tensor)
            if name in sizes and tensors.last_byte(tensor) > sizes[name]:
                raise MalformedError(f"{name!r} was cut short. The disk may be full")


def _found_from(target: Path, locations: set[str], job: Job) -> bool:
    """Whether a model at `target` would read the very files that the job has under these names."""
    # What is saved through a link may be opened from either folder.
    if isinstance(folder := weights.origin(job), Path) and not target.is_symlink():
        with suppress(OSError):
            return folder.samefile(target.parent) and all(
                (folder / name).resolve().is_relative_to(folder.resolve()) for name in locations
            )
    return False


def _gather(draft: Path, locations: set[str], contents: Mapping[str, Array]) -> None:
    """Copy the tensors that lie in these files into a new one beside the draft.

    It is named after its content, so it never takes the place of another model's weights.
    """
    model, digest = draft.read_bytes(), hashlib.sha256()
    opened = {name: contents[name] for name in locations if name in contents}
    offsets: dict[tuple[str, int, int], int] = {}

    def place(tensor: Message) -> tuple[str, int, int]:
        return outline.location_of(tensor), *tensors.extent(tensor)

    with (scratch := draft.with_name(f".{draft.name[:64]}.data")).open("xb") as file:
        for tensor in outline.every(TensorProto, model, nodes_with=b"location"):
            if outline.location_of(tensor) in locations and place(tensor) not in offsets:
                padding, data = bytes(-file.tell() % _ALIGNMENT), external.data_of(tensor, opened)
                offsets[place(tensor)] = file.tell() + len(padding)
                for piece in (padding, data):
                    file.write(piece)
                    digest.update(piece)
    name = f"{draft.stem[:64]}.{digest.hexdigest()[:16]}.data"
    scratch.rename(draft.with_name(name))

    def moved(tensor: Message, _: bool) -> bytes | None:
        if outline.location_of(tensor) not in locations:
            return None
        return tensors.with_place(tensor, name, offsets[place(tensor)])

    draft.write_bytes(tensors.edit_external(model, moved))
