import ctypes
import weakref

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, models, need, run_python, since

import ortkit
from ortkit import Tensor

pytestmark = pytest.mark.core


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, source):
        self.source, self.__dlpack_device__ = source, source.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


@pytest.mark.parametrize("wrap", [Legacy, lambda source: source])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64"])
def test_numpy_both_ways(dtype, wrap):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    for back in (np.from_dlpack(wrap(Tensor(array))), Tensor.from_dlpack(wrap(array)).numpy()):
        assert_same(back, array)
        assert np.shares_memory(back, array)
    assert_same(Tensor.from_dlpack(wrap(array.T)).numpy(), array.T)


@pytest.mark.parametrize(
    ("name", "code"), [("bfloat16", 4), ("float8_e4m3fn", 10), ("float8_e5m2", 12)]
)
def test_types_that_numpy_refuses(name, code):
    since(10 if name == "bfloat16" else 16)
    array = np.array([1, -2.5], getattr(ml_dtypes, name))
    capsule = Tensor(array).__dlpack__()
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    struct = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    assert list(ctypes.string_at(struct + 20, 2)) == [code, 8 * array.itemsize]
    assert_same(Tensor.from_dlpack(Tensor(array)).numpy(), array)
    result = ortkit.Session(models.identity()).run({"x": Legacy(Tensor(array))})
    assert result["y"].tolist() == [1, -2.5]


def test_read_only_and_copy():
    array = np.frombuffer(bytes(8), np.float32)
    tensor = Tensor(array)
    assert not np.from_dlpack(tensor).flags.writeable
    assert not np.shares_memory(np.from_dlpack(tensor, copy=True), array)
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


def test_arrow():
    column = need("pyarrow").array([1, 2, 3, 4])[1:]
    tensor = Tensor.from_dlpack(column)
    assert tensor.numpy().tolist() == [2, 3, 4]
    assert tensor.data_ptr == column.buffers()[1].address + 8


def test_refusals():
    with pytest.raises(BufferError, match="string"):
        Tensor(["a"]).__dlpack__()
    with pytest.raises(BufferError, match="device"):
        Tensor([1]).__dlpack__(dl_device=(2, 0))
    with pytest.raises(ortkit.InputError, match="__dlpack__"):
        Tensor.from_dlpack([1])


def test_an_unused_capsule_holds_the_memory_until_it_goes():
    array = np.ones(3)
    alive, capsule = weakref.ref(array), Tensor(array).__dlpack__()
    del array
    assert alive() is not None
    del capsule
    assert alive() is None


def test_deleters_on_threads_in_exceptions_and_at_exit():
    code = """
        import threading
        from ortkit.handle import live_handles
        held = [np.from_dlpack(ortkit.Tensor.zeros(9))]
        thread = threading.Thread(target=held.clear)
        thread.start(), thread.join()
        try:
            [ortkit.Tensor.zeros(9).__dlpack__(), np.from_dlpack(ortkit.Tensor.zeros(9)), 1 / 0]
        except ZeroDivisionError:
            print(live_handles()["OrtValue"])
        np.kept = ortkit.Tensor.zeros(9).__dlpack__(), np.from_dlpack(ortkit.Tensor.zeros(9))
    """
    assert run_python(code) == "0\n"
