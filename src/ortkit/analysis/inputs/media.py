"""Which files are pictures or sound, and which input of a model takes them."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import ortkit
from ortkit._base.wording import listing
from ortkit.analysis.inputs import images, sounds

SUFFIXES = {"image": images.SUFFIXES, "sound": sounds.SUFFIXES}
NOUNS = {"image": "pictures", "sound": "sound"}
_LAYOUTS = {"image": images.layout_of, "sound": sounds.layout_of}


def kind_of(file: str) -> str | None:
    """By its name: "image" or "sound"."""
    name = file.lower()
    return next((kind for kind, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def suited(kind: str, inputs: Mapping[str, ortkit.ValueType]) -> list[str]:
    """The inputs that are declared as little but a picture, or a waveform, would be."""
    found = []
    for name, declared in inputs.items():
        if isinstance(declared, ortkit.TensorType) and declared.shape:
            with suppress(ValueError):
                sizes = dict(zip(_LAYOUTS[kind](declared), declared.shape, strict=True))
                if len(sizes) > 2 if kind == "image" else not isinstance(sizes["T"], int):
                    found.append(name)
    return found


def input_for(
    kind: str, inputs: Mapping[str, ortkit.ValueType], taken: Collection[str], advice: str
) -> tuple[str, ortkit.TensorType]:
    """The one that suits, or the only one left. `advice` ends the message if there is none."""
    free = {
        name: declared
        for name, declared in inputs.items()
        if name not in taken and isinstance(declared, ortkit.TensorType)
    }
    if len(names := suited(kind, free) or list(free)) != 1:
        declared = listing(f"{name}: {free[name]}" for name in names)
        raise ortkit.OptionError(
            f"It is unclear which input takes the {NOUNS[kind]}, if any: {declared}. {advice}"
        )
    return names[0], free[names[0]]
