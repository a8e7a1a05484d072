import numpy as np
import pytest
from support import oracle

import ortkit
from ortkit.contrib.math import OPS

F, N = "float32", "int64"
BURST = [[0.0] * 40 + [1.0] * 20 + [0.0] * 40]

STATED = [
    ("NegPos", [[-1.0, 0.0, 2.0, np.nan]], [[-1.0, 0, 0, np.nan], [0.0, 0, 2, 0]]),
    ("Inverse", [[[1.0, 2], [3, 4]]], [[[-2.0, 1], [1.5, -0.5]]]),
    ("Inverse", [[[1.0, 1], [1, 1]]], [[[np.nan] * 2] * 2]),
    ("SegmentSum", [[[1.0], [2], [4]], [1, 1, 2]], [[[0.0], [3], [4]]]),
    ("SegmentExtraction", [[[0, 1, 1, 2, 0, 2]]], [[[1, 3], [3, 4], [5, 6]], [1, 2, 2]]),
    ("StftNorm", [[[1.0, 2, 3, 4]], 2, 2, [1.0, 1], 2], [[[[1.0, 25, 16], [1, 1, 16]]]]),
    ("SplitSignalSegments", [BURST, 1000, 10, 10, -2.0], [[[50, 60]]]),
    ("MergeSignalSegments", [[[0, 5], [7, 9], [12, 13]], 2], [[[0, 9], [12, 13]]]),
]


@pytest.mark.parametrize(("op", "inputs", "expected"), STATED)
def test_stated_values(op, inputs, expected):
    expected = list(map(oracle.tensor, expected))
    results = oracle.run(op, inputs, [each.dtype for each in expected], ops=OPS)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "message"),
    [
        ("Inverse", [[[1.0, 2.0]]], F, "square"),
        ("SegmentSum", [[1.0, 2.0], [0, 2]], F, "segment id"),
        ("SegmentSum", [[1.0], [-1]], F, "segment id"),
        ("SegmentSum", [[1.0], [0, 0]], F, "an id for each row"),
        ("SegmentExtraction", [[[1], [2]]], [N, N], r"\[1, n\]"),
        ("StftNorm", [[[1.0]], 2, 0, [1.0, 1.0], 2], F, "hop"),
        ("StftNorm", [[[1.0]], 2, 1, [1.0, 1.0], 3], F, "frame_length"),
        ("SplitSignalSegments", [BURST, 1000, 10, 0, -3.0], N, "a sample each"),
        ("MergeSignalSegments", [[1, 2], 0], N, r"\[k, 2\]"),
    ],
)
def test_bad_input_is_named(op, inputs, outputs, message):
    with pytest.raises(ortkit.InputError, match=message):
        oracle.run(op, inputs, outputs, ops=OPS)


def random_cases(rng):
    def floats(*shape):
        return rng.standard_normal(shape, np.float32)

    n, size, hop = (int(rng.integers(1, 9)) for _ in range(3))
    yield oracle.case("NegPos", [floats(n, 2)], [F, F])
    yield oracle.case("Inverse", [floats(n, n) + 6 * np.eye(n, dtype=F)], F)
    yield oracle.case("SegmentSum", [floats(n, 3), rng.integers(0, 2, n).cumsum()], F)
    yield oracle.case("SegmentExtraction", [rng.integers(-1, 3, (1, n))], [N, N])
    for width in (2 * size + 2, 2 * size):
        stft = [floats(1, 30 + n), [2 * size + 2], [hop], floats(width), [2 * size + 2]]
        yield oracle.case("StftNorm", stft, F, onesided=n % 2)
    pcm = floats(1, 4000) * rng.choice(np.float32([0.001, 1]), 10).repeat(400)
    yield oracle.case("SplitSignalSegments", [pcm, [8000], [4 * size], [hop + 2], [-20.0]], N)
    yield oracle.case("MergeSignalSegments", [np.sort(rng.integers(0, 50, (n, 2))), [hop]], N)


def test_random_inputs_match_upstream():
    rng = np.random.default_rng(9)
    cases = [case for _ in range(20) for case in random_cases(rng)]
    oracle.assert_matches_upstream(cases, ops=OPS, tolerance=1e-4)
