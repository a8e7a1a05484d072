"""Where a result may be written."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import ortkit
from ortkit._base.files import PathLike
from ortkit.analysis.feed_spec import FeedSpec
from ortkit.analysis.model_spec import ModelSpec


def model_files(model: ModelSpec) -> list[Path]:
    """The model, its weights and its operators. A module counts once it is imported."""
    path = model.path()
    weights = ortkit.read_header(path).external_files if path.is_file() else ()
    sources = [source for each in model.ops for source in (each, each.rpartition(":")[0])]
    operators = [getattr(sys.modules.get(each), "__file__", None) or each for each in sources]
    others = [*(path.parent / name for name in weights), *operators, *model.op_libraries]
    others += [model.tuning] if model.tuning else []
    return [path, *(Path(each) for each in others if os.path.isfile(each))]


def files_read(model: ModelSpec, inputs: object = None) -> Iterator[PathLike]:
    """What a job may read. Some are no files, but literals."""
    yield from model_files(model)
    if isinstance(inputs, FeedSpec):
        yield from inputs.values.values()
        for archive in inputs.archives:
            yield archive
            yield from Path(os.path.expanduser(archive)).glob("**/*put_*.pb")


def check_destinations(*files: PathLike | None, reading: Iterable[PathLike] = ()) -> None:
    """Refuse before the work what could not be written after it, or would destroy something."""
    targets = [Path(each) for each in files if each is not None]
    sources = [os.path.expanduser(each) for each in reading] if targets else []
    for index, target in enumerate(targets):
        if reason := _objection(target, sources, targets[:index]):
            raise ortkit.OptionError(f"cannot write {str(target)!r}: {reason}")


def _objection(file: Path, sources: list[str], earlier: list[Path]) -> str | None:
    if file.is_dir():
        return "it is a folder"
    if not file.parent.is_dir():
        return f"there is no folder {str(file.parent)!r}"
    if file.exists() and not file.is_file():
        return "it is not a regular file"
    if file.exists() and any(os.path.exists(each) and file.samefile(each) for each in sources):
        return "that would overwrite a file that the job reads"
    if os.path.realpath(file) in map(os.path.realpath, earlier):
        return "that would overwrite another result"
    if not os.access(folder := Path(os.path.realpath(file)).parent, os.W_OK):
        return f"the folder {str(folder)!r} cannot be written to"
    return None
