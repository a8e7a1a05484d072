"""`seed`: random nodes repeat from load to load, and never share their numbers."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pytest
from support import models, since

import ortkit

X = np.full((1, 64), 0.5, "f")
FEED = {"x": X}


def model(body, functions="", outputs="float[1,64] y", opset=18):
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(
        f"{header} g (float[1,64] x) => ({outputs}) {{{body}}} {functions}"
    )


def function(text):
    return f'<domain: "local", opset_import: ["" : 18, "local" : 1]> {text}\n'


def draws(source, **options):
    session = source if isinstance(source, ortkit.Session) else ortkit.Session(source, **options)
    return [each.tolist() for _ in range(2) for each in session.run(FEED).values()]


TRUE = "t = Constant<value = bool {1}>()"
BRANCH = "b () => (float[1,64] r) {r = RandomUniformLike(x)}"
UNIFORM = model("y = RandomUniformLike(x)", opset=15)
BODIES = {
    "uniform": "y = RandomUniform<shape = [1, 64]>()",
    "normal": "y = RandomNormal<shape = [1, 64]>()",
    "uniform like": "y = RandomUniformLike(x)",
    "normal like": "y = RandomNormalLike(x)",
    "bernoulli": "y = Bernoulli(x)",
    "multinomial": "m = Multinomial<sample_size = 64>(x) y = Cast<to = 1>(m)",
    "dropout": f"{TRUE} p = Constant<value = float {{0.5}}>() y = Dropout(x, p, t)",
    "subgraph": f"{TRUE} y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(t)",
}


@pytest.fixture(autouse=True)
def ir_version_9():
    since(16)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_seed_decides_the_series(body):
    first = draws(model(body), seed=0)
    assert first == draws(model(body), seed=0) != draws(model(body), seed=2**64 - 1)
    assert first[0] != first[1]


def test_the_first_number_is_uniform_over_small_seeds():
    firsts = [draws(UNIFORM, seed=seed)[0][0][0] for seed in range(60)]
    assert np.histogram(firsts, 3, (0, 1))[0].min() >= 10


def test_no_two_nodes_or_calls_share_their_numbers():
    functions = function("inner (a) => (b) {b = RandomUniformLike(a)}")
    functions += function("outer (a) => (b, c) {b = local.inner(a) c = local.inner(a)}")
    functions += function("inner_seeded0 (a) => (b) {b = Neg(a)}")
    body = "a, b = local.outer(x) c, d = local.outer(x) e = RandomUniformLike(x)"
    body += " f = RandomUniformLike(x) g = local.inner_seeded0(x)"
    made = model(body, functions, ", ".join(f"float[1,64] {name}" for name in "abcdefg"))
    rows = draws(made, seed=1)[:7]
    assert rows == draws(made, seed=1)[:7] and rows[6] == (-X).tolist()
    assert len(set(map(repr, rows[:6] + draws(made, seed=2)[:6]))) == 12


def test_a_node_keeps_its_own_seed():
    own = model("y = RandomUniformLike<seed = 7.0>(x)")
    assert draws(own, seed=1) == draws(own)
    passed = function("f <s> (a) => (b) {b = RandomUniformLike<seed: float = @s>(a)}")
    assert draws(model("y = local.f<s = 7.0>(x)", passed), seed=1) == draws(own)
    unset = model("y = local.f(x)", passed)
    assert draws(unset, seed=1) == draws(unset, seed=1) != draws(unset, seed=2)


def test_a_dropout_from_before_seeds_loads():
    assert draws(model("y = Dropout(x)", opset=10), seed=1)[0] == X.tolist()


def test_a_function_that_calls_itself_is_refused():
    endless = function("f (a) => (b) {c = RandomUniformLike(a) b = local.f(c)}")
    with pytest.raises(ortkit.InvalidGraphError, match="calls itself"):
        ortkit.Session(model("y = local.f(x)", endless), seed=1)


def test_a_pickle_starts_the_series_again():
    session = ortkit.Session(UNIFORM, seed=5)
    assert draws(session) == draws(pickle.loads(pickle.dumps(session)))


def test_the_cache_keeps_seeds_apart(tmp_path):
    for seed in (1, 2, None, 1, 2, None):
        assert draws(UNIFORM, seed=seed, cache=tmp_path) == draws(UNIFORM, seed=seed)
    assert len(list(tmp_path.rglob("*.onnx"))) == 3


def test_external_data_is_still_found(tmp_path):
    since(18)
    made = model("r = RandomUniformLike(x) y = Add(r, w)")
    made.graph.initializer.append(onnx.numpy_helper.from_array(X * 20, "w"))
    expected = draws(made, seed=1)
    models.save_with_external_data(made, tmp_path / "model.onnx")
    assert draws(tmp_path / "model.onnx", seed=1) == expected


def test_ort_format_takes_a_seed_only_as_it_is_saved(tmp_path):
    path = tmp_path / "model.ort"
    assert draws(UNIFORM, seed=1, save_optimized=path, optimize="basic") == draws(path)
    with pytest.raises(ortkit.OptionError, match=r"RandomUniformLike node .* ORT format"):
        ortkit.Session(path, seed=1)
    ortkit.Session(model("y = Neg(x)"), save_optimized=path, optimize="basic")
    assert draws(path, seed=1)[0] == (-X).tolist()


def test_a_compiled_model_keeps_the_seed():
    since(23)
    assert draws(ortkit.compile_model(UNIFORM, seed=1)) == draws(UNIFORM, seed=1)


def test_graphs_are_seeded():
    since(22)
    row = ortkit.TensorType("float32", (1, 64))
    noise = ortkit.Graph([ortkit.Node("RandomNormalLike", "x", "n")], {"x": row}, {"n": row})
    stored = models.build(
        [models.node("RandomNormalLike", ["n"], ["r"]), models.node("Identity", ["n"], ["m"])],
        [models.tensor("n", shape=[1, 64])],
        [models.tensor(name, shape=[1, 64]) for name in "rm"],
        opset=21,
    )
    for source in noise, noise.before(stored):
        first, other = draws(source, seed=1), draws(source, seed=2)
        assert first == draws(source, seed=1)
        assert len(set(map(repr, first + other))) == 2 * len(first)


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "1", True])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(ortkit.OptionError, match="seed"):
        ortkit.SessionOptions(seed=seed)
