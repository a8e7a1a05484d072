"""Reading files of sound, and writing WAV."""

import re
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ortkit._base.wording import import_extra
from ortkit.analysis.memory import require_room
from ortkit.types import Array
from ortkit.types.elements import matching

MOST_CHANNELS = 8

_CUT_SHORT = re.compile(r"^data *: (\d+) \(should be \d+\)", re.MULTILINE)
_UNKNOWN_LENGTH = 0x7FFF0000  # a program that writes to a pipe claims this many bytes, or more


def library() -> ModuleType:
    """soundfile, which reads every form of WAV."""
    return import_extra("soundfile", extra="sound", purpose="Sound")


def read_sound(path: Path) -> tuple[Array, int]:
    """The samples, from -1 to 1 with a column for each channel, and their rate."""
    with _opened(path) as sound:
        # The library reads what is there, and only logs what is missing.
        claimed = _CUT_SHORT.search(sound.extra_info)
        if claimed and int(claimed[1]) < _UNKNOWN_LENGTH:
            raise ValueError("it is cut short")
        require_room("The sound", sound.frames * sound.channels * 8)
        samples = sound.read(sound.frames, "float32", always_2d=True)
        if not len(samples):
            raise ValueError("it has no samples")
        return samples, sound.samplerate


def rate_of(path: Path) -> int:
    """The samples in a second of a file."""
    with _opened(path) as sound:
        return int(sound.samplerate)


def is_sample_type(dtype: np.dtype[Any]) -> bool:
    return matching(dtype).kind == "float" or dtype == np.int16


def is_waveform(value: Any) -> bool:
    """Whether it is one sound, in a few channels at most."""
    if not isinstance(value, np.ndarray) or not is_sample_type(value.dtype):
        return False
    *channels, length = sorted(np.squeeze(value).shape) or [1]
    return length > MOST_CHANNELS and len(channels) < 2 and sum(channels) <= MOST_CHANNELS


def write_wav(path: Path, waveform: Array, rate: int) -> None:
    """In 16 bits, which every program reads."""
    samples = np.squeeze(waveform)
    samples = samples.T if len(samples) <= MOST_CHANNELS else samples
    if samples.dtype != np.int16:
        samples = samples.astype(np.float32)
        if beyond := np.count_nonzero(~(np.abs(samples) <= 1)):
            message = f"{beyond:,} samples are not between -1 and 1, and were clipped."
            warnings.warn(f"{message} An npz file would keep them.", stacklevel=2)
        samples = as_int16(np.nan_to_num(samples))
    library().write(path, np.ascontiguousarray(samples), rate, "PCM_16", format="WAV")


def as_int16(samples: Array) -> Array:
    """Of floats from -1 to 1."""
    return np.asarray(np.rint(samples.clip(-1, 1 - 2**-15) * 2**15), np.int16)


def _opened(path: Path) -> Any:
    soundfile = library()
    open(path, "rb").close()  # the library would say no more than "System error"
    try:
        return soundfile.SoundFile(path)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it cannot be read as sound ({error.error_string.rstrip('.')})") from None
