"""Attributes, classes and the context."""

import logging
import warnings

import numpy as np
import pytest
from onnx import numpy_helper
from support import assert_same, minor_version, models, unsupported_before
from support.op_models import X, model, node, op, run, unary

import ortkit

pytestmark = pytest.mark.core

VALUES = [
    (int, -(2**62), 10),
    (float, 0.123456791043281555, 10),
    (str, "é", 10),
    (bytes, b"\0\xff\0", 10),
    (list[int], [1, 2], 10),
    (list[float], [0.5, 2.5], 10),
    (list[str], ["é", ""], 25),
    (list[bytes], [b"\xff", b"b"], 25),
    (np.ndarray, np.int64([[1, 2]]), 14),
]


def received(annotation, value):
    seen = []

    @unary
    def F(x, *, a: annotation = None):
        seen.append(a)
        return x

    run(F, [node(a=numpy_helper.from_array(value) if type(value) is np.ndarray else value)])
    return seen[0]


@pytest.mark.parametrize(("annotation", "value", "minor"), VALUES)
def test_attributes(annotation, value, minor):
    assert received(annotation, None) is None
    with unsupported_before(minor):
        assert repr(received(annotation, value)) == repr(value)


@pytest.mark.parametrize("annotation", [int, str, list[int], list[float]])
def test_a_mistyped_attribute_is_never_the_default(annotation):
    fitting = {str: [bytes], list[float]: [list[int]]}.get(annotation, [])
    for kind, value, _ in VALUES:
        if kind not in (annotation, *fitting):
            with pytest.raises(ortkit.OpError, match="attribute 'a' must be"):
                received(annotation, value)


def test_an_empty_list():
    empty, seen = node(), []
    empty.attribute.add(name="a", type="INTS")

    @unary
    def F(x, *, a: list[int] = (1,)):
        seen.append(a)
        return x

    if minor_version() >= 16:  # older checkers refuse the model
        run(F, [empty])
        assert seen == [[]]


def test_a_class_is_made_once_for_each_node():
    made = []

    @unary
    class Times:
        def __init__(self, factor: float):
            made.append(factor)
            self.factor = factor

        def __call__(self, x):
            return x * self.factor

    nodes = [node(["x"], ["a"], factor=2.0), node(["a"], name="m", factor=3.0)]
    session = ortkit.Session(model(nodes), ops=Times)
    for _ in range(2):
        assert_same(session.run({"x": X})["y"], X * 6)
    assert sorted(made) == [2, 3]
    assert Times(4)(2) == 8
    with pytest.raises(ortkit.OpError, match="needs the attribute 'factor'"):
        run(Times)


@pytest.mark.parametrize("names", [["a"], ["a", "", "c"], ["a", "b"]])
def test_the_context_knows_the_outputs_and_lends_buffers(names):
    seen = []

    @op(inputs=["float32"], outputs=["float32", "float32?", "string?"])
    def F(x, *, context: ortkit.OpContext):
        seen.extend([context, context.outputs])
        np.negative(x, out=context.output(0, x.shape))
        return None, x, ["c"]

    types = {"a": "float32", "b": "float32", "c": object}
    assert_same(run(F, [node(["x"], names)], outputs={n: types[n] for n in names if n})["a"], -X)
    context, outputs = seen
    # Before 1.14 the engine does not tell which outputs in the middle are skipped.
    assert outputs == (True, "b" in names or ("" in names and minor_version() < 14), "c" in names)
    assert context.node == ("n" if minor_version() >= 15 else "")
    with pytest.raises(ortkit.ClosedError):
        context.output(0, 3)


@pytest.mark.parametrize("kind", ["T", "any"])
def test_a_buffer_for_a_generic_output(kind):
    @op(inputs=[kind], outputs=[kind])
    def F(x, *, context: ortkit.OpContext):
        context.output(0, 3)[:] = x

    with unsupported_before(14 if kind == "T" else 16):
        assert_same(run(F)["y"], X)


def test_constant_inputs():
    seen = []

    @op(inputs=["float32", "float32?", "float32", "string"], outputs=["float32"])
    class F:
        def __init__(self, context: ortkit.OpContext):
            seen.extend(map(context.constant, range(5)))

        def __call__(self, x, *_):
            return x

    with unsupported_before(15):
        run(F, [node(["x", "", "w", "s"])], weights={"w": X, "s": np.array(["a"], object)})
        assert [None if a is None else a.tolist() for a in seen] == [
            *(None, None, [1, 2, 3], ["a"], None)
        ]


def test_a_sequence_input_is_refused():
    @op(inputs=["any"], outputs=["float32"])
    def F(x, *, context: ortkit.OpContext):
        return X

    with pytest.raises(ortkit.Error):
        run(F, [models.node("SequenceConstruct", ["x"], ["s"]), node(["s"])])


def test_the_logger_works_during_and_after_the_call(caplog):
    kept = []

    @unary
    def F(x, *, context: ortkit.OpContext):
        kept.append(context.logger)
        context.logger.warning("during %d", 1)
        return x

    with caplog.at_level(logging.WARNING, "ortkit"):
        run(F)
        kept[0].warning("after")
    assert "during 1" in caplog.text
    assert "after" in caplog.text


def test_an_attribute_that_nothing_reads_is_reported():
    @op(inputs=["float32"], outputs=["float32"], name="F")
    class Scale:
        def __init__(self, offset=0.0):
            self.offset = offset

        def __call__(self, x, *, factor=1.0):
            return x * factor + self.offset

    with warnings.catch_warnings(action="error"):
        assert_same(run(Scale, [node(factor=2.0, offset=1.0)])["y"], X * 2 + 1)
    with pytest.warns(UserWarning, match="test:F has no attribute 'factr'. Did you mean 'factor'"):
        assert_same(run(Scale, [node(factr=2.0)])["y"], X)
