"""Models around custom ops of the domain "test"."""

import functools

import numpy as np
from onnx import helper

import ortkit
from support import models

op = functools.partial(ortkit.op, "test")
unary = op(inputs=["float32"], outputs=["float32"], name="F")
X = np.float32([1, 2, 3])


@unary
def AddOne(x):
    """Importable, for pickles."""
    return x + 1


def node(inputs=("x",), outputs=("y",), kind="F", **attributes):
    return helper.make_node(kind, inputs, outputs, domain="test", **{"name": "n", **attributes})


def model(nodes=None, inputs=None, outputs=None, weights=None, version=1, **keywords):
    """A value's type is a dtype, or a dtype and a shape. By default, y = F(x)."""

    def values(types):
        return [models.tensor(n, *(t if type(t) is tuple else [t])) for n, t in types.items()]

    return models.build(
        nodes or [node()],
        values({"x": "float32"} if inputs is None else inputs),
        values(outputs or {"y": "float32"}),
        weights,
        domains={"test": version},
        **keywords,
    )


def run(ops, nodes=None, feed=None, outputs=None, **keywords):
    feed = {"x": X} if feed is None else feed
    built = model(nodes, {n: a.dtype for n, a in feed.items()}, outputs, **keywords)
    with ortkit.Session(built, ops=ops, threads=1) as session:
        return session.run(feed)


def in_loop(*, scanned=False):
    """y = F(F(F(x)))"""
    t = models.tensor
    body = helper.make_graph(
        [models.node("Identity", ["go"], ["again"]), node(["before"], ["after"])]
        + [node(["before"], ["each"], name="m")] * scanned,
        "body",
        [t("step", "int64", []), t("go", "bool", []), t("before")],
        [t("again", "bool", []), t("after"), *[t("each")] * scanned],
    )
    loop = models.node("Loop", ["steps", "true", "x"], ["y"] + ["all"] * scanned, body=body)
    return model([loop], weights={"steps": np.int64(3), "true": True})


def in_if(shape=(3,)):
    then, otherwise = (
        helper.make_graph([node(["x"], [name])], name, [], [models.tensor(name, shape=shape)])
        for name in "ab"
    )
    branch = models.node("If", ["go"], ["y"], then_branch=then, else_branch=otherwise)
    # The condition depends on x, or the optimiser would remove the If.
    total = models.node("ReduceMax", ["x"], ["most"], keepdims=0)
    return model([total, models.node("Cast", ["most"], ["go"], to=9), branch])


def in_scan():
    t = models.tensor
    nodes = [node(["row"], ["made"])]
    body = helper.make_graph(nodes, "body", [t("row", shape=[3])], [t("made", shape=[3])])
    nodes = [
        models.node("Unsqueeze", ["x", "zero"], ["rows"]),
        models.node("Scan", ["rows"], ["all"], body=body, num_scan_inputs=1),
        models.node("Squeeze", ["all", "zero"], ["y"]),
    ]
    return model(nodes, weights={"zero": np.int64([0])})


def fanned_out():
    """Four nodes side by side, so that parallel mode uses its own threads."""
    nodes = [node(["x"], [name], name="n" + name) for name in "abcd"]
    return model([*nodes, models.node("Max", list("abcd"), ["y"])])
