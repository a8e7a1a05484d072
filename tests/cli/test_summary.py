import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from ortkit.analysis import summarize

ARRAYS = hnp.arrays(
    st.sampled_from(["float16", "float64", "int8", "int64", "uint64"]),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=4),
)


@settings(derandomize=True, deadline=None, database=None)
@given(ARRAYS, st.integers(0, 8))
def test_top_agrees_with_a_full_sort(array, top):
    items = [(index, value.item()) for index, value in np.ndenumerate(array)]
    numbers = [item for item in items if not math.isnan(item[1])]
    summary = summarize(array, top=top)
    expected = sorted(numbers, key=lambda item: -item[1])[:top]
    assert [(each.index, each.value) for each in summary.top] == expected
    assert summary.nan_count == len(items) - len(numbers)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_narrow_types(name):
    summary = summarize(np.array([1, -4, 3], getattr(ml_dtypes, name)), top=1)
    assert (summary.dtype, summary.first, summary.top[0].index) == (name, (1, -4, 3), (2,))


def test_strings_are_not_ranked():
    summary = summarize(np.array(["b", "a"], object))
    assert (summary.dtype, summary.first, summary.top) == ("string", ("b", "a"), ())
