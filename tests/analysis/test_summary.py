import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as hnp

import ortkit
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


def ranking(summary):
    return [(each.index, each.value) for each in summary.top]


def test_sequences_and_maps():
    rows = summarize([{"cat": 0.25, "dog": 0.75}, {"cat": 1.0, "dog": math.nan}], top=2)
    assert (rows.dtype, rows.shape, rows.first) == ("sequence", (2,), ("map[2]", "map[2]"))
    assert (ranking(rows), rows.nan_count) == ([((1, "cat"), 1.0), ((0, "dog"), 0.75)], 1)
    assert ranking(summarize([np.int8([1, 5]), np.int8([[7]])], top=1)) == [((1, 0, 0), 7)]
    assert summarize({3: "a"}).first == ((3, "a"),)
    assert summarize([]).shape == summarize({}).shape == (0,)


def test_none_and_sparse():
    assert summarize(None).dtype == "none"
    summary = summarize(ortkit.SparseTensor.coo([2.0, 9.0], [[0, 1], [5, 3]], (10**9, 10**9)))
    assert (summary.dtype, summary.shape) == ("sparse float64", (10**9, 10**9))
    assert ranking(summary) == [((5, 3), 9.0), ((0, 1), 2.0)]
