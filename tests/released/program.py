"""A user's own code. Stored pickles name this module and what is in it, so neither may move."""

import ortkit

FLOATS = {"inputs": ["float32"], "outputs": ["float32"]}


@ortkit.op("user", **FLOATS)
def Double(x):
    return x * 2


def shift(x, *, by=3.0):
    return x + by


def same_shape(x):
    return x


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def apply(self, x):
        return x * self.factor


class Tagged(ortkit.Session):
    __slots__ = ("slot",)
