import itertools
import threading

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support import assert_same, models, need

import ortkit

pytestmark = pytest.mark.core

BATCHES = []


@ortkit.op("test", inputs=["float32"], outputs=["float32"])
def Spy(x):
    BATCHES.append(x.shape)
    if (x == 13).any():
        raise KeyError("unlucky")
    return x * 2


def spying(shape, output_shape=None):
    BATCHES.clear()
    x, y = models.tensor("x", shape=shape), models.tensor("y", shape=output_shape or shape)
    model = models.build(
        [models.node("Spy", ["x"], ["y"], domain="test")], [x], [y], domains={"test": 1}
    )
    return ortkit.Session(model, ops=[Spy], threads=1)


def test_rows_come_back_in_order_from_batches():
    rows = [np.float32([n, -n]) for n in range(10)]
    results = list(spying(["batch", 2]).map(({"x": row} for row in rows), batch_size=4))
    assert BATCHES == [(4, 2), (4, 2), (2, 2)]
    for result, row in zip(results, rows, strict=True):
        assert_same(result["y"], row * 2)


def test_it_is_lazy_and_stops_with_its_consumer():
    source, before = itertools.count(100), set(threading.enumerate())
    results = spying(["batch", 1]).map(source, batch_size=4)
    assert next(source) == 100
    assert [each["y"][0] for each in itertools.islice(results, 3)] == [202, 204, 206]
    results.close()
    assert next(source) <= 109
    for thread in set(threading.enumerate()) - before:
        thread.join(0.2)  # it has left its work, and is on its way out
        assert not thread.is_alive()


def test_a_buffer_that_the_caller_reuses():
    def rows(buffer=np.zeros(2, "f")):  # noqa: B008
        for number in range(5):
            buffer[:] = number
            yield buffer

    assert [each["y"][0] for each in spying(["batch", 2]).map(rows())] == [0, 2, 4, 6, 8]


def test_a_fixed_batch_size():
    assert [r["y"].tolist() for r in spying([3, 1]).map(range(4))] == [[0], [2], [4], [6]]
    assert BATCHES == [(3, 1)] * 3  # copies of one row show that the first axis is the batch


@given(
    st.lists(st.integers(0, 9), max_size=30), st.integers(1, 5), st.integers(1, 12), st.booleans()
)
def test_padding_never_shows(lengths, batch_size, window, named):
    session = spying(["batch", "time", 2] if named else [None, None, 2])
    rows = [np.full((length, 2), 20 + number, "f") for number, length in enumerate(lengths)]
    for options in ({"pad": {"x": -1}, "window": window}, {}):
        for result, row in zip(session.map(rows, batch_size, **options), rows, strict=True):
            assert_same(result["y"], row * 2)
    assert max((shape[0] for shape in BATCHES), default=0) <= batch_size


def test_rows_of_a_similar_length_share_a_batch():
    list(spying(["batch", "time"]).map([[0] * n for n in (1, 9, 2, 8)], 2, pad={"x": 0}))
    assert BATCHES == [(2, 2), (1, 1), (2, 9)]  # one row alone shows how to trim them all


def test_only_the_padded_axis_is_trimmed():
    x = models.tensor("x", shape=["batch", "time", 3])
    total = models.node("ReduceMax", ["x"], ["y"], axes=[1], keepdims=0)
    session = ortkit.Session(models.build([total], [x], [models.tensor("y", shape=["batch", 3])]))
    results = session.map([np.ones((1, 3)), np.full((3, 3), 2)], pad={"x": -np.inf})
    assert [each["y"].tolist() for each in results] == [[1, 1, 1], [2, 2, 2]]


def results_equal_single_runs(nodes, inputs, shape, rows):
    session = ortkit.Session(models.build(nodes, inputs, [models.tensor("y", shape=shape)]))
    results = session.map(rows, pad=dict.fromkeys(session.inputs, 0))
    for result, row in zip(results, rows, strict=True):
        alone = session.run({name: array[None] for name, array in row.items()})
        assert_same(result["y"], alone["y"][0])


def test_two_inputs_padded_to_the_same_size():
    inputs = [models.tensor(name, shape=[None, None]) for name in "ab"]
    rows = [{"a": np.ones(a, "f"), "b": np.ones(b, "f")} for a, b in [(1, 3), (3, 2), (2, 1)]]
    for name in "ab":
        results_equal_single_runs([models.node("Neg", [name], ["y"])], inputs, [None, None], rows)


def test_an_axis_that_has_the_padded_size_by_chance():
    x = models.tensor("x", shape=["batch", "time", "width"])
    total = models.node("ReduceMax", ["x"], ["y"], axes=[1], keepdims=0)
    rows = [{"x": np.ones((length, 3), "f")} for length in (1, 3)]
    results_equal_single_runs([total], [x], [None, None], rows)


@pytest.mark.parametrize("shape", [None, ["batch", "twice"]])
def test_an_axis_that_grows_faster_than_the_input(shape):
    double = models.node("Concat", ["x", "x"], ["y"], axis=1)
    rows = [{"x": np.ones(length, "f")} for length in (2, 1, 3, 1)]
    results_equal_single_runs([double], [models.tensor("x", shape=["batch", "time"])], shape, rows)


def test_an_unknown_rank():
    rows = [{"x": np.ones(length, "f")} for length in (2, 1, 3)]
    results_equal_single_runs([models.node("Neg", ["x"], ["y"])], [models.tensor("x")], None, rows)


def test_shared_inputs_and_strings():
    inputs = [models.tensor("text", object, ["batch"]), models.tensor("rate", "int64", [])]
    nodes = [models.node("Identity", ["text"], ["same"])]
    outputs = [models.tensor("same", object, ["batch"]), inputs[1]]
    session = ortkit.Session(models.build(nodes, inputs, outputs))
    with pytest.raises(ortkit.InputError, match="'rate'.*shared="):
        session.map(["a"])
    results = session.map(["a", "bc"], shared={"rate": 8}, outputs=["same"])
    assert list(results) == [{"same": "a"}, {"same": "bc"}]
    with pytest.raises(ortkit.OptionError, match="'rate'.*outputs="):
        list(session.map(["a"], shared={"rate": 8}))
    with pytest.raises(ortkit.InputError, match="Row 1: .*cannot be read as string"):
        list(session.map(["a", set()], shared={"rate": 8}, outputs=["same"]))


@pytest.mark.parametrize(
    ("bad", "kind", "message"),
    [
        ([1, 2], ortkit.InputError, "Row 5: input 'x'"),
        ({"z": [1]}, ortkit.InputError, "Row 5: The model has no input 'z'"),
        ([13], KeyError, "In row 5"),
    ],
)
def test_a_failure_names_the_row_after_those_before_it(bad, kind, message):
    results = spying(["batch", 1]).map([[0], [1], [2], [3], [4], bad, [6], [7]], batch_size=4)
    assert [next(results)["y"][0] for _ in range(5)] == [0, 2, 4, 6, 8]
    with pytest.raises(kind, match=message):
        next(results)


def test_a_kernel_failure_names_the_row():
    with pytest.raises(ortkit.Error, match="^Row 2: .*Gather"):
        list(ortkit.Session(models.gather()).map([0, 1, 7, 2]))


def test_a_data_frame_is_not_read_as_its_column_names():
    session = ortkit.Session(models.identity(object, ["batch"]))
    results = session.map(need("pandas").DataFrame({"x": ["one", "two"]}))
    assert [each["y"] for each in results] == ["one", "two"]
    with pytest.raises(ortkit.InputError, match="iterates over columns"):
        session.map(type("Frame", (list,), {"columns": ["x"]})(["x"]))


def test_run_options_reach_each_batch(caplog):
    session = ortkit.Session(models.gather())
    with pytest.raises(ortkit.Error, match="Row 1"):
        list(session.map([0, 9], options=ortkit.RunOptions(tag="mapped", log_level="verbose")))
    assert any("mapped" in getattr(record, "log_id", "") for record in caplog.records)
    with pytest.raises(ortkit.OptionError, match="options"):
        session.map([0], options={"tag": "mapped"})
