import numpy as np
import pytest
from support import assert_same, models, need

import ortkit
from ortkit.values import policy

pytestmark = pytest.mark.core

pd, pa = need("pandas"), need("pyarrow")

BIG = 2**62 + 1  # float64 cannot hold it
PAIRS = [[1, 2], [3, 4]]


class Frame(pd.DataFrame):
    pass


def through(dtype, value):
    return ortkit.Session(models.identity(dtype), threads=1).function()(value)


def arrow_backed(column):
    return pd.Series(column, dtype=pd.ArrowDtype(column.type))


def fixed_shape(rows):
    kind = pa.fixed_shape_tensor(pa.float64(), [1, 2])
    return pa.ExtensionArray.from_storage(kind, pa.array(rows, kind.storage_type))


def type_name(value):
    return value if isinstance(value, str) else type(value).__name__


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float32", pd.Series([1.5, np.nan], index=[9, 3]), [1.5, np.nan]),
        ("int64", pd.Series([BIG, 1], dtype="Int64"), [BIG, 1]),
        ("int64", pd.Series([BIG, 1], dtype="int64[pyarrow]"), [BIG, 1]),
        ("int64", pd.Series([BIG, 1, BIG], dtype="category"), [BIG, 1, BIG]),
        ("int64", pd.array([1, 2]), [1, 2]),
        ("int64", pd.Index([1, 2]), [1, 2]),
        ("bool", pd.Series([True, False], dtype="boolean"), [True, False]),
        ("float32", pd.DataFrame({"a": [1, 3], "b": [2.0, 4.0]}), PAIRS),
        ("float32", pd.DataFrame(PAIRS, dtype="Float64"), PAIRS),
        ("int64", pd.DataFrame({"a": [-1], "b": np.uint64([BIG])}), [[-1, BIG]]),
        ("float32", pd.Series(PAIRS), PAIRS),
        ("float32", pd.Series(list(np.array(PAIRS))), PAIRS),
        ("float32", arrow_backed(pa.array(PAIRS)), PAIRS),
        ("float32", [pd.Series([1, 2]), pa.array([3, 4])], PAIRS),
        ("O", pd.Series(["a", "é"]), ["a", "é"]),
        ("O", pd.Series(["a", "é"], dtype="string[python]"), ["a", "é"]),
        ("O", pd.Series(["a", "é"], dtype="category"), ["a", "é"]),
        ("O", pd.DataFrame({"a": ["x"], "b": ["y"]}), [["x", "y"]]),
        ("O", pd.Series([["a", "b"], ["c", "d"]]), [["a", "b"], ["c", "d"]]),
        ("int64", pa.chunked_array([[BIG], [], [2]]), [BIG, 2]),
        ("int64", pa.chunked_array([], pa.int64()), []),
        ("int64", pa.array([None, BIG, 2, None])[1:3], [BIG, 2]),
        ("bool", pa.array([True, False, True])[1:], [False, True]),
        ("int64", pa.array([7, 8, 7]).dictionary_encode(), [7, 8, 7]),
        ("int64", pa.RunEndEncodedArray.from_arrays([2, 3], [7, 8]), [7, 7, 8]),
        ("int64", pa.scalar(BIG), BIG),
        ("float16", pa.array(np.float16([1, 2])), [1, 2]),
        *[
            ("float32", pa.array([[0, None], *PAIRS], kind)[1:], PAIRS)
            for kind in (
                pa.list_(pa.int8()),
                pa.list_(pa.int8(), 2),
                pa.large_list(pa.int8()),
                pa.list_view(pa.int8()),
            )
        ],
        ("float32", pa.array([], pa.list_(pa.int8(), 3)), np.empty((0, 3))),
        ("float32", pa.array([PAIRS, PAIRS]), [PAIRS, PAIRS]),
        ("float32", fixed_shape([[0, 0], *PAIRS])[1:], [[[1, 2]], [[3, 4]]]),
        ("float32", pa.table({"a": [1, 3], "b": [2.0, 4.0]}), PAIRS),
        ("float32", pa.record_batch({"a": [1, 3], "b": [2, 4]}), PAIRS),
        *[
            ("O", pa.array([None, "a", "é" * 20], kind)[1:], ["a", "é" * 20])
            for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())
        ],
        ("O", pa.chunked_array([pa.array([s]).dictionary_encode() for s in "ab"]), ["a", "b"]),
        ("O", pa.array([["a"], ["b"]]), [["a"], ["b"]]),
    ],
    ids=type_name,
)
def test_accepted(dtype, value, expected):
    assert_same(through(dtype, value), np.array(expected, dtype))


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("float32", pd.Series([1, None], dtype="Int64"), "index 1 is missing"),
        ("float32", pd.Series([1, None], dtype="category"), "index 1 is missing"),
        ("float32", pd.Series([1, None], dtype="double[pyarrow]"), "index 1 is missing"),
        ("float32", pd.DataFrame({"a": [1, 2], "b": pd.array([1, None])}), r"\(1, 1\) is missing"),
        ("float32", Frame({"a": pd.Categorical([1, None])}), r"\(1, 0\) is missing"),
        ("float32", arrow_backed(pa.array([[1, 2], [None, 4]])), r"\(1, 0\) is null"),
        ("float32", pd.Series([[1, 2], [3]]), "row 1 has 1 items"),
        ("float32", pd.DataFrame({"a": [1], "b": ["2"]}), r"'2' at index \(0, 1\)"),
        ("int64", pd.DataFrame({"a": [1], "b": [2.0]}), "never truncated"),
        ("int64", pd.DataFrame({"a": [1], "b": np.array([5], "M8[ns]")}), "datetime64"),
        ("O", pd.Series(["a", None]), "index 1"),
        ("O", pd.Series(["a", pd.NA], dtype=object), "index 1"),
        ("O", pd.DataFrame({"a": ["x"], "b": [1]}), r"1 at index \(0, 1\)"),
        ("float32", pa.chunked_array([[1], [2, None]]), "index 2 is null"),
        ("float32", pa.DictionaryArray.from_arrays([0, 1], [1.0, None]), "index 1 is null"),
        ("float32", pa.RunEndEncodedArray.from_arrays([2, 3], [7.0, None]), "index 2 is null"),
        ("float32", pa.array([[1], None]), "index 1 is null"),
        ("float32", pa.array([[1, 2], [3, None]]), r"\(1, 1\) is null"),
        ("float32", fixed_shape([[1, None]]), "null"),
        ("float32", pa.array([[1, 2], [3]]), "row 1 has 1 items"),
        ("float32", pa.table({"a": [1, None]}), "index 1 is null"),
        ("float32", pa.scalar(None, pa.float32()), "None"),
        ("int64", pa.array([1], pa.timestamp("ns")), "datetime64"),
        ("O", pa.array(["a", None]), "index 1 is null"),
    ],
    ids=type_name,
)
def test_refused(dtype, value, message):
    with pytest.raises(ortkit.InputError, match=f"Input 'x': .*{message}"):
        through(dtype, value)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda data: pd.Series(data, copy=False),
        lambda data: pd.DataFrame(data.reshape(-1, 2), copy=False),
        lambda data: pd.Series(pd.arrays.FloatingArray(data, data < 0), copy=False),
        lambda data: arrow_backed(pa.array(data)),
        lambda data: pa.array(data)[2:],
        lambda data: pa.chunked_array([data]),
        lambda data: pa.FixedSizeListArray.from_arrays(data, 2),
        lambda data: pa.ListArray.from_arrays([0, 4, 8], data),
    ],
)
def test_a_column_that_fits_is_not_copied(wrap):
    data = np.arange(8, dtype="f")
    assert np.shares_memory(policy.conform(wrap(data), ortkit.TensorType("f"), strict=True), data)
