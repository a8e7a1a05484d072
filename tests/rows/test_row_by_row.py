"""A row gets from a batch what it gets alone, or the output is refused.

Sizes are small, so that every axis often has the batch's length by chance.
"""

import functools

import numpy as np
import onnx.parser
import pytest
from hypothesis import assume, given, settings, strategies as st
from support import assert_same, models, need

import ortkit

pytestmark = pytest.mark.core

CONSTANTS = {
    **{name: np.int64([n]) for n, name in enumerate(["zero", "one", "two", "three"])},
    "last": np.int64([-1]),
    "end": np.int64([99]),
    "flat": np.int64([0, -1]),
    "half": np.float32(0.5),
    "ones": np.ones((1, 1, 2), "f"),
    "table": np.float32([[1, 2], [3, 4]]),
}
DOWN = 'a = Unsqueeze(x, one) b = Conv<strides = [2], auto_pad = "SAME_UPPER">(a, ones) '

# From x[batch, time]: the nodes, the dimensions that an exporter might declare, the batch axis.
BY_ROW = {
    "same": ("y = Neg(x)", ["batch", "time"], 0),
    "pooled": ("y = ReduceSum(x, one)", ["batch", 1], 0),
    "one number": ("y = ReduceSum<keepdims = 0>(x, one)", ["batch"], 0),
    "transposed": ("y = Transpose(x)", ["time", "batch"], 1),
    "layers first": (
        "a = ReduceSum(x, one) b = Unsqueeze(a, zero) c = Neg(b) y = Concat<axis = 0>(b, c)",
        [2, "batch", 1],
        1,
    ),
    "square": (
        "a = Unsqueeze(x, one) b = Unsqueeze(x, two) y = Sub(a, b)",
        ["batch", "time", "time"],
        0,
    ),
    "doubled": ("y = Concat<axis = 1>(x, x)", ["batch", "twice"], 0),
    "strided": ("y = Slice(x, zero, end, one, two)", ["batch", "time"], 0),
    "cut short": ("y = Slice(x, zero, three, one)", ["batch", "time"], 0),
    "all but the last": ("y = Slice(x, zero, last, one)", ["batch", "time"], 0),
    "rounded": (DOWN + "y = ConvTranspose<strides = [2]>(b, ones)", ["batch", 1, "time"], 0),
}
NOT_BY_ROW = {
    "summed over rows": ("y = ReduceSum<keepdims = 0>(x, zero)", ["time"]),
    "flattened": ("a = Concat<axis = 1>(x, x) y = Reshape(a, last)", ["all"]),
    "constant": ("y = Neg(table)", [2, 2]),
    "row by row": ("a = Transpose(x) y = MatMul(x, a)", ["batch", "batch"]),
}


def model(nodes, inputs, output):
    graph = onnx.parser.parse_graph(f"g () => () {{ {nodes} }}")
    used = {name: value for name, value in CONSTANTS.items() if name in nodes}
    ports = [models.tensor(name, shape=shape) for name, shape in inputs.items()]
    return models.build(graph.node, ports, [output], used)


@functools.cache
def session_of(kind, declared, batch="batch"):
    nodes, dims = (BY_ROW | NOT_BY_ROW)[kind][:2]
    x, y = {
        "names": ([batch, "time"], [batch if dim == "batch" else dim for dim in dims]),
        "ranks": ([None if batch == "batch" else batch, None], [None] * len(dims)),
        "nothing": (None if batch == "batch" else [batch, None], None),
    }[declared]
    return ortkit.Session(model(nodes, {"x": x}, models.tensor("y", shape=y)), threads=1)


def alone(kind, row):
    return session_of(kind, "nothing").run({"x": row[None]})["y"].take(0, BY_ROW[kind][2])


def rows_of(lengths):
    return [np.arange(1, n + 1, dtype="f") + 10 * place for place, n in enumerate(lengths)]


DECLARED = st.sampled_from(["names", "ranks", "nothing"])
BATCH = st.sampled_from(["batch", "batch", 1, 2, 3])
LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=9)


@pytest.mark.parametrize("kind", BY_ROW)
@given(DECLARED, BATCH, LENGTHS, st.integers(1, 4), st.integers(1, 9), st.booleans())
def test_map_equals_single_runs(kind, declared, batch, lengths, size, window, pad):
    rows, session = rows_of(lengths), session_of(kind, declared, batch)
    results = session.map(rows, size, window=window, pad={"x": 0} if pad else None)
    for result, row in zip(results, rows, strict=True):
        assert_same(np.asarray(result["y"]), np.asarray(alone(kind, row)))


@pytest.mark.parametrize("kind", BY_ROW)
@pytest.mark.parametrize("declared", ["names", "ranks", "nothing"])
def test_run_one_equals_a_single_run(kind, declared):
    for batch in ("batch", 1, 2):
        session, rows = session_of(kind, declared, batch), rows_of([1, 3, 1, 2])
        for row in rows:
            assert_same(np.asarray(session.run_one(row)["y"]), np.asarray(alone(kind, row)))


@pytest.mark.parametrize("kind", BY_ROW)
@settings(max_examples=20)
@given(DECLARED, BATCH, LENGTHS, st.integers(1, 4))
def test_scoring_equals_single_runs(kind, declared, batch, lengths, size):
    # A first output of [1, 1] that is declared [?, 1] makes a column of numbers, not of lists.
    assume(not (kind == "transposed" and batch == 1 == lengths[0] and declared != "names"))
    table = need("pyarrow").table({"x": (rows := rows_of(lengths))})
    from ortkit.scoring import score_table

    session = session_of(kind, declared, batch)
    scored = score_table(session, table, batch_size=size if batch == "batch" else None)
    for cell, row in zip(scored["y"].to_pylist(), rows, strict=True):
        assert np.atleast_1d(cell).tolist() == np.atleast_1d(alone(kind, row)).tolist()


@pytest.mark.parametrize("kind", NOT_BY_ROW)
@pytest.mark.parametrize("declared", ["names", "ranks", "nothing"])
@pytest.mark.parametrize("batch", ["batch", 2])
def test_an_output_with_the_length_of_the_batch_by_chance_is_refused(kind, declared, batch):
    with pytest.raises(ortkit.OptionError, match="'y' .* no value for each row"):
        list(session_of(kind, declared, batch).map(rows_of([2, 2])))


def test_a_constant_with_the_length_of_a_fixed_batch_is_refused():
    nodes = "y = ReduceSum<keepdims = 0>(table, zero)"
    session = ortkit.Session(model(nodes, {"x": [2, 3]}, models.tensor("y")))
    with pytest.raises(ortkit.OptionError, match="no value for each row"):
        list(session.map(rows_of([3, 3])))


@pytest.mark.parametrize("name", ["?", "-1", "None"])
def test_a_placeholder_names_no_axis(name):
    y = models.tensor("y", shape=[name])
    session = ortkit.Session(model(NOT_BY_ROW["summed over rows"][0], {"x": [name, "t"]}, y))
    with pytest.raises(ortkit.OptionError, match="no value for each row"):
        list(session.map(rows_of([2, 2])))


def test_a_random_model_with_a_fixed_batch():
    nodes = "a = RandomUniformLike<seed = 1.0>(x) y = Add(a, x)"
    session = ortkit.Session(model(nodes, {"x": [2, 3]}, models.tensor("y")))
    rows = rows_of([3, 3, 3])
    for result, row in zip(session.map(rows), rows, strict=True):
        assert_same(np.floor(result["y"]), row)


def test_detections_that_number_as_many_as_the_rows_are_refused():
    nodes = "a = Reshape(x, last) b = Greater(a, half) y = Compress(a, b)"
    session = ortkit.Session(model(nodes, {"x": ["batch", 2]}, models.tensor("y", shape=["n"])))
    with pytest.raises(ortkit.OptionError, match="no value for each row"):
        list(session.map([[1, 2], [0, 0]]))


def splitting(axis):
    y = onnx.helper.make_tensor_sequence_value_info("y", onnx.TensorProto.FLOAT, None)
    nodes = f"y = SplitToSequence<axis = {axis}, keepdims = 0>(x)"
    return ortkit.Session(model(nodes, {"x": ["batch", "time"]}, y))


def test_a_sequence_of_rows_holds_no_padding():
    rows = rows_of([1, 3, 2, 3])
    for result, row in zip(splitting(0).map(rows, pad={"x": 0}), rows, strict=True):
        assert_same(result["y"], row)


def test_a_sequence_of_steps_is_not_taken_for_rows():
    with pytest.raises(ortkit.OptionError, match="no value for each row"):
        list(splitting(1).map(rows_of([2, 2])))


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_batch_of_one_that_the_model_squeezes_away(count):
    session = ortkit.Session(model("y = Squeeze(x)", {"x": None}, models.tensor("y")))
    rows = rows_of([3] * count)
    for result, row in zip(session.map(rows, 3), rows, strict=True):
        assert_same(result["y"], row)


@pytest.mark.parametrize("nodes", ["y = Neg(a)", "y = Neg(b)", "y = Concat<axis = 1>(b, b)"])
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), max_size=9), st.integers(2, 4))
def test_two_padded_inputs(nodes, lengths, size):
    ports = {"a": [None, None], "b": [None, None]}
    session = ortkit.Session(model(nodes, ports, models.tensor("y")), threads=1)
    rows = [dict(zip("ab", rows_of(pair), strict=True)) for pair in lengths]
    for result, row in zip(session.map(rows, size, pad={"a": 0, "b": 0}), rows, strict=True):
        assert_same(result["y"], session.run({n: row[n][None] for n in row})["y"][0])


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize(
    ("x", "state"),
    [
        (["batch", 3], [2, "batch", 3]),
        (["n", 3], [2, "n", 3]),
        (["n", 3], ["layers", "n", 3]),
        ([None, 3], [2, None, 3]),
    ],
)
def test_a_state_has_its_batch_second(x, state, count):
    nodes = "a = Add(x, state) y = CumSum(a, zero)"
    session = ortkit.Session(model(nodes, {"x": x, "state": state}, models.tensor("y")))
    random = np.random.default_rng(0)
    rows = [{"x": random.random(3, "f"), "state": random.random((2, 3), "f")} for _ in range(count)]
    for result, row in zip(session.map(rows, 3), rows, strict=True):
        assert_same(result["y"], np.cumsum(row["x"] + row["state"], 0))


def test_time_before_the_batch():
    ports = {"x": ["time", "batch_size"]}
    session = ortkit.Session(model("y = CumSum(x, zero)", ports, models.tensor("y")))
    rows = rows_of([3, 1, 2])
    for result, row in zip(session.map(rows, pad={"x": 0}), rows, strict=True):
        assert_same(result["y"], row.cumsum())


def test_a_shared_input_that_has_the_size_of_the_batch():
    ports = {"x": [None, 2], "mask": [None, 2]}
    session = ortkit.Session(model("y = Concat<axis = 1>(x, mask)", ports, models.tensor("y")))
    results = session.map([[1, 2], [3, 4]], shared={"mask": np.zeros((2, 2), "f")})
    assert [each["y"].tolist() for each in results] == [[1, 2, 0, 0], [3, 4, 0, 0]]


def test_a_row_is_padded_to_a_size_that_the_model_fixes():
    session = ortkit.Session(model("y = Neg(x)", {"x": ["batch", 3]}, models.tensor("y")))
    results = session.map([[1], [2, 3]], pad={"x": 9})
    assert [each["y"].tolist() for each in results] == [[-1, -9, -9], [-2, -3, -9]]
