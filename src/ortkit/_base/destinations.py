"""Where a result may go, and how it gets there whole or not at all.

A link is written through, as `open` would: it stays, and what it points to is replaced.
"""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ortkit._base.files import PathLike, absolute
from ortkit._base.wording import quoted
from ortkit.errors import OptionError


def check_destinations(
    *files: PathLike | None, folders: Iterable[PathLike] = (), reading: Iterable[PathLike] = ()
) -> None:
    """Refuse, before the work, what could not be written after it or would destroy something.

    `files` and `folders` are to be written; `reading` are the files and folders that the job reads.
    """
    targets = [(each, True) for each in folders] + [(f, False) for f in files if f is not None]
    sources = [_real(each) for each in reading if os.path.exists(each)] if targets else []
    taken: list[Path] = []
    for target, is_folder in targets:
        try:
            reason = _objection(_real(target), is_folder, sources, taken)
        except (OSError, ValueError) as error:  # too long, or a NUL
            reason = getattr(error, "strerror", None) or str(error)
        if reason:
            raise OptionError(f"Cannot write {quoted(target)}: {reason}.")
        taken.append(_real(target))


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(absolute(path)))


def _objection(path: Path, is_folder: bool, sources: list[Path], taken: list[Path]) -> str | None:
    if not path.parent.is_dir():
        return f"there is no folder {quoted(path.parent)}"
    if path.is_symlink():
        return "its links go round in a circle"
    if path.exists() and is_folder and not path.is_dir():
        return "it is not a folder"
    if path.exists() and not is_folder and not path.is_file():
        return "it is a folder" if path.is_dir() else "it is not a regular file"
    for source in sources:
        if path.exists() and path.samefile(source):
            return "that would overwrite a file that the job reads"
        if is_folder and source.is_relative_to(path):
            return f"it holds {quoted(source)}, which the job reads"
        if source.is_dir() and any(each.samefile(source) for each in path.parents):
            return f"it is inside the input folder {quoted(source)}"
    if any(path.is_relative_to(each) for each in taken):
        return "that would overwrite another result"
    if not os.access(path.parent, os.W_OK):
        return f"the folder {quoted(path.parent)} cannot be written to"
    return None


@contextmanager
def replacing(path: PathLike, *, durable: bool = False) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` if the block succeeds.

    A `durable` file is on the disk before it gets its name.
    """
    given, target = absolute(path), _real(path)
    scratch = target.with_name(f".{given.stem[:64]}.{os.urandom(6).hex()}{given.suffix}")
    try:
        yield scratch
        if durable:
            flush(scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing_model(
    path: PathLike, *, reading: Iterable[PathLike] = (), sparing: Iterable[PathLike] = ()
) -> Iterator[Path]:
    """As `replacing`, for a model that may name files beside it, such as its weights.

    The scratch path has the final name, in a folder of its own. All that the block leaves in that
    folder moves beside `path`, the model last, unless it would overwrite one of `reading`.

    Here a link is itself replaced if the model has such files, which the engine wants in its own
    folder, or if it leads to one of `sparing`, which other links may share.
    """
    target = absolute(path)
    with tempfile.TemporaryDirectory(prefix=".ortkit-", dir=target.parent) as folder:
        model = Path(folder, target.name)
        yield model
        files = filter(Path.is_file, model.parent.rglob("*"))
        drafts = sorted(files, key=lambda file: file == model)
        places = [target.parent / file.relative_to(folder) for file in drafts]
        for place in places:
            place.parent.mkdir(parents=True, exist_ok=True)
        check_destinations(*places, reading=reading)
        if drafts == [model] and _real(target) not in map(_real, sparing):
            with replacing(target) as scratch:
                shutil.move(model, scratch)  # a link may lead to another file system
        else:
            for file, place in zip(drafts, places, strict=True):
                _rename(file, place)


def _rename(file: Path, place: Path) -> None:
    try:
        file.replace(place)
    except PermissionError as error:
        cause = ", as it is while a session uses the file" if os.name == "nt" else ""
        raise OptionError(f"Cannot write {quoted(place)}: access is denied{cause}.") from error


def unused_weights_name(model: Path) -> str:
    """A file of weights that is there already may serve any model, the original included."""
    numbered = (f"{model.name}.{number}.data" for number in itertools.count(2))
    names = itertools.chain([f"{model.name}.data"], numbered)
    return next(name for name in names if not os.path.lexists(model.with_name(name)))


def flush(path: Path) -> None:
    """Wait until a file's content is on the disk."""
    with path.open("rb" if os.name == "posix" else "rb+") as file:
        os.fsync(file.fileno())
