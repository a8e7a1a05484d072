"""`run_one`, and what a record's names and values mean."""

import math
import pickle
from decimal import Decimal

import numpy as np
import pytest
from support import assert_same, models, run_python

import ortkit

pytestmark = pytest.mark.core

NAN = math.nan


def echo(dtype="float32", shape=("batch", 1), **keywords):
    return ortkit.Session(models.identity(dtype, shape), threads=1, **keywords)


@pytest.mark.parametrize(
    ("dtype", "cells", "values"),
    [
        (
            "float32",
            [None, "", 3, True, " 1 234.5", "1,5", "[2]"],
            [NAN, NAN, 3, 1, 1234.5, 1.5, 2],
        ),
        ("float64", [Decimal("0.1"), np.ma.masked, np.ma.masked_all(1)], [0.1, NAN, NAN]),
        ("int64", [3.0, "-7", "3.00", True, str(2**63 - 1)], [3, -7, 3, 1, 2**63 - 1]),
        ("uint64", [2**64 - 1, np.float16(8)], [2**64 - 1, 8]),
        ("bool", [1.0, 0, "Yes", " f"], [True, False, True, False]),
        (
            "object",
            [None, NAN, 7, 7.0, 0.5, False, " a\t"],
            ["", "", "7", "7", "0.5", "false", " a\t"],
        ),
    ],
)
def test_what_a_cell_means(dtype, cells, values):
    session = echo(dtype)
    for cell, value in zip(cells, values, strict=True):
        assert_same(session.run_one({"x": cell})["y"], np.array([value], dtype))


@pytest.mark.parametrize(
    ("dtype", "cell", "message"),
    [
        ("float32", "1,234", "'1,234' may be 1.234 or 1234"),
        ("float32", "١٢", "is not a number"),
        ("float32", "1_0", "is not a number"),
        ("float32", 1e39, "out of range for float32"),
        ("float64", 10**5000, "a huge int is out of range"),
        ("float32", [1, 2], r"expected float32\[1\], got shape \[2\]"),
        ("float32", [[1], 2], "inner lists differ in length"),
        ("float32", {"a": 1}, "cannot be read as float"),
        ("int64", None, "the cell is empty"),
        ("int64", 2.5, "2.5 is not exactly a whole number"),
        ("int64", 2.0**60, "not exactly a whole number"),
        ("int64", np.timedelta64(1, "ns"), "timedelta64"),
        ("int8", "128", "out of range for int8"),
        ("bool", 2, "neither true nor false"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_cell_that_is_refused(dtype, cell, message):
    with pytest.raises(ortkit.InputError, match=f"^Input 'x': .*{message}"):
        echo(dtype).run_one({"x": cell})


def test_flat_values_fill_a_shape_that_they_settle():
    assert echo(shape=[None, 2, None]).run_one(range(6))["y"].tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ortkit.InputError, match="shape"):
        echo(shape=[None, None, None]).run_one(range(6))
    with pytest.raises(ortkit.InputError, match="shape"):
        echo(shape=[None, 2, 3]).run_one(np.ones((3, 2), "f"))


def test_names_and_extra_fields():
    session = ortkit.Session(models.sum_and_difference())
    assert session.run_one({"id": object(), " B": 1, "A": 3}) == {"sum": 4, "difference": 2}
    assert session.run_one({"a": 3, "A": 9, "b": 1}, ["sum"]) == {"sum": 4}
    for record, message in [
        ({"A": 1, "A ": 2, "b": 1}, "'a' is ambiguous"),
        ({"a": 1, "bb": 2}, "no input 'bb'. Did you mean 'b'.*Missing input: 'b'"),
        ({"a": 1, "id": 2, "b2": 3}, "^Missing input: 'b'.*Did you mean 'b2'"),
        ([1, 2], "Expected a dictionary with 'a', 'b', got list"),
    ]:
        with pytest.raises(ortkit.InputError, match=message):
            session.run_one(record)


def test_the_order_of_a_dictionary_never_counts():
    session, record = echo(shape=[None, 2]), {"b": 1, "a": 2}
    with pytest.raises(ortkit.InputError, match="order does not count.*columns="):
        session.run_one(record)
    assert session.run_one(record, columns={"x": ["a", "b"]})["y"].tolist() == [2, 1]
    assert session.run_one(record, columns={"x": ("b", "a")})["y"].tolist() == [1, 2]
    for columns in ({"z": "a"}, {"x": []}, {"x": ["a", "c"]}, ["a", "b"]):
        with pytest.raises(ortkit.OptionError):
            session.run_one(record, columns=columns)


def test_a_weight_is_replaced_only_under_its_exact_name():
    ports = [models.tensor(name, shape=[None]) for name in ("x", "w", "y")]
    add = models.node("Add", ["x", "w"], ["y"])
    session = ortkit.Session(models.build([add], ports[:2], ports[2:], {"w": np.float32([1])}))
    assert session.run_one({"x": 1, "w": 5})["y"] == 6
    with pytest.raises(ortkit.InputError, match="'W', which feeds no input. Did you mean 'w'"):
        session.run_one({"x": 1, "W": 5})


def test_shared_inputs_are_those_of_each_call():
    session = ortkit.Session(models.sum_and_difference())
    assert [session.run_one(1, shared={"b": [b]})["sum"] for b in (1, 2)] == [2, 3]
    with pytest.raises(ortkit.InputError, match="'b'.*only in shared="):
        session.run_one({"a": 1, "b": 2}, shared={"b": [1]})


@pytest.mark.parametrize("batch", ["batch", 1, 3])
def test_padding_to_a_size_that_the_model_fixes(batch):
    session = echo(shape=[batch, 3])
    assert [session.run_one([1], pad={"x": n})["y"].tolist() for n in (0, 9)] == [
        [1, 0, 0],
        [1, 9, 9],
    ]


def test_strict_forbids_conversions_of_rows_too():
    session = echo(strict=True)
    assert session.run_one({"X": np.float32(2)})["y"] == 2
    for cell in (2.0, None, np.float64(2), "2"):
        with pytest.raises(ortkit.InputError):
            session.run_one({"x": cell})


def test_a_timeout_a_token_and_a_closed_session():
    session, endless = ortkit.Session(models.counting_loop()), {"steps": 2**60}
    with pytest.raises(ortkit.RunTimeout):
        session.run_one(0, shared=endless, timeout=0.01)
    with pytest.raises(ortkit.RunTimeout, match="^Row 0"):
        list(session.map([0, 1], shared=endless, timeout=0.01))
    with pytest.raises(ortkit.OptionError, match="timeout"):
        session.map([0], shared=endless, timeout=-1)
    (token := ortkit.CancelToken()).cancel()
    with pytest.raises(ortkit.RunCancelled):
        session.run_one(0, shared=endless, cancel=token)
    assert pickle.loads(pickle.dumps(session)).run_one(1, shared={"steps": 2})["y"] == 3
    session.close()
    with pytest.raises(ortkit.ClosedError):
        session.run_one(0, shared=endless)


def test_it_needs_no_extra():
    run_python(
        """
        import sys
        sys.modules.update(pyarrow=None, pandas=None, polars=None)
        row = {"X": ["1,5", None, 3, 4], "id": 0}
        assert ortkit.Session(models.relu()).run_one(row)["y"][0] == 1.5
    """
    )
