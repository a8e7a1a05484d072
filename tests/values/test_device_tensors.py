"""Tensors in a device's memory."""

import copy
import gc
import pickle
import traceback
import weakref

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_same, library, models, since

import ortkit
from ortkit import InputError, ProviderError, Session, Tensor
from ortkit.formats import dlpack
from ortkit.providers.device_memory import DeviceMemory
from ortkit.types import elements
from ortkit.values import foreign

pytestmark = pytest.mark.device

X = np.float32([[-1, 2, -3, 4]])
Y = np.maximum(X, 0)
NUMERIC = [e for e in elements.ELEMENTS if e.bits and e.kind not in ("complex", "unknown")]


@pytest.fixture
def upload(device):
    return lambda data, dtype=None: Tensor(data, dtype, device=device)


class Foreign:
    """Another library's array: DLPack is all that it shows."""

    def __init__(self, tensor):
        if tensor.device not in foreign.DLPACK_TYPES:
            pytest.skip("DLPack has no number for this device")
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize("element", NUMERIC, ids=lambda element: element.name)
def test_every_type_and_odd_size(device, element, upload):
    since(element.since)
    for size in (0, 1, 3, 17):
        array = np.random.default_rng(size).integers(0, 2, size).astype(element.dtype)
        zeros = Tensor.zeros(size, element.name, device=device)
        assert not any(zeros.numpy().tobytes())
        zeros.copy_from(upload(array))
        assert zeros.device == device
        assert_same(copy.copy(zeros).numpy(), array)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int64", "uint8", "bool"])
def test_copying_through_a_session_as_built_in_providers_do(dtype, monkeypatch, upload):
    monkeypatch.setattr(DeviceMemory, "copy", DeviceMemory.copy_by_running)
    array = np.array([1, 0, 3, 0, 5], dtype)
    assert_same(copy.copy(upload(array)).numpy(), array)


def test_copies_are_independent(upload):
    first, host = upload(X), Tensor.zeros((1, 4))
    second = copy.deepcopy(first)
    first.copy_from(Y)
    first.copy_from(first)
    host.copy_from(first)
    assert_same(host.numpy(), Y)
    assert_same(second.numpy(), X)
    with pytest.raises(InputError, match="copy_from"):
        first.copy_from(np.zeros(3))


@pytest.mark.device("webgpu")
def test_a_size_past_the_limit_is_refused(device, upload):
    with pytest.raises(InputError, match="Cannot allocate"):
        Tensor.zeros(2**50, device=device)
    # Asked directly, because the public way needs as much host memory.
    with pytest.raises(InputError, match="more than 'webgpu' can hold"):
        upload(X)._device.allocate(elements.element_of("uint8"), (2**40,))
    assert_same(Session(models.relu(), providers=[device]).run({"x": upload(X)})["y"], Y)


@pytest.mark.parametrize("on_host", [True, False])
def test_from_pointer_shares_and_keeps_its_owner(device, on_host):
    device = "cpu" if on_host else device
    owner = Tensor(X.copy(), device=device)
    shared = Tensor.from_pointer(owner.data_ptr, (1, 4), "float32", owner=owner, device=device)
    owner.copy_from(Y)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is not None
    assert_same(shared.numpy(), Y)
    del shared
    assert alive() is None


@pytest.mark.parametrize("array", [X, X.astype("bfloat16"), X[:0]], ids=str)
def test_dlpack_both_ways(device, array, upload):
    original = upload(array)
    shared = Tensor.from_dlpack(Foreign(original))
    assert (shared.device, shared.data_ptr) == (device, original.data_ptr)
    original.close()
    assert_same(shared.numpy(), array)


def test_a_foreign_array_is_an_input_and_a_buffer(device, upload):
    function, out = Session(models.relu(), providers=[device]).function(), upload(X)
    function(Foreign(upload(X)), out=Foreign(out))
    assert_same(out.numpy(), Y)


@pytest.mark.device("webgpu")
def test_an_offset_into_a_buffer_is_refused(upload):
    source = Foreign(upload(X))
    capsule = source.__dlpack__()
    dlpack.heads(capsule)[0].byte_offset = 4
    source.__dlpack__ = lambda **_: capsule
    with pytest.raises(InputError, match="from its start"):
        Tensor.from_dlpack(source)


def test_the_cuda_interface_is_understood_and_never_read(device, upload):
    class Cuda:
        def __init__(self, **more):
            layout = {"shape": (2, 3), "typestr": "<f4", "data": (4096, True), "version": 3}
            self.__cuda_array_interface__ = layout | more

    memory = foreign.describe(None, Cuda())
    assert memory[:4] == ("cuda", 4096, elements.element_of("float32"), (2, 3))
    assert memory.read_only
    assert hasattr(upload(X), "__cuda_array_interface__") == (device == "cuda")
    with pytest.raises(InputError, match="contiguous") as raised:
        Tensor(Cuda(strides=(4, 8)))
    assert "Tensor" in str(raised.traceback[1].locals)
    with pytest.raises(InputError, match="contiguous") as raised:
        foreign.describe(None, Cuda(strides=(4, 8)))
    shown = traceback.TracebackException.from_exception(raised.value, capture_locals=True)
    assert "<device memory" in "".join(shown.format())


def test_the_host_never_reads_it_in_place(device, upload):
    tensor = upload(X)
    assert repr(tensor) == f"<ortkit.Tensor float32[1, 4] on {device}>"
    assert_same(np.asarray(tensor), X)
    assert_same(next(iter(tensor)), X[0])
    for error, attempt in [
        (ProviderError, lambda: tensor[0, 0]),
        (ProviderError, lambda: tensor.__setitem__((0, 0), 1)),
        (TypeError, lambda: pickle.dumps(tensor)),
        ((BufferError, RuntimeError), lambda: np.from_dlpack(tensor)),
        (InputError, lambda: upload(["text"])),
        (InputError, lambda: Session(models.relu()).function()(X, out=tensor)),
        (InputError, lambda: Session(models.relu(), strict=True).run({"x": tensor})),
    ]:
        with pytest.raises(error):
            attempt()


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("own", [True, False])
def test_it_is_downloaded_where_the_engine_needs_host_memory(device, on_host, own, upload):
    def wrap(x):
        return upload(x) if own else Foreign(upload(x))

    provider = "cpu" if on_host else device
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    same = Session(models.passthrough(floats), providers=[provider])
    assert_same(same.run({"x": wrap(X)})["x"], X)
    assert_same(same.bind({"x": wrap(X)}).run()["x"].numpy(), X)
    items = helper.make_sequence_type_proto(floats)
    listed = Session(models.passthrough(items), providers=[provider])
    with pytest.raises(ortkit.Error, match="host|device"):
        listed.run({"x": [wrap(X)]})


def test_as_an_initializer(upload):
    model = models.matmul(np.eye(4, dtype="f")).SerializeToString()
    session = Session(model, initializers={"w": upload(2 * np.eye(4), "float32")})
    assert_same(session.run({"x": X})["y"], 2 * X)


def test_fed_to_a_cpu_session_and_to_another_runtime(upload):
    for runtime in (None, ortkit.load_runtime(library("1.20"))):
        assert_same(Session(models.relu(), runtime=runtime).run({"x": upload(X)})["y"], Y)
