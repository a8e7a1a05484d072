import enum

import numpy as np
import pytest
from numpy.dtypes import StringDType
from support import assert_same, minor_version, models

import ortkit

pytestmark = pytest.mark.core

EDGES = [*"\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff\udc80\udcff"]


class Colour(str, enum.Enum):  # noqa: UP042 - its str() is not its text
    RED = "red"


class Blob(bytes):
    pass


@pytest.fixture(scope="module")
def echo():
    return ortkit.Session(models.identity(object), threads=1).function()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array([b"ab", b"cd", b"e"]), ["ab", "cd", "e"]),
        (np.array(["ab", "ç😀", ""]), ["ab", "ç😀", ""]),
        (np.array(EDGES), EDGES),
        (np.array(["ab", "ç"], ">U2"), ["ab", "ç"]),
        (np.array(["ab", "ç"], StringDType(na_object=None)), ["ab", "ç"]),
        (np.array([["a", "b"], ["c", "d"]], object).T, [["a", "c"], ["b", "d"]]),
        (np.char.array(["a", "b"]), ["a", "b"]),
        (["a", "é".encode(), np.str_("c"), np.bytes_(b"d")], ["a", "é", "c", "d"]),
        ([Colour.RED, Blob(b"b")], ["red", "b"]),
        (Colour.RED, "red"),
        ((("a",), ["b"], np.array(["c"])), [["a"], ["b"], ["c"]]),
        ([b"\xff\xfe", "\udcff"], ["\udcff\udcfe", "\udcff"]),
        ("text", "text"),
        (b"", ""),
        (np.array("text"), "text"),
        (["", ""], ["", ""]),
        (["x" * 1_000_000], ["x" * 1_000_000]),
        ([], []),
        (np.empty((2, 0), "U1"), [[], []]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_accepted(echo, value, expected):
    result = echo(value)
    assert_same(result, np.array(expected, object))
    assert all(type(item) is str for item in result.flat)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array(["a\0b"]), ["a\0b"]),
        (np.array([b"a\0b"]), ["a\0b"]),
        (np.array(["a\0"], StringDType()), ["a\0"]),
        (["a\0", b"\0"], ["a\0", "\0"]),
        ([["a\0"]], [["a\0"]]),
        ([np.str_("a\0")], ["a\0"]),
        ("a\0", "a\0"),
        (np.str_("a\0"), "a\0"),
        (np.bytes_(b"a\0"), "a\0"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_nul_is_kept_or_refused(echo, value, expected):
    if minor_version() >= 15:
        assert echo(value).tolist() == expected
    else:
        with pytest.raises(ortkit.UnsupportedError, match="NUL"):
            echo(value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (["a", None], "None at index 1"),
        ([["a", "b"], ["c", float("nan")]], r"nan at index \(1, 1\)"),
        (["a", 1], "1 at index 1"),
        ([True, "a"], "True at index 0"),
        (np.array(["a", None]), "None at index 1"),
        (np.array(["a", None], StringDType(na_object=None)), "None at index 1"),
        (np.array(["a", np.nan], StringDType(na_object=np.nan)), "nan at index 1"),
        (np.float32([1]), "float32 at index 0"),
        (np.ma.array(["a", "b"], mask=[0, 1]), "index 1 is masked"),
        (["a", np.ma.masked], "masked at index 1"),
        (np.array(["a", "\udc7f"]), "index 1 has a lone surrogate"),
        (["a", "\ud800"], "index 1 has a lone surrogate"),
        ([["a"], ["b", "c"]], "row 1 has 2 items, but row 0 has 1"),
        ([["a"], "b"], "at index 0"),
        (["a", ["b"]], "at index 1"),
        (7, "expected str or bytes"),
        (None, "None"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_refused(echo, value, message):
    with pytest.raises(ortkit.InputError, match=f"Input 'x': .*{message}"):
        echo(value)


def test_the_engine_sees_the_exact_bytes():
    keys = ["é".encode(), b"\xff", b"", b"ab"]
    node = models.node(
        "LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_strings=keys, values_int64s=range(4)
    )
    x, y = models.tensor("x", object), models.tensor("y", "int64")
    look_up = ortkit.Session(models.build([node], [x], [y], domains={"ai.onnx.ml": 2})).function()
    for value in (keys, np.array(keys), np.array(["é", "\udcff", "", "ab"])):
        assert look_up(value).tolist() == [0, 1, 2, 3]
