"""Python's numbers, strings and lists: the extension gives what the policy gives, or declines."""

import functools
import operator
import sys

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support import assert_same, models

import ortkit
from ortkit._native import COMPILED, native
from ortkit.session.batches import Batches
from ortkit.session.plan import Plan
from ortkit.values import policy

pytestmark = pytest.mark.core
compiled_only = pytest.mark.skipif(not COMPILED, reason="the twin leaves all to the policy")

DTYPES = [*"?bBhHiIqQefdO"]
LARGEST = float(np.finfo("f").max)
EDGES = [
    s * 2**n + d for n in (0, 7, 8, 15, 16, 31, 32, 53, 63, 64) for s in (1, -1) for d in (-1, 0, 1)
]
EDGES += [2**53 + 2**29 + 1, 2**24 + 1, True, False, None, "1", "é", b"1", -0.0, 1.0, 0.1, 1e-46]
EDGES += [LARGEST, np.nextafter(LARGEST, np.inf).item(), 3.5e38, np.inf, -np.inf, np.nan]
EDGES += [
    2.0**53,
    2.0**53 + 2,
    255.0,
    256.0,
    -1.0,
    np.float32(0.1),
    np.float32(1),
    np.float64(1e39),
]
EDGES += [np.int32(-1), np.int64(1), np.int64(2**53 + 2**29 + 1), np.uint64(2**63), np.bool_(1)]


@functools.cache
def session_of(dtype, shape):
    return ortkit.Session(models.identity(dtype, shape), threads=1)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ortkit.InputError:
        return None


def assert_alike(ours, theirs):
    assert (ours is None) == (theirs is None)
    if ours is not None:
        assert_same(ours, theirs)


def check_run(session, value):
    def through_policy(value):
        return session.run({"x": policy.conform(value, session.inputs["x"])})["y"]

    assert_alike(
        outcome(lambda v: session.run({"x": v})["y"], value), outcome(through_policy, value)
    )


@functools.cache
def reading_of(session):
    return Batches(session._loaded)._reader._bare


def check_row(session, value):
    fields, otherwise = reading_of(session)
    ours = native.read_row((value,), fields, lambda *_: None)["x"]
    if ours is not None:
        assert_same(ours, otherwise("x", value))


@compiled_only
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_edge_of_every_type(dtype):
    for value in EDGES:
        check_run(session_of(dtype, ()), value)
        check_run(session_of(dtype, (None,)), [1, value])
        check_row(session_of(dtype, (None, 1)), value)
        check_row(session_of(dtype, (None, None)), [value, value])
        if isinstance(value, float):
            for order in "<>":
                check_row(session_of(dtype, (None, None)), np.array([1, value], f"{order}f8"))


@st.composite
def nests(draw):
    """Mostly regular, and of items that some type takes."""
    items = draw(
        st.sampled_from([st.integers(0, 1), st.floats(), st.just("a"), st.sampled_from(EDGES)])
    )

    def nest(shape):
        if draw(st.integers(0, 30)) == 30:
            shape = draw(st.lists(st.integers(0, 2), max_size=2))
        kind = draw(st.sampled_from([list, tuple]))
        return kind(nest(shape[1:]) for _ in range(shape[0])) if shape else draw(items)

    shape = draw(st.lists(st.integers(1, 3), max_size=3))
    declared = [draw(st.sampled_from([size, None, 2])) for size in shape]
    return nest(shape), draw(st.sampled_from([tuple(declared), None, (None,), (1, 1)]))


@compiled_only
@settings(max_examples=150)
@given(nests(), st.sampled_from("?qfO"))
def test_lists_of_any_shape(nest, dtype):
    value, shape = nest
    check_run(session_of(dtype, shape), value)
    row = session_of(dtype, None if shape is None else ("batch", *shape))
    check_row(row, value)
    if (fed := outcome(policy.to_array, value)) is not None:
        check_row(row, fed)


@compiled_only
@pytest.mark.parametrize(
    ("dtype", "item"), [("f", 1.5), ("d", 2), ("q", 3), ("?", True), ("O", "a")]
)
def test_plain_values_never_reach_python(dtype, item, monkeypatch):
    session = session_of(dtype, (None, 1))
    monkeypatch.setattr(Plan, "_convert", None)
    assert session.run({"x": [[item]]})["y"].tolist() == [[item]]
    for value in (item, [item]):
        assert native.read_row((value,), reading_of(session)[0], None)["x"].tolist() == [[item]]


def test_lists_that_would_mislead_about_their_size():
    endless = []
    endless.append(endless)
    for value in (endless, [[0] * 10**5, *[[]] * 10**5]):
        with pytest.raises(ortkit.InputError):
            session_of("f", None).run({"x": value})
        with pytest.raises(ortkit.InputError):
            session_of("f", None).run_one(value)


def test_a_list_that_is_declined_halfway_keeps_no_reference():
    text = "".join(["a", "b"])
    fields = (("x", operator.itemgetter(0), np.dtype(object), None),)
    before = sys.getrefcount(text)
    for value in ([text, text], [text, 1], [[text], text]):
        native.read_row((value,), fields, lambda *_: None)
    del value
    assert sys.getrefcount(text) == before
