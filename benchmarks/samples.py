"""Real inputs that need no download: Python's language reference, and photographs in packages."""

import random
import re
from importlib import resources
from importlib.resources.abc import Traversable
from pydoc_data.topics import topics

import numpy as np

_PHOTOGRAPHS = {
    "skimage.data": "astronaut.png chelsea.png coffee.png rocket.jpg motorcycle_left.png "
    "clock_motion.png camera.png coins.png",
    "sklearn.datasets.images": "china.jpg flower.jpg",
}
_MEAN, _DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def sentences() -> list[str]:
    """Each once, in a fixed random order."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][\w ,;()\"'-]{40,240}\.(?= )", text)))
    random.Random(0).shuffle(found)
    return found


def photographs() -> list[Traversable]:
    return [resources.files(p) / n for p, names in _PHOTOGRAPHS.items() for n in names.split()]


def pictures(count: int, seed: int) -> list[np.ndarray]:
    """Random square crops, each as a batch of one for a model that was trained on ImageNet."""
    from PIL import Image

    images = [Image.open(file).convert("RGB") for file in photographs()]
    chance = random.Random(seed)
    crops = []
    for number in range(count):
        whole = images[number % len(images)]
        side = int(min(whole.size) * chance.uniform(0.6, 1))
        left, top = (chance.randint(0, size - side) for size in whole.size)
        crop = np.float32(whole.resize((224, 224), box=(left, top, left + side, top + side)))
        crop = crop[:, :: chance.choice([1, -1])]
        crops.append(((crop / 255 - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None].copy())
    return crops
