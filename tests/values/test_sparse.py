import pickle

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support import assert_same, models, need

import ortkit
from ortkit import SparseTensor

pytestmark = pytest.mark.core

scipy = need("scipy.sparse")

DENSE = np.float32([[1, 0, 0, 0, 2, 3], [0, 4, 0, 0, 5, 0], [0] * 6, [0, 0, 6, 7, 0, 0]])
RIGHT = np.arange(12, dtype=np.float32).reshape(6, 2)


def declared(dtype="float32", shape=None):
    number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_sparse_tensor_type_proto(number, shape)


def echo(given, dtype="float32", shape=None, **options):
    with ortkit.Session(models.passthrough(declared(dtype, shape)), **options) as session:
        return session.run({"x": given})["x"]


@pytest.fixture(scope="module")
def multiply():
    nodes = [models.node("SparseToDenseMatMul", ["a", "b"], ["y"], domain="com.microsoft")]
    inputs = [helper.make_value_info("a", declared(shape=["m", 6])), models.tensor("b")]
    model = models.build(nodes, inputs, [models.tensor("y")], domains={"com.microsoft": 1})
    return ortkit.Session(model).function()


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_scipy_inputs(multiply, layout, kind):
    make = getattr(scipy, f"{layout}_{kind}")
    for dense in (DENSE, DENSE.astype(np.int16), DENSE * 0):
        assert_same(multiply(make(dense), RIGHT), np.float32(dense @ RIGHT))


def test_duplicates_are_summed_and_the_matrix_is_left_alone(multiply):
    matrix = scipy.csr_array(([1.0, 2, 4], [5, 0, 5], [0, 3, 3]), shape=(2, 6))
    for given in (matrix, matrix.tocoo()):
        assert_same(multiply(given, RIGHT), np.float32(matrix.toarray() @ RIGHT))
    assert matrix.indices.tolist() == [5, 0, 5]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "bool"])
@pytest.mark.parametrize("layout", ["coo", "csr", "block"])
def test_round_trips(layout, dtype):
    dense = DENSE.astype(dtype)
    bsr = scipy.bsr_array(dense, blocksize=(2, 3))
    matrix = bsr if layout == "block" else scipy.coo_array(dense).asformat(layout)
    tensor = SparseTensor.from_scipy(matrix)
    for result in (tensor, echo(tensor, dtype), pickle.loads(pickle.dumps(tensor))):
        assert (result.format, result.shape, result.dtype) == (layout, (4, 6), dtype)
        assert_same(result.values, matrix.data)
        assert_same(np.asarray(result), dense)
        assert_same(result.to_scipy().toarray(), dense)
        assert result.to_scipy().format == matrix.format
        assert not result.values.flags.writeable and not result.indices.flags.writeable


@pytest.mark.parametrize("shape", [(5,), (2, 3), (2, 3, 4), (0, 3)])
@pytest.mark.parametrize("density", [0, 0.5, 1])
def test_any_rank(shape, density):
    dense = np.float32(np.random.default_rng(0).random(shape) < density)
    assert_same(echo(dense).to_dense(), dense)


def test_strings():
    tensor = SparseTensor.coo(["é", "b"], [3, 0], (2, 2))
    assert echo(tensor, "object").to_dense().tolist() == [["b", ""], ["", "é"]]


def test_a_sparse_tensor_for_a_dense_input():
    run = ortkit.Session(models.identity()).function()
    assert_same(run(SparseTensor.from_dense(DENSE)), DENSE)


def test_a_sparse_initializer_as_an_output():
    model = models.proto([], [], [helper.make_value_info("w", declared(shape=[2, 3]))])
    parts = (
        numpy_helper.from_array(np.float32([7, 8]), "w"),
        numpy_helper.from_array(np.int64([1, 5])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    with ortkit.Session(model) as session:
        result = session.run({})["w"]
    assert result.indices.tolist() == [[0, 1], [1, 2]]
    assert_same(result.to_dense(), np.float32([[0, 7, 0], [0, 0, 8]]))


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (SparseTensor.coo, ([1], [[0, 2]], (2, 2)), r"\[0, 2\] of entry 0 is outside"),
        (SparseTensor.coo, ([1], [[-1, 0]], (2, 2)), "outside"),
        (SparseTensor.coo, ([1], [4], (2, 2)), "outside"),
        (SparseTensor.coo, ([1], [0.5], (2, 2)), "indices: .*never truncated"),
        (SparseTensor.coo, ([1, 2], [1, 1], (2, 2)), r"\[0, 1\] is given twice"),
        (SparseTensor.coo, ([1, 2], [1], (2, 2)), "indices must have shape"),
        (SparseTensor.coo, ([1], [1], (2**40, 2**40)), "int64"),
        (SparseTensor.csr, ([1], [2], [0, 1, 1], (2, 2)), "outside"),
        (SparseTensor.csr, ([1], [0], [0, 5, 1], (2, 2)), "never fall"),
        (SparseTensor.csr, ([1], [0], [0, 1], (2, 2)), "indptr must have shape"),
        (SparseTensor.blocks, (np.ones((1, 2, 2)), [[0, 1]], (2, 2)), "outside"),
        (SparseTensor.blocks, (np.ones((1, 2, 2)), [[0, 0]], (3, 2)), "do not tile"),
    ],
)
def test_bad_indices(make, arguments, message):
    with pytest.raises(ortkit.InputError, match=message):
        make(*arguments)


def test_the_input_policy():
    matrix = scipy.csr_array(DENSE)
    with pytest.raises(ortkit.InputError, match=r"'x': stored values: .*never truncated"):
        echo(matrix, "int64")
    with pytest.raises(ortkit.InputError, match="strict"):
        echo(matrix, "float64", strict=True)
    with pytest.raises(ortkit.InputError, match=r"expected sparse float32\[4, 5\]"):
        echo(matrix, shape=[4, 5])
    matrix.indices[0] = 99
    with pytest.raises(ortkit.InputError, match="malformed"):
        echo(matrix)
