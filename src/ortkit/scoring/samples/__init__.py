"""The one reader of samples: from files to one feed after another.

Each kind of file has a module, with a function that takes the files and a `Wanted`.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit.analysis.inputs.images import ImageSpec
from ortkit.analysis.inputs.media import kind_of
from ortkit.analysis.inputs.samples import Sample
from ortkit.analysis.inputs.sounds import SoundSpec
from ortkit.analysis.inputs.texts import TextSpec
from ortkit.analysis.model_spec import Model
from ortkit.errors import InputError
from ortkit.scoring.inputs import Columns
from ortkit.scoring.reading.arrays import SUFFIXES
from ortkit.scoring.reading.dataset import find_files
from ortkit.scoring.reading.listing import visible_files
from ortkit.scoring.reading.request import ReadOptions
from ortkit.scoring.samples.arrays import from_arrays
from ortkit.scoring.samples.tables import from_rows, from_tables
from ortkit.scoring.samples.wanted import Wanted

_Reader = Callable[[Sequence[Any], Wanted], Iterator[Sample]]
_READERS: dict[str, _Reader] = dict.fromkeys(SUFFIXES, from_arrays)
"""By suffix. Any other file is a table."""


def read_samples(
    model: Model,
    sources: PathLike | Sequence[PathLike],
    *,
    columns: Columns | None = None,
    read: ReadOptions | None = None,
    text: TextSpec | str | Sequence[str] | None = None,
    image: ImageSpec | str | None = None,
    sound: SoundSpec | str | None = None,
) -> Iterator[dict[str, Any]]:
    """One feed for each sample in these files, folders or globs, read as it is asked for.

    A table's row, a text, a picture or a sound is a sample, as in `score_files`. A npz, safetensors
    or npy file is one feed, unless it holds a batch of rows, or has one more axis than the inputs.
    `columns` gives an input other columns, or another array, than the one of its name.

    A free first axis may be time and no batch. So unless the model names it `batch` or
    `batch_size`, a file is cut into rows only if its second row gives the same result alone as with
    the first. A scalar goes to every sample, and arrays that no input takes are ignored. Floats are
    rounded to the input's type, and any other change of a value is an error. Arrays are read a row
    at a time, unless they are in Fortran order or their batch axis is not the first.
    """
    read = checks.instance_of(ReadOptions)("read", read or ReadOptions())
    paths = checks.tuple_of(checks.path_text)("sources", sources)
    wanted = Wanted.of(model, columns, read, text, image, sound)
    if listed := wanted.raw.listed(wanted.declared, paths, read, wanted.columns):
        return from_rows(listed, wanted)
    files = find_files(paths, read, _READERS)
    kinds = itertools.groupby(files, lambda path: _READERS.get(path.suffix.lower(), from_tables))
    return (sample for reader, paths in kinds for sample in reader(list(paths), wanted))


def sample_files(
    sources: PathLike | Sequence[PathLike], read: ReadOptions | None
) -> list[PathLike]:
    """Those that `read_samples` may read, which no result may overwrite."""
    paths = checks.tuple_of(checks.path_text)("sources", sources)
    files: list[PathLike] = [file for file in visible_files(paths) if kind_of(file)]
    with suppress(InputError) if files else nullcontext():
        files += find_files(paths, read or ReadOptions(), _READERS)
    return files
