"""Sound as a tensor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit.analysis.inputs import preprocessor
from ortkit.analysis.inputs.companions import address_of, beside, settings
from ortkit.analysis.memory import require_room
from ortkit.analysis.sound_files import MOST_CHANNELS, as_int16, is_sample_type, rate_of, read_sound
from ortkit.types import Array

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
RATE_NAME = re.compile("sr|sampl(e|ing)_?rate", re.IGNORECASE)
"""Of an input or of a key in the metadata."""


@dataclass(frozen=True)
class SoundSpec:
    """How sound becomes a model's samples. It needs the `sound` extra.

    Samples go from -1 to 1, channels are averaged for a model that takes one, and a short sound is
    filled with silence if the model fixes its length. The model states its rate as `sample_rate` in
    its metadata, or in its preprocessor, whose `do_normalize` applies too. If nothing does, there
    is a warning, and a folder's files must have the rate of the first. In a single run, an input
    such as `sr` gets the file's rate.
    """

    rate: int | None = None
    """Samples in a second. A file of another rate is refused. None is what the model states."""
    preprocessor: str | None = None
    """A ``preprocessor_config.json``, by path or ``hf://`` address. None is the model's own."""
    column: str | None = None
    """The column that holds the files' paths, when they come from a table."""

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
        neighbours: Sequence[str | None],
    ) -> Self:
        """Raises ValueError if no sound could fit."""
        layout = layout_of(declared)
        shape = [size if isinstance(size, int) else None for size in declared.shape or (1, None)]
        rate, standardized = stated(spec, metadata, neighbours)
        sizes = dict(zip(layout, shape, strict=True))
        return cls(rate, "the model takes", standardized, layout, sizes, declared.dtype)

    def __str__(self) -> str:
        rate = f"{self.rate:,} Hz" if self.rate else "each file's own rate"
        return f"sound at {rate}" + ", to a mean of 0 and a variance of 1" * self.standardized

    def read(self, path: Path) -> Array:
        """In the input's layout, with a batch of one if it has that axis."""
        samples, rate = read_sound(path)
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
            whole = as_int16(whole)
        axes = whole.T if "CT" in self.layout else whole if "C" in self.layout else whole[:, 0]
        return np.ascontiguousarray(axes[None] if "N" in self.layout else axes, self.dtype)


def feed(
    session: ortkit.Session,
    name: str,
    declared: ortkit.TensorType,
    path: Path,
    spec: SoundSpec,
    given: Mapping[str, Any],
) -> dict[str, Any]:
    """A whole input. One for the rate states it if it is `given`, and otherwise gets the file's."""
    sounds = Sounds.of(spec, declared, session.metadata.custom, [address_of(session)])
    values = {}
    for other, type_ in session.inputs.items():
        if RATE_NAME.fullmatch(other) and isinstance(type_, ortkit.TensorType):
            if other not in given:
                values[other] = np.full([1] * len(type_.shape or ()), rate_of(path), type_.dtype)
            elif np.size(given[other]) == 1:
                rate = int(np.asarray(given[other]).item())
                sounds = replace(sounds, rate=rate, authority=f"the input {other!r} says")
    return values | {name: np.repeat(sounds.read(path), sounds.sizes.get("N") or 1, axis=0)}


def stated(
    spec: SoundSpec, metadata: Mapping[str, str], neighbours: Sequence[str | None]
) -> tuple[int | None, bool]:
    """A model's rate, and whether it wants each sound at a mean of 0 and a variance of 1."""
    own = (
        int(text) for key, text in metadata.items() if RATE_NAME.fullmatch(key) and text.isdecimal()
    )
    rate = spec.rate or next(own, None)
    if address := spec.preprocessor or beside(preprocessor.NAME, neighbours):
        with settings(address) as config:
            return rate or int(config.get("sampling_rate", 0)) or None, bool(
                config.get("do_normalize")
            )
    return rate, False


def layout_of(declared: ortkit.TensorType) -> str:
    """Raises ValueError for an input that takes no waveform."""
    shape = (1, None) if declared.shape is None else declared.shape
    if is_sample_type(declared.dtype):
        if len(shape) in (1, 2):
            return "NT"[-len(shape) :]
        for axis, layout in ((1, "NCT"), (2, "NTC")) if len(shape) == 3 else ():
            size = shape[axis]
            if size <= MOST_CHANNELS if isinstance(size, int) else "channel" in str(size).lower():
                return layout
    raise ValueError(f"{declared} is no waveform, and ortkit computes no spectrogram")
