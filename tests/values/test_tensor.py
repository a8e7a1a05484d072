import copy
import gc
import pickle

import numpy as np
import pytest
from support import assert_same, library, minor_version, models

import ortkit
from ortkit import Tensor
from ortkit.handle import live_handles
from ortkit.types import elements

pytestmark = pytest.mark.core

NUMERIC = [each for each in elements.ELEMENTS if each.kind in ("bool", "integer", "float")]


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
@pytest.mark.parametrize("element", NUMERIC, ids=lambda each: each.name)
def test_every_type(element, shape):
    size = int(np.prod(shape))
    top = 2 if element.kind == "bool" else 2 ** min(element.bits, 6)
    raw = np.random.default_rng(0).integers(0, top, size * element.dtype.itemsize, np.uint8)
    array = raw.view(element.dtype).reshape(shape)
    if element.since > minor_version():
        with pytest.raises(ortkit.UnsupportedError, match=element.name):
            Tensor(array)
        return
    tensor, zeros = Tensor(array), Tensor.zeros(shape, element.name)
    assert (tensor.dtype, tensor.shape, tensor.size) == (array.dtype, shape, size)
    assert tensor.nbytes == -(-size * element.bits // 8)
    assert_same(zeros.numpy(), np.zeros_like(raw).view(element.dtype).reshape(shape))
    for index in np.ndindex(shape):
        assert tensor[index].tobytes() == array[index].tobytes()
        zeros[tuple(place - n for place, n in zip(index, shape, strict=True))] = array[index]
    for same in (tensor, zeros, pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor)):
        assert_same(same.numpy(), array)


def test_strings():
    tensor = Tensor([["a", "é"], [b"\xff", ""]])
    assert (tensor[0, 1], tensor[1, 0], tensor[1, 1], tensor.nbytes) == ("é", "\udcff", "", 4)
    tensor[-1, -1] = "long" * 20
    expected = np.array([["a", "é"], ["\udcff", "long" * 20]], object)
    assert_same(ortkit.Session(models.identity(object)).run({"x": tensor})["y"], expected)
    assert_same(pickle.loads(pickle.dumps(tensor)).numpy(), expected)
    assert Tensor.zeros(2, str).numpy().tolist() == ["", ""]
    for wrong in (None, 3, "\ud800"):
        with pytest.raises(ortkit.InputError):
            tensor[0, 0] = wrong
    if minor_version() < 15:
        with pytest.raises(ortkit.UnsupportedError, match="NUL"):
            tensor[0, 0] = "a\0"
    else:
        tensor[0, 0] = "a\0"
        assert tensor[0, 0] == "a\0"


def test_wrapped_memory_is_live():
    array = np.float32([[1, -2, 3, -4]])
    tensor, relu = Tensor(array), ortkit.Session(models.relu()).function()
    assert tensor.data_ptr == array.ctypes.data
    first = relu(tensor)
    array[0, 1], tensor[0, 3] = 7, 9
    assert (first.tolist(), relu(tensor).tolist()) == ([[1, 0, 3, 0]], [[1, 7, 3, 9]])


def test_feeds_follow_the_policy():
    session = ortkit.Session(models.relu(), runtime=library("1.14"))
    assert_same(session.run({"x": Tensor([[1, -2, 3, 4]])})["y"], np.float32([[1, 0, 3, 4]]))
    with pytest.raises(ortkit.InputError, match=r"'x'.*\[3\]"):
        session.run({"x": Tensor.zeros(3)})
    with pytest.raises(ortkit.InputError, match="strict"):
        ortkit.Session(models.relu(), strict=True).run({"x": Tensor.zeros((1, 4), "float64")})
    with pytest.raises(ortkit.InputError, match="truncated"):
        Tensor([1.5], "int64")


def test_views_outlive_the_tensor_and_free_it():
    gc.collect()
    before = live_handles()
    tensor = Tensor.zeros(1 << 20)
    tensor[5] = 3
    view, tensor.cycle = tensor.numpy()[5:], tensor
    tensor.close()
    for use in (tensor.numpy, lambda: tensor[0], lambda: tensor.data_ptr, tensor.__dlpack__):
        with pytest.raises(ortkit.ClosedError):
            use()
    tensor = use = None
    gc.collect()
    assert live_handles() - before == {"OrtValue": 1, "OrtAllocator": 1}
    assert view.sum() == 3
    del view
    assert not live_handles() - before


def test_read_only_data_stays_so():
    tensor = Tensor(np.frombuffer(bytes(8), np.float32))
    assert not tensor.numpy().flags.writeable
    with pytest.raises(ortkit.InputError, match="read-only"):
        tensor[0] = 1


def test_array_protocol():
    array = np.arange(6.0).reshape(2, 3)
    tensor = Tensor(array)
    assert np.shares_memory(np.asarray(tensor, copy=False), array)
    assert not np.shares_memory(np.array(tensor), array)
    assert (len(tensor), [row.tolist() for row in tensor]) == (2, array.tolist())
    assert repr(tensor) == "<ortkit.Tensor float64[2, 3] on cpu>"
    for source, dtype in ((tensor, "float32"), (Tensor(["a"]), None)):
        with pytest.raises(ValueError, match="copy"):
            np.asarray(source, dtype, copy=False)


@pytest.mark.parametrize("key", [0, (2, 0), (0, -4), (0, 0, 0), (2**70, 0)])
def test_bad_index(key):
    with pytest.raises(IndexError):
        Tensor.zeros((2, 3))[key]


@pytest.mark.parametrize("dtype", ["float32", "string"])
@pytest.mark.parametrize("shape", [-1, [1.5], 2**70, 2**50, (0, 2**40, 2**40), [1] * 65, None])
def test_bad_shape(shape, dtype):
    with pytest.raises(ortkit.InputError):
        Tensor.zeros(shape, dtype)


def test_refusals():
    with pytest.raises(ortkit.ProviderError, match="nowhere"):
        Tensor([1]).to("nowhere")
    with pytest.raises(ortkit.UnsupportedError, match="complex"):
        Tensor([1j])
    with pytest.raises(ortkit.UnsupportedError, match="newer"):
        Tensor.__new__(Tensor).__setstate__({"format": 2})


@pytest.mark.parametrize(("pointer", "message"), [(0, "NULL"), (-1, "address"), (65, "aligned")])
def test_an_impossible_pointer(pointer, message):
    with pytest.raises(ortkit.InputError, match=message):
        Tensor.from_pointer(pointer, 4, "float32", owner=None)
