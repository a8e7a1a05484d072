"""A large result goes to the engine without a copy, unless the op can still reach it."""

import weakref

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name
from support import assert_same, minor_version, models
from support.op_models import model, node, op, unary

import ortkit

pytestmark = pytest.mark.core

X = np.arange(50_000, dtype="float32")
KEEPING = {
    "itself": lambda y: (y, y),
    "a view": lambda y: (y[:], y),
    "the base": lambda y: (y, y[:]),
    "a memoryview": lambda y: (memoryview(y), y),
}


def where(array):
    return array.__array_interface__["data"][0]


@pytest.mark.parametrize("finish", [lambda y: y, lambda y: y.reshape(-1, 2)])
def test_a_result_that_the_op_lets_go_of_is_not_copied(finish):
    places = []

    @unary
    def add_one(x):
        places.append(where(y := x + 1))
        return finish(y)

    with ortkit.Session(model(), ops=add_one) as session:
        results = [session.run({"x": X + step})["y"] for step in range(4)]
    for step, result in enumerate(results):
        assert_same(result, finish(X + step + 1))
    if minor_version() >= 16 and ortkit.load_runtime().compiled:
        assert [where(y) for y in results[1:]] == places[1:]
    assert get_handler_name() == "default_allocator"


@pytest.mark.parametrize("keeping", KEEPING)
@pytest.mark.parametrize("last", [True, False])
def test_a_result_that_the_op_keeps_is_its_own(keeping, last):
    kept = []

    @unary
    def add_one(x):
        keep, result = KEEPING[keeping](x + 1)
        kept.append(keep)
        return result

    # The engine computes the first Relu in place.
    after = [
        node(["x"], ["a"]),
        models.node("Relu", ["a"], ["b"]),
        models.node("Abs", ["b"], ["y"]),
    ]
    with ortkit.Session(model(None if last else after), ops=add_one) as session:
        for _ in range(3):
            session.run({"x": -X})["y"].fill(7)
    assert len(kept) == 3
    for each in kept:
        assert_same(np.asarray(each), 1 - X)


def test_a_result_that_a_weak_reference_brings_back_is_the_ops_own():
    """Without a GIL, another thread could do that at any moment."""
    kept = []

    @op(inputs=["float32"], outputs=["float32"] * 2, name="F")
    def cached(x):
        y, z = x + 1, x + 2
        weakref.finalize(z, lambda found: kept.append(found()), weakref.ref(y))
        return y, z

    built = model([node(outputs=["y", "z"])], outputs={"y": "float32", "z": "float32"})
    with ortkit.Session(built, ops=cached) as session:
        for _ in range(3):
            session.run({"x": X})["y"].fill(7)
    assert kept[-1] is not None or not ortkit.load_runtime().compiled
    assert all(each is None or np.array_equal(each, X + 1) for each in kept)


def test_one_array_for_two_outputs_gives_two():
    twice = op(inputs=["float32"], outputs=["float32"] * 2, name="F")(lambda x: (x + 1,) * 2)
    built = model([node(outputs=["y", "z"])], outputs={"y": "float32", "z": "float32"})
    with ortkit.Session(built, ops=twice) as session:
        for _ in range(3):
            y, z = session.run({"x": X}).values()
            y.fill(7)
            assert_same(z, X + 1)


def test_numpy_works_as_ever_inside_such_an_op():
    @unary
    def grown(x):
        if x[0]:
            raise ValueError("no")
        y = np.zeros(len(x) // 2, "float32")
        y += 1
        y.resize(len(x), refcheck=False)
        return y

    with ortkit.Session(model(), ops=grown) as session:
        for _ in range(3):
            assert_same(session.run({"x": X})["y"], np.float32(len(X) // 2 > X))
        with pytest.raises(ValueError, match="no"):
            session.run({"x": X + 1})
    assert get_handler_name() == "default_allocator"
