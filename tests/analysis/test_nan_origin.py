"""`find_nan` blames the node whose NaN or infinity reaches an output, and no other."""

import numpy as np
import onnx
import onnx.parser
import pytest
from support import library, models, run_python

import ortkit
from ortkit import Graph, Node, TensorType, analysis

INF, NAN = np.inf, np.nan


def parsed(text, **weights):
    header = '<ir_version: 8, opset_import: ["" : 15, "own" : 1]> g '
    model = onnx.parser.parse_model(header + text)
    tensors = (onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def find(model, x, **options):
    with ortkit.Session(model, **options) as session:
        return analysis.find_nan(session, {"x": x})


ROOT = parsed("(float[n] x) => (float[n] y) {a = Neg(x) [culprit] b = Sqrt(a) y = Tanh(b)}")


def test_the_node_and_what_it_was_given():
    found = find(ROOT, [-1, 2, -3, 4])
    where = "culprit", "Sqrt", 1, ()
    assert found == analysis.NanOrigin("nan", "node", "b", "float32[4]", 2, *where, {"a": (-4, 3)})
    assert find(ROOT, [-1, -4]) is None


def test_on_the_oldest_runtime():
    assert find(ROOT, [1], runtime=library("1.10")).node == "culprit"


def test_nan_that_was_fed_blames_no_node():
    found = find(ROOT, [NAN, -1])
    assert (found.source, found.value, found.op, found.position) == ("input", "x", "", None)


ATTENTION = """(float[2, 2] x) => (float[2, 2] y) {
    [mask] bias = Where(keep, zero, lowest)
    [scale] scores = Mul(x, x)
    [add] masked = Add(scores, bias)
    [softmax] odds = Softmax(masked)
    shifted = Add(odds, x)
    [root] y = Sqrt(shifted) }"""


def attention(keep):
    return parsed(ATTENTION, keep=np.bool_(keep), zero=np.float32(0), lowest=np.float32(-INF))


def test_a_mask_is_not_blamed_for_what_comes_later():
    found = find(attention([[1, 0], [1, 1]]), [[1, -2], [3, 4]])
    assert (found.node, found.cause) == ("root", None)


def test_a_mask_is_not_blamed_for_an_overflow():
    found = find(attention([[1, 0], [1, 1]]), [[1, 2], [1e30, 4]])
    assert (found.node, found.cause.node, found.cause.kind) == ("softmax", "scale", "+inf")


def test_a_mask_that_hides_a_whole_row_is():
    found = find(attention([[0, 0], [1, 1]]), [[1, 2], [3, 4]])
    cause = found.cause
    assert (found.node, found.count) == ("softmax", 2)
    assert (cause.source, cause.value, cause.node, cause.kind) == (
        "weight",
        "lowest",
        "mask",
        "-inf",
    )


def test_nan_that_is_thrown_away_is_not_blamed():
    text = """(float[2] x) => (float[2] y) <float zero = {0}> {
        log = Log(x)  positive = Greater(x, zero)  safe = Where(positive, log, x)
        [culprit] y = Acos(safe) }"""
    assert find(parsed(text), [1, -5]).node == "culprit"


def test_an_infinity_is_followed_through_a_change_of_sign():
    found = find(parsed("(float[1] x) => (float[1] y) {[log] a = Log(x) y = Neg(a)}"), [0])
    assert (found.node, found.kind, found.operands) == ("log", "-inf", {"x": (0, 0)})


@pytest.mark.parametrize("place", ["inside", "external", "constant", "option"])
def test_nan_in_a_weight(place, tmp_path):
    bad = np.float32([[1, NAN], [3, 4]])
    model = models.matmul(np.eye(2, dtype="f") if place == "option" else bad)
    if place == "external":
        model = models.save_with_external_data(model, tmp_path / "model.onnx")
    elif place == "constant":
        model.graph.node.insert(
            0, models.node("Constant", [], ["w"], value=model.graph.initializer.pop())
        )
    found = find(model, [[1, 2]], initializers={"w": bad} if place == "option" else None)
    assert (found.source, found.value, found.count, found.op) == ("weight", "w", 1, "MatMul")


def test_float16_that_overflows_and_float64_that_does_not():
    text = "({0}[1] x) => ({0}[1] y) {{[square] a = Mul(x, x) [less] y = Sub(a, a)}}"
    half = parsed("""(float[1] x) => (float[1] y) {
        [narrow] h = Cast<to = 10>(x) [widen] a = Cast<to = 1>(h) [less] y = Sub(a, a) }""")
    found = find(half, [1e5], optimize="none")
    assert (found.node, found.cause.node, found.cause.type) == ("less", "narrow", "float16[1]")
    assert find(parsed(text.format("double")), [1e100]) is None
    assert find(parsed(text.format("double")), [1e200]).cause.node == "square"


def test_a_float16_overflow_is_blamed_only_if_the_run_had_it():
    text = """(float16[1] x) => (float16[1] y) {
        [exp] a = Exp(x)  t = Transpose(a)  b = Log(t)  c = Neg(b)  [root] f = Sqrt(c)
        g = Sub(b, b)  y = Add(g, %s) }"""
    with ortkit.Session(parsed(text % "x")) as finite:
        overflows = np.isnan(finite.run({"x": np.float16([12])})["y"][0])
    found = find(parsed(text % "f"), np.float16([12]))
    assert (found.cause or found).node == ("exp" if overflows else "root")


def test_inside_the_branch_that_was_taken():
    text = """(float[1] x) => (float[1] y) <float[1] zero = {0}> {
        positive = Greater(x, zero)
        [choose] r = If(positive) <
            then_branch = yes () => (float[1] out) { a = Neg(x) [root] out = Sqrt(a) },
            else_branch = no () => (float[1] out) { [log] a = Log(x) out = Identity(a) }>
        y = Tanh(r) }"""
    for x, node in (1, "root"), (-1, "log"):
        found = find(parsed(text), [x])
        assert (found.node, found.inside) == (node, ("choose",))


def test_in_a_later_turn_of_a_loop():
    """The first node of the body holds NaN too, but only from the turn after."""
    text = """(float[1] x) => (float[1] y) <int64 turns = {6}, bool go = {1}> {
        y = Loop(turns, go, x) <
            body = turn (int64 i, bool on, float[1] v) => (bool more, float[1] w) {
            more = Identity(on)  [carrier] a = Floor(v)  [log] b = Log(a)  w = Neg(b) }> }"""
    found = find(parsed(text), [3])
    assert (found.node, found.inside, found.operands) == ("log", ("Loop",), {"a": (-2, -2)})


def test_inside_a_function_and_through_a_sequence():
    text = """(float[1] x) => (seq(float[1]) y) {
        a = own.Flip(x) b = own.Root(a) y = SequenceConstruct(x, b) }
        <domain: "own", opset_import: ["" : 15]> Flip (p) => (q) { q = Neg(p) }
        <domain: "own", opset_import: ["" : 15]> Root (p) => (q) {
        [root] r = Sqrt(p) q = Abs(r) }"""
    found = find(parsed(text), [1])
    assert found.op == "Sqrt" and "root" in found.node and not found.optimized


def test_what_only_the_optimised_graph_makes():
    """The two factors overflow when they are folded into one weight."""
    text = """(float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y)
        <float[1, 1, 1, 1] w = {1e30}, float[1, 1, 1] scale = {1e30}>
        { [conv] a = Conv(x, w)  b = Mul(a, scale)  y = Neg(b) }"""
    zero = np.zeros((1, 1, 1, 1), "f")
    assert find(parsed(text), zero, optimize="none") is None
    found = find(parsed(text), zero)
    assert (found.optimized, found.op, found.cause.source) == (True, "Conv", "weight")


def test_a_graph_before_a_model_and_an_extra_output():
    row = TensorType("float32", ["n"])
    nodes = [Node("Neg", "raw", "x"), Node("Acos", "raw", "unread", name="aside")]
    joined = Graph(nodes, {"raw": row}, {"x": row}).before(ROOT)
    assert analysis.find_nan(ortkit.Session(joined), {"raw": [-1]}).node == "culprit"
    assert (
        analysis.find_nan(ortkit.Session(joined, extra_outputs="unread"), {"raw": [2]}).node
        == "aside"
    )


def test_nan_that_does_not_come_again_is_not_explained():
    results = iter([NAN, 1, 1])

    @ortkit.op("own", inputs=["float32"], outputs=["float32"], name="Once")
    def once(x):
        return x * next(results)

    with pytest.raises(ortkit.FailError, match="No node makes it"):
        find(parsed("(float[1] x) => (float[1] y) {y = own.Once(x)}"), [1], ops=once)


@pytest.mark.posix
def test_values_are_not_all_held_at_once():
    code = """
        from ortkit import analysis
        from ortkit.analysis.memory import PeakMemory
        nodes = [models.node("Neg", [f"v{n}"], [f"v{n + 1}"]) for n in range(61)]
        nodes.append(models.node("Sqrt", ["v61"], ["y"]))
        model = models.build(nodes, [models.tensor("v0")], [models.tensor("y")])
        session, feed = ortkit.Session(model, threads=1), {"v0": np.ones(1 << 20, "f")}
        peak = PeakMemory()
        before = peak.read()
        print(analysis.find_nan(session, feed).position, (peak.read() - before) >> 20)
    """
    position, megabytes = map(int, run_python(code).split())
    assert position == 61 and megabytes < 61 * 4 / 2
