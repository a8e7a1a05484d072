import gc
import logging
import threading
import time
import types

import numpy as np
import pytest
from support import assert_same, models, run_python

import ortkit
from ortkit.handle import live_handles

pytestmark = pytest.mark.core

A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture
def session():
    return ortkit.Session(models.sum_and_difference())


def test_run_returns_a_plain_dict_in_order(session):
    results = session.run({"b": B, "a": A})
    assert type(results) is dict and list(results) == ["sum", "difference"]
    assert_same(results["difference"], A - B)
    for outputs in (["difference"], ("difference",), "difference", iter(["difference"])):
        assert list(session.run(types.MappingProxyType({"a": A, "b": B}), outputs)) == [
            "difference"
        ]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({"a": A}, None, r"Missing input: 'b' \(float32\[n\]\)"),
        ({"a": A, "B": B}, None, "no input 'B'. Did you mean 'b'"),
        ({"a": A, "b": B, "c": B}, None, "no input 'c'"),
        ({"a": A, "b": B, 3: B}, None, "no input 3"),
        ([A, B], None, "must be a dictionary"),
        ({"a": A, "b": B}, ["sun"], "no output 'sun'. Did you mean 'sum'"),
        ({"a": A, "b": B}, ["sum", "sum"], "named twice"),
        ({"a": A, "b": B}, [], "No output"),
        ({"a": A, "b": [B]}, None, r"'b': expected float32\[n\], got shape \[1, 2\]"),
    ],
)
def test_wrong_names_and_ranks(session, inputs, outputs, message):
    with pytest.raises(ortkit.InputError, match=message):
        session.run(inputs, outputs)
    assert_same(session.run({"a": A, "b": B})["sum"], A + B)


def test_function(session):
    total, difference = session.function()(A, B)
    assert_same(total, A + B)
    assert_same(difference, A - B)
    swapped = session.function(inputs=["b", "a"], outputs=["difference"])
    assert_same(swapped(A, B), B - A)
    assert repr(swapped) == "<ortkit.Function ('b', 'a') -> 'difference'>"
    with pytest.raises(ortkit.InputError, match="Expected 2 inputs"):
        swapped(A)
    with pytest.raises(ortkit.InputError, match="Missing input: 'b'"):
        session.function(["a"])
    with pytest.raises(TypeError, match="'output'. Did you mean 'out'"):
        swapped(A, B, output=A)


@pytest.mark.parametrize("size", [0, 2, 50_000])
def test_out(session, size):
    a, b = np.arange(size, dtype="f"), np.ones(size, "f")
    both, total, difference = session.function(), np.empty_like(a), np.empty_like(a)
    results = both(a, b, out=(total, difference))
    assert results[0] is total and results[1] is difference
    assert_same(difference, a - 1)
    assert_same(both(a.tolist(), 2 * b, out=(total, None))[1], a - 2)
    assert_same(total, a + 2)
    both(a, b, out=(a, b))  # in place: both inputs are read after the first output is written
    assert_same(b, np.arange(size, dtype="f") - 1)


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (np.zeros(4, "f")[::2], "contiguous"),
        (np.zeros(2), "dtype float64"),
        (np.zeros(2, ">f4"), "dtype >f4"),
        (np.zeros(3, "f"), r"\[3\]"),
        (np.zeros((1, 2), "f"), "rank 2"),
        (np.frombuffer(bytes(8), "f"), "read-only"),
        (np.ma.zeros(2, "f"), "numpy array"),
    ],
)
def test_an_unfit_buffer_is_refused(session, buffer, message):
    with pytest.raises(ortkit.InputError, match=f"'sum'.*{message}"):
        session.function(outputs="sum")(A, B, out=buffer)
    assert not buffer.any()


def test_one_buffer_cannot_take_two_outputs(session):
    buffer = np.zeros(2, "f")
    with pytest.raises(ortkit.InputError, match="shares memory"):
        session.function()(A, B, out=(buffer, buffer))


def test_out_for_outputs_that_no_node_writes():
    x, w = models.tensor("x", shape=["n"]), models.tensor("w", shape=["m"])
    function = ortkit.Session(models.build([], [x], [x, w], {"w": B})).function()
    out = np.zeros(2, "f"), np.zeros(2, "f")
    function(A, out=out)
    assert [each.tolist() for each in out] == [[5, 7], [1, 2]]
    with pytest.raises(ortkit.InputError, match="'w'"):
        function(A, out=(out[0], np.zeros(3, "f")))


@pytest.mark.parametrize("arena", [False, True])
@pytest.mark.parametrize("size", [4, 100_000])
def test_an_output_is_the_callers_own(size, arena):
    x, y, w = (models.tensor(name, shape=[size]) for name in "xyw")
    weights = {"w": np.full(size, 3, "f")}
    model = models.build([models.node("Identity", ["x"], ["y"])], [x], [x, y, w], weights)
    with ortkit.Session(model, arena=arena) as session:
        given = np.ones(size, "f")
        first = session.run({"x": given})
        for output in first.values():
            output += 10
        later = [session.run({"x": given * step}) for step in range(2, 6)]
    assert (given == 1).all()
    assert [set(output.tolist()) for output in first.values()] == [{11}, {11}, {13}]
    for step, results in enumerate(later, 2):
        assert [set(output.tolist()) for output in results.values()] == [{step}, {step}, {3}]


def test_another_librarys_tensor_as_a_buffer_is_told_the_way():
    function, x, y = (
        ortkit.Session(models.unary("Neg")).function(),
        np.ones(2, "f"),
        np.ones(2, "f"),
    )
    exports = {"__dlpack__": y.__dlpack__, "__dlpack_device__": y.__dlpack_device__}
    foreign = type("Tensor", (), {"__module__": "other", **exports})()
    with pytest.raises(
        ortkit.InputError, match=r"other\.Tensor\. Pass ortkit\.Tensor\.from_dlpack"
    ):
        function(x, out=foreign)
    function(x, out=ortkit.Tensor.from_dlpack(foreign))
    assert_same(y, -x)


def test_shapes_may_change_between_calls():
    function = ortkit.Session(models.identity()).function()
    shapes = [(2, 3), (2, 3), (2, 3), (3, 2), (6,), (), (0, 2), (5000,), (1,) * 9, (1,) * 8 + (2,)]
    for step, shape in enumerate(shapes * 2):
        x = np.full(shape, step, "f")
        assert_same(function(x), x)


def test_a_kernel_failure_is_plain_logged_and_survived(caplog, capfd):
    function = ortkit.Session(models.gather()).function()
    with caplog.at_level(logging.ERROR, "ortkit"), pytest.raises(ortkit.Error) as raised:
        function([7])
    assert "Gather" in str(raised.value) and "::" not in str(raised.value)
    assert "Gather" in caplog.records[0].getMessage() and caplog.records[0].name == "ortkit"
    assert capfd.readouterr().err == ""
    assert function([2]).tolist() == [30]


def test_a_caught_failure_prints_nothing():
    run_python("""
        try:
            ortkit.Session(models.gather()).run({"i": [7]})
        except ortkit.Error:
            pass
    """)


def test_closed(session):
    function = session.function()
    session.close()
    session.close()
    assert session.closed and "closed" in repr(session)
    for use in (lambda: session.run({"a": A, "b": B}), lambda: function(A, B), session.function):
        with pytest.raises(ortkit.ClosedError):
            use()


def test_a_function_keeps_the_model_and_frees_it_last():
    gc.collect()
    before = live_handles()
    function = ortkit.Session(models.sum_and_difference()).function(outputs="sum")
    assert_same(function(A, B), A + B)
    assert live_handles() - before == {"OrtSession": 1}
    del function
    assert live_handles() == before


def test_the_gil_is_released_in_the_engine():
    """Python code sees the run under way, which it could not if the run held the GIL."""
    from ortkit._native import native

    function = ortkit.Session(models.counting_loop()).function()
    seen = 0

    def run_until_seen():
        for _ in range(100):
            if seen <= 3:
                function([0.0], 100_000)

    runner = threading.Thread(target=run_until_seen)
    runner.start()
    while runner.is_alive():
        seen += bool(native.list_flights())
        time.sleep(0.001)
    assert seen > 3


def test_a_very_large_output_is_recycled_only_once_it_is_dropped():
    function = ortkit.Session(models.unary("Neg"), threads=1).function()
    x = np.ones(5_000_000, "f")
    kept = function(x)
    dropped = function(x * 2)
    address = dropped.ctypes.data
    del dropped
    again = function(x * 3)
    assert (kept == -1).all() and (again == -3).all()
    if ortkit.load_runtime().compiled and ortkit.load_runtime().api_version >= 16:
        assert again.ctypes.data == address


def test_a_run_that_needs_more_memory_than_exists():
    shape, y = models.tensor("shape", "int64", [1]), models.tensor("y")
    model = models.build([models.node("ConstantOfShape", ["shape"], ["y"])], [shape], [y])
    function = ortkit.Session(model).function()
    with pytest.raises(ortkit.Error):
        function([2**50])
    assert function([2]).tolist() == [0, 0]


def test_the_official_order_of_arguments_is_named(session):
    for names in (None, ["sum"]):
        with pytest.raises(ortkit.InputError, match="inputs come first"):
            session.run(names, {"a": A, "b": B})
