"""What a provider is shown, and how its nodes are grouped."""

import pickle
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_same, models, op_models, since, unsupported_before
from support.op_models import X
from support.python_providers import Nested, Taking

import ortkit
from ortkit.python_providers.grouping import groups


def parsed(text):
    head = '<ir_version: 9, opset_import: ["": 20, "own": 1]> test '
    return onnx.parser.parse_model(head + text).SerializeToString()


def shown(graph):
    return "".join(node.outputs[0] for node in graph.nodes)


def test_a_group_as_data_and_as_a_model():
    model = parsed(
        """(float[n, 2] x, float most) => (float[n, 2] y) <float[2] w = {1, 2}> {
            [first] a = Mul(x, w) b = LeakyRelu(a) c = Clip(b, , most) y = Sin(c)}"""
    )
    provider = Nested(lambda node: node.op != "Sin")
    session = ortkit.Session(model, providers=[provider])
    y = session.run({"x": [[-1, 4]], "most": 5})["y"]
    np.testing.assert_allclose(y, np.sin([[-0.01, 5]]), rtol=1e-5)
    session.close()
    (graph,) = pickle.loads(pickle.dumps(provider.graphs))
    mul, leaky, clip = graph.nodes
    row = ortkit.TensorType("float32", ["n", 2])
    assert (mul.op, mul.domain, mul.opset, mul.name) == ("Mul", "", 20, "first")
    assert (mul.inputs, mul.outputs, mul.constants) == (("x", "w"), ("a",), {"w"})
    assert mul.types == {"x": row, "w": ortkit.TensorType("float32", [2]), "a": row}
    assert leaky.attributes == {"alpha": np.float32(0.01)} and clip.inputs == ("b", "", "most")
    assert (list(graph.inputs), graph.outputs) == (["x", "most"], {"c": row})
    assert_same(graph.initializers["w"], np.float32([1, 2]))
    since(24)  # before that, the engine shows a scalar as of unknown rank
    onnx.checker.check_model(graph.to_onnx(), full_check=True)


def test_every_kind_of_attribute():
    given = {"i": -3, "f": 0.5, "s": "é\0", "e": "", "is": (1, -2), "fs": (0.5,), "ss": ("a", "")}
    arrays = {"t": np.int16([[1, 2]]), "words": np.array(["é", ""], object)}
    node = op_models.node(**given, **{n: numpy_helper.from_array(a) for n, a in arrays.items()})
    node.attribute.append(helper.make_attribute("none", [], attr_type=onnx.AttributeProto.FLOATS))
    provider = Taking(["F"], np.negative)
    provider.compile = lambda graph: graphs.append(graph) or np.negative
    graphs = []
    with pytest.warns(UserWarning, match="ignored"):
        session = ortkit.Session(
            op_models.model([node]), ops=op_models.AddOne, providers=[provider]
        )
    assert_same(session.run({"x": X})["y"], -X)
    found = dict(graphs[0].nodes[0].attributes)
    for name, array in arrays.items():
        assert_same(found.pop(name), array)
    assert found == {**given, "none": ()}
    (written,) = onnx.load_from_string(graphs[0].to_onnx()).graph.node
    for each in written.attribute:
        if each.HasField("t"):
            each.t.ClearField("name")
    assert list(written.attribute) == sorted(node.attribute, key=lambda each: each.name)


@pytest.mark.parametrize(
    ("fuse", "expected"), [(True, ["a", "dey", "z"]), (False, ["a", "d", "e", "y", "z"])]
)
def test_groups_are_connected_and_never_come_back_to_themselves(fuse, expected):
    model = parsed(
        """(float[3] x) => (float[3] y, float[3] z) {
            a = Neg(x) b = Sin(a) d = Abs(x) e = Add(a, b) y = Mul(d, e) z = Exp(x)}"""
    )
    provider = Nested(lambda node: node.op != "Sin")
    provider.fuse = fuse
    y = ortkit.Session(model, providers=[provider]).run({"x": X})["y"]
    assert_same(y, ortkit.Session(model).run({"x": X})["y"])
    assert sorted("".join(sorted(shown(graph))) for graph in provider.graphs) == expected


@pytest.mark.parametrize("seed", range(30))
def test_the_engine_takes_every_claim_on_a_random_graph(seed):
    chance, names, nodes = random.Random(seed), ["x"], []
    for number in range(14):
        op = chance.choice(["Add", "Sub", "Max", "Min"])
        nodes.append(models.node(op, chance.choices(names[-6:], k=2), [f"v{number}"]))
        names.append(f"v{number}")
    read = {name for node in nodes for name in node.input}
    outputs = [models.tensor(n) for n in names[1:] if n not in read or chance.random() < 0.2]
    model = models.build(nodes, [models.tensor("x")], outputs)
    first, second = Nested(lambda node: node.op == "Max"), Nested(lambda node: node.op != "Min")
    first.name = "First"
    session = ortkit.Session(model, providers=[first, second], optimize="none")
    expected = ortkit.Session(model, optimize="none").run({"x": X})
    for name, result in session.run({"x": X}).items():
        assert_same(result, expected[name])
    taken = [node.outputs[0] for p in (first, second) for g in p.graphs for node in g.nodes]
    assert sorted(taken) == sorted(n.output[0] for n in nodes if n.op_type != "Min")


def test_grouping_a_long_chain_needs_no_deep_stack():
    feeders = [[]] + [[node] for node in range(50_000)]
    assert groups(feeders, set(range(50_001)) - {7}) == [list(range(7)), list(range(8, 50_001))]


@pytest.mark.parametrize(
    "body",
    [
        """y = If(go) <then_branch = t() => (float[3] a) {m = Mul(x, w) a = Neg(m)},
                       else_branch = e() => (float[3] b) {b = Abs(x)}>""",
        """s = SequenceConstruct(x)
           t = SequenceMap(s) <body = b(float[3] i) => (float[3] o) {m = Mul(i, w) o = Neg(m)}>
           y = ConcatFromSequence<axis = 0>(t)""",
        "y = own.Times(x, w)",
    ],
    ids=["If", "SequenceMap", "function"],
)
def test_inner_nodes_are_offered_and_what_arrays_cannot_serve_is_not(body):
    model = parsed(
        f"""(bool go, float[3] x) => (float[3] y) <float[3] w = {{2, 2, 2}}> {{{body}}}
        <domain: "own", opset_import: ["": 20]> Times(p, q) => (r) {{m = Mul(p, q) r = Neg(m)}}"""
    )
    provider = Nested(lambda node: not node.domain)
    with unsupported_before(24 if "If" in body else 23):
        session = ortkit.Session(model, providers=[provider])
    since(24 if "If" in body else 23)
    assert_same(session.run({"go": True, "x": X})["y"], X * -2)
    (graph,) = (each for each in provider.graphs if each.nodes[0].op == "Mul")
    assert [node.op for node in graph.nodes] == ["Mul", "Neg"] and list(graph.initializers) == ["w"]
    assert not [node for node in provider.nodes if node.op == "If" or "Sequence" in node.op]


def test_a_node_that_nothing_reads_is_not_compiled():
    model = parsed("(float[3] x) => (float[3] y) {unread = Neg(x) y = Abs(x)}")
    session = ortkit.Session(model, providers=[Taking(["Neg"], None)], optimize="none")
    assert_same(session.run({"x": -X})["y"], X)


@pytest.mark.parametrize("option", [None, "initializers", "external_initializers"])
def test_it_gets_the_weights_that_the_session_would_use(option, tmp_path):
    w = np.arange(900, dtype="f").reshape(3, 300)
    path = models.save_with_external_data(models.matmul(w), tmp_path / "model.onnx")
    provider, options = Nested(), {option: {"w": (w := -w)}} if option else {}
    session = ortkit.Session(path, providers=[provider], **options)
    assert_same(provider.graphs[0].initializers["w"], w)
    assert_same(session.run({"x": [X]})["y"], X[None] @ w)


def test_a_weight_that_can_be_overridden_is_an_input():
    w = np.eye(3, dtype="f")
    model = models.matmul(w, overridable=True).SerializeToString()
    session = ortkit.Session(model, providers=[Taking(["MatMul"], np.matmul)])
    assert_same(session.run({"x": [X]})["y"], X[None])
    assert_same(session.run({"x": [X], "w": -w})["y"], -X[None])


def test_a_model_in_ort_format(tmp_path):
    ortkit.Session(models.unary("Neg"), save_optimized=tmp_path / "neg.ort")
    session = ortkit.Session(tmp_path / "neg.ort", providers=[Taking(["Neg"], lambda x: x * 10)])
    assert_same(session.run({"x": X})["y"], X * 10)
