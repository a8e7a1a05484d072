"""A picture as a tensor."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit._base.wording import import_extra, option, quoted
from ortkit.analysis.inputs import preprocessor
from ortkit.analysis.inputs.companions import beside, settings
from ortkit.analysis.memory import require_room
from ortkit.types import Array
from ortkit.types.elements import matching

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    *(".heic", ".heif"),  # read only with a plugin, but a folder's must not be passed over
)
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_OPTIONAL_FORMATS = ("AVIF", "HEIF")
_CHANNELS = (3, 1, 4)  # likeliest first

Size = int | tuple[int, int]


def _size(name: str, value: Any) -> Size:
    sides = checks.tuple_of(checks.integer(1))(name, value)
    if len(sides) not in (1, 2):
        checks.refuse(name, "one size, or a height and a width", value)
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


@dataclass(frozen=True)
class ImageSpec:
    """How a picture becomes a model's input. It needs the `image` extra.

    The picture is turned upright, resized and then cropped, and transparency shows as white. A
    pixel of 0 to 255 becomes `(pixel * scale - mean) / std`. The channels go first or last, as the
    input declares.

    16 bits are brought to the range 0 to 255, and an animation gives its first frame. Colour
    profiles are ignored, and HEIC is not read. A preprocessor that asks for another step, such as
    padding, is refused. In a folder, files that are not named like pictures are skipped with a
    warning. A table's paths start from its own folder, or from the current one.
    """

    scale: float | None = None
    """What a pixel is multiplied by. None is 1/255 for an input of floats, and 1 for integers."""
    mean: tuple[float, ...] = (0.0,)
    """What is then subtracted: one value, or one for each channel."""
    std: tuple[float, ...] = (1.0,)
    """What the result is divided by: one value, or one for each channel."""
    bgr: bool = False
    """Whether the blue channel comes first."""
    resize: Size | None = None
    """The shorter side, or the height and width. With no `crop` either, it is the input's size."""
    crop: Size | None = None
    """The side, or the height and width, of the middle part to keep. None is the input's size."""
    resample: str | None = None
    """The name of one of Pillow's filters. None is bilinear."""
    preprocessor: str | None = None
    """A ``preprocessor_config.json``, by path or ``hf://`` address, for the fields at their
    defaults. To override its mean and std with 0 and 1, give a value for each channel."""
    column: str | None = None
    """The column that holds the pictures' paths, when they come from a table."""

    def __post_init__(self) -> None:
        checks.fields(
            self,
            scale=checks.optional(checks.finite()),
            mean=checks.tuple_of(checks.finite()),
            std=checks.tuple_of(checks.finite(" other than 0", bool)),
            resize=checks.optional(_size),
            crop=checks.optional(_size),
            resample=checks.optional(checks.one_of(preprocessor.FILTERS)),
            preprocessor=checks.optional(checks.path_text),
            column=checks.optional(lambda _, name: str(name)),
        )


def is_unset(spec: ImageSpec) -> bool:
    """Whether it leaves the pixels to the defaults."""
    return replace(spec, column=None) == ImageSpec()


def warn_of_unused_preprocessor(spec: ImageSpec, neighbours: Iterable[str | None]) -> None:
    """If one lies beside one of these, and the spec says nothing of the pixels' range."""
    values = replace(spec, resize=None, crop=None, resample=None, bgr=False)
    if is_unset(values) and (file := beside(preprocessor.NAME, neighbours)):
        warnings.warn(
            f"{quoted(file)} is not used, so pictures go in without its mean and std. To use it, "
            f"also beside other options, name it with {option('preprocessor')}.",
            stacklevel=3,
        )


def with_preprocessor(spec: ImageSpec, neighbours: Iterable[str | None]) -> ImageSpec:
    """A spec that sets nothing takes the file beside one of these, if there is one."""
    if not is_unset(spec):
        return spec
    return replace(spec, preprocessor=beside(preprocessor.NAME, neighbours))


@dataclass(frozen=True)
class Pictures:
    """An `ImageSpec` fitted to an input. It pickles, and needs no file where it is opened."""

    spec: ImageSpec
    layout: str
    sizes: dict[str, int | None]
    """By the letters of `layout`."""
    real: bool

    @classmethod
    def of(cls, spec: ImageSpec, declared: ortkit.TensorType) -> Self:
        """Raises ValueError if no picture could fit."""
        spec = _configured(spec)
        layout = layout_of(declared)
        shape = [s if isinstance(s, int) else None for s in declared.shape or (1, 3, None, None)]
        sizes = {"C": 1} | dict(zip(layout, shape, strict=True))
        sizes["C"] = channels = sizes["C"] or 3
        if not {len(spec.mean), len(spec.std)} <= {1, channels}:
            raise ValueError(f"mean and std need one value, or one for each of {channels} channels")
        crop = (spec.crop, spec.crop) if isinstance(spec.crop, int) else spec.crop
        final = crop or spec.resize
        for side, size in zip("HW", final if isinstance(final, tuple) else (), strict=False):
            if sizes[side] not in (None, size):
                raise ValueError(f"a picture of {_shown(final)} does not fit {declared}")
            sizes[side] = size
        return cls(spec, layout, sizes, matching(declared.dtype).kind == "float")

    def __str__(self) -> str:
        spec, size = self.spec, (self.sizes["H"] or "any", self.sizes["W"] or "any")
        steps = [f"pictures by {spec.preprocessor}" if spec.preprocessor else "pictures"]
        if spec.resize:
            steps.append(f"resized to {_shown(spec.resize)}")
        if size not in (("any", "any"), spec.resize):
            steps.append(
                f"{'cropped' if spec.resize or spec.crop else 'stretched'} to {_shown(size)}"
            )
        return ", ".join(steps)

    def read(self, path: Path) -> Array:
        """In the input's layout, with a batch of one if it has that axis."""
        spec = self.spec
        # In whole numbers a resize is that of transformers and torchvision, bit for bit.
        exact = not (spec.resize or spec.crop or spec.resample)
        layers = _layers(path, self.sizes["C"] or 3, as_floats=exact)
        planes = np.concatenate([_planes(self._sized(layer)) for layer in layers], dtype=np.float32)
        if spec.bgr:
            planes[:3] = planes[:3][::-1].copy()
        planes *= spec.scale if spec.scale is not None else 1 / 255 if self.real else 1
        planes -= np.array(spec.mean, np.float32)[:, None, None]
        planes /= np.array(spec.std, np.float32)[:, None, None]
        pixels = planes if self.real else np.rint(planes).astype(np.int64)
        if not self.layout.endswith("CHW"):
            pixels = pixels.transpose(1, 2, 0) if "C" in self.layout else pixels[0]
        return pixels[None] if "N" in self.layout else pixels

    def _sized(self, image: Any) -> Any:
        resize, height, width = self.spec.resize, self.sizes["H"], self.sizes["W"]
        if isinstance(resize, int):
            shorter = min(image.size)
            resize = int(resize * image.height / shorter), int(resize * image.width / shorter)
        elif not (resize or self.spec.crop):
            resize = height or image.height, width or image.width
        if resize:
            require_room("The image", 4 * resize[0] * resize[1] * 8)
            number = preprocessor.FILTERS.index(self.spec.resample or "bilinear")
            image = image.resize(resize[::-1], number)
        height, width = height or image.height, width or image.width
        require_room("The image", 4 * height * width * 8)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return image.crop((left, top, left + width, top + height))  # black where it is too small


def read_image(path: Path, declared: ortkit.TensorType, spec: ImageSpec) -> Array:
    """A whole input: a batch of a fixed size is filled with copies."""
    try:
        layout_of(declared)
    except ValueError as error:
        raise ValueError(f"{error}; use {option('shapes')}") from None
    pictures = Pictures.of(spec, declared)
    pixels, copies = pictures.read(path), pictures.sizes.get("N") or 1
    require_room("The image", copies * pixels.nbytes)
    return np.repeat(pixels, copies, axis=0)


def layout_of(declared: ortkit.TensorType) -> str:
    """The axes by their letters, as in NCHW. Raises ValueError if they are unclear."""
    dims = declared.shape or (1, 3, None, None)
    shape = [size if isinstance(size, int) else None for size in dims]
    if len(shape) == 2:
        return "HW"
    if len(shape) in (3, 4):
        batch = "N" * (len(shape) - 3)
        for channels in _CHANNELS:
            if channels in (shape[-3], shape[-1]):
                return batch + ("CHW" if shape[-3] == channels else "HWC")
        if shape[-3] is None and (not batch or shape[-1]):
            return "NCHW" if batch else "NHW"
        for axis, layout in ((-3, "CHW"), (-1, "HWC")):  # optimum leaves every size free
            if "channel" in str(dims[axis]).lower():
                return batch + layout
    raise ValueError(f"cannot tell where an image's 1, 3 or 4 channels go in {declared}")


def _configured(spec: ImageSpec) -> ImageSpec:
    if spec.preprocessor is None:
        return spec
    own = {f.name: value for f in fields(spec) if (value := getattr(spec, f.name)) != f.default}
    try:
        with settings(spec.preprocessor) as config:
            return ImageSpec(**preprocessor.image_fields(config) | own)
    except (ortkit.InputError, ortkit.OptionError) as error:
        flags = ", ".join(map(option, ("resize", "crop", "mean")))
        error.add_note(f"In place of {spec.preprocessor}, {flags} and {option('std')} will do.")
        raise


def _shown(size: Any) -> str:
    return "x".join(map(str, size)) if isinstance(size, tuple) else str(size)


def _planes(image: Any) -> Array:
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _layers(path: Path, channels: int, *, as_floats: bool) -> list[Any]:
    """Images whose bands, one after another, are the channels. Values go from 0 to 255."""
    pillow = import_extra("PIL.Image", extra="image", purpose="An image")
    image = _upright(pillow, path)
    if image.mode == "F" or image.mode.startswith("I"):  # convert() would clip these at 255
        grey = np.asarray(image, np.float32)
        if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
            raise ValueError("its 32-bit pixels have no set range; save them as .npy")
        planes = [grey / 257] * min(channels, 3) + [np.full_like(grey, 255)] * (channels == 4)
        return [pillow.fromarray(plane) for plane in planes]
    if channels < 4 and ({"A", "a"} & set(image.getbands()) or "transparency" in image.info):
        # What is transparent shows as white, not as the colour hidden there.
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    if image.mode != (mode := {1: "L", 3: "RGB", 4: "RGBA"}[channels]):
        image = image.convert(mode)
    if as_floats:
        return [band.convert("F") for band in image.split()]
    return list(image.split()) if channels == 4 else [image]  # Pillow would weigh colours by alpha


def _upright(pillow: Any, path: Path) -> Any:
    pillow.init()
    formats = [*_FORMATS, *(name for name in _OPTIONAL_FORMATS if name in pillow.OPEN)]
    with open(path, "rb") as file:
        try:
            image = pillow.open(file, formats=formats)
        except pillow.UnidentifiedImageError:
            raise ValueError(f"it is not a picture in one of {', '.join(formats)}") from None
        image.load()
        import_extra("PIL.ImageOps", extra="image").exif_transpose(image, in_place=True)
    return image
