"""`Session.bind` in host memory."""

import gc
import threading

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_same, models, run_python

import ortkit
from ortkit import InputError, Session, Tensor

pytestmark = pytest.mark.core

X = np.float32([[-1, 2, -3, 4]])
Y = np.maximum(X, 0)
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
ENDLESS = {"x": np.zeros(1), "steps": 2**62}


@pytest.fixture(scope="module")
def relu():
    return Session(models.relu())


def test_a_second_run_leaves_the_first_result_and_follows_a_new_shape(relu):
    x = X.copy()
    binding = relu.bind({"x": x}, {"y": "cpu"})
    first = binding.run()["y"]
    x *= 2
    second = binding.run()["y"]
    third = binding.bind({"x": np.tile(X, (3, 1))}).run()["y"]
    for result, expected in [(first, Y), (second, 2 * Y), (third, np.tile(Y, (3, 1)))]:
        assert_same(result.numpy(), expected)


def test_it_holds_what_is_bound_and_results_outlive_everything():
    session, tensor = Session(models.sum_and_difference()), Tensor(np.float32([5, 7]))
    binding = session.bind({"a": tensor, "b": np.float32([1, 2])}, {"sum": np.zeros(2, "f")})
    tensor.close()
    del session, tensor
    gc.collect()
    with binding:
        result = binding.run()["sum"]
    assert result.numpy().tolist() == [6, 9]
    with pytest.raises(ortkit.ClosedError):
        binding.run()


def test_listing_clearing_and_synchronising(relu):
    binding = relu.bind({"x": X}, {"y": "cpu"})
    assert (binding.inputs, binding.outputs) == (("x",), ("y",))
    binding.synchronize()
    binding.clear_outputs()
    assert list(binding.run()) == ["y"]
    binding.clear_inputs()
    assert (binding.inputs, binding.outputs) == ((), ())
    with pytest.raises(InputError, match="Missing input: 'x'"):
        binding.run()


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"y": np.zeros((1, 8), "f")[:, ::2]}, "contiguous"),
        ({"y": np.zeros((1, 4))}, "dtype float64"),
        ({"y": np.zeros((1, 5), "f")}, "output 'y'"),
        ({"y": np.frombuffer(bytes(16), "f").reshape(1, 4)}, "read-only"),
        ({"y": [0, 0, 0, 0]}, "got list"),
        ({"z": "cpu"}, "no output 'z'"),
    ],
)
def test_a_refusal_changes_nothing(relu, outputs, message):
    binding = relu.bind({"x": X})
    with pytest.raises(InputError, match=message):
        binding.bind({"x": -X}, outputs)
    assert_same(binding.run()["y"].numpy(), Y)


def test_a_buffer_is_written_and_one_of_another_size_is_named(relu):
    buffer = Tensor.zeros((1, 4))
    binding = relu.bind({"x": X}, {"y": buffer})
    assert binding.run()["y"] is buffer
    assert_same(buffer.numpy(), Y)
    with pytest.raises(InputError, match=r"'y' has shape \[1, 4\], but the result has \[2, 4\]"):
        binding.bind({"x": np.tile(X, (2, 1))}).run()


def test_overlap():
    session, a = Session(models.sum_and_difference()), np.float32([5, 7])
    results = session.bind({"a": a, "b": [1, 2]}, {"sum": a, "difference": "cpu"}).run()
    assert (a.tolist(), results["difference"].numpy().tolist()) == ([6, 9], [4, 5])
    with pytest.raises(InputError, match="shares memory"):
        session.bind(outputs={"sum": a, "difference": a[:]})


def test_an_input_that_is_the_output_is_copied():
    session, x, buffer = Session(models.passthrough(FLOATS)), X.copy(), np.zeros_like(X)
    result = session.bind({"x": x}).run()["x"]
    session.bind({"x": x}, {"x": buffer}).run()
    session.bind({"x": x}).synchronize()
    x[:] = 0
    assert_same(result.numpy(), X)
    assert_same(buffer, X)


def test_writing_to_a_constant_output_leaves_the_model_alone():
    model = models.build([], [], [models.tensor("c", shape=[1, 4])], {"c": X})
    binding = Session(model).bind()
    binding.run()["c"].numpy()[:] = 0
    assert_same(binding.run()["c"].numpy(), X)


def test_strings():
    session, buffer = Session(models.identity(object)), np.empty(2, object)
    assert session.bind({"x": ["é", "a b"]}).run()["y"].numpy().tolist() == ["é", "a b"]
    session.bind({"x": ["a", ""]}, {"y": buffer}).run()
    assert buffer.tolist() == ["a", ""]


def test_sequences():
    session = Session(models.passthrough(helper.make_sequence_type_proto(FLOATS)))
    first, second = session.bind({"x": [X, Y]}).run()["x"]
    assert_same(first, X)
    assert_same(second, Y)
    with pytest.raises(InputError, match="only a tensor"):
        session.bind(outputs={"x": X.copy()})


def test_an_optional_is_rebound_to_nothing():
    x = helper.make_value_info("x", helper.make_optional_type_proto(FLOATS))
    has = models.node("OptionalHasElement", ["x"], ["y"])
    binding = Session(models.build([has], [x], [models.tensor("y", bool, [])])).bind({"x": X})
    assert binding.run()["y"]
    assert not binding.bind({"x": None}).run()["y"]


def test_a_timeout_leaves_it_usable():
    binding = Session(models.counting_loop()).bind(ENDLESS)
    with pytest.raises(TimeoutError):
        binding.run(timeout=0.02)
    assert binding.bind({"steps": 3}).run()["y"][0] == 3


def test_closing_during_a_run():
    session = Session(models.counting_loop())
    binding = session.bind(ENDLESS)
    closing = threading.Timer(0.1, lambda: (binding.close(), session.close()))
    closing.start()
    with pytest.raises((TimeoutError, ortkit.ClosedError)):
        binding.run(timeout=0.3)
    closing.join()
    assert binding.closed


@pytest.mark.posix
def test_after_a_fork():
    code = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        sessions = [ortkit.Session(models.relu(), parallel=p, threads=2) for p in (False, True)]
        bindings = [each.bind({"x": [[-1, 2, 3, 4]]}) for each in sessions]
        total = lambda: int(sum(each.run()["y"].numpy().sum() for each in bindings))
        total()
        if not os.fork():
            raise SystemExit(total())
        print(os.waitstatus_to_exitcode(os.wait()[1]), total())
    """
    assert run_python(code).split() == ["18", "18"]
