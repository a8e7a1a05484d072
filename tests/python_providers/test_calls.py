"""What a provider's function gets and returns, and what becomes of its mistakes."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, minor_version, models
from support.op_models import X
from support.python_providers import Taking

import ortkit

pytestmark = pytest.mark.core

NEG = models.unary("Neg", shape=["n"])
KERNEL = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.POINTER(ctypes.POINTER(ctypes.c_float)),
    ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)),
)


def load(function, model=NEG, ops=("Neg",), **options):
    return ortkit.Session(model, providers=[Taking(ops, function)], threads=1, **options)


def test_it_works_or_is_refused():
    runtime = ortkit.load_runtime()
    optional = ["cpu", ortkit.Provider("reference", optional=True)]
    if minor_version() >= 23 and runtime.compiled:
        before = runtime.registered_devices, runtime.providers
        session = load(lambda x: x * 10)
        assert_same(session.run({"x": X})["y"], X * 10)
        assert session.providers == ("Taking", "CPUExecutionProvider")
        assert (runtime.registered_devices, runtime.providers) == before
        return
    for providers in ([Taking([], None)], ["cpu", "reference"]):
        with pytest.raises(ortkit.UnsupportedError, match=r"1\.23 or later|compiled path"):
            ortkit.Session(NEG, providers=providers)
    assert ortkit.Session(NEG, providers=optional).providers == ("CPUExecutionProvider",)


@pytest.mark.parametrize(
    "dtype", [bool, "int8", "uint64", "float16", ml_dtypes.bfloat16, ml_dtypes.int4, object]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_every_kind_of_element(dtype, shape):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    seen = []
    model = models.unary("Transpose", dtype, opset=21, ir=10)
    session = load(lambda x: seen.append(x) or np.flip(x), model, ["Transpose"])
    assert_same(session.run({"x": x})["y"], np.array(np.flip(x), x.dtype))
    assert_same(seen[0], x)
    assert not seen[0].flags.writeable


@pytest.mark.parametrize("wrap", [lambda y: y, lambda y: (y,), np.float64, np.ndarray.tolist])
def test_a_result_is_converted(wrap):
    assert_same(load(lambda x: wrap(-x)).run({"x": X})["y"], -X)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: None, r"returned None for output 0 \('y'\)"),
        (lambda x: (), "returned 0 values, but its graph has 1"),
        (lambda x: (x, x), "returned 2 values"),
        (lambda x: "text", "does not fit"),
        (lambda x: x[None], r"shape \[1, 3\] .* declares as float32\[n\]"),
        (lambda x: x[:2], r"shape \[2\] .* where n is 3"),
    ],
)
def test_a_wrong_result_is_an_error(function, complaint):
    with pytest.raises(ortkit.OpError, match=complaint) as raised:
        load(function).run({"x": X})
    assert raised.value.__notes__ == [
        "Raised by the provider 'Taking', in the Neg node that makes 'y'."
    ]


def test_shapes_need_not_be_checked():
    provider = Taking(["Neg"], lambda x: x[:2])
    with pytest.raises(ortkit.OpError, match="set check_shapes = False"):
        ortkit.Session(NEG, providers=provider).run({"x": X})
    provider.check_shapes = False
    assert_same(ortkit.Session(NEG, providers=provider).run({"x": X})["y"], X[:2])


def test_a_named_size_may_be_that_of_any_input():
    session = load(np.add, models.sum_and_difference(), ["Add"])
    assert_same(session.run({"a": X[:1], "b": X})["sum"], X + 1)


def engine_error():
    with pytest.raises(ortkit.Error) as raised:
        ortkit.Session(models.gather()).run({"i": [7]})
    return raised.value


@pytest.mark.parametrize("method", ["supports", "compile", "function"])
@pytest.mark.parametrize("make", [ValueError, KeyboardInterrupt, engine_error])
def test_an_exception_reaches_the_caller_as_itself(method, make):
    error, calls = make(), []
    message = str(error)

    def fail(*_):
        calls.append(method)
        raise error

    provider = Taking(["Neg"], np.negative)
    setattr(provider, method, fail)
    with pytest.raises(type(error)) as raised:
        ortkit.Session(NEG, providers=[provider]).run({"x": X})
    assert raised.value is error and str(error) == message and calls == [method]
    assert "the provider 'Taking'" in error.__notes__[0]


@pytest.mark.parametrize("made", [None, 0, True, "text"])
def test_compile_must_return_a_function(made):
    with pytest.raises(ortkit.ProviderError, match="must"):
        load(made)


@KERNEL
def row_sums(data, shapes):
    rows, columns = shapes[0][2], shapes[0][3]
    for row in range(shapes[1][0]):
        data[1][row] = sum(data[0][row * columns : (row + 1) * columns])
    return 0 if rows else 5


def summing(x_shape, y_shape):
    node = models.node("ReduceSum", ["x", "axes"], ["y"])
    x, y = models.tensor("x", shape=x_shape), models.tensor("y", shape=y_shape)
    return models.build([node], [x], [y], {"axes": np.int64([1])})


@pytest.mark.parametrize(
    "made", [row_sums, ctypes.cast(row_sums, ctypes.c_void_p).value], ids=["function", "address"]
)
def test_a_c_function_gets_a_buffer_of_the_declared_shape(made):
    session = load(made, summing(["n", "m"], ["n", 1]), ["ReduceSum"])
    assert_same(session.run({"x": [X, -X]})["y"], np.float32([[6], [-6]]))
    with pytest.raises(ortkit.FailError, match="returned 5"):
        session.run({"x": np.zeros((0, 3), "f")})
    with pytest.raises(ortkit.ProviderError, match="does not follow from those of the inputs"):
        load(made, summing([None, 3], [None, 1]), ["ReduceSum"])


def test_a_c_function_with_no_shapes_declared_gets_the_first_inputs():
    @KERNEL
    def negate(data, shapes):
        for index in range(shapes[1][0]):
            data[1][index] = -data[0][index]
        return 0

    assert_same(load(negate, models.unary("Neg")).run({"x": [X, X]})["y"], -np.stack([X, X]))
