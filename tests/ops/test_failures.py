"""What an op raises, or returns wrongly, reaches the caller, and the session lives on."""

import asyncio
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, models, since
from support.op_models import X, fanned_out, in_if, in_loop, in_scan, model, node, op, run, unary

import ortkit

pytestmark = pytest.mark.core


class Odd(BaseException):
    pass


def picky(kind):
    @unary
    def F(x):
        if x[0] < 0:
            raise kind(float(x[0]))
        return x + 1

    return F


PLACES = {
    "last": (model, 1),
    "followed": (
        lambda: model(
            [
                node(["x"], ["a"]),
                models.node("Add", ["a", "x"], ["b"]),
                models.node("Sub", ["b", "x"], ["y"]),
            ]
        ),
        1,
    ),
    "loop": (in_loop, 3),
    "loop that scans": (lambda: in_loop(scanned=True), 3),
    "scan": (in_scan, 1),
    "if": (in_if, 1),
    "if without shapes": (lambda: in_if(None), 1),
    "fanned": (fanned_out, 1),
}


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_an_exception_arrives_as_itself(place, parallel):
    build, added = PLACES[place]
    for kind in (ValueError, StopIteration, Odd, SystemExit, ortkit.FailError):
        session = ortkit.Session(build(), ops=picky(kind), parallel=parallel)
        for call in (lambda x, s=session: s.run({"x": x})["y"], session.function()):
            for _ in range(3):
                with pytest.raises(kind) as caught:
                    call(-X)
                assert caught.value.args == (-1.0,)
                assert "the op test:F" in caught.value.__notes__[0]
                assert traceback.extract_tb(caught.tb)[-1].name == "F"
                assert_same(call(X), X + added)


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("kind", [ValueError, StopIteration])
def test_bindings(kind, parallel):
    session = ortkit.Session(fanned_out(), ops=picky(kind), parallel=parallel)
    with pytest.raises(kind):
        session.bind(inputs={"x": -X}, outputs={"y": "cpu"}).run()
    buffer = np.zeros(3, "float32")
    session.bind(inputs={"x": X}, outputs={"y": buffer}).run()
    assert_same(buffer, X + 1)


@pytest.mark.parametrize("kind", [ValueError, Odd, StopIteration])
def test_run_async(kind):
    session = ortkit.Session(model(), ops=picky(kind))
    # Python lets no coroutine raise StopIteration.
    with pytest.raises(RuntimeError if kind is StopIteration else kind):
        asyncio.run(asyncio.wait_for(session.run_async({"x": -X}), 5))
    assert_same(asyncio.run(session.run_async({"x": X}))["y"], X + 1)


@pytest.mark.parametrize("parallel", [False, True])
def test_concurrent_runs_get_their_own_exceptions(parallel):
    session = ortkit.Session(fanned_out(), ops=picky(ValueError), parallel=parallel)

    def attempt(number):
        try:
            return session.run({"x": [number]})["y"][0] - 1
        except ValueError as error:
            return error.args[0]

    numbers = [n * (-1) ** n for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(attempt, numbers)) == numbers


def test_an_op_that_runs_another_session():
    inner = ortkit.Session(model(), ops=picky(KeyError))
    outer = ortkit.Session(model(), ops=unary(lambda x: inner.run({"x": x})["y"]))
    with pytest.raises(KeyError):
        outer.run({"x": -X})
    assert_same(outer.run({"x": X})["y"], X + 1)


@pytest.mark.parametrize("kind", [ValueError, StopIteration, Odd, ortkit.FailError])
@pytest.mark.parametrize("build", [model, in_loop])
def test_a_failing_constructor_fails_the_load(kind, build):
    @unary
    class F:
        def __init__(self):
            raise kind("mine")

        def __call__(self, x):
            return x

    for config in ({}, {"session.set_denormal_as_zero": "1"}):
        with pytest.raises(kind) as caught:
            ortkit.Session(build(), ops=F, config=config)
        assert caught.value.args == ("mine",)
        assert "the op test:F" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "None for output 0"),
        ((X, None), "None for output 1"),
        (X, "nothing for output 1"),
        ((X, [1], X), "returned 3 values"),
        ((X, [1.5]), "output 1"),
        ((X, [2**40]), "output 1"),
        ((["a"], [1]), "output 0"),
        ((object(), [1]), "output 0"),
    ],
)
def test_a_wrong_result_names_its_output(result, message):
    wrong = op(inputs=["float32"], outputs=["float32", "int32"], name="F")(lambda x: result)
    with pytest.raises(ortkit.OpError, match=message):
        run(wrong, [node(["x"], ["a", "b"])], outputs={"a": "float32", "b": "int32"})


@pytest.mark.parametrize("result", [X, np.array(["a", None], object), ["\ud800"]])
def test_a_wrong_string_result(result):
    wrong = op(inputs=["float32"], outputs=["string"], name="F")(lambda x: result)
    with pytest.raises(ortkit.OpError, match="output 0"):
        run(wrong, outputs={"y": object})


def test_a_result_that_does_not_fit_its_buffer():
    since(14)  # older engines abort
    session = ortkit.Session(model(), ops=unary(lambda x: x[:2]))
    with pytest.raises(ortkit.Error, match="shape"):
        session.bind(inputs={"x": X}, outputs={"y": np.zeros(3, "float32")}).run()
    assert_same(session.run({"x": X})["y"], X[:2])
    with pytest.raises(ortkit.Error, match="shape"):
        ortkit.Session(in_if(), ops=unary(lambda x: x[:2])).run({"x": X})


def test_results_follow_the_input_policy():
    assert_same(run(unary(lambda x: [1, 2, 3]))["y"], X)
    assert_same(run(unary(lambda x: x.astype(">f8")))["y"], X)
