"""Made-up inputs follow dimensions whose names are arithmetic on others."""

import numpy as np
import pytest
from support import models

import ortkit
from ortkit import analysis

PAST, NEW = "past_sequence_length", "sequence_length"


def shapes(dimensions, given=None, **options):
    """The size that each one-dimensional input gets."""
    ports = [models.tensor(name, shape=[1, size]) for name, size in dimensions.items()]
    with ortkit.Session(models.build([], ports, ports), **options) as session:
        values = {name: np.ones((1, size), "f") for name, size in (given or {}).items()}
        return [each.shape[1] for each in analysis.complete_inputs(session, values).values.values()]


@pytest.mark.parametrize("total", [f"{PAST} + {NEW}", f"{PAST} + 1", "total_sequence_length"])
def test_a_decoder(total):
    decoder = {"ids": NEW, "cache": PAST, "mask": total}
    assert shapes(decoder) == [1, 1, 2]
    assert shapes(decoder, {"ids": 4}) == [4, 1, 5]
    assert shapes(decoder, {"ids": 4, "mask": 10}) == [4, 6, 10]
    assert shapes(decoder, {"ids": 4, "mask": 4}) == [4, 0, 4]
    assert shapes(decoder, {"mask": 10}) == [1, 9, 10]
    assert shapes(decoder, dims={PAST: 7}) == [1, 7, 8]


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("2*n", 14),
        ("floor(n/2) + 1", 4),
        ("ceiling(n/2)", 4),
        ("((n - 1)//4) + 1", 2),
        ("Max(n, 9)", 9),
        ("-3 + n", 4),
        *((name, 1) for name in ["n-frames", "n - 8", "n/0", "n**n", "n +", "n.real", "n n"]),
    ],
)
def test_arithmetic_and_what_is_only_a_name(formula, size):
    assert shapes({"a": "n", "b": formula}, {"a": 7}) == [7, size]
