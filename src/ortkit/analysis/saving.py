"""Outputs in a file."""

import json
import math
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit._base.destinations import replacing
from ortkit._base.files import PathLike
from ortkit._base.wording import import_extra
from ortkit.analysis.destinations import check_destinations
from ortkit.analysis.files import ARCHIVES
from ortkit.analysis.summary import with_builtin_dtype


def check_destination(path: str | os.PathLike[str], reading: Iterable[PathLike] = ()) -> None:
    """Refuse, before a long run, what could not be saved after it."""
    target = Path(path)
    if target.suffix.lower() not in ARCHIVES:
        raise ortkit.OptionError(f"{target.name!r} must end in one of {', '.join(ARCHIVES)}")
    check_destinations(target, reading=reading)
    if target.suffix.lower() == ".safetensors":
        import_extra("safetensors", extra="safetensors", purpose="A .safetensors file")


def save_values(path: str | os.PathLike[str], values: Mapping[str, Any]) -> None:
    """Write npz, safetensors or JSON, by the suffix. Only JSON holds sequences and maps."""
    check_destination(path)
    write = {".npz": _write_npz, ".safetensors": _write_safetensors, ".json": _write_json}
    with replacing(path) as scratch:
        write[scratch.suffix.lower()](scratch, values)


def _arrays(values: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in values.items():
        if not isinstance(value, np.ndarray):
            raise ortkit.OptionError(f"{name!r} is not a dense tensor; save to a .json file")
        yield name, value


def _write_npz(path: Path, values: Mapping[str, Any]) -> None:
    # Not numpy.savez, which takes an output named "file" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in _arrays(values):
            plain = array.astype(str) if array.dtype.kind in "OT" else with_builtin_dtype(array)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, plain, allow_pickle=False)


def _write_safetensors(path: Path, values: Mapping[str, Any]) -> None:
    library = import_extra("safetensors.numpy", extra="safetensors")
    arrays = {name: np.asarray(array, order="C") for name, array in _arrays(values)}
    try:
        data = library.save(arrays)
    except Exception as error:  # its own class, for a type that the format lacks
        raise ortkit.OptionError(f"cannot save as safetensors: {error}; try .npz") from error
    path.write_bytes(data)


def _write_json(path: Path, values: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(_plain(values), allow_nan=False) + "\n", "utf-8")


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN", "Infinity" or "-Infinity", as a string
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return _plain(with_builtin_dtype(value).tolist())
    if isinstance(value, ortkit.SparseTensor):
        entries = value.to_coo()
        return _plain({key: getattr(entries, key) for key in ("shape", "indices", "values")})
    raise ortkit.OptionError(f"JSON cannot hold a value of type {type(value).__name__}")
