import gc

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import assert_same
from support.peers import assert_same_error, assert_same_result

import ortkit.compat as compat

NUMERIC = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
X = np.arange(6, dtype=np.float32).reshape(2, 3)
FACTS = [
    "shape",
    "data_type",
    "element_type",
    "device_name",
    "tensor_size_in_bytes",
    "has_value",
    "is_tensor",
    "is_sparse_tensor",
    "is_tensor_sequence",
]


def facts(value):
    return {name: getattr(value, name)() for name in FACTS}


def wrap(ort, array=X):
    return ort.OrtValue.ortvalue_from_numpy(array.copy())


def coo(ort, values=(1, 2), indices=(1, 5)):
    parts = np.float32(values), np.int64(indices), ort.OrtDevice.make("cpu", 0)
    return ort.SparseTensor.sparse_coo_from_numpy([2, 3], *parts)


@pytest.mark.parametrize("dtype", NUMERIC)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_value_describes_itself(dtype, shape):
    def call(ort):
        value = wrap(ort, np.ones(shape, dtype))
        blank = ort.OrtValue.ortvalue_from_shape_and_type(shape, np.dtype(dtype).type)
        return facts(value), facts(blank), value.numpy(), np.asarray(value)

    assert_same_result(call)


@pytest.mark.parametrize("number", [*range(1, 8), *range(9, 14), *range(16, 27)])
def test_onnx_type_numbers(number):
    value = compat.OrtValue.ortvalue_from_shape_and_type([5], number)
    assert value.element_type() == number
    assert value.data_type() == f"tensor({onnx.TensorProto.DataType.Name(number).lower()})"
    assert value.numpy().dtype == onnx.helper.tensor_dtype_to_np_dtype(number)


def test_memory_is_shared_and_updated_in_place():
    def call(ort):
        array = X.copy()
        value = ort.OrtValue.ortvalue_from_numpy(array)
        value.update_inplace((X + 1).reshape(3, 2))
        first = array.copy()
        value.update_inplace(wrap(ort, X * 2))
        return first, array, value.data_ptr() == array.ctypes.data

    assert_same_result(call)


def test_bits_are_read_as_another_type():
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    assert_same_result(lambda ort: facts(ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 16)))
    value = compat.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 16)
    assert_same(value.numpy(), X.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("export", [lambda array: array, lambda array: array.__dlpack__()])
def test_dlpack(export):
    def call(ort):
        array = X.copy()
        value = ort.OrtValue.from_dlpack(export(array))
        array += 1
        return facts(value), value.__dlpack_device__(), np.from_dlpack(value)

    assert_same_result(call)


@pytest.mark.parametrize("indices", [(1, 5), ((0, 1), (1, 2))])
def test_coo(indices):
    def call(ort):
        tensor = coo(ort, indices=indices)
        value = ort.OrtValue.ort_value_from_sparse_tensor(tensor)
        back = value.as_sparse_tensor()
        described = back.format(), back.dense_shape(), back.data_type(), back.device_name()
        held = back.values().copy(), back.as_coo_view().indices().copy()
        return described, held, value.shape(), value.data_type(), value.is_sparse_tensor()

    assert_same_result(call)


def test_csr():
    parts = np.float32([1, 2]), np.int64([1, 2]), np.int64([0, 1, 2])

    def call(ort):
        cpu = ort.OrtDevice.make("cpu", 0)
        tensor = ort.SparseTensor.sparse_csr_from_numpy([2, 3], *parts, cpu)
        view = tensor.as_csrc_view()
        return tensor.format(), tensor.values().copy(), view.inner().copy(), view.outer().copy()

    assert_same_result(call)


@pytest.mark.parametrize(
    "call",
    [
        lambda ort: ort.OrtValue(X),
        lambda ort: ort.OrtValue.ortvalue_from_numpy([1.0]),
        lambda ort: wrap(ort, np.array(["a"])),
        lambda ort: wrap(ort, X.astype(np.complex64)),
        lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "abacus"),
        lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cann"),
        lambda ort: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(X, 16),
        lambda ort: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(X, 99),
        lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([1], 8),
        lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([-1], np.float32),
        lambda ort: ort.OrtValue.from_dlpack(X.T),
        lambda ort: wrap(ort).update_inplace(X[0]),
        lambda ort: wrap(ort).update_inplace(X.tolist()),
        lambda ort: wrap(ort).as_sparse_tensor(),
        lambda ort: ort.OrtValue.ort_value_from_sparse_tensor(coo(ort)).numpy(),
        lambda ort: coo(ort).as_csrc_view(),
        lambda ort: coo(ort).as_blocksparse_view(),
        lambda ort: coo(ort, values=[[1, 2]]),
    ],
)
def test_refusals(call):
    assert_same_error(call)


def test_only_an_unused_capsule_is_taken():
    compat.OrtValue.from_dlpack(used := X.copy().__dlpack__())
    for given in (used, object()):
        with pytest.raises(RuntimeError, match="an unused capsule"):
            compat.OrtValue.from_dlpack(given)


def test_a_view_outlives_its_value_and_a_temporary():
    view = compat.OrtValue.ortvalue_from_numpy(np.full(100_000, 7, np.float32)).numpy()
    gc.collect()
    others = [np.zeros(100_000, np.float32) for _ in range(4)]
    assert (view == 7).all() and not any(np.shares_memory(view, other) for other in others)


def test_other_layouts_and_types_keep_their_values():
    assert_same(wrap(compat, X.astype(">f4")).numpy(), X)
    assert_same(compat.OrtValue.ortvalue_from_numpy_with_onnx_type(X.astype(">f4"), 1).numpy(), X)
    value = wrap(compat)
    value.update_inplace(X.astype(np.float64) + 1)
    assert_same(value.numpy(), X + 1)


def test_int4():
    values, make = np.int8([1, 2, 3, -4]), compat.OrtValue.ortvalue_from_numpy_with_onnx_type
    assert make(values.astype(ml_dtypes.int4), 22).numpy().tolist() == [1, 2, 3, -4]
    with pytest.raises(RuntimeError, match=r"ml_dtypes\.int4"):
        make(values, 22)


@pytest.mark.device
def test_a_value_on_a_device(device):
    name = "dml" if device == "directml" else device
    value = compat.OrtValue.ortvalue_from_numpy(X, name)
    assert value.device_name() == name
    value.update_inplace(X + 1)
    host = wrap(compat)
    compat.copy_tensors([value], [host])
    assert_same(host.numpy(), X + 1)
