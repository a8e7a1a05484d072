"""A ``preprocessor_config.json``, as transformers reads it for a picture."""

import re
from collections.abc import Mapping
from typing import Any

NAME = "preprocessor_config.json"
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""In the order of Pillow's numbers for them."""

_STEPS = {"resize", "center_crop", "rescale", "normalize", "convert_rgb", "flip_channel_order"}
_OF_TRAINING = {"reduce_labels", "convert_annotations"}
_OTHER_STEPS = ("size_divisor", "keep_aspect_ratio", "rescale_offset", "include_top", "max_size")
# What a file leaves unsaid depends on its class.
_BY_SHORTER_SIDE = {"bit", "chineseclip", "clip", "convnext", "mobilenetv1", "mobilenetv2"}
_BY_SHORTER_SIDE |= {"mobilevit"}
_AS_SQUARE = {"beit", "blip", "deit", "segformer", "siglip", "vit"}
_BICUBIC = {"beit", "bit", "blip", "chineseclip", "clip", "deit", "siglip"}
_OWN_GEOMETRY = {"levit", "perceiver", "poolformer"}
_WHOLE_FROM = 384  # ConvNeXt crops nothing at this size or more


def image_fields(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an `ImageSpec`. Raises ValueError for a step that it has no field for."""
    class_name = config.get("image_processor_type") or config.get("feature_extractor_type") or ""
    kind = re.sub("(imageprocessor(fast|pil)?|featureextractor)$", "", class_name.lower())
    steps = {key[3:] for key, value in config.items() if key.startswith("do_") and value}
    unknown = [f"do_{step}" for step in sorted(steps - _STEPS - _OF_TRAINING)]
    unknown += [key for key in _OTHER_STEPS if config.get(key)]
    if unknown or kind in _OWN_GEOMETRY:
        raise ValueError(f"ortkit does not do what {(unknown or [class_name])[0]!r} asks for")
    if not {"size", "image_mean"} & config.keys():
        raise ValueError("it says nothing of pictures")
    fields: dict[str, Any] = {
        "scale": config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
        "resample": FILTERS[config.get("resample", 3 if kind in _BICUBIC else 2)],
        "bgr": "flip_channel_order" in steps,
    }
    if config.get("do_normalize", True):
        fields |= {"mean": config.get("image_mean", 0), "std": config.get("image_std", 1)}
    if config.get("do_center_crop", kind in _BY_SHORTER_SIDE) and "crop_size" in config:
        fields["crop"] = _size(config["crop_size"])
    if config.get("do_resize", True) and "size" in config:
        fields |= _resizing(config["size"], kind, config.get("crop_pct", 0.875))
    return fields


def _resizing(stated: Any, kind: str, share: float) -> dict[str, Any]:
    size = _size(stated)
    if kind == "convnext" and isinstance(size, int):
        whole = size >= _WHOLE_FROM
        return {"resize": (size, size)} if whole else {"resize": int(size / share), "crop": size}
    if not isinstance(stated, int) or kind in _BY_SHORTER_SIDE:
        return {"resize": size}
    if kind and kind not in _AS_SQUARE:
        raise ValueError(f"its size of {size} may be a square's or the shorter side's")
    return {"resize": (size, size)}


def _size(stated: Any) -> Any:
    if not isinstance(stated, dict):
        return stated
    given = {key: value for key, value in stated.items() if value is not None}
    if given.keys() == {"height", "width"}:
        return given["height"], given["width"]
    if given.keys() == {"shortest_edge"}:
        return given["shortest_edge"]
    raise ValueError(f"ortkit does not resize to {given}")
