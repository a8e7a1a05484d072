"""What a failed run says of its inputs."""

import numpy as np
import pytest
from support import models
from support.models import node, tensor

import ortkit
from ortkit import compat


def embedding():
    """As BERT starts: 100 words, 2 kinds of token and 8 positions, times a mask."""
    nodes = [
        node("Gather", ["words", "ids"], ["a"], name="words"),
        node("Gather", ["kinds", "types"], ["b"]),
        node("Shape", ["ids"], ["length"], start=1),
        node("Slice", ["positions", "zero", "length"], ["c"]),
        node("Add", "ac", "d"),
        node("Add", "db", "e"),
        node("Mul", ["e", "mask"], ["y"]),
    ]
    shape = ["batch", "tokens"]
    inputs = [tensor("ids", "int64", shape), tensor("types", "int64", shape)]
    sizes = {"words": 100, "kinds": 2, "positions": 8}
    weights = {name: np.ones(size, "f") for name, size in sizes.items()} | {"zero": [0]}
    return models.build(nodes, [*inputs, tensor("mask", shape=shape)], [tensor("y")], weights)


def feed(length=3, **others):
    ids, mask = np.full((1, length), 7), np.ones((1, length), "f")
    return {"ids": ids, "types": ids * 0, "mask": mask} | others


def failure(model, inputs):
    with pytest.raises(ortkit.Error) as raised:
        ortkit.Session(model).run(inputs)
    return str(raised.value)


CASES = {
    "id": (feed(ids=np.array([[1, 2, 100]])), "Input 'ids' has 100 at [0, 2]. The table"),
    "negative id": (feed(ids=[[1, -101, 3]]), "Input 'ids' has -101 at [0, 1]"),
    "id that another has too": (
        feed(ids=[[9, 2, 3]], types=[[0, 2, 0]]),
        "Input 'types' has 2 at [0, 1]. The table that the node looks it up in ends at 1.",
    ),
    "long": (feed(9), "'tokens' of 'ids' has size 9, and the model seems to take at most 8"),
    "mask": (feed(mask=np.ones((1, 2), "f")), "'tokens': it is 3 in 'ids', and 2 in 'mask'"),
}


@pytest.mark.core
@pytest.mark.parametrize(("inputs", "words"), CASES.values(), ids=CASES)
def test_the_usual_faults_of_a_text_model(inputs, words):
    engine, shapes, cause = failure(embedding(), inputs).splitlines()
    assert " failed: " in engine and "status code" not in engine
    assert shapes.startswith("The inputs' shapes: 'ids' [1, ") and words in cause


@pytest.mark.parametrize("case", ["id", "long", "mask"])
def test_every_route_says_the_same(case):
    (inputs, words), session = CASES[case], ortkit.Session(embedding())
    for route in (
        lambda: session.function()(*inputs.values()),
        lambda: session.bind(inputs).run(),
        lambda: session.stateful({}).run(inputs),
        lambda: list(session.map([{name: each[0] for name, each in inputs.items()}])),
    ):
        with pytest.raises(ortkit.Error) as raised:
            route()
        assert words in str(raised.value)
    for options in (None, compat.RunOptions()):
        with pytest.raises(Exception, match="Non-zero status code") as raised:
            compat.InferenceSession(embedding()).run(None, inputs, options)
        assert words in raised.value.__notes__[0]


def test_positions_that_the_model_counts_itself():
    nodes = [
        node("Size", "x", "n"),
        node("Range", ["zero", "n", "one"], ["i"]),
        node("Abs", "i", "j"),  # or the engine would make a Slice of the other two
        node("Gather", ["table", "j"], "y"),
    ]
    weights = {"zero": 0, "one": 1, "table": np.ones(4, "f")}
    model = models.build(nodes, [tensor("x", "int64", [1, "length"])], [tensor("y")], weights)
    assert "size 6, and the model seems to take at most 4" in failure(model, {"x": [[0] * 6]})


def test_a_model_that_was_traced_for_one_row_points_to_map():
    x, y = tensor("x", shape=["batch", 4]), tensor("y")
    model = models.build([node("Reshape", "xs", "y")], [x], [y], {"s": [1, 2, 2]})
    assert "session.map(rows, batch_size=1)" in failure(model, {"x": (rows := np.ones((3, 4)))})
    assert len(list(ortkit.Session(model).map(rows, batch_size=1))) == 3


def test_rows_that_do_not_fit_at_once_point_to_map():
    fixed, free = models.relu((2, 4)), models.relu(("batch", "length"))
    assert "use session.map(rows)." in failure(fixed, {"x": (rows := np.ones((5, 4)))})
    assert len(list(ortkit.Session(fixed).map(rows))) == 5
    assert "session.map(rows, pad={'x': 0})" in failure(free, {"x": (rows := [[1, 2], [3]])})
    assert [each["y"].tolist() for each in ortkit.Session(free).map(rows, pad={"x": 0})] == rows
    (endless := []).append(endless)
    for misfit in (np.ones((5, 3)), [[1, 2], [3]], np.ones(4), endless, np.ndarray):
        assert "map" not in failure(fixed, {"x": misfit})


def test_channels_that_come_last():
    x, kernel = tensor("x", shape=[None] * 4), {"k": np.ones((1, 3, 1, 1), "f")}
    model = models.build([node("Conv", "xk", "y")], [x], [tensor("y")], kernel)
    message = failure(model, {"x": np.ones((1, 8, 8, 3))})
    assert "needs 3 channels on axis 1, and has 8" in message and "moveaxis" in message


@pytest.mark.parametrize("width", [5, 9])
def test_a_mask_that_does_not_span_past_and_new_tokens(width):
    names = {"past": "p", "new": "n", "mask": "p + n"}
    inputs = [tensor(name, shape=[1, dim]) for name, dim in names.items()]
    nodes = [node("Concat", ["past", "new"], "a", axis=1), node("Mul", ["a", "mask"], "y")]
    model = models.build(nodes, inputs, [tensor("y")])
    given = {"past": np.ones((1, 4)), "new": np.ones((1, 3)), "mask": np.ones((1, width))}
    cause = failure(model, given).splitlines()[-1]
    assert f"'mask' has size {width}, where the node needs 7" in cause and "of 4 and 3" in cause


@pytest.mark.parametrize("join", [node("Add", "ac", "y"), node("Concat", "ac", "y", axis=1)])
def test_a_picture_that_cannot_be_halved_evenly(join):
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        node("MaxPool", "x", "a", **halving),
        node("MaxPool", "a", "b", **halving),
        node("Resize", ["b", "", "twice"], "c"),
        join,
    ]
    x, twice = tensor("x", shape=[1, 1, "h", "w"]), {"twice": np.float32([1, 1, 2, 2])}
    model = models.build(nodes, [x], [tensor("y")], twice)
    message = failure(model, {"x": np.ones((1, 1, 32, 30))})
    assert "'w' of 'x' has size 30" in message and "multiples of 32" in message
    ortkit.Session(model).run({"x": np.ones((1, 1, 32, 64))})


def test_an_input_that_is_shorter_than_a_kernel():
    x, kernel = tensor("x", shape=[1, 1, None]), {"k": np.ones((1, 1, 8), "f")}
    model = models.build([node("Conv", "xk", "y")], [x], [tensor("y")], kernel)
    assert "Give a longer or larger input" in failure(model, {"x": np.ones((1, 1, 3))})


def test_an_index_that_no_input_holds_is_blamed_on_none():
    nodes = [node("Mul", "ii", "j"), node("Gather", ["table", "j"], "y")]
    i, table = tensor("i", "int64", ["n"]), {"table": np.ones(4, "f")}
    message = failure(models.build(nodes, [i], [tensor("y")], table), {"i": [3]})
    assert message.endswith("\nThe inputs' shapes: 'i' [1].")
