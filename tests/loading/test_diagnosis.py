"""What a failed load says. Each remedy that a message gives is tried too."""

import re

import numpy as np
import onnx.parser
import pytest
from support import external, minor_version, models, since

import ortkit
from ortkit import compat
from ortkit.loading import diagnosis, load


def parsed(text, opset=15, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(each), name) for name, each in weights.items()
    )
    return model


def refusal(model, **options):
    with pytest.raises(ortkit.Error) as raised:
        ortkit.Session(model, **options)
    return str(raised.value)


def atan(dtype):
    return models.unary("Atan", dtype, [1])


@pytest.mark.core
def test_a_missing_kernel_names_the_types_that_it_got_and_takes():
    with pytest.raises(ortkit.UnimplementedError, match=r"Atan node.*'x' \(float64\[1\]") as raised:
        ortkit.Session(atan("float64"))
    assert "Could not find an implementation" in raised.value.detail
    taken = re.search("It takes (.*) in place of float64", str(raised.value))[1].split(", ")
    assert "float32" in taken and "int32" not in taken
    for dtype in taken:
        ortkit.Session(atan(dtype))


def test_the_python_op_that_is_advised_works():
    assert "@ortkit.op('', ...)" in refusal(atan("float64"))

    @ortkit.op("", inputs=["float64"], outputs=["float64"])
    def Atan(x):
        return np.arctan(x)

    assert ortkit.Session(atan("float64"), ops=[Atan]).run({"x": [1]})["y"] == np.arctan(1)


@pytest.mark.parametrize("order", [1, -1], ids=["sorted", "reversed"])
def test_the_one_node_at_fault_among_nameless_others(order):
    model = parsed(
        """(float[n] x) => (float[n] y) {
            a = Atan(x) b = Atan(a) wide = Cast<to=11>(b) bad = Atan(wide)
            c = Cast<to=1>(bad) y = Atan(c)}"""
    )
    nodes = [each.SerializeToString() for each in model.graph.node][::order]
    model.graph.ClearField("node")
    model.graph.node.extend(map(onnx.NodeProto.FromString, nodes))
    assert "Atan node that makes 'bad'. It gets 'wide' (float64[n])" in refusal(model)


def test_a_node_in_a_subgraph():
    model = parsed(
        """(int64 n, bool c, double[1] x) => (double[1] y) {
            m = Neg(x)
            [outer] y = Loop(n, c, x) <
              body = b(int64 i, bool go, double[1] v) => (bool on, double[1] w) {
                on = Identity(go) s = Add(v, m) [inner] w = Atan(s)}>}"""
    )
    assert "'inner', inside the Loop node 'outer'. It gets 's' (float64[1])" in refusal(model)


def test_a_node_that_the_optimiser_drops_does_not_hide_the_next():
    since(17)
    model = parsed(
        """(double[1] x) => (double[1] y) {
            y = If(never) <then_branch = t() => (double[1] a) {a = Atan(x)},
                           else_branch = e() => (double[1] b) {b = Acos(x)}>}""",
        never=False,
    )
    assert "Once optimised, the model fails at a node of Acos." in refusal(model)
    assert "Once optimised" not in refusal(atan("float64"))


def test_a_node_that_the_engine_made_is_traced_to_the_models():
    message = refusal(models.unary("Relu", "int16", [1], opset=18))
    assert "no kernel for the Relu node" in message and "in place of int16" in message


def test_weights_in_another_file_are_not_needed_for_it(tmp_path):
    model = parsed(
        "(double[1,1,4,4] x) => (double[1,1,3,3] y) {y = Conv(x, w)}", w=np.ones((1, 1, 2, 2))
    )
    path = models.save_with_external_data(model, tmp_path / "m.onnx")
    assert "'w' (float64[1, 1, 2, 2]). It takes float32" in refusal(path)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (models.unary("Sqrt", "int64", [1]), "takes float32, float64, float16 in place of int64"),
        (
            parsed("(int64[1] a, float[1] b) => (float[1] y) {y = Add(a, b)}"),
            "takes float32 in place of int64; int64 in place of float32",
        ),
        (
            parsed("(float[1,3] x) => (float[1,4] y) {y = MatMul(x, w)}", w=np.ones((40, 40), "f")),
            "It gets 'x' (float32[1, 3]), 'w' (float32[40, 40]). Incompatible dimensions",
        ),
        (models.unary("Gelu", opset=15), "loads at opset 20, and the model has 15"),
        (
            parsed("(float[1] x) => (float[1] y) {y = ReduceMean<axes=[0]>(x)}", 18),
            "loads at opset 17, and the model has 18",
        ),
        (parsed("(float[1] x) => (float[1] y) {y = Add(x, x)}", 6), "loads at opset 7"),
    ],
    ids=["type", "two types", "shapes", "new op", "old attribute", "old opset"],
)
def test_other_faults_of_a_node(model, words):
    assert words in refusal(model)


def test_a_name_from_the_model_stays_text():
    x, y = (models.tensor(name, "float64", [1]) for name in ("x\x1b[2J", "y"))
    model = models.build([models.node("Atan", [x.name], ["y"], name="\x1b[2J")], [x], [y])
    assert "in place of" in (message := refusal(model)) and message.isprintable()


def badly_fused():
    half = np.float16
    text = """(float[b,4] x) => (float[b,4] z) {
        h = Cast<to=10>(x) m = ReduceMean<axes=[-1]>(h) d = Sub(h, m) p = Pow(d, two)
        v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e) q = Div(d, s) g = Mul(q, scale)
        y = Add(g, bias) z = Cast<to=1>(y)}"""
    return parsed(text, 17, two=half(2), eps=half(0.1), scale=half([1] * 4), bias=half([0] * 4))


@pytest.mark.parametrize("cached", [False, True])
def test_a_level_of_optimisation_that_loads(cached, tmp_path):
    message = refusal(badly_fused(), cache=tmp_path if cached else None)
    ortkit.Session(badly_fused(), optimize=re.search(r"loads with optimize='(\w+)'", message)[1])


@pytest.mark.parametrize("fault", ["in place of float64", "loads with optimize="])
def test_the_search_calls_none_of_the_users_code(fault):
    since(17)
    calls = []

    @ortkit.op("my", inputs=["float32"], outputs=["float32"], shapes=calls.append)
    class Costly:
        def __init__(self, *, size: int):
            calls.append("made")

        def __call__(self, x):
            calls.append("run")

    model = badly_fused()
    model.opset_import.add(domain="my", version=1)
    model.graph.node.append(models.node("Costly", ["x"], ["a"], domain="my", size=1))
    model.graph.output.append(models.tensor("a"))
    if "float64" in fault:
        wide = models.node("Cast", ["a"], ["wide"], to=11)
        model.graph.node.extend([wide, models.node("Atan", ["wide"], ["b"])])
    options = {"ops": [Costly], "optimize": "none" if "float64" in fault else "all"}
    assert fault in refusal(model, **options)
    with_search, calls[:] = calls.copy(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diagnosis, "diagnosed", lambda error, *_: error)
        refusal(model, **options)
    assert with_search == calls


def test_nor_a_provider_in_python():
    since(23)
    if not ortkit._native.COMPILED:
        pytest.skip("providers in Python need the extension")
    compiled = []

    class Mine(ortkit.PythonProvider):
        def supports(self, node):
            return node.op == "Cast"

        def compile(self, graph):
            compiled.append(graph)

    assert "loads with optimize=" in refusal(badly_fused(), providers=[Mine()])
    assert not compiled


def test_weights_in_constant_nodes_are_not_loaded_again(monkeypatch):
    model = parsed("(double[1,1,300,300] x) => (double[1,1,1,1] y) {y = Conv(x, w)}")
    weight = onnx.numpy_helper.from_array(np.ones((1, 1, 300, 300)))
    model.graph.node.append(models.node("Constant", [], ["w"], value=weight))
    sizes, create = [], load.create
    monkeypatch.setattr(load, "create", lambda j: sizes.append(len(j.source.data)) or create(j))
    assert "'w' (float64[1, 1, 300, 300]). It takes float32" in refusal(model)
    assert sum(sizes) < 1.1 * model.ByteSize()


def test_a_search_that_takes_too_long_leaves_what_is_known(monkeypatch):
    monkeypatch.setattr(diagnosis, "_SPARE_SECONDS", -3600)
    assert "Could not find an implementation for Atan" in refusal(atan("float64"))
    assert "loads with optimize='none'" in refusal(badly_fused())


def test_the_node_of_a_graph():
    since(22)
    wide = ortkit.TensorType("float64", [1])
    graph = ortkit.Graph([ortkit.Node("Atan", "x", "y")], {"x": wide}, {"y": wide})
    assert "It gets 'x' (float64[1]). It takes float32" in refusal(graph)


def test_no_level_is_advised_where_none_helps():
    model = parsed("(float[1] x) => (double[1] y) {y = Neg(x)}")
    assert "optimize" not in refusal(model)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (atan("float64"), "in place of float64"),
        (badly_fused().SerializeToString(), "GraphOptimizationLevel.ORT_DISABLE_ALL"),
    ],
    ids=["kernel", "optimiser"],
)
def test_compat_has_it_as_a_note(model, words):
    with pytest.raises(Exception, match=r"^\[ONNXRuntimeError\]") as raised:
        compat.InferenceSession(model)
    assert words in raised.value.__notes__[0]


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 16\n" % (b"0" * 64)


@pytest.mark.core
@pytest.mark.parametrize("place", ["initializer", "subgraph"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (POINTER, "is a git-lfs pointer"),
        (b"<!DOCTYPE html>", "is a web page"),
        (bytes(1000), "is truncated: it has 1,000 bytes of at least 16,448"),
        (b"", "is truncated: it has 0 bytes"),
        (None, "does not exist"),
    ],
    ids=["pointer", "page", "short", "empty", "absent"],
)
def test_a_bad_file_of_weights(tmp_path, place, content, words):
    path, file = external.save(tmp_path, place), tmp_path / "w.bin"
    file.unlink() if content is None else file.write_bytes(content)
    assert f"w.bin' {words}" in (message := refusal(path))
    assert ("external_data={'w.bin': path}" in message) == (content is None)
    if minor_version() >= 18:
        given = {"v.bin": tmp_path / "v.bin", "w.bin": file}
        assert f"w.bin' {words}" in refusal(path.read_bytes(), external_data=given)


@pytest.mark.core
def test_a_pointer_is_not_taken_for_weights_that_are_as_short(tmp_path):
    path = models.save_with_external_data(models.matmul(np.eye(2, dtype="f")), tmp_path / "m.onnx")
    (tmp_path / "weights.bin").write_bytes(POINTER)
    assert "git-lfs pointer" in refusal(path)


def test_what_stands_for_a_model():
    class Program:  # as torch.onnx.export returns
        model_proto = property(lambda _: onnx.load_from_string(models.relu()))

    assert list(ortkit.Session(Program()).inputs) == ["x"]
    module = type("Module", (), {"__module__": "torch.nn.modules.module"})
    assert "torch.onnx.export" in refusal(type("Net", (module,), {})())
    assert "hf://owner/repo/file" in refusal("https://example.invalid/m.onnx")


def test_a_proto_that_cannot_be_serialized():
    from google.protobuf.message import EncodeError

    class Huge:  # a real one takes 6 GB
        def SerializeToString(self):
            raise EncodeError("Failed to serialize proto")

    assert "over 2 GB" in refusal(Huge())


def test_a_port_asked_for_by_position():
    inputs = ortkit.Session(models.relu()).inputs
    with pytest.raises(KeyError, match=r"by name: 'x'.*list\(...\)\[0\]"):
        inputs[0]
    assert 0 not in inputs and inputs.get(0) is None
