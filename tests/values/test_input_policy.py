import array
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
from support import assert_same, models

import ortkit

pytestmark = pytest.mark.core


def through(dtype, value, shape=None, **options):
    return ortkit.Session(models.identity(dtype, shape), threads=1, **options).run({"x": value})[
        "y"
    ]


class WithArray:
    def __array__(self, dtype=None, copy=None):
        return np.float32([1, 2, 3])


class WithDLPack:
    def __dlpack__(self, **keywords):
        return np.float32([1, 2, 3]).__dlpack__(**keywords)

    def __dlpack_device__(self):
        return 1, 0


def unaligned():
    return np.frombuffer(b"\0" + np.float32([1, 2, 3]).tobytes(), "f", offset=1)


@pytest.mark.parametrize(
    "value",
    [
        np.float64([1, 2, 3]),
        np.float16([1, 2, 3]),
        np.longdouble([1, 2, 3]),
        np.uint64([1, 2, 3]),
        np.array([1, 2, 3], ">f4"),
        np.float32([1, 0, 2, 0, 3])[::2],
        np.float32([3, 2, 1])[::-1],
        np.array([1, 2.0, Decimal(3)], object),
        np.ma.array([1, 2, 3], "f"),
        unaligned(),
        [1, 2.0, np.float32(3)],
        (1, 2, 3),
        range(1, 4),
        array.array("d", [1, 2, 3]),
        memoryview(np.float32([1, 2, 3])),
        WithArray(),
        WithDLPack(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_everything_that_means_one_two_three(value):
    assert_same(through("float32", value), np.float32([1, 2, 3]))


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("int64", 16000, 16000),
        ("int64", np.int32(16000), 16000),
        ("int64", np.int64(16000), 16000),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("int8", -128, -128),
        ("bool", True, True),
        ("float32", 0.1, 0.1),
        ("float32", 2**100, 2.0**100),
        ("float32", np.nan, np.nan),
        ("int64", [True, False], [1, 0]),
        ("int32", [], []),
        ("int8", np.int64([-128, 127]), [-128, 127]),
        ("uint64", [2**64 - 1, 1], [2**64 - 1, 1]),
        ("int64", [np.uint64(2**62 + 1), -1], [2**62 + 1, -1]),
        ("uint8", b"\x01\xff", [1, 255]),
        ("bool", [0, 1], [False, True]),
        ("bool", np.uint8([0, 2]).view(bool), [False, True]),
        ("float32", [np.inf, -np.inf, np.nan, 1e-60], [np.inf, -np.inf, np.nan, 0]),
        ("float32", [2**70], [2.0**70]),
        ("float16", [65504, np.inf], [65504, np.inf]),
        ("float32", np.asfortranarray([[1, 2], [3, 4]], "f"), [[1, 2], [3, 4]]),
        ("float32", np.broadcast_to(np.float32(7), (2, 2)), [[7, 7], [7, 7]]),
    ],
)
def test_converted(dtype, value, expected):
    assert_same(through(dtype, value), np.array(expected, dtype))


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("int64", [1.9, -2.7], "never truncated"),
        ("int64", np.float32([1, 2]), "never truncated"),
        ("int64", 1.0, "never truncated"),
        ("bool", [0.5], "never truncated"),
        ("bool", [0, 2], "2 at index 1 is out of range"),
        ("int8", [[0, 128]], r"128 at index \(0, 1\) is out of range for int8"),
        ("int8", 128, "out of range"),
        ("uint8", -1, "out of range"),
        ("int64", 2**63, "out of range"),
        ("float32", 1e39, "out of range"),
        ("int64", np.array([np.timedelta64(1, "s"), None]), "timedelta64.* at index 0"),
        ("uint32", np.int8([-1]), "out of range"),
        ("int64", np.uint64([2**63]), "out of range"),
        ("int64", [-1, 2**63], "at index 1 is out of range"),
        pytest.param("int64", 10**5000, "out of range", id="huge"),
        ("float32", [0, 1e39], "at index 1 is out of range"),
        ("float16", [70000], "out of range"),
        ("float64", [10**400], "out of range"),
        ("float32", [1j], "complex"),
        ("float32", ["1.5"], "dtype <U3"),
        ("float32", [1, None], "None at index 1"),
        ("float32", None, "None"),
        ("float32", {"a": 1}, "expected an array"),
        ("float32", b"\0\0\0\0", "raw bytes"),
        ("int64", np.array(["2020"], "datetime64[Y]"), "datetime64"),
        ("float32", [[1, 2], [3]], "cannot read list"),
        ("float32", np.ma.array([1, 2], "f", mask=[0, 1]), "index 1 is masked"),
        ("float32", [np.ma.array([1, 2], mask=[0, 1])], "masked"),
        ("float32", [1, np.ma.masked], "masked"),
    ],
)
def test_refused(dtype, value, message):
    with pytest.raises(ortkit.InputError, match=f"Input 'x': .*{message}") as raised:
        through(dtype, value)
    assert isinstance(raised.value, ValueError)


def test_a_list_that_holds_itself():
    endless = []
    endless.append(endless)
    with pytest.raises(ortkit.InputError, match="nested"):
        through("float32", endless)


@pytest.mark.parametrize(("shape", "given"), [([], (1,)), (["n", 4], (2, 3)), ([1], ())])
def test_a_wrong_shape(shape, given):
    with pytest.raises(ortkit.InputError, match="'x': expected float32.*got shape"):
        through("float32", np.zeros(given, "f"), shape)


@pytest.mark.parametrize("value", [np.zeros(3), [1.0], 1.0, np.zeros(6, "f")[::2], unaligned()])
def test_strict_refuses_conversions(value):
    with pytest.raises(ortkit.InputError, match="strict=True"):
        through("float32", value, strict=True)


@pytest.mark.parametrize("value", [np.float32([1, 2, 3]), WithDLPack(), np.float32(1)])
def test_strict_takes_what_fits(value):
    assert through("float32", value, strict=True).flat[0] == 1


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, np.ma.array])
def test_a_value_that_fits_is_not_copied(wrap):
    x, y = models.tensor("x"), models.tensor("y")
    function = ortkit.Session(
        models.build([models.node("ReduceSum", ["x"], ["y"])], [x], [y])
    ).function()
    value = wrap(np.ones(1_000_000, "f"))
    tracemalloc.start()
    try:
        assert function(value) == 1_000_000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
