import math

import numpy as np
import pytest

import ortkit
from ortkit.analysis.fidelity import Limits, Meter


def measured(*pairs):
    meter = Meter()
    for actual, expected in pairs:
        meter.add({"y": actual}, {"y": expected})
    return meter.result()["y"]


def test_the_figures_are_numpys():
    random = np.random.default_rng(0)
    expected = random.normal(size=(20, 7, 5))
    actual = expected + random.normal(0, 0.2, expected.shape)
    found = measured(*zip(actual, expected, strict=True))
    norms = [np.linalg.norm(each, axis=(1, 2)) for each in (actual - expected, actual, expected)]
    errors, cosines = norms[0] / norms[2], (actual * expected).sum((1, 2)) / norms[1] / norms[2]
    assert (found.max_error, found.mean_error) == pytest.approx((errors.max(), errors.mean()))
    assert (found.min_cosine, found.mean_cosine) == pytest.approx((cosines.min(), cosines.mean()))
    assert found.sqnr == pytest.approx(20 * np.log10(np.divide(*map(np.linalg.norm, norms[2::-2]))))
    assert found.agreement == (actual.argmax(-1) == expected.argmax(-1)).mean()
    assert found.worst_sample == errors.argmax()


def test_a_sample_near_zero_is_judged_by_the_size_of_the_others():
    usual = np.array([4.0, -4])
    found = measured(*[(usual, usual)] * 99, (np.array([0.05, -0.05]), np.array([0.01, -0.01])))
    assert found.max_error == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("actual", [[1, np.nan], [np.inf, 2], [1, 2, 3], None])
def test_a_broken_output_has_no_bound(actual):
    found = measured((actual and np.float32(actual), np.float32([1, 2])))
    assert (found.max_error, found.min_cosine) == (math.inf, -1)


def test_infinities_and_zeros_that_match_cost_nothing():
    for values in (np.float32([-np.inf, 2, np.nan]), np.zeros(3), np.zeros((0, 3))):
        found = measured((values, values))
        assert (found.max_error, found.min_cosine, found.sqnr) == (0, 1, math.inf)


def test_labels_and_maps():
    labels = measured((np.array(["a", "b"], object), np.array(["a", "c"], object)))
    assert (labels.agreement, labels.max_error) == (0.5, None)
    assert measured(([{"b": 0.9, "a": 0.1}], [{"a": 0.1, "b": 0.9}])).max_error == 0


def test_limits_name_what_breaks_them():
    outputs = {"y": measured((np.array([1.0, 0.9]), np.array([1.0, 1.1])))}
    assert not list(Limits(max_error=0.2, min_cosine=0.99).broken_by(outputs))
    broken = list(Limits(0.1, 0.999, 0.5, 30).broken_by(outputs))
    assert [each.split()[1] for each in broken] == ["error", "cosine", "agreement", "SQNR"]
    with pytest.raises(ortkit.OptionError, match="min_agreement"):
        Limits(min_agreement=99)
