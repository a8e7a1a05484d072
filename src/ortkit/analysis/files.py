"""Values and labels in files. Nothing is ever unpickled."""

import json
import math
import os
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit._base import checks
from ortkit._base.destinations import check_destinations, replacing
from ortkit._base.files import PathLike
from ortkit._base.text import parse_json, read_text
from ortkit._base.wording import import_extra, listing, quoted
from ortkit.analysis import sound_files
from ortkit.analysis.memory import require_room
from ortkit.analysis.summary import with_builtin_dtype
from ortkit.types.elements import element_of, matching

ARCHIVES = (".npz", ".safetensors", ".json")
_SAVED = (*ARCHIVES, ".wav")

_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Name the file in whatever its reader raises: each library has exceptions of its own."""
    name = checks.path_text("path", path)
    try:
        yield Path(name)
    except ortkit.Error:
        raise
    except Exception as error:
        cause = str(getattr(error, "strerror", None) or error).removesuffix(".")
        raise ortkit.InputError(f"Cannot read {quoted(name)}: {cause}.") from error


def load_array(path: PathLike) -> NDArray[Any]:
    """Read a ``.npy`` file."""
    with reading(path), open(path, "rb") as file:
        return _read_npy(file)


def load_values(
    path: PathLike, types: Mapping[str, ortkit.ValueType] | None = None, *, role: str = "input"
) -> dict[str, Any]:
    """Values by name, from npz, safetensors, JSON or an ONNX test-data folder.

    A folder needs the `types` of the session's inputs, or of its outputs with ``role="output"``.
    From JSON, tensors come as lists unless `types` declares them. If `types` has one name, a npy
    file will do.
    """
    types = checks.mapping_of(lambda _, each: each)("types", types or None)
    with reading(path) as file:
        if file.is_dir():
            return _read_test_data(file, types, checks.one_of(("input", "output"))("role", role))
        suffix = file.suffix.lower()
        if suffix == ".npy" and len(types) == 1:
            return dict.fromkeys(types, load_array(file))
        if suffix == ".npy" and types:
            raise ValueError(f"it does not say which of {listing(types)} its array is")
        if suffix == ".npz":
            return _read_npz(file)
        if suffix == ".safetensors":
            return _read_safetensors(file)
        values = parse_json(read_text(file)) if suffix == ".json" else None
        if not isinstance(values, dict):
            file.stat()
            raise ValueError("expected npz, safetensors, a JSON object or a test-data folder")
        return {name: from_json(value, types.get(name)) for name, value in values.items()}


def read_lines(path: Path) -> list[str]:
    """Without the empty lines at the end."""
    text = read_text(path).rstrip("\n")
    return text.split("\n") if text else []


def from_json(value: Any, declared: ortkit.ValueType | None) -> Any:
    """JSON has no arrays of a type, integer keys, NaN or difference between 1 and 1.0."""
    if isinstance(declared, ortkit.OptionalType) and value is not None:
        return from_json(value, declared.element)
    if isinstance(declared, ortkit.SequenceType) and isinstance(value, list):
        return [from_json(item, declared.element) for item in value]
    if isinstance(declared, ortkit.MapType) and isinstance(value, dict):
        key = str if declared.key.kind == "O" else int
        return {key(name): from_json(item, declared.value).item() for name, item in value.items()}
    if not isinstance(declared, ortkit.TensorType):
        return value
    items = np.array(value, object)
    if any(isinstance(item, list) for item in items.flat):
        raise ValueError("its rows differ in length")
    if declared.dtype.kind == "O":
        return items
    real = matching(declared.dtype).kind == "float"
    numbers = [_number(item, real) for item in items.flat]
    exact = all(type(number) is int for number in numbers) and declared.dtype == np.uint64
    return np.array(numbers, np.uint64 if exact else None).reshape(items.shape)


def _number(item: Any, real: bool) -> Any:
    if item in ("NaN", "Infinity", "-Infinity"):
        return float(item)
    if not isinstance(item, int | float):
        raise ValueError(f"expected a number, got {json.dumps(item)[:40]}")
    return int(item) if not real and isinstance(item, float) and item.is_integer() else item


def read_proto_value(path: Path, declared: ortkit.ValueType | None) -> Any:
    """A TensorProto, or the message that the ONNX tests use for the declared type."""
    onnx = import_extra("onnx", extra="onnx", purpose="A .pb file")
    data, helper = path.read_bytes(), onnx.numpy_helper
    if isinstance(declared, ortkit.SequenceType):
        return helper.to_list(onnx.SequenceProto.FromString(data))
    if isinstance(declared, ortkit.OptionalType):
        return helper.to_optional(onnx.OptionalProto.FromString(data))
    if isinstance(declared, ortkit.MapType):
        return helper.to_dict(onnx.MapProto.FromString(data))
    tensor = onnx.TensorProto.FromString(data)
    if not tensor.data_type:
        raise ValueError("it is not a TensorProto")
    return helper.to_array(tensor, os.fspath(path.parent))


def _read_test_data(folder: Path, types: Mapping[str, Any], role: str) -> dict[str, Any]:
    if (folder / "test_data_set_0").is_dir():
        folder /= "test_data_set_0"
    files = {int(file.stem.rpartition("_")[2]): file for file in folder.glob(f"{role}_[0-9]*.pb")}
    if not files or max(files) >= len(types):
        raise ValueError(f"it has {len(files)} {role}_N.pb files, for {len(types)} {role}s")
    onnx = import_extra("onnx", extra="onnx", purpose="A test-data folder")
    names, values = list(types), {}
    for position, file in sorted(files.items()):
        with reading(file):
            name = names[position]
            if isinstance(types[name], ortkit.TensorType):  # its own name wins over its position
                stated = onnx.TensorProto.FromString(file.read_bytes()).name
                name = stated if stated in types else name
            if name in values:
                raise ValueError(f"it is a second value for {name!r}")
            values[name] = read_proto_value(file, types[name])
    return values


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the type. The values come next."""
    npy = np.lib.format
    if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        raise ValueError("it is not a .npy file, such as numpy.save writes")
    first_version = file.read(2) == b"\1\0"
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)


def _read_npy(file: IO[bytes]) -> NDArray[Any]:
    shape, _, dtype = npy_header(file)
    require_room(f"An array of shape {list(shape)}", math.prod(shape) * dtype.itemsize)
    file.seek(0)
    array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    return array


def _read_npz(path: Path) -> dict[str, Any]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        require_room(f"The arrays of {path.name!r}", sum(m.file_size for m in archive.infolist()))
        for member in archive.namelist():
            with archive.open(member) as file:
                arrays[member.removesuffix(".npy")] = _read_npy(file)
    return arrays


def _read_safetensors(path: Path) -> dict[str, Any]:
    library = import_extra("safetensors", extra="safetensors", purpose="A .safetensors file")
    require_room(f"The arrays of {path.name!r}", 2 * path.stat().st_size)
    arrays = {}
    for name, entry in library.deserialize(path.read_bytes()):  # its numpy reader lacks bfloat16
        dtype = safetensors_dtype(name, entry["dtype"])
        arrays[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return arrays


def safetensors_dtype(name: str, code: str) -> np.dtype[Any]:
    if code not in _SAFETENSORS_TYPES:
        raise ValueError(f"{name!r} has the unsupported type {code}")
    return element_of(_SAFETENSORS_TYPES[code]).dtype


def load_labels(path: PathLike) -> list[str]:
    """Read the names of classes: one to a line; or from JSON, as a list, an object by index, or a
    configuration with `id2label`."""
    with reading(path) as file:
        if file.suffix.lower() == ".json":
            labels = _labels_in(parse_json(read_text(file)))
        else:
            labels = [line.strip() for line in read_lines(file)]
        if not labels:
            raise ValueError("it has no labels")
        return labels


def _labels_in(found: Any) -> list[str]:
    if isinstance(found, dict):
        found = found.get("id2label", found)
        if set(found) != set(map(str, range(len(found)))):
            raise ValueError("the keys must be the indices 0, 1, 2 and so on")
        found = [found[str(index)] for index in range(len(found))]
    if not isinstance(found, list):
        raise ValueError("expected a list of labels, or an object of them by index")
    return [" ".join(map(str, each)) if isinstance(each, list) else str(each) for each in found]


def check_savable(path: PathLike, reading: Iterable[PathLike] = ()) -> None:
    """Refuse, before a long run, what could not be saved after it."""
    target = Path(checks.path_text("path", path))
    if target.suffix.lower() not in _SAVED:
        raise ortkit.OptionError(f"The name {target.name!r} must end in one of {listing(_SAVED)}.")
    check_destinations(target, reading=reading)
    if target.suffix.lower() == ".safetensors":
        import_extra("safetensors", extra="safetensors", purpose="A .safetensors file")
    if target.suffix.lower() == ".wav":
        sound_files.library()


def save_values(path: PathLike, values: Mapping[str, Any], *, rate: int | None = None) -> None:
    """Write npz, safetensors, JSON or WAV, by the suffix. Only JSON holds sequences and maps.

    WAV holds the longest waveform among the values, at `rate` samples in a second.
    """
    check_savable(path)
    if not isinstance(values, Mapping):
        checks.refuse("values", "a dictionary", values)
    write: dict[str, Callable[[Path, Mapping[str, Any]], None]]
    write = {".npz": _write_npz, ".safetensors": _write_safetensors, ".json": _write_json}
    write[".wav"] = lambda file, values: _write_wav(file, values, rate)
    with replacing(path) as scratch:
        write[scratch.suffix.lower()](scratch, values)


def _arrays(values: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in values.items():
        if not isinstance(value, np.ndarray):
            raise ortkit.OptionError(f"The value {name!r} is not a dense tensor. Save it as .json.")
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
        raise ortkit.OptionError(f"Cannot save as safetensors ({error}). Try .npz.") from error
    path.write_bytes(data)


def _write_wav(path: Path, values: Mapping[str, Any], rate: int | None) -> None:
    waveforms = {name: each for name, each in values.items() if sound_files.is_waveform(each)}
    if not waveforms:
        raise ortkit.OptionError(f"None of {listing(values)} is one waveform. Try .npz.")
    name = max(waveforms, key=lambda name: waveforms[name].size)
    sound_files.write_wav(path, waveforms[name], checks.integer(1, 2**31 - 1)("rate", rate))
    if len(waveforms) > 1:
        warnings.warn(f"Of {listing(waveforms)}, the WAV file holds only {name!r}.", stacklevel=2)


def _write_json(path: Path, values: Mapping[str, Any]) -> None:
    def scalar(value: Any) -> Any:
        if not isinstance(value, str | int | float | None):
            raise ortkit.OptionError(f"JSON cannot hold a value of type {type(value).__name__}.")
        return value

    path.write_text(json.dumps(to_json(values, scalar), allow_nan=False) + "\n", "utf-8")


def to_json(value: Any, scalar: Callable[[Any], Any]) -> Any:
    """Reduce a value to what every JSON parser accepts. `scalar` gets whatever has no parts."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN", "Infinity" or "-Infinity", as a string
    if isinstance(value, list | tuple):
        return [to_json(item, scalar) for item in value]
    if isinstance(value, Mapping):
        return {scalar(key): to_json(item, scalar) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return to_json(with_builtin_dtype(np.asarray(value)).tolist(), scalar)
    if isinstance(value, ortkit.SparseTensor):
        coo = value.to_coo()
        return to_json({key: getattr(coo, key) for key in ("shape", "indices", "values")}, scalar)
    return scalar(value)
