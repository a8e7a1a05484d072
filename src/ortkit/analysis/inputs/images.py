"""A picture as a tensor."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit._base import checks
from ortkit._base.wording import import_extra, option
from ortkit.analysis.memory import require_room
from ortkit.types.elements import matching

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_CHANNELS = (3, 1, 4)  # likeliest first


@dataclass(frozen=True)
class ImageSpec:
    """A pixel of 0 to 255 becomes ``(pixel * scale - mean) / std``."""

    scale: float | None = None
    """None is 1/255 for an input of floats, and 1 for one of integers."""
    mean: tuple[float, ...] = (0.0,)
    """One value, or one for each channel."""
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    def __post_init__(self) -> None:
        vars(self).update(
            scale=checks.optional(checks.finite())("scale", self.scale),
            mean=checks.tuple_of(checks.finite())("mean", self.mean),
            std=checks.tuple_of(checks.finite(" other than 0", bool))("std", self.std),
        )


def read_image(path: Path, declared: ortkit.TensorType, spec: ImageSpec) -> NDArray[Any]:
    """Upright, stretched to the declared height and width, and in the declared layout."""
    shape = [s if isinstance(s, int) else None for s in declared.shape or (1, 3, None, None)]
    layout = _layout(shape, declared)
    sizes = dict(zip(layout, shape, strict=True))
    planes = _planes(path, sizes.get("C", 1) or 3)
    height, width = sizes["H"] or planes[0].height, sizes["W"] or planes[0].width
    batch = sizes.get("N") or 1
    require_room("The image", batch * len(planes) * height * width * 8)
    bilinear = import_extra("PIL.Image", extra="image").Resampling.BILINEAR
    if spec.bgr:
        planes[:3] = planes[:3][::-1]
    pixels = np.stack([np.asarray(plane.resize((width, height), bilinear)) for plane in planes], -1)
    pixels = _normalised(pixels, spec, matching(declared.dtype).kind == "float")
    if layout.endswith("CHW"):
        pixels = pixels.transpose(2, 0, 1)
    elif "C" not in layout:
        pixels = pixels[..., 0]
    return np.stack([pixels] * batch) if "N" in layout else pixels


def _layout(shape: list[int | None], declared: ortkit.TensorType) -> str:
    if len(shape) == 2:
        return "HW"
    if len(shape) in (3, 4):
        batch = "N" * (len(shape) - 3)
        for channels in _CHANNELS:
            if channels in (shape[-3], shape[-1]):
                return batch + ("CHW" if shape[-3] == channels else "HWC")
        if shape[-3] is None and (not batch or shape[-1]):
            return "NCHW" if batch else "NHW"
    raise ValueError(
        f"cannot tell where an image's 1, 3 or 4 channels go in {declared}; use {option('shapes')}"
    )


def _planes(path: Path, channels: int) -> list[Any]:
    """Each channel as floats from 0 to 255."""
    pillow = import_extra("PIL.Image", extra="image", purpose="An image")
    upright = import_extra("PIL.ImageOps", extra="image").exif_transpose
    with pillow.open(path, formats=_FORMATS) as opened:
        image = upright(opened)
    if image.mode == "F" or image.mode.startswith("I"):  # convert() would clip these at 255
        grey = np.asarray(image, np.float32)
        if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
            raise ValueError("its 32-bit pixels have no set range; save them as .npy")
        planes = [grey / 257] * min(channels, 3) + [np.full_like(grey, 255)] * (channels == 4)
        return [pillow.fromarray(plane) for plane in planes]
    image = image.convert("RGBA")
    if channels < 4:  # what is transparent shows as white, not as the colour hidden there
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image).convert("RGB" if channels == 3 else "L")
    return [plane.convert("F") for plane in image.split()]


def _normalised(pixels: NDArray[Any], spec: ImageSpec, real: bool) -> NDArray[Any]:
    channels = pixels.shape[-1]
    if not {len(spec.mean), len(spec.std)} <= {1, channels}:
        raise ValueError(f"mean and std need one value, or one for each of {channels} channels")
    scale = spec.scale if spec.scale is not None else 1 / 255 if real else 1
    mean, std = np.array(spec.mean, np.float32), np.array(spec.std, np.float32)
    result: NDArray[Any] = (pixels * scale - mean) / std
    return result if real else np.rint(result).astype(np.int64)
