"""Sound as a tensor, and a tensor as a WAV file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit._base.wording import import_extra
from ortkit.analysis.inputs import preprocessor
from ortkit.analysis.inputs.companions import beside, settings
from ortkit.analysis.memory import require_room
from ortkit.types import Array
from ortkit.types.elements import matching

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
RATE_NAME = re.compile("sr|sampl(e|ing)_?rate", re.IGNORECASE)
"""Of an input or of a key in the metadata."""

_MOST_CHANNELS = 8
_CUT_SHORT = re.compile(r"^data *: (\d+) \(should be \d+\)", re.MULTILINE)
_UNKNOWN_LENGTH = 0x7FFF0000  # a program that writes to a pipe claims this many bytes, or more


@dataclass(frozen=True)
class SoundSpec:
    """How sound becomes a model's samples. It needs the `sound` extra."""

    rate: int | None = None
    """Samples in a second. A file of another rate is refused. None is what the model states."""
    preprocessor: str | None = None
    """A ``preprocessor_config.json``, by path or ``hf://`` address. None is the model's own."""
    column: str | None = None
    """In a table: the column of the files' paths."""

    def __post_init__(self) -> None:
        checks.fields(
            self,
            rate=checks.optional(checks.integer(1, 2**31 - 1)),
            preprocessor=checks.optional(checks.path_text),
            column=checks.optional(lambda _, name: str(name)),
        )


@dataclass(frozen=True)
class Sounds:
    """A `SoundSpec` fitted to an input. It pickles, and needs no file where it is opened."""

    rate: int | None
    authority: str
    """What sets the rate, for a message."""
    standardized: bool
    layout: str
    """Of the letters N, C and T, for the batch, the channels and time."""
    sizes: dict[str, int | None]
    dtype: np.dtype[Any]

    @classmethod
    def of(
        cls,
        spec: SoundSpec,
        declared: ortkit.TensorType,
        metadata: Mapping[str, str],
        neighbours: Iterable[str | None],
    ) -> Self:
        """Raises ValueError if no sound could fit."""
        layout = layout_of(declared)
        shape = [size if isinstance(size, int) else None for size in declared.shape or (1, None)]
        rate, standardized = spec.rate or stated_rate(metadata), False
        if address := spec.preprocessor or beside(preprocessor.NAME, neighbours):
            with settings(address) as config:
                rate = rate or int(config.get("sampling_rate", 0)) or None
                standardized = bool(config.get("do_normalize"))
        sizes = dict(zip(layout, shape, strict=True))
        return cls(rate, "the model takes", standardized, layout, sizes, declared.dtype)

    def __str__(self) -> str:
        rate = f"{self.rate:,} Hz" if self.rate else "each file's own rate"
        return f"sound at {rate}" + ", to a mean of 0 and a variance of 1" * self.standardized

    def read(self, path: Path) -> Array:
        """In the input's layout, with a batch of one if it has that axis."""
        samples, rate = _samples(path)
        if self.rate not in (None, rate):
            raise ValueError(
                f"it has {rate:,} samples a second, and {self.authority} {self.rate:,}; "
                f"resample it, as with ffmpeg -ar {self.rate}"
            )
        channels, length = self.sizes.get("C") or 1, self.sizes["T"] or len(samples)
        if channels == 1:
            samples = samples.mean(axis=1, keepdims=True)
        elif samples.shape[1] not in (1, channels):
            raise ValueError(f"it has {samples.shape[1]} channels, and the model takes {channels}")
        if len(samples) > length:
            raise ValueError(f"it has {len(samples):,} samples, and the model takes {length:,}")
        if self.standardized:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        require_room("The sound", length * channels * 8)
        whole = np.zeros((length, channels), np.float32)
        whole[: len(samples)] = samples
        if self.dtype == np.int16:
            whole = np.rint(whole * 2**15).clip(-(2**15), 2**15 - 1)
        axes = whole.T if "CT" in self.layout else whole if "C" in self.layout else whole[:, 0]
        return np.ascontiguousarray(axes[None] if "N" in self.layout else axes, self.dtype)


def stated_rate(metadata: Mapping[str, str]) -> int | None:
    """In a model's own metadata."""
    stated = (value for key, value in metadata.items() if RATE_NAME.fullmatch(key))
    return next((int(value) for value in stated if value.isdecimal()), None)


def layout_of(declared: ortkit.TensorType) -> str:
    """Raises ValueError for an input that takes no waveform."""
    shape = (1, None) if declared.shape is None else declared.shape
    if matching(declared.dtype).kind == "float" or declared.dtype == np.int16:
        if len(shape) in (1, 2):
            return "NT"[-len(shape) :]
        for axis, layout in ((1, "NCT"), (2, "NTC")) if len(shape) == 3 else ():
            size = shape[axis]
            if size <= _MOST_CHANNELS if isinstance(size, int) else "channel" in str(size).lower():
                return layout
    raise ValueError(f"{declared} is no waveform, and ortkit computes no spectrogram")


def rate_of(path: Path) -> int:
    """The samples in a second of a file."""
    with open(path, "rb") as file, _opened(file) as sound:
        return int(sound.samplerate)


def write_wav(path: Path, value: Array, rate: int) -> None:
    """Floats stay floats, so that nothing is clipped or rounded."""
    samples = np.atleast_1d(np.squeeze(value))
    if samples.ndim == 2 and len(samples) < samples.shape[1]:
        samples = samples.T
    subtype = "PCM_16" if samples.dtype == np.int16 else "FLOAT"
    plain = samples if samples.dtype == np.int16 else samples.astype(np.float32)
    with open(path, "wb") as file:
        library().write(file, plain, rate, subtype, format="WAV")


def is_waveform(value: Any) -> bool:
    """Whether `write_wav` takes it."""
    if not isinstance(value, np.ndarray) or value.size < 2:
        return False
    sizes = sorted(np.squeeze(value).shape)
    fits = len(sizes) == 1 or (len(sizes) == 2 and sizes[0] <= _MOST_CHANNELS < sizes[1])
    return fits and (matching(value.dtype).kind == "float" or value.dtype == np.int16)


def library() -> ModuleType:
    """soundfile, which reads every form of WAV."""
    return import_extra("soundfile", extra="sound", purpose="Sound")


def _opened(file: Any) -> Any:
    soundfile = library()
    try:
        return soundfile.SoundFile(file.fileno(), closefd=False)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it cannot be read as sound ({error.error_string.rstrip('.')})") from None


def _samples(path: Path) -> tuple[Array, int]:
    """From -1 to 1, with a column for each channel; and the rate."""
    with open(path, "rb") as file, _opened(file) as sound:
        # The library reads what is there, and only logs what is missing.
        claimed = _CUT_SHORT.search(sound.extra_info)
        if claimed and int(claimed[1]) < _UNKNOWN_LENGTH:
            raise ValueError("it is cut short")
        require_room("The sound", sound.frames * sound.channels * 8)
        samples = sound.read(sound.frames, "float32", always_2d=True)
        if not len(samples):
            raise ValueError("it has no samples")
        return samples, sound.samplerate
