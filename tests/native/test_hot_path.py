"""Python code that runs in the middle of a call, and what it can do to that call."""

import gc
import sys

import numpy as np
import pytest
from support import assert_same, models, run_python

import ortkit
from ortkit._native import COMPILED
from ortkit.handle import live_handles

pytestmark = pytest.mark.core

LARGE = 50_000  # the engine reads such an array in place
compiled_only = pytest.mark.skipif(not COMPILED, reason="only C holds a pointer to the items")


class Hooked:
    """An input whose conversion calls `hook`."""

    def __init__(self, array, hook):
        self.array, self.hook = array, hook

    def __array__(self, dtype=None, copy=None):
        self.hook()
        return self.array


@pytest.fixture
def session():
    return ortkit.Session(models.sum_and_difference())


@pytest.fixture(params=[2, LARGE])
def a(request):
    return np.arange(request.param, dtype="f")


def test_a_hook_closes_the_session(a):
    model = models.sum_and_difference()
    gc.collect()
    before, session = live_handles(), ortkit.Session(model)
    assert_same(session.run({"a": a, "b": Hooked(a, session.close)})["sum"], 2 * a)
    assert not live_handles() - before


def test_a_hook_closes_a_tensor_that_is_fed(session, a):
    tensor = ortkit.Tensor(a.copy())
    assert_same(session.run({"a": tensor, "b": Hooked(a, tensor.close)})["sum"], 2 * a)


def test_a_hook_drops_the_last_reference_to_an_earlier_input(session, a):
    feed = {"a": a + 1}
    feed["b"] = Hooked(a, feed.clear)
    assert_same(session.run(feed)["sum"], 2 * a + 1)


def test_a_hook_calls_the_same_function(session, a):
    add, inner = session.function(outputs="sum"), []
    add(a, a)
    assert_same(add(a, Hooked(a, lambda: inner.append(add(a + 5, a)))), 2 * a)
    assert_same(inner[0], 2 * a + 5)


@pytest.mark.parametrize(
    "change",
    [
        lambda array: array.resize(1, refcheck=False),
        lambda array: array.resize(100 * LARGE, refcheck=False),
        lambda array: array.__setstate__(np.zeros(1, "f").__reduce__()[2]),
    ],
    ids=["shrink", "grow", "setstate"],
)
def test_a_hook_frees_the_memory_of_an_earlier_input(session, change):
    a, b = np.ones(LARGE, "f"), np.ones(LARGE, "f")
    with pytest.raises(ortkit.InputError, match="'a' changed during the call"):
        session.run({"a": a, "b": Hooked(b, lambda: change(a))})
    assert_same(session.run({"a": b, "b": b})["sum"], 2 * b)


def test_a_hook_reshapes_an_earlier_input(session, a):
    b = a.copy()
    assert_same(
        session.run({"a": a, "b": Hooked(b, lambda: a.resize(2, a.size // 2))})["sum"], 2 * b
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda out: out.setflags(write=False),
        lambda out: out.__setstate__(np.zeros(out.size, "int32").__reduce__()[2]),
    ],
    ids=["read-only", "dtype"],
)
def test_a_hook_spoils_a_buffer_that_was_checked(session, a, change):
    out = np.zeros_like(a)
    with pytest.raises(ortkit.InputError, match="'sum' changed during the call"):
        session.function(outputs="sum")(a, Hooked(a, lambda: change(out)), out=out)
    assert not out.any()


@compiled_only
def test_a_finalizer_resizes_strings_while_they_are_packed():
    """Before Python 3.12 any allocation can collect; later versions wait for the call to end."""
    run_python("""
        import gc
        function = ortkit.Session(models.identity(object)).function()
        texts = np.array(["\\udc80"] * 5000, object)
        function(texts)
        kept = []

        def on_collection(phase, info):
            kept.append([[] for _ in range(3)])
            texts.resize(1, refcheck=False)

        gc.collect()
        gc.callbacks.append(on_collection)
        gc.set_threshold(gc.get_count()[0] + 2)
        try:
            assert set(function(texts)) == {"\\udc80"}
        except RuntimeError as error:
            assert "changed during the call" in str(error)
        gc.callbacks.clear()
    """)


@pytest.mark.parametrize("key", [1, 1.5, None, object()])
def test_a_keyword_that_is_no_string(session, a, key):
    with pytest.raises(TypeError, match="keywords must be strings"):
        session.function()(a, a, **{key: a})


def test_no_path_keeps_a_reference(session, a):
    add, out, wrong = session.function(outputs="sum"), np.zeros_like(a), np.zeros(3, "f")
    watched = a, out, wrong, add
    before = [sys.getrefcount(each) for each in watched]
    add(a, a)
    add(a, a, out=out)
    for refused in (
        lambda: add(a, "text"),
        lambda: add(a, wrong),
        lambda: add(a, a, out=wrong),
        lambda: session.run({"a": a, "c": a}),
    ):
        with pytest.raises(ortkit.Error):
            refused()
    gc.collect()
    assert [sys.getrefcount(each) for each in watched] == before


def test_outputs_stay_right_as_shapes_and_buffers_change(session):
    function, kept = session.function(), []
    for step, size in enumerate([2, 2, 2, 2, 3, 3, 3, 3, 2, 0, 0, 0, 2, 2, 2] * 2):
        a, b = np.full(size, step, "f"), np.ones(size, "f")
        out = (np.empty_like(a), None) if step % 7 == 6 else None
        kept.append((a, *(function(a, b, out=out) if out else function(a, b))))
    for a, total, difference in kept:
        assert_same(total, a + 1)
        assert_same(difference, a - 1)


def test_a_model_that_misdeclares_an_output_whose_shape_depends_on_the_data():
    x, y = models.tensor("x", shape=["n"]), models.tensor("y", shape=["n"])
    nodes = [models.node("Cast", ["x"], ["k"], to=9), models.node("Compress", ["x", "k"], ["y"])]
    function = ortkit.Session(models.build(nodes, [x], [y])).function()
    for values in [[1, 2, 3]] * 4 + [[1, 0, 3], [0, 0, 0]] * 3 + [[4, 5, 6]] * 4:
        assert function(np.float32(values)).tolist() == list(filter(None, values))


def test_an_array_shaped_like_the_last_is_still_checked():
    plain = np.arange(4, dtype="f").reshape(2, 2)
    function = ortkit.Session(models.identity()).function()
    for like in (plain.T, plain[::-1], plain.astype(">f4"), plain.astype("f2"), plain + 1):
        function(plain)
        assert_same(function(like), like.astype("f"))
    with pytest.raises(ortkit.InputError, match="mask"):
        function(np.ma.masked_equal(plain, 0))

    negate = ortkit.Session(models.unary("Not", "bool")).function()
    for byte in (0, 1, 2):
        assert negate(np.uint8([byte]).view(bool)).view("u1").tolist() == [not byte]
