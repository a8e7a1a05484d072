"""`Session.stateful` in host memory."""

import copy
import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import models
from support.models import node, tensor

from ortkit import ClosedError, InputError, Session

pytestmark = pytest.mark.core


@pytest.fixture(scope="module")
def summing():
    """total += [10, 20, 30][i], and y = -total."""
    nodes = [
        node("Gather", ["table", "i"], ["step"]),
        node("Add", ["total", "step"], ["next"]),
        node("Neg", ["next"], ["y"]),
    ]
    inputs = [tensor("i", "int64", []), tensor("total", shape=[1])]
    outputs = [tensor("y", shape=[1]), tensor("next", shape=[1])]
    return Session(models.build(nodes, inputs, outputs, {"table": np.float32([10, 20, 30])}))


def test_streams_share_a_session_and_reset(summing):
    start = np.float32([1])
    first = summing.stateful({"total": "next"})
    second = summing.stateful({"total": "next"}, {"total": start})
    start[0] = 99
    steps = [(first.run({"i": i})["y"][0], second.run({"i": 0})["y"][0]) for i in (0, 0, 2, 1)]
    assert steps == [(-10, -11), (-20, -21), (-50, -31), (-70, -41)]
    second.reset()
    assert (first.state["total"][0], second.state["total"][0]) == (70, 1)


def test_the_caller_cannot_reach_the_state(summing):
    stream = summing.stateful({"total": "next"})
    assert list(stream.run({"i": 0})) == ["y"]
    stream.run({"i": 0}, ["next"])["next"][0] = 0
    stream.state["total"][0] = 0
    assert stream.state["total"][0] == 20


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"i": 3}, "Gather"),
        ({"i": 2**70}, "Input 'i'"),
        ({"i": 0.5}, "Input 'i'"),
        ({"i": 0, "j": 0}, "no input 'j'"),
        ({"i": 0, "total": [0]}, "'total' is state"),
        (None, "Missing input"),
    ],
)
def test_a_failed_step_leaves_the_state(summing, inputs, message):
    stream = summing.stateful({"total": "next"})
    stream.run({"i": 0})
    with pytest.raises(Exception, match=message):
        stream.run(inputs)
    assert stream.run({"i": 1})["y"][0] == -30


def test_a_step_that_times_out_leaves_the_state():
    stream = Session(models.counting_loop()).stateful({"x": "y"})
    stream.run({"steps": 2})
    with pytest.raises(TimeoutError):
        stream.run({"steps": 2**62}, timeout=0.02)
    assert stream.state["x"][0] == 2


@pytest.mark.parametrize(
    ("feedback", "initial", "message"),
    [
        ({"sum": "next"}, None, "no input 'sum'"),
        ({"total": "later"}, None, "no output 'later'"),
        ({"i": "next"}, None, "cannot feed"),
        ({"total": "next"}, {"i": 0}, "no state input 'i'"),
        ({"total": "next"}, {"total": [1, 2]}, "Input 'total'"),
    ],
)
def test_refusals(summing, feedback, initial, message):
    with pytest.raises(InputError, match=message):
        summing.stateful(feedback, initial)


def test_a_cache_grows_from_nothing():
    inputs = [tensor("past", shape=["n", 2]), tensor("x", shape=[1, 2])]
    join = node("Concat", ["past", "x"], ["present"], axis=0)
    session = Session(models.build([join], inputs, [tensor("present", shape=["m", 2])]))
    with pytest.raises(InputError, match="initial= must give"):
        session.stateful({"past": "present"})
    stream = session.stateful({"past": "present"}, {"past": np.zeros((0, 2))})
    for step in range(3):
        assert stream.run({"x": [[step, -step]]}) == {}
    assert stream.state["past"].tolist() == [[0, 0], [1, -1], [2, -2]]


def test_a_sequence_is_state():
    before, after = (
        helper.make_tensor_sequence_value_info(n, TensorProto.FLOAT, [1]) for n in "ab"
    )
    insert = node("SequenceInsert", ["a", "x"], ["b"])
    session = Session(models.build([insert], [before, tensor("x", shape=[1])], [after]))
    stream = session.stateful({"a": "b"}, {"a": [np.float32([1])]})
    stream.run({"x": [2]})
    stream.run({"x": [3]})
    assert np.concatenate(stream.state["a"]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("branching", [copy.copy, copy.deepcopy])
def test_a_copy_is_a_branch(summing, branching):
    stream = summing.stateful({"total": "next"})
    stream.run({"i": 0})
    branch = branching(stream)
    assert (branch.run({"i": 1})["y"], stream.run({"i": 2})["y"]) == (-30, -40)


def test_what_cannot_be_pickled_says_so(summing):
    for each in (summing.stateful({"total": "next"}), summing.bind(), summing.allocator()):
        with pytest.raises(TypeError, match=f"{type(each).__name__} cannot be"):
            pickle.dumps(each)


def test_a_closed_session_starts_no_stream():
    (session := Session(models.relu([1]))).close()
    with pytest.raises(ClosedError):
        session.stateful({"x": "y"})


def test_the_state_is_replaced_by_a_copy_or_not_at_all(summing):
    stream, total = summing.stateful({"total": "next"}), np.float32([5])
    stream.state = {"total": total}
    total[0] = 99
    for refused in ({"total": [1, 2]}, {"total": [1], "i": 0}, [1]):
        with pytest.raises(InputError):
            stream.state = refused
    assert stream.run({"i": 0})["y"] == -15
    stream.reset()
    assert stream.state["total"] == 0


def test_shared_inputs_go_to_every_step(summing):
    stream = summing.stateful({"total": "next"}, shared={"i": 1})
    assert [stream.run()["y"] for _ in range(2)] == [-20, -40]
    with pytest.raises(InputError, match="'i' is shared"):
        stream.run({"i": 0})
    with pytest.raises(InputError, match="'total' is state"):
        summing.stateful({"total": "next"}, shared={"total": [1]})


def echoing(ports):
    """A session that copies each input to its output: {input: (output, shape, its shape)}."""
    nodes = [node("Identity", [name], [output]) for name, (output, *_) in ports.items()]
    inputs = [tensor(name, shape=shape) for name, (_, shape, _) in ports.items()]
    outputs = [tensor(output, shape=shape) for output, _, shape in ports.values()]
    return Session(models.build(nodes, inputs, outputs))


@pytest.mark.parametrize(
    ("name", "output", "shape", "after", "dims", "start"),
    [
        ("past_key_values.0.key", "present.0.key", ["b", 3, "p", 8], None, {}, (1, 3, 0, 8)),
        ("past_0", "present_0", [2, "b", 3, "past", 8], None, {"b": 4}, (2, 4, 3, 0, 8)),
        ("past_key_0", "present_key_0", ["b", "d", "p"], ["b", "d", "t"], {"d": 8}, (1, 8, 0)),
        ("past_key_values.0.conv", "present.0.conv", ["b", 6, 3], None, {}, (1, 6, 3)),
    ],
)
def test_a_cache_is_paired_by_name_and_starts_empty(name, output, shape, after, dims, start):
    stream = echoing({name: (output, shape, after)}).stateful(dims=dims)
    assert (stream.feedback, stream.state[name].shape) == ({name: output}, start)


def test_what_names_do_not_settle_is_not_guessed(summing):
    with pytest.raises(InputError, match="pass feedback="):
        summing.stateful()
    shape = ["b", 3, "past_length", "size"]
    session = echoing(
        {
            f"past_key_values.0.{side}.key": (f"present.0.{side}.key", shape, shape)
            for side in ("decoder", "encoder")
        }
    )
    with pytest.raises(InputError, match="dims= the size of 'size'"):
        session.stateful()
    assert list(session.stateful(dims={"size": 8}).feedback) == ["past_key_values.0.decoder.key"]
