"""Round trips would hide a mistake made in both directions, so the engine also does sums here."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import assert_same, minor_version, models

import ortkit
from ortkit.runtime import environment_of
from ortkit.types import elements
from ortkit.values import dense, policy

pytestmark = pytest.mark.core

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
# The first runtime that has the type, and an opset whose Cast or DequantizeLinear takes it.
SMALL = {
    "float16": (10, 15),
    "bfloat16": (10, 15),
    **dict.fromkeys(FLOAT8, (16, 19)),
    **dict.fromkeys(["int4", "uint4"], (19, 21)),
    "float4_e2m1fn": (24, 23),
    **dict.fromkeys(["int2", "uint2"], (24, 25)),
    "float8_e8m0fnu": (27, 24),
}
COMPUTED = [name for name in SMALL if name != "float4_e2m1fn"]  # it has no CPU kernel


def every_value(name):
    element = elements.element_of(name)
    return np.arange(1 << element.bits, dtype=f"u{element.dtype.itemsize}").view(element.dtype)


def conform(value, name):
    return policy.conform(value, ortkit.TensorType(name))


def lacks(runtime, name):
    """Where the runtime lacks the type, check that it says so."""
    if minor_version() >= SMALL[name][0]:
        return False
    with pytest.raises(ortkit.UnsupportedError, match=name):
        dense.tensor_from_array(environment_of(runtime), every_value(name))
    return True


def converter(source, target, opset):
    x, y = models.tensor("x", source, ["n"]), models.tensor("y", target, ["n"])
    if "int" in source + target:
        op = "DequantizeLinear" if "int" in source else "QuantizeLinear"
        zero = np.zeros((), source if "int" in source else target)
        node, weights = models.node(op, ["x", "one", "zero"], ["y"]), {"one": np.float32(1)}
        weights["zero"] = zero
    else:
        node, weights = models.node("Cast", ["x"], ["y"], to=y.type.tensor_type.elem_type), {}
    return ortkit.Session(
        models.build([node], [x], [y], weights, opset=opset), threads=1
    ).function()


def test_the_table_agrees_with_onnx():
    for element in elements.ELEMENTS:
        assert onnx.helper.tensor_dtype_to_np_dtype(element.onnx_number) == element.dtype


def test_the_runtime_has_no_type_beyond_the_table(runtime):
    env = environment_of(runtime)
    for number in range(len(elements.ELEMENTS) + 1, 40):
        with pytest.raises(ortkit.Error):
            env.api.checked.CreateTensorAsOrtValue(env.allocator, [1], 1, number)


@pytest.mark.parametrize("name", COMPUTED)
def test_the_engine_reads_every_value(runtime, name):
    if lacks(runtime, name):
        return
    widen = converter(name, "float32", SMALL[name][1])
    for values in (every_value(name), every_value(name)[1:], every_value(name)[:0:-1]):
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(widen(values), values.astype("f"), strict=True)


@pytest.mark.parametrize("name", COMPUTED)
def test_the_engine_writes_every_value(runtime, name):
    if lacks(runtime, name):
        return
    narrow = converter("float32", name, SMALL[name][1])
    with np.errstate(invalid="ignore"):
        finite = every_value(name)[np.isfinite(every_value(name).astype("f"))]
    if name == "bfloat16":  # older engines flush its subnormals to zero
        finite = finite[abs(finite.astype("f")) >= np.finfo("f").tiny]
    for values in (finite, finite[1:]):
        assert_same(narrow(values.astype("f")), values)


@pytest.mark.parametrize("name", SMALL)
def test_a_model_that_loads_takes_the_type_or_says_why_not(runtime, name):
    values = every_value(name)[1:]
    model = models.passthrough(models.tensor("x", name).type)
    if lacks(runtime, name):
        with pytest.raises(ortkit.Error):
            ortkit.Session(model).run({"x": values})
        return
    session = ortkit.Session(model, threads=1)
    assert session.inputs["x"].dtype == values.dtype
    assert_same(session.run({"x": values})["x"], values)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn"])
def test_packing_is_that_of_a_model_file(name):
    values = every_value(name)[1:]
    packed = dense.pack_bits(values, elements.element_of(name))
    assert packed.tobytes() == onnx.numpy_helper.from_array(values).raw_data


@pytest.mark.parametrize("name", [name for name in SMALL if "float" in name])
def test_a_float_is_rounded_but_never_clamped(name):
    largest = float(ml_dtypes.finfo(name).max)
    assert conform([largest, largest * 1.0001, 1], name).tolist() == [largest, largest, 1]
    for value in (largest * 2, -largest * 2, 1e300, 10**400):
        with pytest.raises(ortkit.InputError, match=f"at index 1 is out of range for {name}"):
            conform([1, value], name)


@pytest.mark.parametrize("name", [name for name in SMALL if "float" in name])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 0.0, -1.0])
def test_a_special_value_is_kept_or_refused(name, value):
    with np.errstate(invalid="ignore"):
        held = every_value(name).astype("f")
    if (np.isnan(held) if np.isnan(value) else held == value).any():
        np.testing.assert_array_equal(conform([value], name).astype("f"), [value])
    else:
        with pytest.raises(ortkit.InputError, match="out of range"):
            conform([value], name)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2"])
def test_the_range_of_small_integers(name):
    low, high = ml_dtypes.iinfo(name).min, ml_dtypes.iinfo(name).max
    assert_same(conform([low, high], name), np.array([low, high], name))
    assert_same(conform(np.array([low, high], name), "int64"), np.int64([low, high]))
    for value in (low - 1, high + 1, 256, 0.5):
        with pytest.raises(ortkit.InputError):
            conform([value], name)


def test_byte_swapped_bfloat16():
    values = np.array([1, 2, 3], ml_dtypes.bfloat16)
    swapped = values.view("u2").byteswap().view(values.dtype.newbyteorder())
    assert_same(conform(swapped, "bfloat16"), values)
    assert_same(conform(swapped, "float32"), np.float32([1, 2, 3]))


@pytest.mark.parametrize("name", ["complex64", "complex128"])
def test_complex_is_refused(name):
    for value in (np.ones(2, name), [1j], []):
        with pytest.raises(ortkit.UnsupportedError, match="real and imaginary"):
            conform(value, name)
    with pytest.raises(ortkit.Error, match="complex"):
        ortkit.Session(models.identity(name)).run({"x": np.ones(2, name)})
