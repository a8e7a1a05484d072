"""The inputs and outputs of Python ops."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, minor_version, models, since, unsupported_before
from support.op_models import AddOne, X, model, node, op, run, unary

import ortkit

pytestmark = pytest.mark.core

INTS = np.int64([4, 5, 6])
PLAIN = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"


def test_an_op_stays_a_function_and_serves_one_session():
    assert AddOne(1) == 2
    assert_same(run(AddOne)["y"], X + 1)
    with pytest.raises(ortkit.Error, match=r"F.*@ortkit\.op.*op_libraries"):
        run([])


def test_several_domains():
    other = ortkit.op("other", inputs=["float32"], outputs=["float32"], name="F")(np.negative)
    nodes = [node(["x"], ["a"]), models.node("F", ["a"], ["y"], domain="other")]
    t = models.tensor
    built = models.build(nodes, [t("x")], [t("y")], domains={"test": 1, "other": 1})
    assert_same(ortkit.Session(built, ops=[AddOne, other]).run({"x": X})["y"], -X - 1)


@pytest.mark.parametrize("generic", [False, True])
@pytest.mark.parametrize("name", [*PLAIN.split(), "bfloat16", "string", "float8_e4m3fn", "int4"])
def test_element_types(name, generic):
    minor = {"float8_e4m3fn": 16, "int4": 23 if generic else 19}.get(name, 10)
    since(minor)
    x = np.array(["é", "", "c"], object) if name == "string" else None
    x = np.array([0, 1, 3]).astype(getattr(ml_dtypes, name, name)) if x is None else x
    spelling = "T" if generic else name
    reverse = op(inputs=[spelling], outputs=[spelling], name="F")(lambda x: x[::-1])
    result = run(reverse, feed={"x": x}, outputs={"y": x.dtype}, ir=8 if minor == 10 else 9)
    assert_same(result["y"], x[::-1])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (300, 300)])
def test_shapes(shape):
    x = np.ones(shape, "float32")
    assert_same(run(AddOne, feed={"x": x})["y"], np.full(shape, 2, "float32"))


def test_no_inputs():
    made = op(inputs=[], outputs=["float32"], name="F")(lambda: X)
    assert_same(run(made, [node([])], {})["y"], X)


@pytest.mark.parametrize("kind", ["float32", "T"])
@pytest.mark.parametrize(
    ("names", "factor"), [(["x"], 1), (["x", ""], 1), (["x", "", "x"], 11), (["x", "x", "x"], 13)]
)
def test_optional_inputs(kind, names, factor):
    @op(inputs=[kind, kind + "?", kind + "?"], outputs=[kind])
    def F(a, b=0, c=None):
        return a + 2 * b + (0 if c is None else 10 * c)

    with unsupported_before(16 if kind == "T" else 10):
        assert_same(run(F, [node(names)])["y"], X * factor)


@pytest.mark.parametrize("kind", ["any?", "U?", "int64?"])
@pytest.mark.parametrize("names", [["x"], ["x", ""], ["x", "i"]])
@pytest.mark.parametrize("first", ["float32", "T"])
def test_an_optional_input_of_another_type(first, kind, names):
    @op(inputs=[first, kind], outputs=[first])
    def F(x, other):
        return x if other is None else x + other.size

    with unsupported_before(16 if first == "T" and kind != "int64?" else 10):
        assert_same(run(F, [node(names)], {"x": X, "i": INTS})["y"], X + 3 * ("i" in names))


@pytest.mark.parametrize("kind", ["float32", "T"])
@pytest.mark.parametrize("count", [1, 3])
def test_variadic_inputs_and_outputs(kind, count):
    total = op(inputs=[kind + "..."], outputs=[kind], name="F")(lambda *xs: sum(xs))
    split = op(inputs=[kind], outputs=[kind + "..."], name="F")(lambda x: np.split(x, count))
    names = list("abc"[:count])
    with unsupported_before(16 if kind == "T" else 14):
        assert_same(run(total, [node(["x"] * count)])["y"], X * count)
        parts = run(split, [node(["x"], names)], outputs=dict.fromkeys(names, "float32"))
        assert_same(np.concatenate(list(parts.values())), X)


def test_any_takes_its_types_from_the_model():
    swap = op(inputs=["any..."], outputs=["any..."], name="F")(lambda *xs: xs[::-1])
    with unsupported_before(14):
        feed, outputs = {"x": X, "i": INTS}, {"a": "int64", "b": "float32"}
        result = run(swap, [node(["x", "i"], ["a", "b"])], feed, outputs)
        assert_same(result["a"], INTS)
        assert_same(result["b"], X)


@pytest.mark.parametrize("source", ["float32", "any"])
def test_an_any_output(source):
    whole = op(inputs=[source], outputs=["any"], name="F")(lambda x: x.astype(int))
    if source == "any":
        since(20)  # older engines give the output the type of the input
    with unsupported_before(16):
        assert_same(run(whole, outputs={"y": "int32"})["y"], np.int32([1, 2, 3]))


def test_two_generic_outputs():
    both = op(inputs=["T"], outputs=["T", "T"], name="F")(lambda x: (x, -x))
    with unsupported_before(16):
        outputs = dict.fromkeys("ab", "int64")
        assert_same(run(both, [node(["x"], ["a", "b"])], {"x": INTS}, outputs)["b"], -INTS)


def test_types_narrow_a_variable():
    same = op(inputs=["T"], outputs=["T"], types={"T": ["float32"]}, name="F")(lambda x: x)
    assert_same(run(same)["y"], X)
    with pytest.raises(ortkit.Error, match="int64"):
        run(same, feed={"x": INTS}, outputs={"y": "int64"})


@pytest.mark.parametrize("names", [["x"], ["x", ""], ["x", "x"]])
def test_overloads(names):
    floats = op(inputs=["float32", "float32?"], outputs=["float32"], name="F")(lambda x, _: x + 1)
    ints = op(inputs=["int64", "int64?"], outputs=["int64"], name="F")(lambda x, _: x - 1)
    with unsupported_before(16):
        assert_same(run([floats, ints], [node(names)])["y"], X + 1)
        assert_same(run([floats, ints], [node(names)], {"x": INTS}, {"y": "int64"})["y"], INTS - 1)


def test_ambiguous_overloads_are_refused_unless_one_gives_way():
    with pytest.raises(ortkit.OpError, match="same inputs"):
        run([AddOne, unary(lambda x: x)])
    spare = op(inputs=["float32"], outputs=["float32"], name="F", replaceable=True)(lambda x: x)
    assert_same(run([spare, AddOne])["y"], X + 1)


@pytest.mark.parametrize("kind", ["float32", "T"])
@pytest.mark.parametrize("names", [["a"], ["a", "b"], ["a", "", "c"], ["a", "b", "c"]])
def test_optional_outputs(names, kind):
    @op(inputs=[kind], outputs=[kind, kind + "?", kind + "?"])
    def F(x):
        return x, x * 2 if "b" in names else None, x * 3

    with unsupported_before(16 if kind == "T" else 10):
        result = run(F, [node(["x"], names)], outputs={n: "float32" for n in names if n})
        for name in filter(None, names):
            assert_same(result[name], X * ("abc".index(name) + 1))


@pytest.mark.parametrize("names", [["a"], ["a", "b"], ["a", "b", ""], ["a", "b", "c"]])
def test_results_for_just_the_outputs_that_the_node_has(names):
    kept = list(filter(None, names))
    declare = op(inputs=["float32"], outputs=["float32", "float32?", "float32?"], name="F")
    nodes, outputs = [node(["x"], names)], dict.fromkeys(kept, "float32")
    if kept == names or minor_version() >= 14:
        exact = declare(lambda x: (x, x * 2, x * 3)[: len(kept)])
        results = run(exact, nodes, outputs=outputs)
        assert_same(np.stack(list(results.values())), np.stack([X, X * 2, X * 3][: len(kept)]))
    with pytest.raises(ortkit.OpError, match=f"nothing for output {len(kept) - 1}"):
        run(declare(lambda x: (x,) * (len(kept) - 1)), nodes, outputs=outputs)


def test_opset_ranges():
    old = op(inputs=["float32"], outputs=["float32"], name="F", opsets=(1, 2))(lambda x: x)
    new = op(inputs=["float32"], outputs=["float32"], name="F", opsets=(4, None))(lambda x: -x)
    for version, expected in {1: X, 2: X, 4: -X, 9: -X}.items():
        assert_same(run([old, new], version=version)["y"], expected)
    with pytest.raises(ortkit.Error, match="lacks at this opset"):
        run([old, new], version=3)


@pytest.mark.parametrize(("version", "sign"), [(1, 1), (2, 1), (4, -1), (9, -1)])
def test_opset_ranges_in_a_graph(version, sign):
    old = op(inputs=["float32"], outputs=["float32"], name="F", opsets=(1, 2))(lambda x: x)
    new = op(inputs=["float32"], outputs=["float32"], name="F", opsets=(4, None))(lambda x: -x)
    row = ortkit.TensorType("float32", [3])
    nodes = [ortkit.Node("F", "x", "y", domain="test")]
    graph = ortkit.Graph(nodes, inputs={"x": row}, outputs={"y": row}, opsets={"test": version})
    with unsupported_before(22):
        assert_same(ortkit.Session(graph, ops=[old, new]).run({"x": X})["y"], X * sign)


def test_a_graph_with_an_op_before_a_model_with_another():
    negate = op(inputs=["float32"], outputs=["float32"], name="G")(np.negative)
    row = ortkit.TensorType("float32", [3])
    nodes = [ortkit.Node("G", "raw", "x", domain="test")]
    joined = ortkit.Graph(nodes, inputs={"raw": row}, outputs={"x": row}).before(model())
    with unsupported_before(22):
        assert_same(ortkit.Session(joined, ops=[AddOne, negate]).run({"raw": X})["y"], 1 - X)


def inferred(shapes, x_shape, names=("x",), kind="float32", **attributes):
    declared = op(inputs=[kind, "float32?"], outputs=[kind], name="F", shapes=shapes)
    built = model([node(names, **attributes)], {"x": ("float32", x_shape)})
    return ortkit.Session(built, ops=declared(lambda x, _: x)).outputs["y"].shape


@pytest.mark.parametrize("kind", ["float32", "T"])
def test_shape_inference(kind):
    def shapes(x, other=None, *, extra: list[int], label: str = "none", size: int = 5):
        return (*x, *extra, label, size)

    with unsupported_before(17):
        shape = inferred(shapes, ["batch", 2], kind=kind, extra=[7, 8], label="k")
        assert shape == ("batch", 2, 7, 8, "k", 5)


@pytest.mark.parametrize("names", [["x"], ["x", ""]])
def test_a_shape_function_gets_none_for_a_skipped_input(names):
    with unsupported_before(17):
        shape = inferred(lambda x, other: (*x, int(other is None)), [2], names)
        assert shape == (None if "" in names and minor_version() < 26 else (2, 1))


def test_each_overload_has_its_own_shape_function():
    ops = [
        op(inputs=[kind], outputs=[kind, kind + "?"], name="F", shapes=lambda x, n=n: ([n], x))(abs)
        for n, kind in enumerate(["float32", "int64"], 5)
    ]
    with unsupported_before(17):
        for size, kind in enumerate(["float32", "int64"], 5):
            session = ortkit.Session(model(None, {"x": (kind, [2])}, {"y": kind}), ops=ops)
            assert session.outputs["y"].shape == (size,)


def test_the_shapes_of_variadic_outputs():
    split = op(inputs=["float32"], outputs=["float32..."], name="F", shapes=lambda x: [x, [9]])
    outputs = dict.fromkeys("ab", "float32")
    built = model([node(["x"], ["a", "b"])], {"x": ("float32", [2])}, outputs)
    with unsupported_before(17):
        assert ortkit.Session(built, ops=split(abs)).outputs["b"].shape == (9,)


def test_unknown_ranks_and_sizes():
    with unsupported_before(17):
        assert not inferred(lambda x, _: (x[0], 1), None)
        assert not isinstance(inferred(lambda x, _: x, [None])[0], int)


def test_a_failing_shape_function_fails_the_load():
    since(17)
    with pytest.raises(ZeroDivisionError) as caught:
        inferred(lambda *_: 1 / 0, [2])
    assert "shape function" in caught.value.__notes__[0]
    with pytest.raises(ortkit.OpError, match="integers, names and None"):
        inferred(lambda *_: [1.5], [2])


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("fed", [True, False])
def test_inputs_are_read_only_and_may_be_kept(size, fed):
    kept = []
    keep = unary(lambda x: kept.append(x) or x)
    nodes = [node()] if fed else [models.node("Abs", ["x"], ["a"]), node(["a"])]
    with ortkit.Session(model(nodes), ops=keep) as session:
        for value in range(4):
            session.run({"x": np.full(size, value, "float32")})
    for value, array in enumerate(kept):
        assert not array.flags.writeable
        assert_same(array, np.full(size, value, "float32"))


def test_an_any_output_that_the_model_leaves_untyped_is_refused():
    whole = op(inputs=["float32"], outputs=["any"], name="F")(lambda x: x)
    with pytest.raises(ortkit.Error):
        run(whole, [node(["x"], ["a"]), models.node("Identity", ["a"], ["y"])])


@pytest.mark.parametrize(
    "declaration",
    [
        {"inputs": ["float"]},
        {"inputs": ["float32...", "float32"]},
        {"inputs": ["float32", "float32"]},
        {"outputs": []},
        {"outputs": ["T"]},
        {"opsets": (3, 2)},
    ],
)
def test_bad_declarations(declaration):
    with pytest.raises(ortkit.OpError, match="The op 'F'"):
        op(**{"inputs": ["float32"], "outputs": ["float32"], **declaration}, name="F")(lambda x: x)
